import torch
from torch import nn


class Gated(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))
        self.gain = nn.Parameter(torch.randn(width))

    def forward(self, x):
        return self.gain * self.net(x)


class Mean(nn.Module):
    def __init__(self, width, heads, config):
        super().__init__()
        self.out = nn.Linear(width, width, bias=config.bias)

    def forward(self, x):
        return self.out(x.cumsum(1) / torch.arange(1, x.shape[1] + 1)[:, None])
