"""A sliding window: a token attends to itself and to the `window - 1` tokens before it.

Beltagy et al. 2020, "Longformer" (arXiv:2004.05150), counted as in Mistral and Gemma.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ablatory.model.ideas.distance import DistanceAttention

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


class Window(DistanceAttention):
    reach: int

    def setup(self, config: ModelConfig, layer: int) -> None:
        assert config.window
        self.reach = config.window

    def score_bias(self, distance: Tensor) -> Tensor:
        return super().score_bias(distance).masked_fill(distance >= self.reach, -torch.inf)
