"""A gated short convolution in place of attention. A layer sees two tokens back.

Liquid AI's LFM2 (arXiv:2511.23404), as `Lfm2ShortConv` in `transformers` computes it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor, nn

from ablatory.model.context import Context
from ablatory.model.ideas.causal_filter import CausalFilter

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig

TAPS = 3


class ShortConv(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.inputs = nn.Linear(config.width, 3 * config.width, config.bias)
        self.filter = CausalFilter(config.width, TAPS, config.bias)
        self.out = nn.Linear(config.width, config.width, config.bias)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        gate_before, gate_after, values = self.inputs(x).chunk(3, -1)
        output: Tensor = self.out(gate_after * self.filter(gate_before * values, context))
        return output
