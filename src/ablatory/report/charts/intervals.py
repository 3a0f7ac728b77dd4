"""What both charts of differences are drawn with: their scale, axis, intervals and key."""

from ablatory.analysis import wording
from ablatory.analysis.results import Group, Variant
from ablatory.report.charts import svg
from ablatory.report.charts.svg import Scale

NARROW = 500
"""Below this width, a chart is laid out for a phone."""
SHAPES = {"better": "down", "worse": "up", "same": "square", "unclear": "circle"}
_TICK_SPACING = 60
_OUTLIER = 3
"""A row that reaches this many times as far as the median row is cut, not given room.
A verdict is always shown."""


def scale(variants: list[Variant], margin: float, left: float, right: float) -> Scale:
    rows = [[*(each.ci or []), *each.differences] for each in variants if each.differences]
    reaches = sorted(max(map(abs, row)) for row in rows)
    limit = _OUTLIER * max(reaches[len(reaches) // 2], margin) if reaches else 0.0
    shown = [value for row in rows for value in row if abs(value) <= limit]
    shown += [each.delta or 0 for each in variants if each.verdict in ("better", "worse")]
    return Scale.around([-1.5 * margin, 1.5 * margin, *shown], left, right)


def axis(x: Scale, y: float, left: float, right: float) -> list[str]:
    """Its labels stay between `left` and `right`."""
    parts = [svg.path([(x.start, y), (x.end, y)], "axis")]
    for value, label in x.ticks(_TICK_SPACING):
        signed = f"+{label}" if value > 0 else label.replace("-", "−")
        reach = svg.text_width(signed) / 2
        centre = min(max(x(value), left + reach), right - reach)
        parts.append(svg.text(centre, y + 16, signed, "muted", "middle"))
    return parts


def caption(group: Group, variants: list[Variant], narrow: bool) -> str:
    sampled = "sampled " if any(variant.val_sampled for variant in variants) else ""
    unit = wording.UNITS[group.metric]
    if narrow:
        return f"{sampled}loss minus baseline, {unit}"
    return f"{sampled}held-out loss minus {svg.shortened(group.baseline, 130)}, {unit}"


def guides(x: Scale, margin: float, top: float, bottom: float) -> list[str]:
    parts = [svg.rectangle(x(-margin), top, x(margin) - x(-margin), bottom - top, "margin")]
    for value, _ in x.ticks(_TICK_SPACING):
        parts.append(svg.path([(x(value), top), (x(value), bottom)], "grid" if value else "axis"))
    return parts


def estimate(variant: Variant, x: Scale, y: float) -> list[str]:
    if variant.delta is None:
        return []
    style = variant.verdict
    low, high = variant.ci or (variant.delta, variant.delta)
    ends = [(min(max(x(value), x.start), x.end), y) for value in (low, high)]
    parts = [svg.path(ends, f"line interval {style}")]
    for is_cut, edge, inward in ((low < x.low, x.start, 7), (high > x.high, x.end, -7)):
        if is_cut:
            arrow = [(edge + inward, y - 5), (edge, y), (edge + inward, y + 5)]
            parts.append(svg.path(arrow, f"line {style}"))
    if x.covers(variant.delta):
        parts.append(svg.mark(x(variant.delta), y, SHAPES.get(style, "diamond"), style))
    return parts


def status(variant: Variant) -> str | None:
    """What a reader must know before the verdict."""
    if variant.diverged_seeds:
        return f"{len(variant.diverged_seeds)} diverged"
    return None if variant.seeds else "not run yet"


def key(sentences: list[str], width: int, top: float) -> tuple[list[str], float]:
    """The lines of the key, and where they end."""
    sentences = [*sentences, "Shaded: too small to matter."]
    lines = sentences if width < NARROW else [" ".join(sentences)]
    parts = [
        svg.text(width / 2, top + 10 + 16 * index, line, "muted", "middle")
        for index, line in enumerate(lines)
    ]
    return parts, top + 16 * len(lines)
