"""The output layer, and the loss of its logits."""

from __future__ import annotations

from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ablatory.model.kernels.loss import IGNORE, FusedLoss, logit_chunks, loss_and_gradient, operands


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The plain reference: the float32 loss of each target, and 0 where it is ignored."""
    rows = logits.flatten(0, -2).float()
    losses = F.cross_entropy(rows, targets.flatten(), ignore_index=IGNORE, reduction="none")
    return losses.view(targets.shape)


class SummedCrossEntropy(torch.autograd.Function):
    """For training on logits that already exist: fewer passes over them than autograd makes."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> Tensor:
        rows = logits.flatten(0, -2).clone(memory_format=torch.contiguous_format)
        losses, gradient = loss_and_gradient(rows, targets.flatten().clamp_min(0))
        counted = targets != IGNORE
        ctx.save_for_backward(gradient.view(logits.shape), counted)
        return losses.where(counted.flatten(), 0).sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, None]:
        gradient, counted = ctx.saved_tensors
        return gradient * (counted * scale).to(gradient.dtype)[..., None], None


class OutputLayer(nn.Linear):
    """`forward` is the head's arithmetic. The shortcuts below serve only while it `is_plain`."""

    def __init__(self, width: int, vocab_size: int) -> None:
        super().__init__(width, vocab_size, bias=False)
        self.kernel = loss_and_gradient  # a compiled run on a GPU has its own

    def summed_loss(self, x: Tensor, targets: Tensor) -> Tensor:
        """For training: the loss, with its gradients ready."""
        loss: Tensor = FusedLoss.apply(x, self.weight, targets, self.kernel)  # type: ignore[no-untyped-call]
        return loss

    @torch.no_grad()
    def token_losses(self, x: Tensor, targets: Tensor) -> Tensor:
        """For scoring: the loss of each target, without ever holding all logits."""
        flat = targets.flatten()
        chunks = logit_chunks(*operands(x, self.weight), self.out_features)
        losses = [cross_entropy(logits, flat[rows]) for rows, logits in chunks]
        return torch.cat(losses).view(targets.shape)


def is_plain(head: nn.Module) -> TypeGuard[OutputLayer]:
    """Whether the logits are one matrix product, with nothing added by a subclass or a hook."""
    return (
        isinstance(head, OutputLayer)
        and getattr(head.forward, "__func__", None) is nn.Linear.forward
        and head.bias is None
        and not (head._forward_hooks or head._forward_pre_hooks)
    )
