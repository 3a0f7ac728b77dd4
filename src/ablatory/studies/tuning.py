"""Choosing a value per variant, on a seed and on text that the comparison never uses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

TUNING_SEED = 900_000_001
MOST_EXTENSIONS = 4


@dataclass(frozen=True)
class Search:
    values: list[float]  # those tried, and those to try next
    best: float | None = None  # None until all have been tried
    at_edge: bool = False


def search(values: Sequence[float], loss_at: Callable[[float], float | None]) -> Search:
    """How far tuning has come. `loss_at` is None for a run still to do, and NaN if it diverged.

    While the best value is the lowest or the highest, the range grows by its own step that way.
    """
    tried = sorted(set(values))
    for extensions in range(MOST_EXTENSIONS + 1):
        losses = [loss_at(value) for value in tried]
        known = [math.inf if math.isnan(loss) else loss for loss in losses if loss is not None]
        if len(known) < len(tried):
            return Search(tried)
        best = known.index(min(known))
        if len(tried) == 1 or not tried[best] or 0 < best < len(tried) - 1:
            return Search(tried, tried[best])
        if extensions < MOST_EXTENSIONS:
            neighbour = (tried[1] if best == 0 else tried[-2]) or tried[best] / 2
            tried = sorted([*tried, float(f"{tried[best] ** 2 / neighbour:.6g}")])
    return Search(tried, tried[best], at_edge=True)
