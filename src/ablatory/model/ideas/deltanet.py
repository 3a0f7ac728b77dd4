"""Gated DeltaNet in place of attention: each head keeps a matrix that maps keys to values.

At each token the matrix S fades, and is then corrected towards the new pair:
S ← decay · S, then S ← S + strength · kᵀ (v - k S). The output is q S.

Yang et al. 2024, "Gated Delta Networks" (arXiv:2412.06464), in the form that Qwen3-Next has.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ablatory.model.context import Context
from ablatory.model.ideas.causal_filter import CausalFilter
from ablatory.model.layers import RMSNorm

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig

TAPS = 4
CHUNK = 32


class DeltaNet(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads, width = config.heads, config.width
        self.qkv = nn.Linear(width, 3 * width, config.bias)
        self.filter = CausalFilter(3 * width, TAPS)
        self.rates = nn.Linear(width, 2 * config.heads, config.bias)
        # The heads start with memories of different lengths, between one token and a thousand.
        spread = [(head + 0.5) / config.heads for head in range(config.heads)]
        self.log_fading = nn.Parameter(torch.tensor([math.log(16) * s for s in spread]))
        self.fading_bias = nn.Parameter(torch.tensor([math.log(1e-3 * 100**s) for s in spread]))
        self.gate = nn.Linear(width, width, config.bias)
        self.norm = RMSNorm(config.head_width, config.norm_eps)
        self.out = nn.Linear(width, width, config.bias)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        qkv = F.silu(self.filter(self.qkv(x), context)).float().unflatten(2, (3, self.heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4).contiguous().unbind()
        q, k = _unit(q) * q.shape[-1] ** -0.5, _unit(k)
        strength, fading = self.rates(x).float().mT.chunk(2, 1)  # each [B, H, T]
        log_decay = -self.log_fading.exp()[:, None] * F.softplus(fading + self.fading_bias[:, None])
        memory, outputs = context.memory(), []
        chunks = [each.split(CHUNK, 2) for each in (q, k, v, strength.sigmoid(), log_decay)]
        # The state sums many small corrections, which 16 bits would lose.
        with torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False):
            for chunk in zip(*chunks, strict=True):
                output, memory["state"] = delta_rule(memory.get("state"), *chunk)
                outputs.append(output.transpose(1, 2))
        gate = F.silu(self.gate(x))
        result: Tensor = self.out(self.norm(torch.cat(outputs, 1).to(gate.dtype)).flatten(2) * gate)
        return result


def _unit(x: Tensor) -> Tensor:
    return x * ((x * x).sum(-1, keepdim=True) + 1e-6).rsqrt()


def delta_rule(
    state: Tensor | None, q: Tensor, k: Tensor, v: Tensor, strength: Tensor, log_decay: Tensor
) -> tuple[Tensor, Tensor]:
    """A chunk's outputs [B, H, T, D] and the state after it, with no loop over its tokens.

    A token's correction depends linearly on the earlier ones, so one triangular system gives all.
    """
    total, strength = log_decay.cumsum(-1)[..., None], strength[..., None]
    between = (total - total.mT).tril().exp().tril()  # the decay from token j to token i
    kept = total.exp()  # of the earlier state
    errors = v if state is None else v - kept * (k @ state)
    overlaps = ((strength * k) @ k.mT) * between
    corrections = torch.linalg.solve_triangular(
        overlaps, strength * errors, upper=False, unitriangular=True
    )
    output = ((q @ k.mT) * between) @ corrections
    written = (k * (total[..., -1:, :] - total).exp()).mT @ corrections
    if state is None:
        return output, written
    return output + kept * (q @ state), kept[..., -1:, :] * state + written
