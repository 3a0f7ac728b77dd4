"""Muon's update: momentum, orthogonalised. Matrices of one shape are treated in one batch."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Keller Jordan's quintic
ITERATIONS = 5
SMALL_STACK = 50_000  # up to this many values, the number of calls costs more than bfloat16 saves


def orthogonalise(matrices: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Each matrix with its singular values moved close to 1. A stack is several matrices."""
    by_side: dict[int, dict[torch.Size, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, matrix in enumerate(matrices):
        by_side[min(matrix.shape[-2:])][matrix.shape].append(index)
    results = list(matrices)
    for shapes in by_side.values():
        stacks = [torch.stack([matrices[i] for i in own]).flatten(0, -3) for own in shapes.values()]
        stacks = [x.div_(x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)) for x in stacks]
        is_small = sum(x.numel() for x in stacks) <= SMALL_STACK * len(stacks)
        if stacks[0].is_cpu and (dtype == torch.float32 or is_small):
            stacks = _iterate_on_grams([x.float() for x in stacks])
        else:
            stacks = [_iterate(x.to(dtype)).float() for x in stacks]
        for (shape, indices), stack in zip(shapes.items(), stacks, strict=True):
            for index, result in zip(indices, stack.view(-1, *shape), strict=True):
                results[index] = result
    return results


def _is_tall(x: Tensor) -> bool:
    return x.shape[1] > x.shape[2]


def _gram(x: Tensor) -> Tensor:
    """The smaller of x xᵀ and xᵀ x."""
    return torch.bmm(x.mT, x) if _is_tall(x) else torch.bmm(x, x.mT)


def _iterate(x: Tensor) -> Tensor:
    """x becomes (a + b G + c G²) x, again and again, where G is its Gram matrix."""
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = _gram(x)
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, *((x, factor) if _is_tall(x) else (factor, x)), beta=a)
    return x


def _iterate_on_grams(stacks: list[Tensor]) -> list[Tensor]:
    """The same with a third fewer products, and in one batch, since the Gram matrices are alike.

    When x becomes P x, G becomes P G P. So only the product of all the P's need meet x. This
    squares the condition number, which float32 can bear and bfloat16 cannot.
    """
    a, b, c = NEWTON_SCHULZ
    gram, total = torch.cat([_gram(x) for x in stacks]), None
    for left in reversed(range(ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(0, 1, 2).add_(a)
        total = factor if total is None else torch.bmm(factor, total)
        if left:
            gram = torch.bmm(torch.bmm(factor, gram), factor.mT)
    assert total is not None
    factors = total.split([len(x) for x in stacks])
    return [
        torch.bmm(x, own.mT) if _is_tall(x) else torch.bmm(own, x)
        for x, own in zip(stacks, factors, strict=True)
    ]
