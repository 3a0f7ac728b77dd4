"""An optimizer, a schedule and a loss of your own."""

import torch
from torch.nn import functional as F


class NormalisedSGD(torch.optim.Optimizer):
    """Momentum, scaled so that each tensor's update has a root mean square of `lr`."""

    def __init__(self, params, lr, momentum=0.9, weight_decay=0.0):
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                average = self.state[p].setdefault("average", torch.zeros_like(p))
                average.lerp_(p.grad, 1 - group["momentum"])
                p.mul_(1 - group["lr"] * group["weight_decay"])
                p.sub_(average / (average.square().mean().sqrt() + 1e-12), alpha=group["lr"])


def square_root_decay(step, steps):
    return min((step + 1) / 10, 1 - (step / steps) ** 0.5)


def with_z_loss(logits, targets, z=1e-4):
    return {
        "cross_entropy": F.cross_entropy(logits.flatten(0, 1), targets.flatten()),
        "z": z * logits.logsumexp(-1).square().mean(),
    }
