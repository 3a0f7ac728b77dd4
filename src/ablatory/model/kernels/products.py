"""A linear layer's products, by each route that PyTorch has to a CPU's libraries.

`torch.mm` goes to MKL in float32, which leaves AMD's widest instructions unused. oneDNN uses them,
and adds the bias in the same pass. It can be reached as a linear layer or as a 1×1 convolution.
"""

from __future__ import annotations

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from ablatory.model.kernels.choice import SMALL, Operation
from ablatory.model.kernels.pointwise import working_dtype

HAS_ONEDNN_AND_MKL = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
IMAGES = 16  # with fewer, PyTorch may not send a convolution to oneDNN


def _onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if torch.compiler.is_compiling():  # `runtime/compiling.py` wraps this for the compiler
        return cast(Tensor, torch.ops.ablatory.onednn_product(x, weight, bias))
    return cast(Tensor, torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], ""))


def _as_images(x: Tensor, images: int = IMAGES) -> Tensor:
    """[rows, C] as channels-last [images, C, rows / images, 1], without a copy."""
    return x.reshape(images, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)


def _convolved_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if len(x) % IMAGES:
        return F.linear(x, weight, bias)
    output = F.conv2d(_as_images(x), _as_images(weight.contiguous(), len(weight)), bias)
    return output.permute(0, 2, 3, 1).reshape(len(x), -1)


def _plain_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    return gradient.T @ x


def _onednn_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    """The first factor must be transposed in memory, so the narrower one goes first."""
    if gradient.shape[1] <= x.shape[1]:
        return _onednn_product(gradient.T.contiguous(), x.T)
    return _onednn_product(x.T.contiguous(), gradient.T).T


def _convolved_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    if len(x) % IMAGES:
        return _plain_gradient(gradient, x)
    shape = (gradient.shape[1], x.shape[1], 1, 1)
    result: Tensor = conv2d_weight(_as_images(x), shape, _as_images(gradient))
    return result.flatten(1)


_PRODUCTS = {"onednn": _onednn_product, "convolution": _convolved_product}
_GRADIENTS = {"onednn": _onednn_gradient, "convolution": _convolved_gradient}
# x weightᵀ + bias, and gradientᵀ x. The output layer has few rows at a time, and many columns.
product = Operation("product", F.linear, **_PRODUCTS)
weight_gradient = Operation("gradient", _plain_gradient, **_GRADIENTS)
head_product = Operation("head_product", F.linear, onednn=_onednn_product)
head_gradient = Operation("head_gradient", _plain_gradient, onednn=_onednn_gradient)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        output: Tensor = product.chosen(x.flatten(0, -2), weight, bias)
        return output.view(*x.shape[:-1], -1).detach()  # a view could not be changed in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        gradient = gradient.flatten(0, -2)
        multiply, gradient_of = product.chosen, weight_gradient.chosen
        if torch.is_grad_enabled():  # a second derivative, which oneDNN's product lacks
            multiply, gradient_of = product.plain, weight_gradient.plain
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            multiply(gradient, weight.T).view(x.shape) if for_x else None,
            gradient_of(gradient, x.flatten(0, -2)) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


def _suits(x: Tensor) -> bool:
    """oneDNN builds a kernel for each new shape, so not for ragged ones such as an expert's."""
    if product.chosen is product.plain and weight_gradient.chosen is weight_gradient.plain:
        return False
    regular = x.ndim > 2 or (x.ndim == 2 and len(x) % IMAGES == 0)
    return regular and x.numel() >= SMALL and not torch._C._are_functorch_transforms_active()


class TunedLinear(nn.Linear):
    """What `accelerate` turns every `nn.Linear` on a CPU into."""

    def forward(self, x: Tensor) -> Tensor:
        weight: Tensor = self.weight
        bias: Tensor | None = self.bias
        dtype = working_dtype(weight)
        if not _suits(x) or weight.dtype != torch.float32:
            return F.linear(x, weight, bias)
        if dtype != weight.dtype:
            x, weight = x.to(dtype), weight.to(dtype)
            bias = None if bias is None else bias.to(dtype)
        output: Tensor = _Linear.apply(x, weight, bias)  # type: ignore[no-untyped-call]
        return output
