"""A run's health: how large its activations, updates and attention logits are, block by block."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ablatory.model.interface import Model
from ablatory.model.layers import Attention
from ablatory.runtime.parallel import whole
from ablatory.runtime.system import autocast, inference
from ablatory.training.feed import Feed
from ablatory.training.step import Learner

TOKENS = 1024  # of the training text, and the same at every reading


def typical_size(x: Tensor) -> float:
    """The root of the mean square."""
    return float(x.float().square().mean().sqrt())


@contextmanager
def block_outputs(model: Model) -> Iterator[list[float]]:
    """The typical size of each block's output, in the order in which they run."""
    sizes: list[float] = []

    def note(block: nn.Module, inputs: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple | list) else output
        if isinstance(first, Tensor):
            sizes.append(typical_size(first))

    with ExitStack() as stack:
        for block in model.blocks:
            stack.enter_context(block.register_forward_hook(note))
        yield sizes


@contextmanager
def largest_logits(model: Model) -> Iterator[list[float]]:
    """Each attention's largest product of a query and an earlier key, before any window or bias."""
    found: list[float] = []

    def noting(attend: Any, q: Tensor, k: Tensor, *rest: Any) -> Any:
        if q.ndim == k.ndim == 4:
            keys = k.float().repeat_interleave(q.shape[1] // k.shape[1], dim=1)
            later = q.new_ones(q.shape[2], k.shape[2], dtype=torch.bool).triu(1)
            scores = (q.float() @ keys.mT).masked_fill(later, -torch.inf)
            found.append(float(scores.max()) / q.shape[-1] ** 0.5)
        return attend(q, k, *rest)

    with ExitStack() as stack:
        for module in model.modules():
            if isinstance(module, Attention):
                vars(module)["attend"] = partial(noting, module.attend)
                stack.callback(vars(module).pop, "attend")
        yield found


class Health:
    """It keeps a copy of the blocks' weights, to tell how far they move between readings."""

    def __init__(self, learner: Learner, feed: Feed, step: int) -> None:
        self.learner, self.step, self.weights = learner, step, self._weights(learner.model)
        inputs, _ = feed.training_sample.read(slice(max(1, TOKENS // feed.context)))
        self.inputs = torch.from_numpy(inputs).to(feed.device)

    @staticmethod
    def _weights(model: Model) -> list[Tensor]:
        own = ([whole(p.detach()).flatten().cpu() for p in b.parameters()] for b in model.blocks)
        return [torch.cat([torch.zeros(0), *each]) for each in own]

    def read(self, step: int) -> dict[str, list[Any]]:
        """By block. An update is the weights' change per step, as a share of their size."""
        model, system = self.learner.model, self.learner.config.system
        with inference(model, system), autocast(system):
            with block_outputs(model) as activations, largest_logits(model) as logits:
                model(self.inputs, self.inputs)
            loads = (getattr(module, "load", None) for module in model.modules())
            expert_loads = [load.tolist() for load in loads if isinstance(load, Tensor)]
        before, self.weights = self.weights, self._weights(model)
        steps, self.step = step - self.step, step
        moved = zip(before, self.weights, strict=True)
        return {
            "activation": activations,
            "update": [float((new - old).norm() / new.norm()) / steps for old, new in moved],
            "attention_logit": logits,
            "expert_load": expert_loads,
        }
