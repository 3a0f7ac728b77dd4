"""Value residual: each layer's values are mixed with the first layer's, by a learned share.

Zhou et al. 2024, "Value Residual Learning" (arXiv:2410.17897), as in KellerJordan/modded-nanogpt.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ablatory.model.context import Context
from ablatory.model.layers import Attention

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


class ValueResidual(Attention):
    def setup(self, config: ModelConfig, layer: int) -> None:
        self.first_share = nn.Parameter(torch.tensor([0.5]))

    def project(self, x: Tensor, context: Context) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = super().project(x, context)
        first = context.shared.setdefault("first values", v)
        return q, k, torch.addcmul(v, first - v, self.first_share.to(v.dtype))
