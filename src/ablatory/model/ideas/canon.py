"""Canon layers: the input of the attention, and of the FFN, gains a short convolution of itself.

Allen-Zhu 2025, "Physics of Language Models: Part 4.1" (arXiv:2512.17351), positions A and C.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor, nn

from ablatory.model.context import Context
from ablatory.model.ideas.causal_filter import CausalFilter

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig

TAPS = 4


class Canon(nn.Module):
    def setup(self, config: ModelConfig, layer: int) -> None:
        self.canon = CausalFilter(config.width, TAPS)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        output: Tensor = super().forward(x + self.canon(x, context), context)
        return output
