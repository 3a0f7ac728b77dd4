import pytest
import torch
from torch.nn import functional as F

from ablatory.model.head import OutputLayer
from ablatory.model.kernels import pointwise, products
from ablatory.model.kernels.attention import explicit_attention, fused_attention
from ablatory.model.kernels.choice import using
from ablatory.model.kernels.loss import loss_and_gradient

on_x86 = pytest.mark.skipif(not products.HAS_ONEDNN_AND_MKL, reason="x86 only")
PRECISIONS = [(torch.float32, 1e-5), (torch.bfloat16, 0.01)]


@pytest.fixture(autouse=True)
def fused_kernels():
    torch.manual_seed(0)
    operations = pointwise.gelu_tanh, pointwise.squared_relu, pointwise.rms_norm
    with using(dict.fromkeys(operations, "fused")):
        yield


def assert_alike(ours, plain, inputs, tolerance):
    """The outputs, and their gradients."""
    upstream = torch.randn_like(plain)
    results = [(y, *torch.autograd.grad(y, inputs, upstream)) for y in (ours, plain)]
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("length", [1, 64, 128, 300])
def test_explicit_attention_equals_fused(length):
    qkv = torch.randn(3, 2, 2, length, 8, generator=torch.manual_seed(0), requires_grad=True)
    outputs = explicit_attention(*qkv, 0.0), F.scaled_dot_product_attention(*qkv, is_causal=True)
    torch.testing.assert_close(*outputs)
    grads = [torch.autograd.grad(y.square().sum(), qkv)[0] for y in outputs]
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)


def test_both_attentions_drop_the_same_weights():
    qkv, outputs = torch.randn(3, 4, 2, 32, 8), []
    for attention in (explicit_attention, fused_attention):
        torch.manual_seed(1)
        outputs.append(attention(*qkv, 0.3))
    assert torch.equal(*outputs)


def test_table_gelu_is_exact_for_every_bfloat16():
    x = torch.arange(2**16).to(torch.uint16).view(torch.bfloat16)
    x = x.where(x.abs() < 1e15, 0).view(256, 256).T.requires_grad_()
    ours, exact = pointwise.gelu_tanh(x), F.gelu(x.float(), approximate="tanh")
    assert torch.equal(ours, exact.bfloat16())
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (ours, exact)))


def test_sigmoid_gelu_is_the_tanh_form():
    x = torch.linspace(-30, 30, 300_000).view(3, 1000, 100).requires_grad_()
    ours, exact = pointwise.gelu_tanh(x), F.gelu(x.double(), approximate="tanh")
    torch.testing.assert_close(ours, exact.float(), atol=1e-6, rtol=1e-6)
    slopes = (torch.autograd.grad(y.sum(), x)[0] for y in (ours, exact))
    torch.testing.assert_close(*slopes, atol=5e-6, rtol=0)
    with torch.no_grad():
        assert torch.equal(pointwise.gelu_tanh(x), ours)


@on_x86
@pytest.mark.parametrize("kernel", ["onednn", "convolution"])
@pytest.mark.parametrize("shape", [(64, 32, 24), (7, 11, 60), (208, 24)])
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_a_tuned_linear_layer_is_a_linear_layer(kernel, shape, dtype, tolerance):
    if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("oneDNN has no bfloat16 here")
    layer, x = products.TunedLinear(shape[-1], 43), torch.randn(shape, requires_grad=True)
    with using({products.product: kernel, products.weight_gradient: kernel}):
        with torch.autocast("cpu", enabled=dtype != torch.float32):
            ours = layer(x)
        assert ours.dtype == dtype and "_Linear" in ours.grad_fn.name()
        plain = F.linear(x, layer.weight, layer.bias)
        assert_alike(ours.mul_(2), plain * 2, (x, *layer.parameters()), tolerance)


@on_x86
def test_a_users_module_may_differentiate_a_tuned_layer_twice_or_map_it():
    layer, x = products.TunedLinear(24, 40), torch.randn(2, 16, 16, 24, requires_grad=True)

    def slope(linear):
        return torch.autograd.grad(linear(x).square().sum(), x, create_graph=True)[0]

    with using({products.product: "onednn", products.weight_gradient: "onednn"}):
        plain = slope(lambda x: F.linear(x, layer.weight, layer.bias))
        assert_alike(slope(layer), plain, (x, *layer.parameters()), 1e-5)
        torch.testing.assert_close(torch.vmap(layer)(x), layer(x))


@on_x86
@pytest.mark.parametrize("vocabulary", [20, 5000])
def test_the_output_layer_through_onednn(vocabulary):
    head, x = OutputLayer(32, vocabulary), torch.randn(100, 12, 32, requires_grad=True)
    targets = torch.randint(vocabulary, (100, 12))
    with using({products.head_product: "onednn", products.head_gradient: "onednn"}):
        ours = head.summed_loss(x, targets)
    plain = F.cross_entropy(head(x).flatten(0, 1), targets.flatten(), reduction="sum")
    assert_alike(ours, plain, (x, head.weight), 1e-5)


@pytest.mark.parametrize("likelihood", [1e-20, 0.01, 0.5, 0.999, 0.99999])
def test_the_bfloat16_loss_has_float32s_gradient_for_any_likelihood(likelihood):
    logits, targets = torch.randn(8, 100), torch.arange(8)
    others = logits.scatter(1, targets[:, None], -torch.inf).logsumexp(1)
    logits[targets, targets] = others + torch.tensor(likelihood).logit()
    logits = logits.bfloat16()
    exact = logits.double().requires_grad_()
    expected = F.cross_entropy(exact, targets, reduction="none")
    losses, gradient = loss_and_gradient(logits, targets)
    torch.testing.assert_close(losses.double(), expected, rtol=0.01, atol=0)
    slope = torch.autograd.grad(expected.sum(), exact)[0]
    torch.testing.assert_close(gradient.double(), slope, rtol=0.01, atol=0)


def test_squared_relu():
    x = torch.randn(64, 100, requires_grad=True)
    assert_alike(pointwise.squared_relu(x), x.relu().square(), x, 1e-6)


@pytest.mark.parametrize("scale", [0, 1e-3, 1, 100])
def test_rms_norm_equals_pytorchs(scale):
    x = (scale * torch.randn(8, 16, 4, 24)).transpose(1, 2).requires_grad_()
    weight = torch.rand(24, requires_grad=True)
    outputs = pointwise.rms_norm(x, weight, 1e-5), F.rms_norm(x, (24,), weight, 1e-5)
    assert_alike(*outputs, (x, weight), 1e-5)


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    x = torch.ones(100_001, 4, requires_grad=True)
    y = pointwise.dropout(x, rate)
    assert (y == 0).float().mean(0).tolist() == pytest.approx([rate] * 4, abs=0.006)
    assert y.mean().item() == pytest.approx(1, abs=0.02)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)
