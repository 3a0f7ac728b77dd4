"""Every example trains, resumes exactly, and can be used afterwards."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

import ablatory
from ablatory.config.loading import flatten
from ablatory.inference.generation import supports_cache
from ablatory.runs.folder import RunFolder

EXAMPLES = Path(__file__).parents[2] / "examples"
IDEAS = yaml.safe_load((EXAMPLES / "own_ideas.yaml").read_text())["variants"]
MODERN = {"model.positions": "rope", "model.qk_norm": True, "optim.decay_steps": 6}

# It has nanoGPT's interface, and its habits: printing, tied weights, and `view` on the targets.
STAND_IN = """
from collections import namedtuple

GPTConfig = namedtuple("GPTConfig", "block_size vocab_size n_layer n_head n_embd dropout")

class GPT(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, size = config, config.n_embd
        self.table = nn.Embedding(config.vocab_size, size)
        self.scores = nn.Linear(size, config.vocab_size)
        self.table.weight = self.scores.weight
        self.mixers = nn.ModuleList(nn.Linear(size, size) for _ in range(config.n_layer))
        print("built")

    def forward(self, ids, targets=None):
        x = self.table(ids)
        for mixer in self.mixers:
            earlier = F.pad(x, (0, 0, 1, 0))[:, :-1]
            x = x + F.dropout(mixer(earlier).tanh(), self.config.dropout, self.training)
        if targets is None:
            return self.scores(x[:, [-1]]), None
        return (logits := self.scores(x)), F.cross_entropy(logits.flatten(0, 1), targets.view(-1))
"""


@pytest.fixture
def works_throughout(train, small_dataset, final_weights):
    whole_text = small_dataset.tokenizer.decode(small_dataset.val[:500])

    def check(settings):
        whole = train(settings, "whole")
        train(settings | {"train.steps": 3}, "resumed")
        assert train(settings, "resumed")["resumed_at"] == [3]
        first, second = final_weights("whole"), final_weights("resumed")
        assert all(torch.equal(first[name], second[name]) for name in first)
        shutil.rmtree("examples")
        model = ablatory.load("whole", trust_code=True)
        assert model.score(whole_text).loss < 5.75  # chance is ln(320) = 5.77
        options = {"tokens": 10, "seed": 0, "stop": False}
        assert model.sample("The", **options) == model.sample("The", cache=False, **options)
        return whole, model.model

    return check


@pytest.mark.parametrize("name", list(IDEAS)[1:])
def test_an_idea_takes_effect_and_works_throughout(train, works_throughout, name):
    run, model = works_throughout(MODERN | flatten(IDEAS[name], Path("examples")))
    assert abs(run["val_loss"] - train(MODERN)["val_loss"]) > 1e-6
    assert supports_cache(model)
    assert not {"model.positions", "model.qk_norm"} & set(run["not_applied"])
    row = RunFolder(Path("whole")).metrics()[-1]
    names = {"sparse": ["cross_entropy", "sparsity"], "z-loss": ["cross_entropy", "z"]}
    assert list(row.get("losses", [])) == names.get(name, [])
    assert sum(row.get("losses", {"": row["loss"]}).values()) == pytest.approx(row["loss"])


def test_a_wrapped_model_file(write, works_throughout, small_dataset, capsys):
    write("examples/nanogpt/model.py", STAND_IN)
    assert len(Path("examples/nanogpt/wrapper.py").read_text().splitlines()) < 10
    settings = {"model.module": "examples/nanogpt/wrapper.py:NanoGPT"}
    checks = ablatory.check("debug", data=small_dataset, overrides=settings | {"optim.lr": 0.03})
    assert checks["passed"], checks
    run, _ = works_throughout(settings | {"model.dropout": 0.1, "optim.decay_steps": 6})
    assert "model.activation" in run["not_applied"] and "model.dropout" not in run["not_applied"]
    assert ablatory.evaluate("whole", small_dataset, trust_code=True)["loss"] < 5.77
    assert capsys.readouterr().out == ""
    with pytest.raises(ablatory.InputError, match="--trust-code"):
        ablatory.load("whole")


def test_two_edits_of_one_file_are_compared(write, small_dataset, monkeypatch):
    monkeypatch.setattr("ablatory.studies.survey.ROUND_SECONDS", 0.002)
    for name, code in {"before": STAND_IN, "after": STAND_IN.replace("tanh", "sin")}.items():
        write(f"examples/nanogpt/{name}/model.py", code)
        shutil.copy("examples/nanogpt/wrapper.py", f"examples/nanogpt/{name}")
    brief = ["train.steps=4", "train.batch=2", "model.width=16", "train.eval_tokens=256"]
    options = {"data": small_dataset, "overrides": [*brief, "seeds=1", "tune=none", "workers=1"]}
    before, after = ablatory.study("examples/nanogpt/two_edits.yaml", out="s", **options)[
        "variants"
    ]
    assert before["params"] == after["params"] and before["val_loss"] != after["val_loss"]


@pytest.mark.slow
@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_own_code_on_two_processes(train, small_dataset, monkeypatch, parallel):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    settings = {"train.loss": "examples/my_training.py:with_z_loss", "train.batch": 5}
    settings |= {"model.ffn": "examples/sparse_ffn.py:SparseFFN", "model.options.penalty": 1}
    settings |= {"model.block": "examples/unet_block.py:UNetBlock", "train.micro_batch": 1}
    if parallel == "ddp":
        settings["optim.name"] = "examples/my_training.py:NormalisedSGD"
    alone = train(settings, "alone")
    launcher = [
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command = ["ablatory", "train", "alone/config.yaml", f"system.parallel={parallel}"]
    places = ["--data", str(small_dataset.path), "--out", "two"]
    subprocess.run([sys.executable, "-m", *launcher, "-m", *command, *places], check=True)
    rows = [RunFolder(Path(run)).metrics()[-1] for run in ("alone", "two")]
    assert rows[1]["val_loss"] == pytest.approx(alone["val_loss"], abs=1e-4)
    assert rows[1]["losses"] == pytest.approx(rows[0]["losses"], abs=1e-4)


@pytest.mark.slow
def test_own_code_compiles_whole(train):
    from torch._dynamo.utils import counters

    settings = {"model.block": "examples/unet_block.py:UNetBlock", "model.positions": "rope"}
    settings["model.ffn"] = "examples/sparse_ffn.py:SparseFFN"
    counters.clear()
    compiled = train(settings | {"system.compile": True})
    assert counters["stats"]["unique_graphs"] == 2 and not counters["graph_break"]
    assert compiled["val_loss"] == pytest.approx(train(settings)["val_loss"], abs=1e-4)
