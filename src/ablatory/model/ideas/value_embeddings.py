"""Value embeddings: alternate layers add a table of tokens to their values, gated per head.

From KellerJordan/modded-nanogpt, in the form of karpathy/nanochat (`nanochat/gpt.py`).
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor, nn

from ablatory.model.context import Context
from ablatory.model.layers import Attention

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig

GATE_INPUTS = 32  # the gate reads only the first channels


class ValueEmbeddings(Attention):
    def setup(self, config: ModelConfig, layer: int) -> None:
        assert config.vocab_size
        heads = config.kv_heads or config.heads
        self.value_table = nn.Embedding(config.vocab_size, heads * config.head_width)
        self.value_gate = nn.Linear(min(GATE_INPUTS, config.width), heads, bias=False)
        nn.init.zeros_(self.value_gate.weight)

    def project(self, x: Tensor, context: Context) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = super().project(x, context)
        gate = 2 * self.value_gate(x[..., :GATE_INPUTS]).sigmoid()
        rows = self.value_table(context.tokens).to(v.dtype).unflatten(2, (v.shape[1], -1))
        return q, k, v + (gate[..., None] * rows).transpose(1, 2)
