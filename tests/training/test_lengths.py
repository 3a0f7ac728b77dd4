"""Weight averaging, a time budget, and training on very little text."""

import json
from itertools import count

import pytest
import torch

import ablatory
from ablatory import InputError
from ablatory.model.ideas.bigrams import BigramTable
from ablatory.runs.checkpoints import open_checkpoint
from ablatory.runs.folder import RunFolder
from ablatory.training import budget, step
from ablatory.training.request import Request
from ablatory.training.resolve import resolve

BRIEF = [
    "system.device=cpu",
    "system.dtype=float32",
    "system.kernels=plain",
    "train.eval_tokens=64",
]
BRIEF += ["train.batch=2", "model.context=16"]


@pytest.fixture
def train(small_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("ablatory.training.run.SAMPLE_TOKENS", 2)

    def run(*overrides, out="run", data=small_dataset, preset="debug", **options):
        overrides = [*BRIEF, *overrides]
        return ablatory.train(preset, data=data, out=tmp_path / out, overrides=overrides, **options)

    return run


def test_the_average_is_what_is_scored_and_stored_and_it_resumes(train, tmp_path, final_weights):
    plain = []
    for steps in (1, 2, 3):
        train(f"train.steps={steps}", "optim.decay_steps=3", out="plain")
        plain.append(final_weights(tmp_path / "plain"))
    for out, steps in [("whole", 3), ("parts", 2), ("parts", 3)]:
        run = train(f"train.steps={steps}", "optim.decay_steps=3", "optim.average=0.5", out=out)
    whole, parts = (final_weights(tmp_path / out) for out in ("whole", "parts"))
    kept = open_checkpoint(tmp_path / "whole", "latest").tensors("optimizer")
    for name in whole:
        expected = (plain[0][name] + 2 * plain[1][name] + 4 * plain[2][name]) / 7
        torch.testing.assert_close(whole[name], expected)
        assert torch.equal(whole[name], parts[name])
        assert torch.equal(kept[f"{name}.average"], plain[2][name])
    still = [
        "train.steps=1",
        "optim.lr=1e-30",
        f"train.init_from={tmp_path}/parts/checkpoints/step-000003",
    ]
    assert train(*still, preset="finetune", out="scored")["val_loss"] == pytest.approx(
        run["val_loss"]
    )


@pytest.mark.parametrize("pace", [0.4, 2.5])
def test_a_budget_is_kept_even_if_the_trial_misleads(train, tmp_path, monkeypatch, pace):
    """On a clock that moves only with steps: the trial's take 1 s, and the run's `pace`."""
    ticks, now, real = count(1), [0.0], step.GroupStep.__call__

    def timed(self, *arguments):
        now[0] += pace
        return real(self, *arguments)

    monkeypatch.setattr(step.GroupStep, "__call__", timed)
    monkeypatch.setattr(budget, "trial_step", lambda config: None)
    monkeypatch.setattr(budget, "seconds_per_call", lambda *_: 1.0)
    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(f"time.{clock}", lambda: now[0] + 1e-9 * next(ticks))
    monkeypatch.setattr("ablatory.runtime.hardware.peak_flops", lambda *_: 1e9)
    monkeypatch.setattr("ablatory.training.run.Run._draw", lambda _: None)
    run = train(budget="1m")
    assert run["status"] == "completed" and now[0] == pytest.approx(60, rel=0.15)
    last = RunFolder(tmp_path / "run").metrics()[-1]
    assert last["lr"] < 1.1 * open_checkpoint(tmp_path / "run", "latest").config().optim.min_lr
    assert train(budget="1m") == run


def test_a_lengthened_run_gets_the_optimizer_of_its_new_length(train, tmp_path):
    def optimizer(out):
        return open_checkpoint(tmp_path / out, "latest").config().optim

    small = ["model.layers=1", "model.width=16", "train.batch=256"]
    train(*small, "train.steps=4", preset="frontier")
    first = optimizer("run")
    for out in ("run", "fresh"):
        train(*small, "train.steps=60", preset="frontier", out=out)
    assert optimizer("run") == optimizer("fresh")
    assert first.embedding_weight_decay is None and optimizer("run").embedding_weight_decay > 0


@pytest.mark.parametrize("flops", [None, 1e8, 1e12, 1e18])
@pytest.mark.parametrize("setting", ["train.steps=1", "train.epochs=50", "model.width=1024"])
def test_no_automatic_decay_takes_most_of_a_weight_in_one_step(small_dataset, flops, setting):
    config = resolve(
        Request.of("frontier", ["system.device=cpu", setting]), small_dataset, None, flops
    )
    optim, table = config.optim, BigramTable.weight_decay_scale
    assert optim.lr * optim.muon_lr_scale * optim.weight_decay < 0.1
    assert optim.lr * (optim.embedding_weight_decay or optim.weight_decay) * table < 0.35


def test_more_work_gets_a_larger_model_up_to_what_the_text_bears(small_dataset):
    request = Request.of("modern", ["system.device=cpu"])
    widths = [resolve(request, small_dataset, flops=f).model.width for f in (1e9, 5e11, 1e18)]
    assert widths[0] < widths[1] <= widths[2] == 2 * resolve(request, small_dataset).model.width


def test_a_budget_refuses_what_it_cannot_keep(train):
    with pytest.raises(InputError, match=r"so does train\.steps"):
        train("train.steps=5", budget="1m")
    with pytest.raises(InputError, match="too short"):
        train(budget="0.5s")


@pytest.mark.parametrize("tokenizer", ["bpe", "char"])
def test_a_few_records_are_learnt_with_nothing_held_out(train, tmp_path, tokenizer):
    records = tmp_path / "records.jsonl"
    lines = [json.dumps({"text": f"Order {n} is ready."}) for n in range(10, 22)]
    records.write_text("\n".join(lines))
    nothing = ["data.val_fraction=0", f"data.tokenizer={tokenizer}"]
    first = train(*nothing, "train.steps=1", data=records, out="first")
    tuned = train(
        nothing[0],
        "train.batch=8",
        f"train.init_from={tmp_path / 'first'}",
        data=records,
        preset="finetune",
    )
    assert tuned["passes"] == pytest.approx(20, rel=0.1)
    assert (tuned["status"], tuned["val_loss"], tuned["data"]["val_tokens"]) == (
        "completed",
        None,
        0,
    )
    assert tuned["train_loss"] < first["train_loss"]
    ablatory.report(tmp_path / "run")
    assert "There is no held-out loss" in (tmp_path / "run" / "report.html").read_text()
    with pytest.raises(InputError, match="no held-out text"):
        ablatory.evaluate(tmp_path / "run", tmp_path / "run" / "data")
    with pytest.raises(InputError, match="held-out loss"):
        ablatory.study("ffn-quick", data=tmp_path / "run" / "data", out=tmp_path / "study")
