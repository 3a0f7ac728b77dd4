"""A head gate: each head's output is multiplied by a sigmoid of the attention's input.

Qiu et al. 2025, "Gated Attention" (arXiv:2505.06708), in the form of qlabs-eng/slowrun.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor, nn

from ablatory.model.context import Context
from ablatory.model.layers import Attention

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig

GATE_INPUTS = 12  # the gate reads only the first channels


class HeadGate(Attention):
    def setup(self, config: ModelConfig, layer: int) -> None:
        self.head_gate = nn.Linear(min(GATE_INPUTS, config.width), config.heads, bias=False)
        nn.init.zeros_(self.head_gate.weight)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        context.shared["head gate"] = self.head_gate(x[..., :GATE_INPUTS]).sigmoid()
        return super().forward(x, context)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, context: Context) -> Tensor:
        gate: Tensor = context.shared.pop("head gate")  # [B, T, H]
        return super().attend(q, k, v, context) * gate.mT[..., None]
