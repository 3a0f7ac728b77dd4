"""The output layer, fused with cross-entropy so that the full logits are never stored.

Logits are the largest tensor of a small GPT. Here they exist for one chunk of tokens at a time,
and that chunk's gradients are taken while it is still in the cache.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ablatory.model.kernels.pointwise import working_dtype
from ablatory.model.kernels.products import head_gradient, head_product

IGNORE = -1
VOCABULARY_MULTIPLE = 64  # a GPU multiplies aligned matrices much faster
CPU_CHUNK, GPU_CHUNK = 2**21, 2**27  # logits
LOG2_E = 1.4426950408889634
FLOAT16_HEADROOM = 64  # keeps a chunk's summed weight gradient inside float16's range


def loss_and_gradient(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's loss, and its gradient softmax(logits) - onehot(target). May overwrite."""
    if logits.dtype == torch.bfloat16:
        return _in_bfloat16(logits, targets)
    columns = targets[:, None]
    if logits.is_cpu and logits.dtype == torch.float32:
        return _in_place(logits, columns)
    log_probabilities = logits.log_softmax(-1, dtype=torch.float32)
    losses = -log_probabilities.gather(1, columns)[:, 0]
    gradient = log_probabilities.exp_().scatter_(1, columns, (-losses).expm1()[:, None])
    return losses, gradient.to(logits.dtype)


def _in_place(logits: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """On a CPU, exp2 is two to four times as fast as exp, and faster than a whole softmax."""
    shifted = logits.sub_(logits.amax(1, keepdim=True))
    chosen = shifted.gather(1, columns)
    weights = shifted.mul_(LOG2_E).exp2_()
    totals = weights.sum(1, keepdim=True)
    losses = totals.log().sub_(chosen)
    gradient = weights.mul_(totals.reciprocal_()).scatter_(1, columns, (-losses).expm1_())
    return losses[:, 0], gradient


def _in_bfloat16(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """bfloat16 can hold any small probability, but it rounds 0.999 to 1.

    So the target's gradient, p - 1, is taken from the sum of the other probabilities.
    """
    gradient = torch.softmax(logits, -1, out=logits)  # one pass, with float32 inside
    flat, size = gradient.view(-1), gradient.shape[1]
    places = torch.arange(0, len(flat), size, device=flat.device).add_(targets)
    likelihood = flat.take(places).float()
    others = flat.index_fill_(0, places, 0).view(-1, size).sum(-1)
    flat.index_copy_(0, places, -others)
    return (others / likelihood.clamp_min_(1e-38)).log1p_(), gradient


def operands(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Rows [N, C] and weights in the working precision, with the vocabulary padded on a GPU."""
    weight = weight.to(working_dtype(weight))
    if not x.is_cpu and (padding := -len(weight) % VOCABULARY_MULTIPLE):
        weight = F.pad(weight, (0, 0, 0, padding))
    return x.flatten(0, -2).to(weight.dtype), weight


def _add_product(total: Tensor, a: Tensor, b: Tensor) -> None:
    """`total` is float32. From Ampere on, a GPU adds a bfloat16 product to it in one pass."""
    if (
        a.is_cuda
        and a.dtype == torch.bfloat16
        and torch.cuda.get_device_capability(total.device)[0] >= 8
    ):
        torch.addmm(total, a, b, out_dtype=total.dtype, out=total)
    else:
        total += a @ b


def chunk_rows(x: Tensor, weight: Tensor) -> int:
    return max(512, (CPU_CHUNK if x.is_cpu else GPU_CHUNK) // len(weight) // 128 * 128)


def logit_chunks(x: Tensor, weight: Tensor, vocabulary: int) -> Iterator[tuple[slice, Tensor]]:
    size = chunk_rows(x, weight)
    reused = None if x.is_cpu else x.new_empty(min(size, len(x)), len(weight))
    for start in range(0, len(x), size):
        rows = slice(start, start + size)
        if reused is None:
            logits = head_product(x[rows], weight)
        else:
            logits = torch.mm(x[rows], weight.T, out=reused[: len(x) - start])
        if vocabulary < len(weight):
            logits[:, vocabulary:] = -torch.inf
        yield rows, logits


class FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, targets: Tensor, kernel: Callable[..., Any]
    ) -> Tensor:
        vocabulary, ctx.x_shape = len(weight), x.shape
        x, weight = operands(x, weight)
        counted = (targets != IGNORE).flatten()
        targets = targets.flatten().clamp_min(0)
        counted_x = x * (counted[:, None] / FLOAT16_HEADROOM).to(x.dtype)
        losses = torch.empty_like(targets, dtype=torch.float32)
        x_gradient = torch.empty_like(x)
        w_gradient = weight.new_zeros(0 if x.is_cpu else weight.shape, dtype=torch.float32)
        for rows, logits in logit_chunks(x, weight, vocabulary):
            losses[rows], gradient = kernel(logits, targets[rows])
            if x.is_cpu:
                x_gradient[rows] = head_product(gradient, weight.T)
                part = head_gradient(gradient, counted_x[rows])  # which may come transposed
                w_gradient = w_gradient.add_(part) if rows.start else part.float()
            else:
                torch.mm(gradient, weight, out=x_gradient[rows])
                _add_product(w_gradient, gradient.T, counted_x[rows])
        ctx.save_for_backward(x_gradient, w_gradient[:vocabulary], counted)
        return (losses * counted).sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x_gradient, w_gradient, counted = ctx.saved_tensors
        x_gradient = (x_gradient * counted[:, None]).mul_(scale)
        return x_gradient.view(ctx.x_shape), w_gradient * (scale * FLOAT16_HEADROOM), None, None
