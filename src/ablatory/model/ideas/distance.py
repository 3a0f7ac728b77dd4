"""Attention whose scores depend on how far back a key lies. Windows and ALiBi build on it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ablatory.model.context import Context
from ablatory.model.kernels.pointwise import dropout
from ablatory.model.layers import Attention

SMALLEST_BLOCK = 16  # below this, the number of calls costs more than the products save


class DistanceAttention(Attention):
    reach: int | None = None  # the most keys that a query sees

    def score_bias(self, distance: Tensor) -> Tensor:
        """What is added to the scores, from each query's distance to each key [queries, keys]."""
        return torch.zeros_like(distance).masked_fill(distance < 0, -torch.inf)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, context: Context) -> Tensor:
        """A block of queries at a time, with the keys within its reach and no others."""
        reach, cached = self.reach or k.shape[2], k.shape[2] - q.shape[2]
        queries = q.split(max(reach, SMALLEST_BLOCK), 2)
        sizes = [cached, *[block.shape[2] for block in queries]]
        keys, values = k.split(sizes, 2), v.split(sizes, 2)
        outputs = []
        for n, block in enumerate(queries):
            unseen = max(0, sizes[n] - reach + 1)
            seen = [
                torch.cat([x[n][:, :, unseen:], x[n + 1]], 2) if sizes[n] else x[n + 1]
                for x in (keys, values)
            ]
            outputs.append(self._biased(block, *seen))
        return torch.cat(outputs, 2) if len(outputs) > 1 else outputs[0]

    def _biased(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        places = torch.arange(k.shape[2], device=k.device, dtype=torch.float32)
        bias = self.score_bias(places[-q.shape[2] :, None] - places).to(q.dtype)
        rate = self.dropout if self.training else 0.0
        if self.fused and not (rate and q.is_cpu):  # there, both ways must drop the same
            return F.scaled_dot_product_attention(q, k, v, bias, rate)
        weights = ((q * q.shape[-1] ** -0.5) @ k.mT + bias).softmax(-1)
        return dropout(weights, rate) @ v
