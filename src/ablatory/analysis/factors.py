"""A grid's main effects and two-factor interactions.

Each is a contrast of cell means. It is worked out seed by seed and then tested like any other
paired difference, which needs no assumption that the cells are equally noisy or independent.
"""

import json
import math
from itertools import combinations, product
from typing import Any

import numpy as np

from ablatory.analysis.looks import Looks
from ablatory.analysis.results import Contrast, Effect, Metric
from ablatory.analysis.scores import scores
from ablatory.analysis.statistics import BySeed, Score, compare, withhold
from ablatory.privacy import without_folders
from ablatory.runs.study_records import Outcome

Cell = tuple[str, ...]


def factor_effects(
    factors: list[str], outcomes: list[Outcome], metric: Metric, margin: float, looks: Looks
) -> list[Effect]:
    """`outcomes` starts with the baseline, whose levels the other levels are measured from."""
    in_grid = [outcome for outcome in outcomes if any(outcome.entry.cells)]
    grid = {
        tuple(_level(cell[factor]) for factor in factors): scores(outcome, metric)
        for outcome in in_grid
        for cell in filter(None, outcome.entry.cells)
    }
    levels = [list(dict.fromkeys(column)) for column in zip(*grid, strict=True)]
    varied = [axis for axis, values in enumerate(levels) if len(values) > 1]
    cells = sum(len(outcome.entry.cells) for outcome in in_grid)
    # One factor's effects would repeat the ranking, and an uneven grid would confound them.
    if len(varied) < 2 or not cells == len(grid) == math.prod(map(len, levels)):
        return []
    seeds = [seed for seed in in_grid[0].scored if all(seed in cell for cell in grid.values())]
    diverged = any(outcome.diverged for outcome in in_grid)

    effects = []
    for axes in [*combinations(varied, 1), *combinations(varied, 2)]:
        means = _marginal_means(grid, axes, seeds)
        origin = tuple(levels[axis][0] for axis in axes)
        targets = list(product(*(levels[axis][1:] for axis in axes)))
        tested = compare(
            [_contrast(means, origin, target) for target in targets], margin, looks=looks
        )
        contrasts = [
            Contrast(label=_label(origin, target), **dict(comparison))
            for target, comparison in zip(targets, tested, strict=True)
        ]
        if diverged:
            for contrast in contrasts:
                withhold(contrast, "runs in the grid diverged")
        effects.append(_effect([factors[axis] for axis in axes], contrasts))
    return effects


def _level(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _marginal_means(
    grid: dict[Cell, dict[int, Score]], axes: tuple[int, ...], seeds: list[int]
) -> dict[Cell, dict[int, Score]]:
    """For each combination of levels on `axes`, the mean over all the other factors."""
    cells: dict[Cell, list[dict[int, Score]]] = {}
    for cell, losses in grid.items():
        cells.setdefault(tuple(cell[axis] for axis in axes), []).append(losses)
    return {
        levels: {seed: np.mean([losses[seed] for losses in members], axis=0) for seed in seeds}
        for levels, members in cells.items()
    }


def _contrast(means: dict[Cell, dict[int, Score]], origin: Cell, target: Cell) -> BySeed:
    """A difference for one factor, and a difference of differences for two."""
    terms = [(1, target), (-1, origin)]
    if len(origin) == 2:
        terms = [
            (1, target),
            (-1, (origin[0], target[1])),
            (-1, (target[0], origin[1])),
            (1, origin),
        ]
    return {
        seed: np.sum([sign * means[cell][seed] for sign, cell in terms], axis=0)
        for seed in means[origin]
    }


def _label(origin: Cell, target: Cell) -> str:
    pairs = zip(without_folders(list(target)), without_folders(list(origin)), strict=True)
    return ", with ".join(f"{new} against {old}" for new, old in pairs)


def _effect(factors: list[str], contrasts: list[Contrast]) -> Effect:
    verdicts = {contrast.verdict for contrast in contrasts}
    if verdicts & {"better", "worse"}:
        return Effect(factors=factors, matters="yes", contrasts=contrasts)
    return Effect(
        factors=factors, matters="no" if verdicts == {"same"} else "unclear", contrasts=contrasts
    )
