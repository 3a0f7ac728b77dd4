"""What a gap is worth: how much longer the baseline must train to reach a variant's loss.

The baseline is trained anew at half and twice its length, and further where that is needed. Those
are its rungs. A variant's loss, and the ends of its interval, are read off the curve through them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import numpy as np

from ablatory.analysis.families import compare_together
from ablatory.analysis.looks import Looks
from ablatory.analysis.ranking import can_be_decided
from ablatory.analysis.results import Comparison, Metric, Variant, Worth
from ablatory.analysis.scores import common_metric, scores, units_per_nat
from ablatory.analysis.statistics import Score
from ablatory.analysis.wording import times
from ablatory.runs.study_records import Outcome

FIRST_RUNGS = (0.5, 2.0)
FURTHEST = 8  # times longer or shorter
OVERHANG = 0.5  # doublings past the last rung, over which the curve is continued as a line


@dataclass(frozen=True)
class _Curve:
    """The baseline's mean loss on some seeds, for as long as it falls."""

    doublings: list[float]
    losses: list[float]
    stalls: bool  # whether a longer run was no better

    def doublings_at(self, loss: float) -> tuple[float, float]:
        """By a smooth curve and by straight lines. It is infinite far past either end."""
        from scipy.interpolate import PchipInterpolator  # slow to load

        x, y = self.doublings, self.losses
        if y[-1] <= loss <= y[0]:
            smooth = PchipInterpolator(x, y).solve(loss, extrapolate=False)
            straight = float(np.interp(loss, y[::-1], x[::-1]))
            return float(next(iter(smooth), straight)), straight
        end, inner = (0, 1) if loss > y[0] else (-1, -2)
        past = (loss - y[end]) * (x[end] - x[inner]) / (y[end] - y[inner])
        if abs(past) > OVERHANG or (past > 0 and self.stalls):
            past = math.copysign(math.inf, past)
        return x[end] + past, x[end] + past


def _ladder(baseline: Outcome, metric: Metric) -> dict[float, dict[int, Score]]:
    """Scores by doublings of the baseline's length. A rung that is not whole is left out."""
    whole = [each for each in baseline.rungs if each.scored and not (each.diverged or each.pending)]
    return {
        math.log2(each.entry.steps / baseline.entry.steps): scores(each, metric)
        for each in sorted([baseline, *whole], key=lambda each: each.entry.steps)
    }


def _curve(ladder: dict[float, dict[int, Score]], seeds: list[int], margin: float) -> _Curve:
    means = [(x, fmean(own[seed][0] for seed in seeds)) for x, own in ladder.items()]
    falling = (n for n, (a, b) in enumerate(pairwise(means), 1) if b[1] > a[1] - margin)
    kept = means[: next(falling, len(means))]
    return _Curve([x for x, _ in kept], [y for _, y in kept], len(kept) < len(means))


def _residuals(
    own: dict[int, Score], ladder: dict[float, dict[int, Score]], seeds: list[int], at: float
) -> dict[int, Score]:
    """On each seed, the variant against the baseline at the length that matches it."""
    weights = [np.interp(at, list(ladder), row) for row in np.eye(len(ladder))]
    return {
        seed: own[seed]
        - sum(w * rung[seed] for w, rung in zip(weights, ladder.values(), strict=True))
        for seed in seeds
    }


def worths(outcomes: Sequence[Outcome], margin: float, looks: Looks) -> dict[str, Worth]:
    """In tokens, by name, for each outcome after the baseline. `margin` is in nats."""
    baseline, *rivals = outcomes
    metric = common_metric(list(outcomes))
    ladder, margin = _ladder(baseline, metric), margin * units_per_nat(list(outcomes), metric)
    if len(ladder) < 2 or baseline.diverged:
        return {}
    placed, residuals = {}, []
    for rival in rivals:
        own = scores(rival, metric)
        seeds = [seed for seed in own if all(seed in rung for rung in ladder.values())]
        if seeds and can_be_decided(rival, baseline):
            curve, loss = _curve(ladder, seeds, margin), fmean(own[seed][0] for seed in seeds)
            at = curve.doublings_at(loss)[0] if len(curve.losses) > 1 else 0
            placed[rival.entry.name] = curve, loss
            residuals.append(_residuals(own, ladder, seeds, at))
    tested = compare_together(residuals, [0.0] * len(residuals), looks)
    return {name: _worth(*placed[name], test) for name, test in zip(placed, tested, strict=True)}


def _worth(curve: _Curve, loss: float, test: Comparison) -> Worth:
    shortest, longest = (2 ** curve.doublings[end] for end in (0, -1))
    stalled = Worth(
        reason=f"the baseline stops improving on this text at {longest:.2g}× its length"
    )
    if longest < 1 or len(curve.losses) < 2:
        return stalled
    at, straight = curve.doublings_at(loss)
    if at == math.inf:
        needs = f"the baseline needs more than {longest:.2g}× the tokens"
        return stalled if curve.stalls else Worth(reason=needs, lies_past="longest")
    if at == -math.inf:
        needs = f"the baseline needs less than {shortest:.2g}× the tokens"
        return Worth(reason=needs, lies_past="shortest")
    if not test.ci:
        return Worth(tokens=2**at, reason=test.reason)
    # The curve between two rungs is unknown, by about as much as two ways of drawing it differ.
    reach, doubt = (test.ci[1] - test.ci[0]) / 2, abs(at - straight)
    low = 2 ** (curve.doublings_at(loss + reach)[0] - doubt)
    high = 2 ** (curve.doublings_at(loss - reach)[0] + doubt)
    worth = Worth(tokens=2**at, ci=[low, high if high < math.inf else None])
    if high == math.inf and not curve.stalls:
        worth.lies_past = "longest"
    elif not low:
        worth.lies_past = "shortest"
    return worth


def next_rungs(found: Sequence[Worth], rungs: Sequence[float]) -> list[float]:
    """The multiples of the baseline's length that would place what lies past the `rungs`."""
    further = {"shortest": min(rungs) / 2, "longest": max(rungs) * 2}
    wanted = {further[each.lies_past] for each in found if each.lies_past}
    return sorted(each for each in wanted if 1 / FURTHEST <= each <= FURTHEST)


def add_worth(
    variants: list[Variant], outcomes: list[Outcome], margin: float, looks: Looks
) -> None:
    baseline = next(each for each in variants if each.verdict == "baseline")
    in_order = sorted(outcomes, key=lambda each: each.entry.name != baseline.name)
    found = worths(in_order, margin, looks)
    for variant in variants:
        variant.worth = worth = found.get(variant.name)
        if worth and worth.tokens and variant.seconds and baseline.seconds:
            ratio = baseline.seconds / variant.seconds
            worth.seconds = worth.tokens * ratio
            worth.seconds_ci = worth.ci and [
                None if end is None else end * ratio for end in worth.ci
            ]


def what_it_is_worth(variant: Variant) -> str:
    if not (worth := variant.worth):
        return ""
    if worth.tokens is None:
        lead = "To reach the loss of" if worth.lies_past else "No worth can be given for"
        return f"{lead} {variant.name}{',' if worth.lies_past else ':'} {worth.reason}."
    needs = times(worth.tokens, worth.ci)
    sentence = f"To reach the loss of {variant.name}, the baseline needs {needs} the tokens"
    if worth.seconds:
        sentence += (
            f", which take {times(worth.seconds, worth.seconds_ci)} as long as {variant.name} does"
        )
    return sentence + "."
