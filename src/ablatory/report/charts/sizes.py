"""Loss, and the gap from the baseline, against the number of parameters."""

from ablatory.analysis import wording
from ablatory.analysis.results import Results, SizeTrend, Variant
from ablatory.analysis.tallies import variant_tallies
from ablatory.report.charts.lines import Axes, Series, colour_and_mark, line_chart
from ablatory.report.charts.svg import Picture
from ablatory.report.charts.training import OVERVIEW_RIVALS, WIDE


def size_charts(results: Results) -> dict[str, list[Picture]]:
    """Two charts for each dataset that was trained at several sizes."""
    variants = {(each.data, each.size, each.name): each for each in results.variants}
    datasets: dict[tuple[str, str], list[SizeTrend]] = {}
    for trend in results.size_trends:
        datasets.setdefault((trend.data, wording.UNITS[trend.metric]), []).append(trend)
    # One order for all datasets, so that a variant keeps its colour.
    places = {tally.name: place for place, tally in enumerate(variant_tallies(results))}
    charts: dict[str, list[Picture]] = {}
    for (data, unit), trends in datasets.items():
        baseline = [trend for trend in trends if not trend.gap_per_doubling]
        rivals = [trend for trend in trends if trend.gap_per_doubling]
        rivals.sort(key=lambda trend: places.get(trend.name, len(places)))
        losses = [line for trend in baseline for line in _losses(trend, "baseline", "dot")]
        gaps = [Series([(n, 0) for n in trend.params], "baseline faint") for trend in baseline]
        for index, trend in enumerate(rivals[:OVERVIEW_RIVALS]):
            ladder = [variants[data, size, trend.name] for size in trend.sizes]
            losses += _losses(trend, *colour_and_mark(index))
            gaps.append(_gaps(ladder, *colour_and_mark(index)))
        charts.setdefault(data, []).extend(
            line_chart(series, Axes("parameters", f"{label}, {unit}", log_x=True), *WIDE)
            for label, series in (("gap from the baseline", gaps), ("held-out loss", losses))
        )
    return charts


def _gaps(ladder: list[Variant], style: str, mark: str) -> Series:
    points = [(rung.params, rung.delta) for rung in ladder if rung.delta is not None]
    band = [(rung.params, rung.ci[0], rung.ci[1]) for rung in ladder if rung.ci]
    return Series(points, style, ladder[0].name, mark, band)


def _losses(trend: SizeTrend, style: str, mark: str) -> list[Series]:
    """The measured points, and a line only where there is a fit."""
    measured = list(zip(trend.params, trend.loss, strict=True))
    series = [Series(measured, f"{style} unjoined", trend.name, mark)]
    if fit := trend.fit:
        smallest, span = trend.params[0], trend.params[-1] / trend.params[0]
        sizes = [smallest * span ** (step / 20) for step in range(21)]
        series.append(Series([(n, fit.scale * n**-fit.exponent) for n in sizes], style))
    return series
