"""Operations that PyTorch computes slowly, mostly on a CPU, with the same results sooner.

Each falls back on PyTorch's own, which is also what the compiler is given.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import repeat
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from ablatory.model.kernels.choice import Operation, is_cpu_work

CACHED_VALUES = 2**16  # per thread: a few tensors of this size fit in a core's own cache
# GELU's tanh form is x · sigmoid(x · (LINEAR + CUBIC · x²)).
GELU_LINEAR = 2 * (2 / math.pi) ** 0.5
GELU_CUBIC = 0.044715 * GELU_LINEAR


def working_dtype(x: Tensor) -> torch.dtype:
    """The precision in which `x` would be multiplied."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def _plain_gelu(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")


def _gelu_by_sigmoid(x: Tensor, value: Tensor, slope: Tensor | None) -> None:
    """PyTorch's tanh costs five times as much as its sigmoid."""
    linear = x.new_full((1,), GELU_LINEAR)
    gate = torch.addcmul(linear, x, x, value=GELU_CUBIC).mul_(x).sigmoid_()
    torch.mul(x, gate, out=value)
    if slope is not None:
        torch.addcmul(linear, x, x, value=3 * GELU_CUBIC, out=slope).mul_(x)
        torch.ops.aten.sigmoid_backward.grad_input(slope, gate, grad_input=slope).add_(gate)


@cache
def _gelu_table() -> Tensor:
    """For each of the 65,536 bfloat16s, GELU in a word's low half and its slope in the high."""
    x = torch.arange(2**16).to(torch.uint16).view(torch.bfloat16).float()
    slope = torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate="tanh")
    low = _plain_gelu(x).bfloat16().view(torch.int16).int()
    # Added as a signed number, the low half is what rounding the word to bfloat16 takes off again.
    words: Tensor = (slope.bfloat16().float().view(torch.int32) + low).view(torch.float32)
    return words.where(slope.bfloat16() != 0, (low & 0xFFFF).view(torch.float32))


def _gelu_by_table(x: Tensor, value: Tensor, slope: Tensor | None) -> None:
    words = _gelu_table().expand(len(x), -1).gather(1, x.view(torch.uint16).long())
    value.view(torch.int16).copy_(words.view(torch.int32))
    if slope is not None:
        slope.copy_(words)


class _GELU(torch.autograd.Function):
    """The slope is worked out with the value, a piece at a time, while `x` is in the cache."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, fill: Callable[..., None], learns: bool) -> Tensor:
        value = x.new_empty(x.shape)
        slope = x.new_empty(x.shape) if learns else None
        width = x.shape[-1]
        rows = max(1, CACHED_VALUES * torch.get_num_threads() // width)
        pieces = [each.reshape(-1, width).split(rows) for each in (x, value)]
        slopes = repeat(None) if slope is None else slope.view(-1, width).split(rows)
        for piece in zip(*pieces, slopes, strict=False):
            fill(*piece)
        ctx.save_for_backward(slope)
        return value

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.saved_tensors[0], None, None


def _fast_gelu(x: Tensor) -> Tensor:
    fill = {torch.float32: _gelu_by_sigmoid, torch.bfloat16: _gelu_by_table}.get(x.dtype)
    return _GELU.apply(x, fill, x.requires_grad) if fill else _plain_gelu(x)  # type: ignore[no-untyped-call]


gelu_tanh = Operation("gelu", _plain_gelu, fused=_fast_gelu)


class _SquaredReLU(torch.autograd.Function):
    """Its backward pass is one sweep through memory, where autograd's is four."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(positive := x.relu())
        return positive * positive

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        zeros = gradient.new_zeros(gradient.shape[-1])
        return torch.addcmul(zeros, gradient, ctx.saved_tensors[0], value=2)


squared_relu = Operation("relu2", lambda x: x.relu() * x, fused=_SquaredReLU.apply)


class _UnitRMS(torch.autograd.Function):
    """x / rms(x) is sqrt(size) * x / |x|, for which weight norm has a fused backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: float) -> Tensor:
        size = x.shape[-1]
        lengths = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        lengths = lengths.square_().add_(size * eps).sqrt_()
        ctx.save_for_backward(x, lengths)
        unit: Tensor = x * (size**0.5 / lengths).to(x.dtype)
        return unit

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, lengths = ctx.saved_tensors
        rows, lengths = x.flatten(0, -2), lengths.view(-1, 1)
        gains = torch.full_like(lengths, x.shape[-1] ** 0.5, dtype=x.dtype)
        result, _ = torch.ops.aten._weight_norm_interface_backward(
            gradient.contiguous().view_as(rows), rows, gains, lengths, 0
        )
        return result.view_as(x), None


def without_widening(x: Tensor) -> AbstractContextManager[Any]:
    """A GPU's autocast copies a norm's input to float32, in which the kernel computes anyway."""
    return torch.autocast("cuda", enabled=False) if x.is_cuda else nullcontext()


def _plain_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    with without_widening(x):
        return F.rms_norm(x, weight.shape, weight.to(x.dtype), eps)


def _fast_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    unit: Tensor = _UnitRMS.apply(x.contiguous(), eps)  # type: ignore[no-untyped-call]
    return unit * weight.to(x.dtype)


rms_norm = Operation("rms_norm", _plain_rms_norm, fused=_fast_rms_norm)


def dropout(x: Tensor, rate: float, training: bool = True) -> Tensor:
    """Each random word decides four elements, so the rate is rounded to a multiple of 2⁻¹⁶."""
    if not training or not rate:
        return x
    if not is_cpu_work(x):
        return F.dropout(x, rate)
    words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = words.view(torch.int16)[: x.numel()].view(x.shape) >= int(rate * 2**16) - 2**15
    return (x * kept.view(torch.uint8).to(x.dtype)).div_(1 - rate)
