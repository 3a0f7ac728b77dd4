"""Causal attention, softmax(q kᵀ / sqrt(D)) v, by a fused kernel or as explicit matrix products.

The products take the queries a block at a time. Each block skips the keys after it, which halves
the work at long contexts. There q, k and v are [B * H, T, D].
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from ablatory.model.kernels.choice import is_cpu_work
from ablatory.model.kernels.pointwise import dropout

QUERY_BLOCK = 128
ALL_BUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def fused_attention(q: Tensor, k: Tensor, v: Tensor, rate: float) -> Tensor:
    """From and to [B, H, T, D]. There is a query for every key, or for the last alone."""
    if rate and q.is_cpu:  # no fused kernel has dropout there, and both ways must drop the same
        return explicit_attention(q, k, v, rate)
    # cuDNN builds a kernel for each new shape, which only work long enough to compile repays.
    brief = q.is_cuda and not torch.compiler.is_compiling()
    with sdpa_kernel(ALL_BUT_CUDNN) if brief else nullcontext():
        return F.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=q.shape[2] > 1)


def _blocks(q: Tensor, k: Tensor) -> Iterator[tuple[slice, int]]:
    """Each block's rows, and how many keys it sees. The queries are the last of the positions."""
    queries, cached = q.shape[1], k.shape[1] - q.shape[1]
    for start in range(0, queries, QUERY_BLOCK):
        end = min(start + QUERY_BLOCK, queries)
        yield slice(start, end), cached + end


def _future(queries: int, keys: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """What is added to the scores, so that no query sees a key after it."""
    return torch.full((queries, keys), -torch.inf, dtype=dtype, device=device).triu(
        keys - queries + 1
    )


_cached_future = lru_cache(maxsize=64)(_future)


def _weights(queries: Tensor, keys: Tensor) -> Tensor:
    scores = queries @ keys.mT
    return (
        scores + _future(scores.shape[1], scores.shape[2], scores.dtype, scores.device)
    ).softmax(-1)


def _joined(blocks: list[Tensor]) -> Tensor:
    return torch.cat(blocks, dim=1) if len(blocks) > 1 else blocks[0]


class _InPlaceAttention(torch.autograd.Function):
    """The same products, without the copies and zero-filled gradients that autograd would make.

    The scale and the mask are applied by the products themselves.
    """

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        weights, outputs, scale = [], [], q.shape[2] ** -0.5
        for rows, seen in _blocks(q, k):
            future = _cached_future(rows.stop - rows.start, seen, q.dtype, q.device)
            scores = torch.baddbmm(future, q[:, rows], k[:, :seen].mT, alpha=scale)
            weights.append(torch.softmax(scores, -1, out=scores))
            outputs.append(torch.bmm(scores, v[:, :seen]))
        ctx.save_for_backward(q, k, v, *weights)
        return _joined(outputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v, *weights = ctx.saved_tensors
        gradient, scale = gradient.contiguous(), q.shape[2] ** -0.5
        q_parts: list[Tensor] = []
        # From the last block, which sees every key, back to the first.
        for (rows, seen), block in reversed(list(zip(_blocks(q, k), weights, strict=True))):
            own = gradient[:, rows]
            scores = torch.empty_like(block).baddbmm_(own, v[:, :seen].mT, beta=0, alpha=scale)
            torch._softmax_backward_data(scores, block, -1, block.dtype, grad_input=scores)
            k_part, v_part = torch.bmm(scores.mT, q[:, rows]), torch.bmm(block.mT, own)
            if not q_parts:
                k_gradient, v_gradient = k_part, v_part
            else:
                k_gradient[:, :seen].add_(k_part)
                v_gradient[:, :seen].add_(v_part)
            q_parts.insert(0, torch.bmm(scores, k[:, :seen]))
        return _joined(q_parts), k_gradient, v_gradient


def explicit_attention(q: Tensor, k: Tensor, v: Tensor, rate: float) -> Tensor:
    """From and to [B, H, T, D]. `rate` is the dropout on the attention weights."""
    shape = q.shape
    q, k, v = (x.flatten(0, 1).to(v.dtype) for x in (q, k, v))
    if is_cpu_work(q) and not rate:
        output: Tensor = _InPlaceAttention.apply(q, k, v)  # type: ignore[no-untyped-call]
        return output.view(shape)
    q = q * shape[-1] ** -0.5
    blocks = [
        dropout(_weights(q[:, rows], k[:, :seen]), rate) @ v[:, :seen]
        for rows, seen in _blocks(q, k)
    ]
    return _joined(blocks).view(shape)
