"""What a model is trained on: a loss with named parts."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ablatory.config.schema import RunConfig
from ablatory.model.interface import Model
from ablatory.model.kernels.loss import IGNORE
from ablatory.optim.own import own_function

CROSS_ENTROPY = "cross_entropy"


def _named(losses: Any, name: str) -> Mapping[str, Any]:
    return losses if isinstance(losses, Mapping) else {name: losses}


def take_auxiliary_losses(modules: list[nn.Module]) -> dict[str, Tensor]:
    """Each module's `aux_loss`, summed by name, and then zeroed so that none counts twice."""
    totals: dict[str, Tensor] = {}
    for module in modules:
        if (found := vars(module).get("aux_loss", module._buffers.get("aux_loss"))) is None:
            continue
        for name, loss in _named(found, "aux_loss").items():
            if isinstance(loss, Tensor) or loss:
                totals[name] = totals.get(name, 0) + torch.as_tensor(loss).float().reshape(())
        if isinstance(found, Tensor):
            module.aux_loss = found.new_zeros(())
        elif isinstance(found, Mapping):
            module.aux_loss = dict.fromkeys(found, 0.0)  # type: ignore[assignment]
    return totals


class Objective(nn.Module):
    """A module, so that DDP sees every part of the loss come out of one forward pass."""

    def __init__(self, model: Model, config: RunConfig, padded: bool = False) -> None:
        """In a `padded` batch, the last rows may have no targets."""
        super().__init__()
        self.model, self.padded = model, padded
        self.own_loss, self.name = own_function(config, "train.loss"), config.train.loss
        self.is_masked = bool(config.train.scored_from)
        self.sources = list(model.modules())

    def forward(self, inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Each part, summed over the targets, so that micro-batches and processes add up."""
        take_auxiliary_losses(self.sources)  # what an evaluation or a recomputation left
        if self.own_loss:
            sums, means = {}, self._own_losses(self.model(inputs), targets)
        else:
            sums, means = {CROSS_ENTROPY: self.model(inputs, targets)}, {}
        for name, mean in [*means.items(), *take_auxiliary_losses(self.sources).items()]:
            sums[name] = sums.get(name, 0) + mean * (targets != IGNORE).sum()
        return sums

    def _own_losses(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        if self.padded and not self.is_masked:
            rows = max(1, int((targets[:, 0] != IGNORE).sum()))
            logits, targets = logits[:rows], targets[:rows].clamp_min(0)
        if self.is_masked:  # one row of the targets that count
            logits, targets = logits[targets != IGNORE][None], targets[targets != IGNORE][None]
        losses = self.own_loss(logits.float(), targets.contiguous())
        named = _named(losses, self.name.rpartition(":")[2])
        return {name: loss.reshape(()) for name, loss in named.items()}
