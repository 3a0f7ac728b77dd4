"""Z-loss: a penalty on log² Z, the softmax's normaliser, which keeps logits from drifting.

PaLM (arXiv:2204.02311), whose weight is 1e-4.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


class LogNormaliser(torch.autograd.Function):
    """`logsumexp`, from the one softmax that its gradient needs anyway, with no float32 copy."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> Tensor:
        ctx.save_for_backward(probabilities := logits.softmax(-1))
        return logits.amax(-1).float() - probabilities.amax(-1).float().log()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        probabilities: Tensor = ctx.saved_tensors[0]
        return probabilities * gradient.to(probabilities.dtype)[..., None]


class ZLoss(nn.Module):
    def setup(self, config: ModelConfig, layer: int) -> None:
        self.z_weight = config.z_loss

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = super().forward(x)
        if logits.requires_grad:
            log_z = LogNormaliser.apply(logits)  # type: ignore[no-untyped-call]
            self.aux_loss = {"z_loss": self.z_weight * log_z.square().mean()}
        return logits
