"""Z-loss: a penalty on log² Z, the softmax's normaliser, which keeps logits from drifting.

PaLM (arXiv:2204.02311), whose weight is 1e-4.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor, nn

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


class ZLoss(nn.Module):
    def setup(self, config: ModelConfig, layer: int) -> None:
        self.z_weight = config.z_loss

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = super().forward(x)
        if logits.requires_grad:
            self.aux_loss = {"z_loss": self.z_weight * logits.float().logsumexp(-1).square().mean()}
        return logits
