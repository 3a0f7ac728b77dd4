import itertools

import pytest
import torch
from torch.nn import functional as F

from ablatory.config.loading import load_settings, to_config
from ablatory.config.schema import ModelConfig
from ablatory.diagnostics.checks import LEAK_TOLERANCE, future_leak
from ablatory.model.build import build_model
from ablatory.model.cost import cost_of
from ablatory.model.layers import ACTIVATIONS

SMALL = ModelConfig(layers=2, heads=2, width=16, context=12, vocab_size=50)


@pytest.mark.parametrize(
    ("preset", "changes", "count"),
    [
        ("minigpt", {"vocab_size": 4096}, 1_850_112),
        ("minigpt", {"vocab_size": 4096, "ffn": "gated", "ffn_hidden": 512}, 2_114_304),
        ("gpt2", {"vocab_size": 50_257, "bias": True}, 124_439_808),
        ("gpt2-xl", {"vocab_size": 50_257, "bias": True}, 1_557_611_200),
    ],
)
def test_parameter_counts(preset, changes, count):
    assert cost_of(to_config(load_settings(preset)).model.replace(**changes)).params == count


def test_every_variant_is_causal_and_counted_right():
    switches = {
        "ffn": ["plain", "gated"],
        "norm": ["layer", "rms"],
        "positions": ["learned", "rope"],
        "qk_norm": [False, True],
        "bias": [False, True],
        "tie_embeddings": [False, True],
    }
    activations = itertools.cycle(ACTIVATIONS)
    for values in itertools.product(*switches.values()):
        changes = dict(zip(switches, values, strict=True))
        config = SMALL.replace(**changes, activation=next(activations), dropout=0.1)
        assert future_leak(config) <= LEAK_TOLERANCE, config
        assert cost_of(config).params == sum(p.numel() for p in build_model(config, 0).parameters())


def test_one_seed_gives_all_variants_the_same_start():
    plain = build_model(SMALL, 3).state_dict()
    other = build_model(SMALL.replace(ffn="gated", norm="rms", positions="rope"), 3).state_dict()
    assert len(plain.keys() & other.keys()) > 20
    assert all(torch.equal(plain[name], other[name]) for name in plain.keys() & other.keys())
    assert not torch.equal(plain["head.weight"], build_model(SMALL, 4).head.weight)
    assert not torch.equal(plain["blocks.0.ffn.up.weight"], plain["blocks.1.ffn.up.weight"])


def gradients(model, loss):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(None, 1e-5), ("bfloat16", 0.03), ("half", 0.005)]
)
def test_the_fused_loss_is_cross_entropy(tied, dtype, tolerance):
    model = build_model(SMALL.replace(vocab_size=5000, tie_embeddings=tied), 0)
    inputs, targets = torch.randint(5000, (2, 100, 12), generator=torch.manual_seed(0))
    targets[::3, 5:] = -1
    logits = model(inputs).flatten(0, 1)
    each = F.cross_entropy(logits, targets.flatten(), ignore_index=-1, reduction="none")
    with torch.autocast("cpu", getattr(torch, dtype or "bfloat16"), enabled=bool(dtype)):
        fused, scored = model(inputs, targets), model.token_losses(inputs, targets)
    expected = gradients(model, each.sum())
    assert fused.item() == pytest.approx(each.sum().item(), rel=tolerance / 10)
    assert (gradients(model, fused) - expected).norm() < tolerance * expected.norm()
    torch.testing.assert_close(scored.flatten(), each, atol=tolerance, rtol=0)


def test_a_users_plain_tensor_follows_the_model_and_is_not_stored(tmp_path):
    (tmp_path / "own.py").write_text(
        "import torch\n"
        "class Shift(torch.nn.Module):\n"
        "    def __init__(self, width):\n"
        "        super().__init__()\n"
        "        self.shift = torch.arange(width)\n"
    )
    model = build_model(SMALL.replace(norm=f"{tmp_path / 'own.py'}:Shift"), 0).to("meta")
    assert model.final_norm.shift.is_meta and "final_norm.shift" not in model.state_dict()
