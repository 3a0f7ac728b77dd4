"""A user's optimizer, schedule and loss, each given the `optim.options` that it names."""

import io
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ablatory.config.schema import RunConfig
from ablatory.model.adapters import keywords
from ablatory.model.custom import load

# How many arguments each is called with before its options.
LEADING = {"optim.name": 1, "optim.schedule": 2, "train.loss": 2}


def own_function(config: RunConfig, key: str) -> Any:
    """What `key` names, with its options filled in, or None if that is built in."""
    if not (match := config.user_code.get(key)):
        return None
    function = load(key, match, torch.optim.Optimizer if key == "optim.name" else None)
    options = {name: value for name, value in config.optim.options.items() if name != "lr"}
    return partial(function, **keywords(function, options, LEADING[key]))


class OwnOptimizer:
    """Any `torch.optim.Optimizer`. `groups` holds the parameters by role, rate scale and decay."""

    def __init__(
        self,
        make: Callable[..., torch.optim.Optimizer],
        groups: Mapping[tuple[str, float, float], list[Tensor]],
        lr: float,
    ) -> None:
        described = [
            {"params": params, "role": role, "lr": lr * scale, "weight_decay": decay}
            for (role, scale, decay), params in groups.items()
        ]
        self.optimizer = make(described, lr=lr)
        # By parameter, since an optimizer may regroup them.
        self.scales = {p: scale for (_, scale, _), params in groups.items() for p in params}

    def step(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            if group["params"]:
                group["lr"] = lr * self.scales.get(group["params"][0], 1.0)
        self.optimizer.step()

    def state(self) -> Tensor:
        """As bytes, because a state may hold lists and numbers as well as tensors."""
        torch.save(self.optimizer.state_dict(), buffer := io.BytesIO())
        return torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)

    def load(self, state: Tensor) -> None:
        buffer = io.BytesIO(state.numpy().tobytes())
        self.optimizer.load_state_dict(torch.load(buffer, "cpu", weights_only=True))
