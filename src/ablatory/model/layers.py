"""The parts of a block: attention, the feed-forward network and the norms.

Shapes use B for the batch, T for time, C for the width, H for heads and D for a head's width.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ablatory.model.context import Context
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
    def __init__(self, config: ModelConfig, gated: bool = False) -> None:
        """`gated` is for a user's FFN, whose own name takes the place of that setting."""
        super().__init__()
        gated = gated or config.ffn == "gated"
        self.gate = nn.Linear(config.width, config.hidden, bias=config.bias) if gated else None
        self.up = nn.Linear(config.width, config.hidden, bias=config.bias)
        self.down = nn.Linear(config.hidden, config.width, bias=config.bias)
        self.activation = ACTIVATIONS[config.activation]

    def forward(self, x: Tensor, context: Context | None = None) -> Tensor:
        up = self.up(x)
        hidden = self.activation(up) if self.gate is None else self.activation(self.gate(x)) * up
        output: Tensor = self.down(hidden)
        return output


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu:  # whose kernel would sum the gains' gradients in bfloat16, and lose most
            return super().forward(x.to(self.weight.dtype)).to(x.dtype)
        bias = None if self.bias is None else self.bias.to(x.dtype)
        with without_widening(x):
            return F.layer_norm(x, self.normalized_shape, self.weight.to(x.dtype), bias, self.eps)


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = rms_norm(x, self.weight, self.eps or 0.0)
        return output


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p) if self.training else x


def make_norm(config: ModelConfig) -> nn.Module:
    if config.norm == "rms":
        return RMSNorm(config.width, config.norm_eps)
    return LayerNorm(config.width, config.norm_eps, bias=config.bias)


def make_qk_norm(config: ModelConfig) -> nn.Module:
    """For one head's queries or keys. It does nothing unless `qk_norm` is set."""
    return RMSNorm(config.head_width, config.norm_eps) if config.qk_norm else nn.Identity()


class Attention(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.dropout = config.dropout
        self.fused = True  # a choice of kernel, not of model
        # muP divides the scores by the head's width, and not by its root. At 32 the two agree.
        self.query_scale = (32 / config.head_width) ** 0.5 if config.scaling == "mup" else 1.0
        self.qkv = nn.Linear(config.width, 3 * config.width, bias=config.bias)
        self.out = nn.Linear(config.width, config.width, bias=config.bias)
        self.q_norm, self.k_norm = make_qk_norm(config), make_qk_norm(config)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        q, k, v = self.project(x, context)
        q, k = context.rotate(self.q_norm(q)), context.rotate(self.k_norm(k))
        q = q if self.query_scale == 1 else q * self.query_scale
        k, v = context.with_past(k, v)
        output: Tensor = self.out(self.attend(q, k, v, context).transpose(1, 2).flatten(2))
        return output

    def project(self, x: Tensor, context: Context) -> tuple[Tensor, Tensor, Tensor]:
        """[B, T, C] to queries, keys and values, each [B, H, T, D]."""
        batch, time, _ = x.shape
        qkv = self.qkv(x).view(batch, time, 3, self.heads, -1)
        if not qkv.requires_grad:  # fewer operations, but a slower backward pass
            q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind()
            return q, k, v
        q, k, v = qkv.unbind(2)
        return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, context: Context) -> Tensor:
        """Causal attention, to [B, H, T, D]. The queries are those of the last T keys."""
        rate = self.dropout if self.training else 0.0
        # The fused kernel's causal mask cannot line up several new queries with cached keys.
        if self.fused and q.shape[2] in (1, k.shape[2]):
            return fused_attention(q, k, v, rate)
        return explicit_attention(q, k, v, rate)
