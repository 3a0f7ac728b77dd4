import json
import math
import re
import shutil
from contextlib import ExitStack
from threading import Event

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import ablatory
from ablatory import AblatoryError, InputError
from ablatory.files import sole_writer
from ablatory.runs import checkpoints
from ablatory.runs.folder import RunFolder
from ablatory.training.log import Watcher
from ablatory.training.loop import train_group

EXACT = "system.dtype=float32"


@pytest.fixture
def train(small_dataset, tmp_path):
    def run(*overrides, out="run", data=small_dataset, preset="debug"):
        overrides = ["system.device=cpu", *overrides]
        return ablatory.train(preset, data=data, out=tmp_path / out, overrides=overrides)

    return run


class StopAfter(Watcher):
    def __init__(self, steps):
        self.steps, self.stop = steps, Event()

    def advance(self, steps, status):
        self.steps -= steps
        if self.steps <= 0:
            self.stop.set()


def interrupted(members, dataset, after):
    watcher = StopAfter(after)
    members = [(path, own.replace(train=own.train.replace(log_every=1))) for path, own in members]
    with pytest.raises(KeyboardInterrupt):
        train_group(members, dataset, watcher.stop, watcher)


def group_in(folder, configs):
    members = [(folder / str(index), config) for index, config in enumerate(configs)]
    for path, _ in members:
        path.mkdir(parents=True)
    return members


def assert_identical(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_the_run_folder(train, tmp_path, small_dataset, final_weights):
    run = train(EXACT, "train.log_grad_norms=true", "train.tensorboard=true")
    folder = tmp_path / "run"
    assert run == json.loads((folder / "run.json").read_text())
    assert (run["status"], run["step"], run["tokens_seen"]) == ("completed", 50, 50 * 8 * 32)
    rows = RunFolder(folder).metrics()
    assert [row["step"] for row in rows] == list(range(1, 51))
    assert [row["step"] for row in rows if "val_loss" in row] == [25, 50]
    assert math.hypot(*rows[9]["grad_norms"].values()) == pytest.approx(rows[9]["grad_norm"])
    log = (folder / "train.log").read_text()
    assert all(word in log for word in ("lr", "grad norm", "tokens/s", "utilisation", "ETA"))
    assert any((folder / "tensorboard").iterdir())

    # Held-out loss by the definition: every token after the first, once.
    model = ablatory.load(folder, device="cpu").model
    val = torch.from_numpy(small_dataset.val.astype(np.int64))
    windows = zip(val[:-1].split(32), val[1:].split(32), strict=True)
    nats = sum(F.cross_entropy(model(x[None])[0], y, reduction="sum").item() for x, y in windows)
    size = small_dataset.tokenizer.token_bytes()[val[1:]].sum()
    assert run["val_loss"] == pytest.approx(nats / (len(val) - 1), abs=1e-5)
    assert run["val_bits_per_byte"] == pytest.approx(nats / math.log(2) / size, abs=1e-5)
    assert len(run["val_documents"]) == 3

    train(out="again", preset=folder / "config.yaml")
    assert_identical(final_weights(tmp_path / "again"), final_weights(folder))


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_group_member_equals_the_same_run_alone(
    resolved, small_dataset, tmp_path, final_weights, optimizer
):
    changes = [[], ["train.seed=1"], ["optim.lr=1e-2", "optim.clip=0.1"], ["model.ffn=gated"]]
    configs = [resolved(EXACT, "train.steps=12", f"optim.name={optimizer}", *c) for c in changes]
    group, alone = group_in(tmp_path / "group", configs), group_in(tmp_path / "alone", configs)
    train_group(group, small_dataset, Event(), Watcher())
    for (path, _), member in zip(group, alone, strict=True):
        train_group([member], small_dataset, Event(), Watcher())
        torch.testing.assert_close(final_weights(path), final_weights(member[0]), atol=1e-4, rtol=0)
    assert len({RunFolder(path).summary()["val_loss"] for path, _ in group}) == 4


@pytest.mark.parametrize("changes", [[], ["optim.name=muon"], ["system.dtype=float16"]])
def test_resume_is_bitwise_with_dropout_across_an_epoch(
    resolved, small_dataset, tmp_path, final_weights, changes
):
    shared = ["model.dropout=0.2", "train.stride=800", "train.epochs=2.5", *changes]
    configs = [resolved(*shared, f"train.seed={seed}") for seed in (1, 2)]
    straight, stopped = group_in(tmp_path / "a", configs), group_in(tmp_path / "b", configs)
    train_group(straight, small_dataset, Event(), Watcher())
    interrupted(stopped, small_dataset, after=6)
    interrupted(stopped[:1], small_dataset, after=9)  # the members are now at different steps
    train_group(stopped, small_dataset, Event(), Watcher())
    for (first, _), (second, _) in zip(straight, stopped, strict=True):
        assert_identical(final_weights(first), final_weights(second))
        losses = [[row["loss"] for row in RunFolder(path).metrics()] for path in (first, second)]
        assert losses[0] == losses[1]
    assert RunFolder(stopped[0][0]).summary()["resumed_at"] == [4, 10]


def test_a_finished_run_repeats_nothing_and_can_be_lengthened(train, tmp_path, final_weights):
    first = train("train.steps=20")
    assert train("train.steps=20") == first
    assert train("train.steps=22")["resumed_at"] == [20]
    finished = final_weights(tmp_path / "run")
    longer = train("train.steps=34")
    assert longer["resumed_at"] == [20, 10]  # so many more repay going back to a high rate
    assert longer["steps_raised"] == [{"from": 20, "to": 22}, {"from": 22, "to": 34}]
    assert_identical(final_weights(tmp_path / "run/checkpoints/earlier-step-000022"), finished)
    train("train.steps=34", out="planned")
    rates = [[row["lr"] for row in RunFolder(tmp_path / n).metrics()] for n in ("run", "planned")]
    assert rates[0][10:] == rates[1][10:]
    assert train("train.steps=34") == longer


def test_a_decay_that_was_asked_for_keeps_its_length(train, tmp_path, final_weights):
    for out, steps in [("run", 6), ("run", 9), ("planned", 9)]:
        train(f"train.steps={steps}", "optim.decay_steps=6", out=out)
    assert_identical(final_weights(tmp_path / "run"), final_weights(tmp_path / "planned"))


@pytest.mark.parametrize(
    "change", ["optim.lr=0.1", "model.width=64", "train.seed=1", "train.steps=5", "train.batch=4"]
)
def test_a_changed_setting_is_refused_by_name(train, tmp_path, change):
    before = train("train.steps=10")
    with pytest.raises(InputError, match=change.partition("=")[0]):
        train("train.steps=10", change)
    assert RunFolder(tmp_path / "run").summary() == before


def test_other_data_is_refused_and_the_runs_own_is_kept(train, documents, tmp_path):
    before = train("train.steps=2", "data.vocab_size=300", data=documents)
    with pytest.raises(InputError, match="another tokenizer"):
        train("train.steps=4", "data.tokenizer=char", data=documents)
    with pytest.raises(InputError, match="another tokenizer"):
        train("train.steps=4")
    assert train("train.steps=4", data=tmp_path / "run" / "data")["data"] == before["data"]


def test_editing_the_runs_own_config_is_a_changed_setting(train, tmp_path):
    train("train.steps=5")
    file = tmp_path / "run" / "config.yaml"
    file.write_text(
        file.read_text()
        .replace("activation: gelu", "activation: relu")
        .replace(" steps: 5", " steps: 3")
    )
    with pytest.raises(InputError, match=r"model\.activation.*train\.steps"):
        train(preset=file)


def test_a_run_that_lost_its_index_is_not_started_over(train, tmp_path):
    train("train.steps=5")
    (tmp_path / "run" / "checkpoints" / "index.json").unlink()
    with pytest.raises(InputError, match="cannot continue"):
        train("train.steps=2")
    assert (tmp_path / "run" / "checkpoints" / "step-000005").is_dir()


@pytest.mark.parametrize("change", [{"step": 2}, {"step": 99}, {"seconds": None}])
def test_edited_progress_is_refused(train, tmp_path, change):
    train("train.steps=5")
    file = tmp_path / "run" / "checkpoints" / "step-000005" / "state.json"
    state = json.loads(file.read_text())
    file.write_text(json.dumps(state | {"progress": state["progress"] | change}))
    with pytest.raises(InputError, match="damaged"):
        train("train.steps=6")


def test_data_keys_must_agree_with_a_prepared_dataset(train):
    with pytest.raises(InputError, match="prepared otherwise"):
        train("data.tokenizer=char")
    assert train("data.vocab_size=320", "train.steps=1")["step"] == 1


def test_two_writers_cannot_share_a_folder(train, tmp_path):
    with sole_writer(tmp_path / "run"), pytest.raises(InputError, match="Another process"):
        train()


def test_the_loser_of_a_race_leaves_the_winners_folder(train, tmp_path, monkeypatch):
    def lose(folder, wait_seconds):
        winner.enter_context(sole_writer(folder))
        return sole_writer(folder)

    monkeypatch.setattr("ablatory.files.sole_writer", lose)
    with ExitStack() as winner, pytest.raises(InputError, match="Another process"):
        train()
    assert (tmp_path / "run").is_dir()


def test_a_folder_that_holds_something_else_is_left_alone(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match="something other than a run"):
        train()
    assert [file.read_text() for file in (tmp_path / "run").iterdir()] == ["mine"]


def test_too_little_text_is_refused_with_the_counts(train, small_dataset, tmp_path):
    with pytest.raises(InputError, match=f"{len(small_dataset.val):,} held-out tokens.*20,001"):
        train("model.context=20000")
    assert not (tmp_path / "run").exists()


def test_a_model_that_cannot_fit_is_refused_before_it_allocates(train):
    with pytest.raises(InputError, match=r"needs about [\d,.]+ GB"):
        train("model.width=32768", "model.layers=500")


def test_a_failed_save_leaves_the_previous_checkpoint(train, tmp_path, final_weights, monkeypatch):
    train("train.steps=10")
    before = final_weights(tmp_path / "run")

    def fill_the_disk(tensors, path):
        path.write_bytes(b"half a file")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(checkpoints, "save_file", fill_the_disk)
        train("train.steps=12")
    assert_identical(final_weights(tmp_path / "run"), before)
    assert train("train.steps=20")["status"] == "completed"


@pytest.mark.parametrize(
    "name",
    ["run.json", "checkpoints/index.json", "checkpoints/step-000010/config.yaml"]
    + [f"checkpoints/step-000010/{file}" for file in ("state.json", "optimizer.safetensors")],
)
def test_a_truncated_file_is_named(train, tmp_path, name):
    train("train.steps=10")
    file = tmp_path / "run" / name
    file.write_bytes(file.read_bytes()[:30])
    with pytest.raises(InputError, match=f"{file.name} is damaged"):
        train("train.steps=20")


def test_a_diverged_member_stops_alone_and_keeps_a_good_checkpoint(
    resolved, small_dataset, tmp_path, final_weights
):
    shared = ["train.checkpoint_every=1", "train.steps=12", EXACT]
    members = group_in(tmp_path, [resolved(*shared, "optim.lr=1e8"), resolved(*shared)])
    train_group(members, small_dataset, Event(), Watcher())
    diverged, healthy = (RunFolder(path).summary() for path, _ in members)
    assert (diverged["status"], diverged["val_loss"]) == ("diverged", None)
    assert (healthy["status"], healthy["step"]) == ("completed", 12)
    assert all(tensor.isfinite().all() for tensor in final_weights(members[0][0]).values())


def test_a_diverged_run_fails_and_says_what_to_try(train):
    with pytest.raises(AblatoryError, match=r"last good checkpoint.*lower optim\.lr") as caught:
        train("optim.lr=1e8", "train.checkpoint_every=1")
    assert caught.value.exit_status == 1


def test_overfitting_is_named_and_patience_stops_it(train, documents, tmp_path, capsys):
    (tmp_path / "tiny.txt").write_text((documents / "part-0.txt").read_text()[:3000])
    settings = ["data.vocab_size=400", "optim.lr=1e-2", "train.steps=2000", "train.eval_every=20"]
    run = train(*settings, "train.patience=3", data=tmp_path / "tiny.txt")
    assert run["status"] == "stopped_early" and run["step"] == run["best_step"] + 60
    assert run["best_val_loss"] < run["val_loss"] and run["passes"] > 5
    best = re.search(r"overfitting.*(checkpoints/step-\d+)", capsys.readouterr().err)[1]
    assert (tmp_path / "run" / best / "model.safetensors").exists()


def test_fine_tuning_takes_the_architecture_and_tokenizer(train, documents, tmp_path):
    first = train("model.ffn=gated")
    start = [f"train.init_from={tmp_path / 'run'}", "model.context=16", "optim.lr=1e-3"]
    tuned = train(*start, "train.steps=20", out="tuned", data=documents, preset=None)
    assert tuned["data"]["tokenizer"] == first["data"]["tokenizer"]
    assert tuned["val_loss"] < first["val_loss"] and tuned["params"] == first["params"] - 16 * 32
    with pytest.raises(InputError, match=r"model\.width=32, which cannot change"):
        train(*start, "model.width=64", out="wider")
    characters = ablatory.prepare(documents, tmp_path / "characters", tokenizer="char")
    with pytest.raises(InputError, match="not the tokenizer of"):
        train(*start, data=characters, out="other")
    shutil.rmtree(tmp_path / "run")
    assert train(*start, "train.steps=22", out="tuned", data=documents, preset=None)["step"] == 22


def test_modern_suits_itself_to_the_corpus_and_says_so(train, documents, capsys):
    text = {"data": documents / "part-0.txt"}
    run = train("data.vocab_size=320", preset=None, **text)
    assert "Chosen for" in capsys.readouterr().err
    assert run["val_loss"] < train("data.vocab_size=320", out="debug", **text)["val_loss"] - 0.5


def test_check(small_dataset):
    result = ablatory.check("debug", data=small_dataset)
    assert result["passed"] and len(result["checks"]) == 3
    frozen = ablatory.check("debug", data=small_dataset, overrides=["optim.lr=1e-9"])
    assert [each["passed"] for each in frozen["checks"]] == [True, False, True]


def test_lr_find_suggests_a_rate_that_trains_well(train, small_dataset, tmp_path):
    result = ablatory.lr_find("debug", data=small_dataset, out=tmp_path / "plot.svg")
    rate = result["suggested_lr"]
    losses = [train(f"optim.lr={rate * by}", out=str(by))["val_loss"] for by in (1, 0.03, 100)]
    assert losses[0] == min(losses) and "<svg" in (tmp_path / "plot.svg").read_text()


def test_profile(small_dataset, tmp_path):
    result = ablatory.profile("debug", data=small_dataset, out=tmp_path / "trace.json")
    assert any("mm" in operation["name"] for operation in result["operations"])
    assert result["memory"]["activations"] > 0
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_a_users_copy_of_a_checkpoint_is_kept_and_others_can_read_it(train, tmp_path):
    train("train.steps=5")
    folder = tmp_path / "run" / "checkpoints"
    kept = shutil.copytree(folder / "step-000005", folder / "step-000005-keep")
    train("train.steps=12")
    assert not (folder / "step-000005").exists()
    assert len({file.stat().st_mode for file in kept.iterdir()}) == 1


def test_a_checkpoint_refuses_another_tokenizer(train, tmp_path):
    train("train.steps=5")
    file = tmp_path / "run" / "checkpoints" / "step-000005" / "tokenizer.json"
    content = json.loads(file.read_bytes())
    file.write_text(json.dumps(content, indent=3))
    assert ablatory.load(tmp_path / "run").tokenizer.vocab_size == 320
    ids = content["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    file.write_text(json.dumps(content))
    with pytest.raises(InputError, match="another tokenizer"):
        ablatory.load(tmp_path / "run")


@pytest.mark.slow
def test_lr_find_lands_near_the_tuned_rate_on_real_books(shared_data, tmp_path):
    """The `ffn` study's tuning finds 2.5e-3 and 5e-3 about equal for this model, and 1e-2 worse."""
    result = ablatory.lr_find("minigpt", data=shared_data / "economics", out=tmp_path)
    assert 1.25e-3 < result["suggested_lr"] < 5e-3
