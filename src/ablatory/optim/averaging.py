"""Weight averaging: an exponential average of the weights is what is scored and stored.

Polyak and Juditsky 1992, "Acceleration of Stochastic Approximation by Averaging". Training itself
goes on with the plain weights, so the average changes none of its steps.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from ablatory.runtime.parallel import local


class Average:
    def __init__(self, params: Mapping[str, Tensor], decay: float, device: torch.device) -> None:
        self.decay, self.params = decay, list(params.values())
        self.state = {f"{name}.average": p.detach().clone() for name, p in params.items()}
        self.averages = list(self.state.values())
        self.total = self.state["averaged_steps"] = torch.zeros((), device=device)

    def update(self) -> None:
        """Dividing by the total weight so far keeps the initial values out of the average."""
        self.total.mul_(self.decay).add_(1)
        averages = [local(each) for each in self.averages]
        changes = torch._foreach_sub([local(each) for each in self.params], averages)
        torch._foreach_div_(changes, self.total)
        torch._foreach_add_(averages, changes)

    @torch.no_grad()
    def swap(self) -> None:
        """The model's weights and their averages change places."""
        for param, average in zip(map(local, self.params), map(local, self.averages), strict=True):
            held = param.clone()
            param.copy_(average)
            average.copy_(held)
