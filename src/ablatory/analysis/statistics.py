"""Paired t-tests, corrected for many variants and many looks, and the verdicts that follow."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from ablatory.analysis.looks import ONE_LOOK, Looks
from ablatory.analysis.results import Comparison
from ablatory.config.study import MOST_SEEDS

ALPHA = 0.05
POWER = 0.8
ROUNDING = 1e-12
"""Differences this small come from floating-point arithmetic, not from training."""

Score = NDArray[Any]
"""A loss on the whole held-out text, followed by the loss on each block of it (NaN if unknown)."""
BySeed = Mapping[int, Score] | Mapping[int, float]


def t_quantile(probability: float, degrees_of_freedom: float) -> float:
    return float(stdtrit(degrees_of_freedom, probability))


def paired_differences(losses: BySeed, reference: BySeed) -> dict[int, Any]:
    return {seed: loss - reference[seed] for seed, loss in losses.items() if seed in reference}


def holm(p_values: Sequence[float], family: int) -> list[float]:
    """Holm-adjusted p-values. Tests of the family that are not listed count as p = 1."""
    adjusted = [1.0] * len(p_values)
    floor = 0.0
    for position, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, (family - position) * p_values[index])
        adjusted[index] = min(floor, 1.0)
    return adjusted


@dataclass(frozen=True)
class Noise:
    """What makes a mean difference uncertain. More seeds shrink the first part only."""

    per_seed: float  # a variance
    of_text: float = 0.0  # the variance that other held-out text of this size would add
    text_degrees: float = 1.0

    @classmethod
    def of(cls, table: NDArray[Any]) -> "Noise":
        """From a `Score` per seed. What differs by block on all seeds alike is the text's luck."""
        per_seed, blocks = float(table[:, 0].var(ddof=1)), table[:, 1:]
        blocks = blocks[np.isfinite(blocks).any(axis=1)]
        blocks = blocks[:, np.isfinite(blocks).all(axis=0)]
        seeds, count = blocks.shape
        if min(seeds, count) < 2:
            return cls(per_seed)
        blocks = blocks - blocks.mean(axis=1, keepdims=True)
        # The part that differs by seed too is in `per_seed` already.
        spread = np.var(blocks.mean(axis=0), ddof=1)
        chance = np.var(blocks, axis=0, ddof=1).sum() / (count - 1) / seeds
        # A few seeds can agree by luck, more closely than their own blocks allow.
        per_seed = max(per_seed, float(chance) * seeds / count)
        return cls(per_seed, max(0.0, float(spread - chance)) / count, count - 1)

    def reach(self, seeds: int, alpha: float) -> float:
        """Half the width of the interval that misses with probability `alpha`.

        Each part has its own t (Banerjee, 1961), so the text's can only widen the seeds' interval.
        """
        return math.hypot(
            t_quantile(alpha / 2, seeds - 1) * math.sqrt(self.per_seed / seeds),
            t_quantile(alpha / 2, self.text_degrees) * math.sqrt(self.of_text)
            if self.of_text
            else 0,
        )

    def p_value(self, seeds: int, mean: float) -> float:
        """The `alpha` at which the interval around `mean` just reaches zero."""
        low, high = 2 * float(stdtr(seeds - 1, -abs(mean) / math.sqrt(self.per_seed / seeds))), 1.0
        while self.of_text and high > low * (1 + 1e-6) > 0:
            middle = math.sqrt(low * high)
            low, high = (middle, high) if self.reach(seeds, middle) > abs(mean) else (low, middle)
        return low


def compare(
    differences: Sequence[BySeed], margin: float, family: int | None = None, looks: Looks = ONE_LOOK
) -> list[Comparison]:
    """Judge a family of paired differences, with at most a 5% chance of any false sign."""
    family = family or len(differences)
    tests = [_t_test(by_seed, looks) for by_seed in differences]
    p_values = [
        1.0 if test.p_unadjusted is None else test.p_unadjusted / looks.share(len(test.differences))
        for test, _ in tests
    ]
    for (comparison, noise), p in zip(tests, holm(p_values, family), strict=True):
        if comparison.ci is None or comparison.delta is None:
            continue
        comparison.p = p
        if max(map(abs, comparison.ci)) <= margin:
            comparison.verdict = "same"
        elif p < ALPHA:
            comparison.verdict = "better" if comparison.delta < 0 else "worse"
        else:
            comparison.seeds_needed = _seeds_needed(comparison, noise, margin, family, looks)
            if not comparison.seeds_needed:
                comparison.reason = f"{MOST_SEEDS:,} seeds would not settle it; choose by cost"
    return [comparison for comparison, _ in tests]


def _t_test(by_seed: BySeed, looks: Looks) -> tuple[Comparison, Noise]:
    seeds, noise = len(by_seed), Noise(0.0)
    if not seeds:
        return Comparison(reason="no seed to compare yet"), noise
    table = np.array(list(by_seed.values()), dtype=float).reshape(seeds, -1)
    result = Comparison(paired_seeds=list(by_seed), differences=table[:, 0].tolist())
    result.delta = mean = fmean(result.differences)
    if seeds == 1:
        result.reason = "one seed gives no error bar"
    elif max(map(abs, result.differences)) < ROUNDING:
        # Independent runs never agree to twelve digits: both sides computed the same thing.
        result.ci, result.p_unadjusted, result.reason = [0.0, 0.0], 1.0, "identical on every seed"
    elif (noise := Noise.of(table)).per_seed < ROUNDING**2:
        result.reason = "the gap does not vary with the seed, so its noise is unknown"
    else:
        reach = noise.reach(seeds, ALPHA * looks.share(seeds))
        result.ci, result.text_error = [mean - reach, mean + reach], math.sqrt(noise.of_text)
        result.p_unadjusted = noise.p_value(seeds, mean)
    return result, noise


def withhold(comparison: Comparison, reason: str) -> None:
    """Take back a verdict that the test allows and the circumstances do not."""
    comparison.verdict, comparison.reason, comparison.seeds_needed = "unclear", reason, None


def _seeds_needed(
    comparison: Comparison, noise: Noise, margin: float, family: int, looks: Looks
) -> int | None:
    """Seeds for an 80% chance of a verdict, if the gap and its noise stay as observed."""
    gap, (candidates, later) = abs(comparison.delta or 0), looks.after(len(comparison.differences))

    def settles(seeds: int) -> bool:
        alpha = ALPHA * later.share(seeds)
        shows_a_sign = noise.reach(seeds, alpha / family) + noise.reach(seeds, 2 * (1 - POWER))
        # The interval can leave the margin at either end, so each end gets half of the risk.
        shows_none = noise.reach(seeds, alpha) + noise.reach(seeds, 1 - POWER)
        return shows_a_sign <= gap or gap + shows_none <= margin

    if later.shares:  # later looks have less to spend, so more seeds are not always enough
        return next(filter(settles, candidates), None)
    first = bisect_left(candidates, True, key=settles)
    return candidates[first] if first < len(candidates) else None


def behind_the_best(
    best: BySeed, others: Sequence[BySeed], margin: float, looks: Looks = ONE_LOOK
) -> list[bool]:
    """Which of the others are shown to be worse than the variant that came first.

    The first was picked after looking at the losses, and any pair could have been tested in its
    place. So the correction counts all pairs, not only those with the first.
    """
    pairs = math.comb(len(others) + 1, 2)
    differences = [paired_differences(losses, best) for losses in others]
    return [each.verdict == "worse" for each in compare(differences, margin, pairs, looks)]
