"""What training, scoring and generation ask of a model: anything that turns tokens into logits."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ablatory.model.context import Cache
from ablatory.model.head import SummedCrossEntropy, cross_entropy

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


class Model(nn.Module):
    """`logits` defines a model. The other methods follow from it, and may be made faster."""

    config: ModelConfig
    blocks: nn.ModuleList  # what is compiled, sharded and recomputed piece by piece

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def logits(self, tokens: Tensor) -> Tensor:
        """Tokens [B, T] to logits [B, T, vocabulary]."""
        raise NotImplementedError

    def forward(self, tokens: Tensor, targets: Tensor | None = None) -> Tensor:
        """The logits or, given targets, the summed loss. Target -1 is ignored."""
        return self.logits(tokens) if targets is None else self.summed_loss(tokens, targets)

    def summed_loss(self, tokens: Tensor, targets: Tensor) -> Tensor:
        loss: Tensor = SummedCrossEntropy.apply(self.logits(tokens), targets)  # type: ignore[no-untyped-call]
        return loss

    def token_losses(self, tokens: Tensor, targets: Tensor) -> Tensor:
        """For scoring: the float32 loss of each target [B, T], and 0 where it is ignored."""
        return cross_entropy(self.logits(tokens), targets)

    def next_logits(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        """For generation: the last position's logits [B, vocabulary]."""
        return self.logits(tokens)[:, -1]


class OwnModel(Model):
    """A user's whole model."""

    def __init__(self, module: nn.Module, config: ModelConfig) -> None:
        super().__init__()
        self.module, self.config = module, config
        lists = [each for each in module.modules() if isinstance(each, nn.ModuleList)]
        stack = [
            b for b in next(iter(lists), []) if not isinstance(b, nn.ModuleList | nn.ModuleDict)
        ]
        # Not as a submodule, or each weight would have two names.
        vars(self)["blocks"] = nn.ModuleList(stack or [module])

    def logits(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.module(tokens.contiguous())
        return logits
