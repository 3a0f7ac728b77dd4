"""An output layer of your own: only the direction of the features decides the logits."""

from torch.nn import functional as F

from ablatory.model import OutputLayer


class CosineOutput(OutputLayer):
    def __init__(self, width, vocab_size, length=8.0):
        super().__init__(width, vocab_size)
        self.length = length

    def forward(self, x):
        return super().forward(self.length * F.normalize(x, dim=-1))
