"""Grouped queries: several heads share one key and one value, which shrinks the cache.

Ainslie et al. 2023, "GQA" (arXiv:2305.13245). With a single key it is multi-query attention.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor, nn

from ablatory.model.context import Context
from ablatory.model.layers import Attention

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


class FewerKeys(Attention):
    def setup(self, config: ModelConfig, layer: int) -> None:
        assert config.kv_heads
        self.head_counts = [config.heads, config.kv_heads, config.kv_heads]
        self.qkv = nn.Linear(config.width, sum(self.head_counts) * config.head_width, config.bias)

    def project(self, x: Tensor, context: Context) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = self.qkv(x).unflatten(2, (sum(self.head_counts), -1)).split(self.head_counts, 2)
        return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)


class SharedKeys(Attention):
    """After the cache, and before any other `attend`, each head gets its group's key and value."""

    def attend(self, q: Tensor, k: Tensor, v: Tensor, context: Context) -> Tensor:
        group = q.shape[1] // k.shape[1]
        k, v = (x[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (k, v))
        return super().attend(q, k, v, context)
