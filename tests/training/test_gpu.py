"""The CUDA paths, against the CPU's float32 result. They skip where there is no GPU."""

import json

import pytest
import torch
from torch.nn import functional as F

import ablatory
from ablatory.model.head import OutputLayer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def train(dataset, out, *overrides):
    return ablatory.train("debug", data=dataset, out=out, overrides=overrides)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize(
    "system",
    [
        ["system.dtype=float32", "system.cuda_graph=false"],
        ["system.dtype=bfloat16"],
        ["system.dtype=float16"],
        ["system.compile=true"],
        ["system.activation_checkpointing=true"],
    ],
)
def test_gpu_matches_cpu(small_dataset, tmp_path, capsys, optimizer, system):
    name = f"optim.name={optimizer}"
    cpu = train(small_dataset, tmp_path / "cpu", name, "system.device=cpu", "system.dtype=float32")
    gpu = train(small_dataset, tmp_path / "gpu", name, *system)
    assert gpu["val_loss"] == pytest.approx(cpu["val_loss"], abs=0.03)
    assert "without a CUDA graph" not in capsys.readouterr().err


def test_gpu_resume_is_bitwise(small_dataset, tmp_path, final_weights):
    settings = ["model.dropout=0.1", "system.deterministic=true", "optim.decay_steps=20"]
    for out, steps in [("straight", 40), ("resumed", 20), ("resumed", 40)]:
        train(small_dataset, tmp_path / out, *settings, f"train.steps={steps}")
    weights = final_weights(tmp_path / "straight"), final_weights(tmp_path / "resumed")
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_gpu_groups_match_single_runs(small_dataset, tmp_path):
    def losses(group):
        overrides = ["train.steps=30", "tune=none", "system.dtype=float32", "model.dropout=0.1"]
        overrides += [f"group={group}", "seeds=3"]
        out = tmp_path / str(group)
        results = ablatory.study("ffn-quick", data=small_dataset, out=out, overrides=overrides)
        return sorted(loss for variant in results["variants"] for loss in variant["val_loss"])

    assert losses(12) == pytest.approx(losses(1), abs=1e-3)


def test_gpu_recovers_from_out_of_memory(small_dataset, tmp_path, capsys):
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2**29
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        run = train(small_dataset, tmp_path, "train.batch=16384", "train.steps=6")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert run["status"] == "completed" and "Out of memory" in capsys.readouterr().err


SYNCING_FFN = """
from torch import nn

class Syncing(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.layer = nn.Linear(width, width)

    def forward(self, x):
        return self.layer(x) * float(x.isfinite().all())
"""


def test_gpu_goes_on_when_a_step_cannot_be_captured(small_dataset, tmp_path, cli):
    (tmp_path / "own.py").write_text(SYNCING_FFN)
    settings = [f"model.ffn={tmp_path / 'own.py'}:Syncing", "model.dropout=0.1"]
    expected = train(small_dataset, tmp_path / "eager", *settings)
    places = ["--data", small_dataset.path, "--out", tmp_path / "graph", "--json"]
    result = cli("train", "debug", *places, *settings, "system.cuda_graph=true")
    assert "without a CUDA graph" in result.stderr
    assert json.loads(result.stdout)["val_loss"] == pytest.approx(expected["val_loss"], abs=0.01)


@pytest.mark.parametrize("vocabulary", [65, 4096, 50_257])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(None, 1e-5), ("bfloat16", 0.02), ("half", 0.003)]
)
@pytest.mark.parametrize("triton", [False, True])
def test_gpu_fused_loss_is_cross_entropy(vocabulary, dtype, tolerance, triton):
    torch.manual_seed(0)
    head = OutputLayer(32, vocabulary).cuda()
    if triton:
        head.kernel = pytest.importorskip("ablatory.model.kernels.triton_loss").loss_and_gradient
    x = (3 * torch.randn(6000, 32, device="cuda")).requires_grad_()  # several chunks of GPT-2's
    targets = torch.randint(-1, vocabulary, (6000,), device="cuda")
    plain = F.cross_entropy(head(x), targets, ignore_index=-1, reduction="sum")
    with torch.autocast("cuda", getattr(torch, dtype or "half"), enabled=bool(dtype)):
        fused = head.summed_loss(x, targets)
    results = [(loss, *torch.autograd.grad(loss, (x, head.weight))) for loss in (fused, plain)]
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("model", [[], ["model.norm=rms", "model.positions=rope"]])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_gpu_scores_and_generates_as_a_cpu_does(small_dataset, tmp_path, model, dtype):
    train(small_dataset, tmp_path, *model)
    cpu, gpu = ablatory.load(tmp_path, device="cpu"), ablatory.load(tmp_path, dtype=dtype)
    text = cpu.tokenizer.decode(small_dataset.val[:500])
    assert gpu.score(text).loss == pytest.approx(cpu.score(text).loss, abs=0.01)
    written = [each.sample("The", 50, seed=0, stop=False)[0].token_ids for each in (cpu, gpu)]
    assert len(written[1]) == 50 and (dtype != "float32" or written[0] == written[1])
