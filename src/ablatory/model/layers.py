"""The parts of a block: attention, the feed-forward network and the norms.

Shapes use B for the batch, T for time, C for the width, H for heads and D for a head's width.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ablatory.model.kernels.attention import explicit_attention, fused_attention
from ablatory.model.kernels.pointwise import (
    dropout,
    gelu_tanh,
    rms_norm,
    squared_relu,
    without_widening,
)

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": gelu_tanh,
    "gelu_exact": F.gelu,
    "silu": F.silu,
    "relu2": squared_relu,
    "sigmoid": torch.sigmoid,
    "identity": lambda x: x,
}


class FFN(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        gated = config.ffn == "gated"
        self.gate = nn.Linear(config.width, config.hidden, bias=config.bias) if gated else None
        self.up = nn.Linear(config.width, config.hidden, bias=config.bias)
        self.down = nn.Linear(config.hidden, config.width, bias=config.bias)
        self.activation = ACTIVATIONS[config.activation]

    def forward(self, x: Tensor) -> Tensor:
        up = self.up(x)
        hidden = self.activation(up) if self.gate is None else self.activation(self.gate(x)) * up
        output: Tensor = self.down(hidden)
        return output


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu:  # only this kernel takes float32 weights with a narrower input
            return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)
        bias = None if self.bias is None else self.bias.to(x.dtype)
        with without_widening(x):
            return F.layer_norm(x, self.normalized_shape, self.weight.to(x.dtype), bias, self.eps)


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, self.eps or 0.0)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)


def make_norm(config: ModelConfig) -> nn.Module:
    if config.norm == "rms":
        return RMSNorm(config.width, config.norm_eps)
    return LayerNorm(config.width, config.norm_eps, bias=config.bias)


def rotary_table(positions: Tensor, config: ModelConfig) -> Tensor:
    """The factors that `rotate` needs, as [2, T, D]."""
    exponents = torch.arange(0, config.head_width, 2, device=positions.device) / config.head_width
    angles = positions[:, None] * config.rope_base**-exponents
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)])


def rotate(x: Tensor, table: Tensor) -> Tensor:
    """RoPE: turn each pair (x[i], x[i + D/2]) by an angle that grows with the position."""
    cos, sin = table.to(x.dtype)
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), sin)


class KVCache:
    """One layer's keys and values for the tokens seen so far."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0

    def extend(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        start, self.length = self.length, self.length + k.shape[2]
        if start == 0:
            self.k, self.v = k.new_empty(2, *k.shape[:2], self.capacity, k.shape[3])
        self.k[:, :, start : self.length] = k
        self.v[:, :, start : self.length] = v
        return self.k[:, :, : self.length], self.v[:, :, : self.length]


class Attention(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.dropout = config.dropout
        self.fused = True  # a choice of kernel, not of model
        self.qkv = nn.Linear(config.width, 3 * config.width, bias=config.bias)
        self.out = nn.Linear(config.width, config.width, bias=config.bias)
        self.q_norm = RMSNorm(config.head_width, config.norm_eps) if config.qk_norm else None
        self.k_norm = RMSNorm(config.head_width, config.norm_eps) if config.qk_norm else None

    def forward(self, x: Tensor, rotary: Tensor | None, cache: KVCache | None) -> Tensor:
        batch, time, width = x.shape
        qkv = self.qkv(x).view(batch, time, 3, self.heads, -1)
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))  # [B, H, T, D]
        if self.q_norm is not None and self.k_norm is not None:
            q, k = self.q_norm(q), self.k_norm(k)
        if rotary is not None:
            q, k = rotate(q, rotary), rotate(k, rotary)
        if cache is not None:
            k, v = cache.extend(k, v)
        rate = self.dropout if self.training else 0.0
        # The fused kernel's causal mask cannot line up several new queries with cached keys.
        if self.fused and time in (1, k.shape[2]):
            y = fused_attention(q, k, v, rate)
        else:
            y = explicit_attention(q, k, v, rate)
        output: Tensor = self.out(y.transpose(1, 2).reshape(batch, time, width))
        return output
