"""Loops: the same blocks run several times, which adds depth and no parameters.

Dehghani et al. 2018, "Universal Transformers" (arXiv:1807.03819), with a fixed count.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from ablatory.model.context import Context
from ablatory.model.gpt import GPT

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


class Loops(GPT):
    def setup(self, config: ModelConfig, layer: int) -> None:
        self.times_run = config.loops

    def run_blocks(self, x: Tensor, context: Context) -> Tensor:
        for _ in range(self.times_run):
            x = super().run_blocks(x, context)
        return x
