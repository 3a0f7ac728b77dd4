import json
import os
import shutil
import subprocess
import sys
import time

import pytest
import yaml

import ablatory
from ablatory import InputError
from ablatory.config.schema import RunConfig
from ablatory.files import sole_writer
from ablatory.runs.folder import RunFolder
from ablatory.training.feed import Feed

START = ["train.steps=12", "train.eval_tokens=2048", "train.eval_every=99", "model.layers=1"]
START += ["tune=none", "optim.lr=1e-4", "workers=1", "max_seeds=5"]
FFN = """
from torch import nn

class Mine(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)
    def forward(self, x):
        return self.down(self.up(x).relu())
"""


@pytest.fixture(scope="module")
def started(small_dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("started")
    (folder / "mine.py").write_text(FFN)
    own = f"model.ffn={folder / 'mine.py'}:Mine"
    ablatory.lab_start(folder / "lab", "debug", data=small_dataset, overrides=[*START, own])
    return folder


@pytest.fixture
def lab(started, tmp_path):
    """A copy, which also shows that a lab can be moved."""
    return shutil.copytree(started / "lab", tmp_path / "lab")


def ledger(lab):
    return json.loads((lab / "lab.json").read_text())


def runs(lab):
    return {run: RunFolder(run).config() for run in lab.glob("runs/*")}


def test_a_gain_is_judged_on_fresh_seeds_promoted_whole_and_confirmed(lab, small_dataset, tmp_path):
    screening = {config.seed for config in runs(lab).values()}
    change = ["optim.lr=1e-2", "model.ffn=gated"]
    entry = ablatory.lab_try(lab, change, name="faster")
    assert (entry["decision"], entry["verdict"]) == ("keep", "better") and entry["ci"][1] < 0
    assert entry["runs"] == len(runs(lab)) - len(screening)
    tested = [config for config in runs(lab).values() if config.model.ffn == "gated"]
    assert len({config.seed for config in tested} - screening) >= 6  # to judge, and as champion
    assert {config.train.held_out_part for config in runs(lab).values()} == {"open"}
    assert ablatory.lab_try(lab, change) == entry | {"runs": 0} and len(ledger(lab)["tries"]) == 1

    trained = ablatory.train(lab / "champion.yaml", data=small_dataset, out=tmp_path / "run")
    champion = RunFolder(tmp_path / "run").config()
    assert (champion.model, champion.optim) == (tested[0].model, tested[0].optim)
    assert trained["params"] == pytest.approx(ledger(lab)["start"]["params"], rel=0.01)

    before = runs(lab)
    confirmed = ablatory.lab_confirm(lab)
    sealed = [config for run, config in runs(lab).items() if run not in before]
    assert confirmed["verdict"] == "better" and confirmed["runs"] == len(sealed) == 16
    assert {config.train.held_out_part for config in sealed} == {"sealed"}
    assert not {config.seed for config in sealed} & {config.seed for config in before.values()}
    assert ablatory.lab_confirm(lab) == confirmed | {"runs": 0}


def test_the_sealed_half_shares_no_token_with_the_open_one(small_dataset):
    def targets(part):
        config = RunConfig.model_validate({"train": {"held_out_part": part}})
        windows = Feed(small_dataset, config).held_out
        spans = zip(windows.starts, windows.ends, strict=True)
        return {at for start, end in spans for at in range(start, min(start + 65, end))}

    assert not targets("open") & targets("sealed")
    assert len(targets("sealed")) == pytest.approx(len(small_dataset.val) / 2, rel=0.02)


def test_edits_are_tried_against_the_stored_copy_and_failures_are_entries(lab, started):
    file = started / "mine.py"
    assert ablatory.lab_try(lab)["reason"] == "It changes nothing."
    try:
        file.write_text(broken := FFN.replace("relu()", "rulu()"))
        failed = ablatory.lab_try(lab, name="typo")
        assert failed["decision"] == "discard" and "rulu" in failed["reason"]
        assert file.read_text() == broken
        diverged = ablatory.lab_try(lab, ["optim.lr=1e8"])  # from the stored copy
        assert (diverged["reason"], diverged["runs"]) == ("It diverged.", 1)
        file.write_text(FFN.replace("relu()", "relu() * 0"))
        edited = ablatory.lab_try(lab)
        assert edited["decision"] == "discard" and edited["delta"] and edited["runs"]
        assert ablatory.lab_try(lab) == edited | {"runs": 0}
    finally:
        file.write_text(FFN)
    assert [each["number"] for each in ledger(lab)["tries"]] == [1, 2, 3, 4]
    assert ablatory.lab_confirm(lab)["runs"] == 0 and not ledger(lab)["confirmations"]


def test_an_idea_cannot_win_by_size_or_length_and_a_cheaper_one_is_kept_on_request(lab):
    assert "size alone" in ablatory.lab_try(lab, ["model.ffn_hidden=512"])["reason"]
    for mistake in ("train.steps=500", "train.seed=1", "model.wdth=3", "seeds=2"):
        with pytest.raises(InputError, match=mistake.partition("=")[0]):
            ablatory.lab_try(lab, [mistake])
    state = ledger(lab)
    (lab / "lab.json").write_text(json.dumps(state | {"rules": state["rules"] | {"margin": 0.1}}))
    assert ablatory.lab_try(lab, ["model.ffn_hidden=96"])["decision"] == "discard"
    assert ablatory.lab_try(lab, ["model.ffn_hidden=96"], keep_cheaper=True)["decision"] == "keep"


def test_the_commands(cli, lab, small_dataset):
    result = cli("lab", "try", lab, "optim.lr=1e8", "--json", "--exit-code", status=3)
    assert {"decision", "verdict", "delta", "ci", "runs"} <= json.loads(result.stdout).keys()
    with sole_writer(lab), pytest.raises(InputError, match="Another process"):
        ablatory.lab_try(lab, ["optim.lr=1"])
    with pytest.raises(InputError, match="another start"):
        ablatory.lab_start(lab, "debug", data=small_dataset)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")
def test_a_tuned_lab_that_is_killed_again_and_again_ends_as_a_calm_one(small_dataset, tmp_path):
    settings = [
        *START[:4],
        "workers=1",
        "max_seeds=5",
        "optim.schedule=constant",
        "optim.clip=1e-9",
    ]
    ablatory.lab_start(tmp_path / "calm", "debug", data=small_dataset, overrides=settings)
    lab = shutil.copytree(tmp_path / "calm", tmp_path / "killed")
    calm = ablatory.lab_try(tmp_path / "calm", ["optim.clip=1"])
    command = [sys.executable, "-m", "ablatory", "lab", "try", lab, "optim.clip=1"]
    for _ in range(3):
        process, target = subprocess.Popen(command), len(list(lab.glob("runs/*"))) + 3
        while process.poll() is None and len(list(lab.glob("runs/*"))) < target:
            time.sleep(0.01)
        process.kill()
        process.wait()
    assert ablatory.lab_try(lab, ["optim.clip=1"]) | {"runs": 0} == calm | {"runs": 0}
    champions = [
        yaml.safe_load((f / "champion.yaml").read_text()) for f in (lab, tmp_path / "calm")
    ]
    assert champions[0] == champions[1]
