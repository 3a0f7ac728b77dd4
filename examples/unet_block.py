"""Passing values to later layers: each block of the second half adds its mirror's output."""

import torch
from torch import nn

from ablatory.model import Block


class UNetBlock(Block):
    def __init__(self, config, layer):
        super().__init__(config, layer)
        self.layer, self.mirror = layer, config.layers - 1 - layer
        self.share = nn.Parameter(torch.tensor([0.5])) if self.mirror < layer else None

    def forward(self, x, context):
        if self.share is not None:
            x = x + self.share * context.shared[self.mirror]
        context.shared[self.layer] = x = super().forward(x, context)
        return x
