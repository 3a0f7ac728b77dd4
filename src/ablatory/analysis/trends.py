"""Whether a gap will last: along sizes, lengths and texts, and at a size that was not trained."""

import math
from collections import Counter
from itertools import pairwise
from statistics import linear_regression

from ablatory.analysis.families import compare_together
from ablatory.analysis.ladders import Axis, Ladder, ladders
from ablatory.analysis.results import Comparison, Direction, Forecast, Results, Trend, Variant
from ablatory.analysis.statistics import withhold
from ablatory.analysis.wording import UNITS, forecast_in_words, gap, listed, rung

HOLDS_WITHIN = 0.2  # of the gap at the start
FORECAST_FROM = 3  # sizes
_DECIDED = ("better", "worse")


def slopes(doublings: list[float], climber: list[Variant]) -> dict[int, float]:
    """For each seed that finished on every rung, the change in the gap per doubling."""
    gaps = [dict(zip(each.paired_seeds, each.differences, strict=True)) for each in climber]
    return {
        seed: linear_regression(doublings, [own[seed] for own in gaps]).slope
        for seed in gaps[0]
        if all(seed in own for own in gaps)
    }


def is_whole(climber: list[Variant]) -> bool:
    return not any(
        v.diverged_seeds or v.pending_seeds or v.paired_seeds != v.seeds for v in climber
    )


def trends(results: Results) -> list[Trend]:
    axes: tuple[Axis, ...] = ("size", "length")
    return [t for axis in axes for row in ladders(results.by_group(), axis) for t in _trends(row)]


def _trends(ladder: Ladder) -> list[Trend]:
    climbers = [own for own in ladder.climbers() if all(each.differences for each in own)]
    changes, margins = [], []
    for own in climbers:
        doublings = [math.log2(ladder.extent(each)) for each in own]
        span = doublings[-1] - doublings[0]
        changes.append({seed: slope * span for seed, slope in slopes(doublings, own).items()})
        margins.append(max(ladder.rungs[0].group.margin, HOLDS_WITHIN * abs(own[0].delta or 0)))
    found = []
    for own, change in zip(climbers, compare_together(changes, margins, ladder.looks), strict=True):
        if not is_whole(own):
            withhold(change, "some runs diverged or are unfinished")
        along_lengths = own[0].length != own[-1].length
        found.append(
            Trend(
                name=own[0].name,
                data=own[0].data,
                axis=ladder.axis,
                also_longer=ladder.also_longer,
                settings=[rung(each, always=along_lengths) for each in own],
                gaps=[each.delta or 0 for each in own],
                change=change,
                direction=_direction(own[0], own[-1], change),
                forecast=forecast(own) if ladder.axis == "size" and is_whole(own) else None,
            )
        )
    return found


def _direction(first: Variant, last: Variant, change: Comparison) -> Direction:
    """Of the gap's size, whether it is a gain or a deficit."""
    if {first.verdict, last.verdict} == set(_DECIDED) and not change.reason:
        return "reverses"
    if change.verdict not in _DECIDED:
        return "holds" if change.verdict == "same" else "unclear"
    return "grows" if abs(last.delta or 0) > abs(first.delta or 0) else "fades"


def forecast(climber: list[Variant]) -> Forecast | None:
    """One more step up the ladder, along a line through the gaps against log parameters.

    It is as uncertain as the last gap, plus the most that the gap has moved in one step so far.
    """
    *_, below, last = climber
    if len({each.params for each in climber}) < max(FORECAST_FROM, len(climber)) or not last.ci:
        return None
    gaps = [each.delta or 0 for each in climber]
    drift = max(abs(b - a) for a, b in pairwise(gaps))
    params = round(last.params**2 / below.params)
    slope, intercept = linear_regression([math.log(each.params) for each in climber], gaps)
    delta, reach = intercept + slope * math.log(params), (last.ci[1] - last.ci[0]) / 2 + drift
    return Forecast(params=params, delta=delta, ci=[delta - reach, delta + reach])


def will_it_last(results: Results, name: str) -> list[str]:
    """A sentence about one variant for each axis that the study has."""
    own = [each for each in results.trends if each.name == name]
    along = ([each for each in own if each.axis == axis] for axis in ("size", "length"))
    said = [_along(found, results) for found in along if found]
    return [*said, *_across_texts([each for each in results.variants if each.name == name])]


def _along(found: list[Trend], results: Results) -> str:
    trend = found[0]
    axis = "with longer training" if trend.axis == "length" else "with the model's size"
    if any(each.also_longer for each in found):
        axis = "as size and training length change together"
    signs = {max(each.gaps, key=abs) < 0 for each in found}
    noun = (
        "gap"
        if len(signs) > 1 or trend.direction == "reverses"
        else ("deficit", "gain")[True in signs]
    )
    subject = f"{noun} of {trend.name}"
    if len(found) > 1:
        counts = Counter(each.direction for each in found).most_common()
        cases = [f"{'is undecided' if word == 'unclear' else word} in {n}" for word, n in counts]
        return f"{axis.capitalize()}, the {subject} {', '.join(cases)} of {len(found)} cases."
    unit = next(UNITS[group.metric] for group in results.groups if group.data == trend.data)
    ends = " and ".join(f"{gap(trend.gaps[end])} at {trend.settings[end]}" for end in (0, -1))
    claim = f"The {subject} {trend.direction} {axis}"
    if trend.direction == "unclear":
        claim = f"It is unclear whether the {subject} grows, holds or fades {axis}"
    sentence = f"{claim}: in {unit}, the difference is {ends}."
    if ahead := trend.forecast:
        sentence += f" The forecast is {forecast_in_words(ahead)}."
    return sentence


def _across_texts(settings: list[Variant]) -> list[str]:
    """By each text's largest and longest setting."""
    in_order = sorted(settings, key=lambda each: (each.params, each.steps))
    verdicts = {each.data: each.verdict for each in in_order}
    lacking = {data: verdict for data, verdict in verdicts.items() if verdict != "better"}
    if len(verdicts) < 2 or len(lacking) == len(verdicts):
        return []
    subject = f"The gain of {settings[0].name} holds on"
    if not lacking:
        return [f"{subject} {'both' if len(verdicts) == 2 else f'all {len(verdicts)}'} texts."]
    held = len(verdicts) - len(lacking)
    words = {"worse": "reverses", "same": "fades", "unclear": "is undecided"}
    others = [
        f"{word} on {listed(texts)}"
        for verdict, word in words.items()
        if (texts := [data for data in lacking if lacking[data] == verdict])
    ]
    return [f"{subject} {held} of {len(verdicts)} texts, and {' and '.join(others)}."]
