"""A study's main chart. Several settings get a panel per dataset, a line per variant and size."""

from dataclasses import replace

from ablatory.analysis.results import Group, Results, Variant
from ablatory.analysis.tallies import variant_tallies
from ablatory.report.charts import intervals, svg
from ablatory.report.charts.differences import differences_chart
from ablatory.report.charts.intervals import NARROW
from ablatory.report.charts.svg import Picture, Scale

_LINE, _PADDING, _HEADING = 15, 5, 26
_GUTTER, _NARROWEST_PANEL = 18, 130

Setting = tuple[Group, list[Variant]]


def main_chart(results: Results, width: int) -> Picture:
    settings = results.by_group()
    if len(settings) == 1:
        return differences_chart(*settings[0], width)
    # The line at zero stands for the baseline, unless there is news about it.
    names = [tally.name for tally in variant_tallies(results)]
    if not names or any(v.verdict == "baseline" and v.diverged_seeds for v in results.variants):
        names.append(results.baseline)
    parts: list[str] = []
    top = 0.0
    for metric in dict.fromkeys(group.metric for group in results.groups):
        alike = [setting for setting in settings if setting[0].metric == metric]
        drawn, top = _panels(alike, names, width, top)
        parts += drawn
    parts += _legend(width, top + 6)
    key, bottom = intervals.key(["Left of zero is better. Bars: 95% intervals."], width, top + 18)
    description = f"Differences from {results.baseline}. {results.answer}"
    return Picture(width, bottom, description, parts + key)


def _panels(
    settings: list[Setting], names: list[str], width: int, top: float
) -> tuple[list[str], float]:
    """All panels have one scale, so that gaps can be compared across sizes and datasets."""
    datasets = list(dict.fromkeys(group.data for group, _ in settings))
    sizes = list(dict.fromkeys(group.size for group, _ in settings))
    variants = [variant for _, members in settings for variant in members]
    name_room = min(max(map(svg.text_width, names)), 0.26 * width)
    size_room = min(max(svg.text_width(size or "") for size in sizes), 0.16 * width)
    left = name_room + size_room + 22
    fitting = max(1, int((width - left + _GUTTER) / (_NARROWEST_PANEL + _GUTTER)))
    columns = -(-len(datasets) // -(-len(datasets) // fitting))  # five make rows of 3 and 2
    stride = (width - left + _GUTTER) / columns
    scale = intervals.scale(variants, max(group.margin for group, _ in settings), 0, 1)
    band = _LINE * len(sizes) + 2 * _PADDING

    parts: list[str] = []
    for first in range(0, len(datasets), columns):
        top += _HEADING
        lines = {}
        for row, name in enumerate(names):
            y = top + row * band
            parts.append(svg.path([(0, y), (width, y)], "grid"))
            parts.append(svg.text(0, y + band / 2 + 4, name, "name", width=name_room))
            for index, size in enumerate(sizes):
                lines[name, size] = at = y + _PADDING + (index + 0.5) * _LINE
                if size:
                    parts.append(svg.text(left - 10, at + 4, size, "muted", "end", size_room))
        bottom = top + len(names) * band
        for column, data in enumerate(datasets[first : first + columns]):
            start = left + column * stride
            x = replace(scale, start=start, end=start + stride - _GUTTER)
            own = [setting for setting in settings if setting[0].data == data]
            parts += _panel(own, lines, x, top, bottom)
        top = bottom + 22
    caption = intervals.caption(settings[0][0], variants, width < NARROW)
    parts.append(svg.text(width / 2, top + 14, caption, "muted", "middle"))
    return parts, top + 30


def _panel(
    settings: list[Setting],
    lines: dict[tuple[str, str | None], float],
    x: Scale,
    top: float,
    bottom: float,
) -> list[str]:
    first, centre = settings[0][0], (x.start + x.end) / 2
    parts = [
        svg.text(centre, top - 9, first.data, "heading", "middle", 0.85 * (x.end - x.start)),
        *intervals.guides(x, first.margin, top, bottom),
        *intervals.axis(x, bottom, x.start - 4, x.end),
    ]
    for group, variants in settings:
        for variant in variants:
            for name in (variant.name, *variant.aliases):
                if (y := lines.get((name, group.size))) is None:
                    continue
                if status := intervals.status(variant):
                    parts.append(svg.text(centre, y + 4, status, "muted", "middle"))
                else:
                    parts += intervals.estimate(variant, x, y)
    return parts


def _legend(width: int, y: float) -> list[str]:
    stride = 76
    parts = []
    for index, (verdict, shape) in enumerate(intervals.SHAPES.items()):
        x = (width - stride * len(intervals.SHAPES)) / 2 + 12 + index * stride
        parts.append(svg.mark(x, y, shape, verdict))
        parts.append(svg.text(x + 10, y + 4, verdict, f"verdict {verdict}"))
    return parts
