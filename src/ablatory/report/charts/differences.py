"""One dataset and size: each variant's difference from the baseline, with its interval."""

from ablatory.analysis import wording
from ablatory.analysis.results import Group, Variant
from ablatory.report.charts import intervals, svg
from ablatory.report.charts.intervals import NARROW
from ablatory.report.charts.svg import Picture, Scale

_VERDICT_COLUMN = 150
_ROW, _NARROW_ROW = 28, 46


def differences_chart(group: Group, variants: list[Variant], width: int) -> Picture:
    narrow = width < NARROW
    longest = max(svg.text_width(variant.name) for variant in variants)
    left = 4 if narrow else min(max(longest + 24, 110), 0.32 * width)
    right = width - (4 if narrow else _VERDICT_COLUMN + 12)
    x = intervals.scale(variants, group.margin, left, right)
    parts: list[str] = []
    top = 0.0
    for variant in variants:
        parts += _row(variant, x, group.margin, width, top)
        top += _NARROW_ROW if narrow else _ROW
    parts += intervals.axis(x, top, 0, width)
    caption = intervals.caption(group, variants, narrow)
    parts.append(svg.text((left + right) / 2, top + 34, caption, "muted", "middle"))
    if right - left > svg.text_width(caption) + 110:
        parts.append(svg.text(left, top + 34, "← better", "muted"))
        parts.append(svg.text(right, top + 34, "worse →", "muted", "end"))
    key, bottom = intervals.key(["Bars: 95% intervals. Small dots: single seeds."], width, top + 50)
    return Picture(width, bottom, f"Differences from {group.baseline}. {group.answer}", parts + key)


def _row(variant: Variant, x: Scale, margin: float, width: int, top: float) -> list[str]:
    if width >= NARROW:
        plot_top, bottom, rule = top, top + _ROW, []
    else:
        plot_top, bottom = top + 22, top + _NARROW_ROW
        rule = [svg.path([(0, bottom), (width, bottom)], "grid")]
    y = (plot_top + bottom) / 2 - 1
    return [
        *rule,
        *intervals.guides(x, margin, plot_top, bottom),
        *(svg.mark(x(gap), y + 7, "dot", "seed") for gap in variant.differences if x.covers(gap)),
        *intervals.estimate(variant, x, y),
        *_words(variant, x, width, top + 17),
    ]


def _words(variant: Variant, x: Scale, width: int, y: float) -> list[str]:
    verdict = intervals.status(variant) or variant.verdict
    room = width - _VERDICT_COLUMN - 4 if width < NARROW else x.start - 12
    parts = [
        svg.text(0, y, variant.name, "name", width=room),
        svg.text(width - 76, y, verdict, f"verdict {variant.verdict}"),
    ]
    if variant.differences:
        delta = wording.gap(variant.delta).replace("-", "−")
        parts.append(svg.text(width - 88, y, delta, anchor="end"))
    return parts
