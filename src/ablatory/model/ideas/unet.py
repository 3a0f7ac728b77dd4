"""A U-net: each block of the second half first adds its mirror's output, by a learned share.

From KellerJordan/modded-nanogpt; the shares start at 1, as in qlabs-eng/slowrun.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ablatory.model.context import Context

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


class UNet(nn.Module):
    def setup(self, config: ModelConfig, layer: int) -> None:
        mirror = config.layers - 1 - layer
        self.is_mirrored = layer < mirror
        self.mirror_share = nn.Parameter(torch.ones(1)) if layer > mirror else None

    def forward(self, x: Tensor, context: Context) -> Tensor:
        waiting = context.shared.setdefault("mirrored outputs", [])
        if self.mirror_share is not None:
            x = torch.addcmul(x, waiting.pop(), self.mirror_share.to(x.dtype))
        output: Tensor = super().forward(x, context)
        if self.is_mirrored:
            waiting.append(output)
        return output
