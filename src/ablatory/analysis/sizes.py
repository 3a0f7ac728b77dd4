"""How each variant's loss, and its gap from the baseline, change with the model's size."""

import math
from itertools import pairwise
from statistics import correlation, linear_regression

from ablatory.analysis.ladders import Ladder, ladders
from ablatory.analysis.results import Comparison, Group, PowerLaw, Results, SizeTrend, Variant
from ablatory.analysis.statistics import ALPHA, compare, t_quantile, withhold
from ablatory.analysis.trends import is_whole, slopes
from ablatory.analysis.wording import UNITS, listed

FEWEST_SIZES = 3
SMALLEST_SPAN = 4
WORST_R_SQUARED = 0.95


def size_trends(settings: list[tuple[Group, list[Variant]]]) -> list[SizeTrend]:
    return [trend for ladder in ladders(settings, "size") for trend in _trends(ladder)]


def _trends(ladder: Ladder) -> list[SizeTrend]:
    climbers = ladder.climbers()
    rivals = [own for own in climbers if own[0].verdict != "baseline"]
    per_seed = [slopes([math.log2(each.params) for each in own], own) for own in rivals]
    # The margin is a size of gap. It does not apply to a slope, which adds up over doublings.
    tested = compare(per_seed, margin=0.0, looks=ladder.looks)
    by_name = {own[0].name: slope for own, slope in zip(rivals, tested, strict=True)}
    return [_trend(own, by_name.get(own[0].name)) for own in climbers]


def _trend(ladder: list[Variant], slope: Comparison | None) -> SizeTrend:
    params = [rung.params for rung in ladder]
    losses = [rung.mean for rung in ladder if rung.mean is not None]
    diverged = any(rung.diverged_seeds for rung in ladder)
    if slope and not is_whole(ladder):
        withhold(slope, "some runs diverged or are unfinished")
    fit = "runs diverged" if diverged else fit_power_law(params, losses)
    if ladder[0].metric == "val_loss" and len({rung.tokenizer for rung in ladder}) > 1:
        fit = "the sizes use different tokenizers"
    return SizeTrend(
        name=ladder[0].name,
        data=ladder[0].data,
        metric=ladder[0].metric,
        length=ladder[0].length,
        sizes=[rung.size for rung in ladder],
        params=params,
        loss=losses,
        gap_per_doubling=slope,
        fit=fit if isinstance(fit, PowerLaw) else None,
        no_fit_reason=fit if isinstance(fit, str) else None,
    )


def fit_power_law(params: list[int], losses: list[float]) -> PowerLaw | str:
    """A line through log loss against log parameters, or why the points do not support one."""
    if len(set(params)) < FEWEST_SIZES:
        return f"fewer than {FEWEST_SIZES} sizes"
    if params[-1] < SMALLEST_SPAN * params[0]:
        return f"the sizes span less than {SMALLEST_SPAN}×"
    if not all(smaller > larger > 0 for smaller, larger in pairwise(losses)):
        return "loss does not fall with every size"
    x, y = [math.log(count) for count in params], [math.log(loss) for loss in losses]
    r_squared = min(correlation(x, y) ** 2, 1.0)
    if r_squared < WORST_R_SQUARED:
        return "the points are not on a power law"
    slope, intercept = linear_regression(x, y)
    degrees = len(x) - 2
    error = abs(slope) * math.sqrt((1 / r_squared - 1) / degrees)
    reach = t_quantile(1 - ALPHA / 2, degrees) * error
    return PowerLaw(
        scale=math.exp(intercept),
        exponent=-slope,
        exponent_ci=[-slope - reach, -slope + reach],
        r_squared=r_squared,
    )


def sizes_answer(results: Results) -> str:
    """Whether the differences from the baseline depend on the model's size."""
    trends = [(each, slope) for each in results.size_trends if (slope := each.gap_per_doubling)]
    if not trends:
        return "No variant has been compared with the baseline at two sizes."
    several = len({trend.name for trend, _ in trends}) < len(trends)
    sentences = []
    for verdict, words in (
        ("better", ("gains", "gain")),
        ("worse", ("loses ground", "lose ground")),
    ):
        found = [(trend, slope) for trend, slope in trends if slope.verdict == verdict]
        if not found:
            continue
        names = list(dict.fromkeys(trend.name for trend, _ in found))
        rates = sorted(abs(slope.delta or 0) for _, slope in found)
        span = " to ".join(dict.fromkeys(f"{rate:.4f}" for rate in (rates[0], rates[-1])))
        possible = sum(trend.name in names for trend, _ in trends)
        sentences.append(
            f"{listed(names)} {words[len(names) > 1]} on {results.baseline} as the model grows, by "
            f"{span} {UNITS[found[0][0].metric]} each time its parameters double"
            + (f" (in {len(found)} of {possible} cases)." if several else ".")
        )
    if not sentences:
        return f"No difference from {results.baseline} is shown to change with the model's size."
    if any(slope.verdict not in ("better", "worse") for _, slope in trends):
        sentences.append("No other difference is shown to change with size.")
    if any(trend.also_longer for trend in results.trends):
        sentences.append("The sizes also train for different lengths, which may be the cause.")
    return " ".join(sentences)
