"""An auxiliary loss: a penalty that pushes the FFN's activations towards zero."""

from torch import nn


class SparseFFN(nn.Module):
    def __init__(self, width, hidden, penalty=0.01):
        super().__init__()
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.penalty = penalty

    def forward(self, x):
        hidden = self.up(x).relu()
        self.aux_loss = {"sparsity": self.penalty * hidden.float().mean()}
        return self.down(hidden)
