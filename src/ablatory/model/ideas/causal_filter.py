"""A short causal convolution of each channel, which `conv`, `deltanet` and Canon layers use."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ablatory.model.context import Context


class CausalFilter(nn.Module):
    def __init__(self, channels: int, taps: int, bias: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(channels, 1, taps))  # the last tap is the present
        self.bias = nn.Parameter(torch.zeros(channels)) if bias else None
        self.parameter_roles = {"weight": "other"}

    def reset_parameters(self) -> None:
        bound = self.weight.shape[2] ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        """[B, T, C], in and out."""
        memory, earlier = context.memory(), self.weight.shape[2] - 1
        x = torch.cat([memory["inputs"], x], 1) if memory else F.pad(x, (0, 0, earlier, 0))
        memory["inputs"] = x[:, -earlier:]
        # As an image one pixel high with its channels last, which needs no copy.
        image, weight = x[:, None].permute(0, 3, 1, 2), self.weight.flatten(1)[:, None, None]
        return F.conv2d(image, weight, self.bias, groups=x.shape[2]).permute(0, 2, 3, 1).squeeze(1)
