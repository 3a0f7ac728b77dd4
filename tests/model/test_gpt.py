import itertools

import pytest
import torch
from torch.nn import functional as F

from ablatory.config.loading import load_settings, to_config
from ablatory.config.schema import ModelConfig
from ablatory.diagnostics.checks import LEAK_TOLERANCE, future_leak
from ablatory.model.build import build_model
from ablatory.model.cost import cost_of
from ablatory.model.kernels import pointwise as kernels
from ablatory.model.kernels import products
from ablatory.model.kernels.attention import explicit_attention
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


@pytest.mark.parametrize("length", [1, 64, 128, 300])
def test_explicit_attention_equals_fused(length):
    qkv = torch.randn(3, 2, 2, length, 8, generator=torch.manual_seed(0), requires_grad=True)
    outputs = explicit_attention(*qkv, 0.0), F.scaled_dot_product_attention(*qkv, is_causal=True)
    torch.testing.assert_close(*outputs)
    grads = [torch.autograd.grad(y.square().sum(), qkv)[0] for y in outputs]
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)


def test_table_gelu_is_exact_for_every_bfloat16():
    x = torch.arange(2**16).to(torch.uint16).view(torch.bfloat16)
    x = x.where(x.abs() < 1e15, 0).view(256, 256).T.requires_grad_()
    ours, exact = kernels.gelu_tanh(x), F.gelu(x.float(), approximate="tanh")
    assert torch.equal(ours, exact.bfloat16())
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (ours, exact)))


@pytest.mark.skipif(not products.HAS_ONEDNN_AND_MKL, reason="x86 only")
@pytest.mark.parametrize(("mixed", "tolerance"), [(False, 1e-5), (True, 0.01)])
def test_a_convolved_linear_layer_is_a_linear_layer(mixed, tolerance):
    torch.manual_seed(0)
    layer, x = products.ConvolvedLinear(24, 43), torch.randn(64, 32, 24, requires_grad=True)
    with torch.autocast("cpu", enabled=mixed):
        assert products.suits_convolution(x)
        ours = layer(x)
    plain, upstream = F.linear(x, layer.weight, layer.bias), torch.randn(64, 32, 43)
    results = [
        (y, *torch.autograd.grad(y, (x, *layer.parameters()), upstream)) for y in (ours, plain)
    ]
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() < tolerance * expected.norm()


def test_squared_relu():
    x, upstream = torch.randn(2, 64, 100, generator=torch.manual_seed(0), requires_grad=True)
    outputs = kernels.squared_relu(x), x.relu().square()
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, upstream)[0] for y in outputs))


@pytest.mark.parametrize("scale", [0, 1e-3, 1, 100])
def test_rms_norm_equals_pytorchs(scale):
    x, upstream = torch.randn(2, 8, 4, 16, 24, generator=torch.manual_seed(0))
    x, weight = (scale * x).requires_grad_(), torch.rand(24, requires_grad=True)
    outputs = kernels.rms_norm(x, weight, 1e-5), F.rms_norm(x, (24,), weight, 1e-5)
    torch.testing.assert_close(*outputs)
    grads = [torch.autograd.grad(y, (x, weight), upstream) for y in outputs]
    torch.testing.assert_close(*grads, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    x = torch.ones(100_001, 4, requires_grad=True)
    y = kernels.dropout(x, rate)
    assert (y == 0).float().mean(0).tolist() == pytest.approx([rate] * 4, abs=0.006)
    assert y.mean().item() == pytest.approx(1, abs=0.02)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)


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
