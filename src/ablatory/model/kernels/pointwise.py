"""Operations that PyTorch computes slowly, mostly on a CPU, with the same results sooner.

Each function falls back on PyTorch's own, which is also what the compiler is given.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

SMALL = 4096  # below this many elements, the number of calls is what costs time


def working_dtype(x: Tensor) -> torch.dtype:
    """The precision in which `x` would be multiplied."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def is_cpu_work(x: Tensor) -> bool:
    """Whether `x` is large, on a CPU, and not being compiled."""
    return x.is_cpu and not torch.compiler.is_compiling() and x.numel() >= SMALL


@cache
def _gelu_tables() -> tuple[Tensor, Tensor]:
    """GELU and its slope at each of the 65,536 values that a bfloat16 can have."""
    x = torch.arange(2**16).to(torch.uint16).view(torch.bfloat16).float()
    slope = torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate="tanh")
    return F.gelu(x, approximate="tanh").bfloat16(), slope.bfloat16()


def _look_up(table: Tensor, x: Tensor) -> Tensor:
    output = torch.empty_like(x, memory_format=torch.contiguous_format)
    bits, flat = x.flatten(0, -2).view(torch.uint16), output.view(-1, x.shape[-1])
    rows = max(1, 2**16 * torch.get_num_threads() // x.shape[-1])  # so the indices stay in cache
    for indices, result in zip(bits.split(rows), flat.split(rows), strict=True):
        torch.gather(table.expand(len(indices), -1), 1, indices.long(), out=result)
    return output


class _TableGELU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return _look_up(_gelu_tables()[0], x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _look_up(_gelu_tables()[1], *ctx.saved_tensors).mul_(gradient)


def gelu_tanh(x: Tensor) -> Tensor:
    fast = is_cpu_work(x) and x.dtype == torch.bfloat16
    return _TableGELU.apply(x) if fast else F.gelu(x, approximate="tanh")  # type: ignore[no-untyped-call]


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


def squared_relu(x: Tensor) -> Tensor:
    return _SquaredReLU.apply(x) if is_cpu_work(x) else x.relu() * x  # type: ignore[no-untyped-call]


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


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    if not is_cpu_work(x) or x.dtype == torch.float16:
        with without_widening(x):
            return F.rms_norm(x, weight.shape, weight.to(x.dtype), eps)
    unit: Tensor = _UnitRMS.apply(x.contiguous(), eps)  # type: ignore[no-untyped-call]
    return unit * weight.to(x.dtype)


def dropout(x: Tensor, rate: float, training: bool = True) -> Tensor:
    """Each random word decides four elements, so the rate is rounded to a multiple of 2⁻¹⁶."""
    if not training or not rate:
        return x
    if not is_cpu_work(x):
        return F.dropout(x, rate)
    words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = words.view(torch.int16)[: x.numel()].view(x.shape) >= int(rate * 2**16) - 2**15
    return (x * kept.view(torch.uint8).to(x.dtype)).div_(1 - rate)
