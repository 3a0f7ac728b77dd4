"""Muon's update: momentum, orthogonalised. Matrices of one shape are treated in one batch."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Keller Jordan's quintic
ITERATIONS = 5


def orthogonalise(matrices: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Each matrix with its singular values moved close to 1. A stack is several matrices."""
    wide = [m.mT if m.shape[-2] > m.shape[-1] else m for m in matrices]
    by_shape = defaultdict(list)
    for index, matrix in enumerate(wide):
        by_shape[matrix.shape].append(index)
    results = list(matrices)
    a, b, c = NEWTON_SCHULZ
    for shape, indices in by_shape.items():
        x = torch.stack([wide[index] for index in indices]).flatten(0, -3)
        x = (x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)).to(dtype)
        for _ in range(ITERATIONS):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        for index, result in zip(indices, x.float().view(-1, *shape), strict=True):
            results[index] = result if wide[index] is matrices[index] else result.mT
    return results
