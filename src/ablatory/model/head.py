"""The output layer, and the loss of its logits."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ablatory.model.kernels.loss import IGNORE, FusedLoss, logit_chunks, loss_and_gradient, operands


class OutputLayer(nn.Linear):
    def __init__(self, width: int, vocabulary: int) -> None:
        super().__init__(width, vocabulary, bias=False)
        self.kernel = loss_and_gradient  # a compiled run on a GPU has its own

    def summed_loss(self, x: Tensor, targets: Tensor) -> Tensor:
        """For training: the loss, with its gradients ready."""
        loss: Tensor = FusedLoss.apply(x, self.weight, targets, self.kernel)  # type: ignore[no-untyped-call]
        return loss

    @torch.no_grad()
    def token_losses(self, x: Tensor, targets: Tensor) -> Tensor:
        """For scoring: the float32 loss of each target, and 0 where it is ignored."""
        flat = targets.flatten()
        losses = [
            F.cross_entropy(logits.float(), flat[rows], ignore_index=IGNORE, reduction="none")
            for rows, logits in logit_chunks(*operands(x, self.weight), self.out_features)
        ]
        return torch.cat(losses).view(targets.shape)
