"""Kernels chosen by timing, and what a run says about how it was computed."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from threading import Event

import pytest
import torch

import ablatory
from ablatory.model.kernels import products
from ablatory.optim import muon
from ablatory.runs.folder import RunFolder
from ablatory.runtime import tuning
from ablatory.studies.survey import choose_layout
from ablatory.training.log import Watcher
from ablatory.training.loop import train_group
from ablatory.training.request import Request
from ablatory.training.resolve import resolve

WORK = tuning.Work("float32", 1, rows=64, width=16, vocabulary=32, context=16, head_width=8)
ALL_FAST = "product:onednn,gradient:convolution,head_product:onednn,head_gradient:onednn,gelu:fused"


@pytest.fixture
def timings(monkeypatch, tmp_path):
    """An empty cache, and timings that never give the same answer twice running."""
    made, answers = [], cycle([ALL_FAST, "plain"])

    def measure(work):
        made.append(work)
        time.sleep(0.02)
        choices = tuning.parse(next(answers)) | {tuning.ATTENTION: "explicit"}
        return {operation: choices[operation] for operation in tuning._usable(work.dtype)}

    monkeypatch.setenv("ABLATORY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tuning, "measure", measure)
    monkeypatch.setattr(tuning, "fastest_kernels", tuning.fastest_kernels.__wrapped__)
    return made


@pytest.fixture
def train(small_dataset, tmp_path):
    def run(name, *changes):
        settings = ["system.device=cpu", "system.dtype=float32", "train.steps=6", *changes]
        settings += ["optim.schedule=constant", "optim.warmup_steps=0", "train.eval_tokens=256"]
        ablatory.train("debug", data=small_dataset, out=tmp_path / name, overrides=settings)
        return RunFolder(tmp_path / name)

    return run


@pytest.mark.parametrize(
    ("seconds", "winner"),
    [((1, 0.5, 0.9), "b"), ((1, 2, 0.5), "c"), ((1, 0.98, 3), "plain"), ((1, 0.6, 0.59), "b")],
)
def test_the_quickest_wins_and_a_tie_goes_to_the_simpler(monkeypatch, seconds, winner):
    disturbances = cycle([5, 0, 0, 0])
    monkeypatch.setattr(tuning, "_seconds", lambda call: call() + next(disturbances))
    kernels = dict(zip(["plain", "b", "c"], seconds, strict=True))
    assert tuning.quickest(kernels, lambda kernel: kernel) == winner


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_timing_leaves_the_process_as_it_was(dtype):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with torch.inference_mode():
        choices = tuning.measure(WORK._replace(dtype=dtype))
    assert all(kernel in operation.kernels for operation, kernel in choices.items())
    assert torch.equal(state, torch.get_rng_state()) and torch.get_num_threads() == threads


def test_a_machine_times_each_work_once_even_when_asked_at_once(timings, monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(tuning.fastest_kernels, [WORK] * 4)
    assert others == [first] * 3 and len(timings) == 1
    tuning.fastest_kernels(WORK._replace(threads=2))
    monkeypatch.setenv("MKL_ENABLE_INSTRUCTIONS", "SSE4_2")
    tuning.fastest_kernels(WORK)
    monkeypatch.setattr(torch, "__version__", "9.9")
    tuning.fastest_kernels(WORK)
    assert len(timings) == 4


@pytest.mark.parametrize("damage", ["", "[1]", '{"gelu": "gone"}'])
def test_a_damaged_or_unwritable_cache_costs_only_a_timing(timings, tmp_path, monkeypatch, damage):
    tuning.fastest_kernels(WORK)
    [file] = tmp_path.glob("cache/kernels/*.json")
    file.write_text(damage)
    assert tuning.fastest_kernels(WORK) == tuning.fastest_kernels(WORK) and len(timings) == 2
    monkeypatch.setenv("ABLATORY_CACHE", str(file))  # not a folder, so not even root can write
    assert tuning.fastest_kernels(WORK) and len(timings) == 3


def test_a_run_resumes_with_its_own_kernels(timings, train, final_weights, monkeypatch, tmp_path):
    straight = train("straight")
    train("resumed", "train.steps=3")
    monkeypatch.setenv("ABLATORY_CACHE", str(tmp_path / "another machine"))
    resumed, other = train("resumed"), train("other")
    assert resumed.config().system.kernels == straight.config().system.kernels != "plain"
    assert other.config().system.kernels == "plain"
    expected = final_weights(straight.path)
    torch.testing.assert_close(final_weights(resumed.path), expected, atol=0, rtol=0)
    assert any(not torch.equal(own, expected[n]) for n, own in final_weights(other.path).items())
    assert other.summary()["val_loss"] == pytest.approx(straight.summary()["val_loss"], abs=1e-5)


def test_a_deterministic_run_or_named_kernels_time_nothing(timings, train, monkeypatch):
    assert train("a", "system.deterministic=true").config().system.kernels == "plain"
    monkeypatch.setattr(products, "HAS_ONEDNN_AND_MKL", False)  # as on Apple's processors
    assert train("b", f"system.kernels={ALL_FAST}").config().system.kernels == "gelu:fused"
    with pytest.raises(ablatory.InputError, match="gelu:fused"):
        train("c", "system.kernels=gelu:quick")
    assert not timings


def test_a_study_times_once_for_its_workers_threads_and_keeps_the_choice(timings, small_dataset):
    def configs(*widths):
        changes = [
            ["system.device=cpu", "system.dtype=float32", f"model.width={n}"] for n in widths
        ]
        return [resolve(Request.of("debug", each), small_dataset) for each in changes]

    system = choose_layout(configs(32, 64), None, 64, 1).system
    assert [work.threads for work in timings] == [system.threads] and system.kernels != "plain"
    assert choose_layout(configs(16, 32), system, 64, 1).system == system and len(timings) == 1


def test_a_studys_run_has_a_curve_on_one_sample(resolved, small_dataset, tmp_path):
    config = resolved("train.steps=20", "train.eval_every=1000")
    train_group([(tmp_path, config)], small_dataset, Event(), Watcher(), standalone=False)
    rows, run = RunFolder(tmp_path).metrics(), RunFolder(tmp_path).summary()
    *on_the_way, last = [row for row in rows if "curve_loss" in row]
    assert len(rows) == last["step"] == 20 and len(on_the_way) >= 7
    assert all(row["val_sampled"] and row["val_loss"] == row["curve_loss"] for row in on_the_way)
    assert last["val_loss"] == run["val_loss"] != last["curve_loss"] and not run["val_sampled"]
    assert not (tmp_path / "loss.svg").exists()


@pytest.mark.draws
def test_a_long_run_draws_its_curve(train, monkeypatch):
    assert not (train("short").path / "loss.svg").exists()
    monkeypatch.setattr("ablatory.training.run.PICTURE_AFTER_SECONDS", 0)
    assert (train("long").path / "loss.svg").exists()


@pytest.mark.parametrize("rank", [1, 8, 40])
def test_muon_on_gram_matrices_is_muon(rank):
    torch.manual_seed(0)
    shapes = [(40, 160), (160, 40), (40, 40), (3, 120, 40)]
    matrices = [torch.randn(*shape[:-1], rank) @ torch.randn(rank, shape[-1]) for shape in shapes]
    for matrix, found in zip(matrices, muon.orthogonalise(matrices, torch.float32), strict=True):
        x = matrix.double().view(-1, *matrix.shape[-2:])
        exact = muon._iterate(x / x.norm(dim=(1, 2), keepdim=True)).view_as(matrix)
        assert (found - exact).norm() < 2e-3 * exact.norm()


UNCOMPILABLE = """
import torch

class FFN(torch.nn.Linear):
    def __init__(self, width, hidden):
        super().__init__(width, width)

    def forward(self, x):
        return super().forward(x) if x.sum() > 0 else super().forward(-x)
"""


@pytest.mark.skipif(not tuning.hardware.can_compile(torch.device("cpu")), reason="no compiler")
def test_a_block_that_cannot_be_compiled_runs_as_it_is_and_says_so(train, tmp_path, capsys):
    (tmp_path / "own.py").write_text(UNCOMPILABLE)
    before = torch._dynamo.config.suppress_errors, torch._dynamo.config.recompile_limit
    run = train("run", f"model.ffn={tmp_path / 'own.py'}:FFN", "system.compile=true")
    assert "0 of 2 blocks could be compiled" in capsys.readouterr().err
    assert run.config().system.compile is False
    assert json.loads((run.path / "run.json").read_text())["compiled_blocks"] == 0
    assert (torch._dynamo.config.suppress_errors, torch._dynamo.config.recompile_limit) == before


@pytest.mark.slow
def test_the_built_in_blocks_compile_with_every_kernel(train):
    compiled = train("compiled", "system.compile=true", f"system.kernels={ALL_FAST}").summary()
    assert compiled["compiled_blocks"] == 2
    assert compiled["val_loss"] == pytest.approx(train("eager").summary()["val_loss"], abs=1e-4)
