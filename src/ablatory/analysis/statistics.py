"""Paired t-tests, Holm's correction, and the verdicts that follow from them."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from statistics import fmean

from scipy.special import stdtr, stdtrit

from ablatory.analysis.results import Comparison
from ablatory.config.study import MOST_SEEDS

ALPHA = 0.05
POWER = 0.8
ROUNDING = 1e-12
"""Differences this small come from floating-point arithmetic, not from training."""

BySeed = Mapping[int, float]


def t_quantile(probability: float, degrees_of_freedom: int) -> float:
    return float(stdtrit(degrees_of_freedom, probability))


def paired_differences(losses: BySeed, reference: BySeed) -> dict[int, float]:
    return {seed: loss - reference[seed] for seed, loss in losses.items() if seed in reference}


def holm(p_values: Sequence[float], family: int) -> list[float]:
    """Holm-adjusted p-values. Tests of the family that are not listed count as p = 1."""
    adjusted = [1.0] * len(p_values)
    floor = 0.0
    for position, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, (family - position) * p_values[index])
        adjusted[index] = min(floor, 1.0)
    return adjusted


def compare(
    differences: Sequence[BySeed], margin: float, family: int | None = None
) -> list[Comparison]:
    """Judge a family of paired differences, with at most a 5% chance of any false sign."""
    family = family or len(differences)
    comparisons = [_t_test(by_seed) for by_seed in differences]
    p_values = [1.0 if each.p_unadjusted is None else each.p_unadjusted for each in comparisons]
    for comparison, p in zip(comparisons, holm(p_values, family), strict=True):
        if comparison.ci is None or comparison.delta is None:
            continue
        comparison.p = p
        if max(map(abs, comparison.ci)) <= margin:
            comparison.verdict = "same"
        elif p < ALPHA:
            comparison.verdict = "better" if comparison.delta < 0 else "worse"
        else:
            comparison.seeds_needed = seeds_needed(comparison.differences, margin, family)
            if not comparison.seeds_needed:
                comparison.reason = f"{MOST_SEEDS:,} seeds would not settle it; choose by cost"
    return comparisons


def _deviation(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1))


def _t_test(by_seed: BySeed) -> Comparison:
    values = list(by_seed.values())
    result = Comparison(paired_seeds=list(by_seed), differences=values)
    if not values:
        result.reason = "no seed to compare yet"
        return result
    result.delta = mean = fmean(values)
    if len(values) == 1:
        result.reason = "one seed gives no error bar"
    elif max(map(abs, values)) < ROUNDING:
        # Independent runs never agree to twelve digits: both sides computed the same thing.
        result.ci, result.p_unadjusted = [0.0, 0.0], 1.0
        result.reason = "identical on every seed"
    elif (deviation := _deviation(values)) < ROUNDING:
        result.reason = "the gap does not vary with the seed, so its noise is unknown"
    else:
        error, degrees = deviation / math.sqrt(len(values)), len(values) - 1
        reach = t_quantile(1 - ALPHA / 2, degrees) * error
        result.ci = [mean - reach, mean + reach]
        result.p_unadjusted = 2 * float(stdtr(degrees, -abs(mean) / error))
    return result


def withhold(comparison: Comparison, reason: str) -> None:
    """Take back a verdict that the test allows and the circumstances do not."""
    comparison.verdict, comparison.reason, comparison.seeds_needed = "unclear", reason, None


def seeds_needed(differences: Sequence[float], margin: float, family: int) -> int | None:
    """Seeds for an 80% chance of a verdict, if the gap and its spread stay as observed."""
    gap, deviation = abs(fmean(differences)), _deviation(differences)

    def settles(seeds: int) -> bool:
        def reach(alpha: float, power: float) -> float:
            quantiles = t_quantile(1 - alpha / 2, seeds - 1) + t_quantile(power, seeds - 1)
            return quantiles * deviation / math.sqrt(seeds)

        shows_a_sign = reach(ALPHA / family, POWER) <= gap
        # The interval can leave the margin at either end, so each end gets half of the risk.
        return shows_a_sign or gap + reach(ALPHA, (1 + POWER) / 2) <= margin

    candidates = range(len(differences) + 1, MOST_SEEDS + 1)
    first = bisect_left(candidates, True, key=settles)
    return candidates[first] if first < len(candidates) else None


def behind_the_best(best: BySeed, others: Sequence[BySeed], margin: float) -> list[bool]:
    """Which of the others are shown to be worse than the variant that came first.

    The first was picked after looking at the losses, and any pair could have been tested in its
    place. So the correction counts all pairs, not only those with the first.
    """
    pairs = math.comb(len(others) + 1, 2)
    differences = [paired_differences(losses, best) for losses in others]
    return [each.verdict == "worse" for each in compare(differences, margin, pairs)]
