"""ALiBi: no position embeddings. Each head's scores fall with distance, at a slope of its own.

Press et al. 2021, "Train Short, Test Long" (arXiv:2108.12409).
"""

import torch
from torch import Tensor

from ablatory.model.ideas.distance import DistanceAttention


class ALiBi(DistanceAttention):
    def score_bias(self, distance: Tensor) -> Tensor:
        # The slopes are spaced for a power of two. Further heads take slopes halfway between.
        whole = 2 ** (self.heads.bit_length() - 1)
        heads = torch.arange(1, self.heads + 1, device=distance.device)
        slopes = torch.exp2(-8 / whole * torch.where(heads > whole, heads - whole - 0.5, heads))
        return super().score_bias(distance) - slopes.view(1, -1, 1, 1) * distance
