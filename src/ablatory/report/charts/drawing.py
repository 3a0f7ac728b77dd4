"""Charts as matplotlib figures. Lengths are in points; automatic layout would double the time."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from html import escape
from statistics import median_high
from typing import Any

from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, get_font_names
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from ablatory.analysis import wording
from ablatory.report.charts import COLOURS, Chart, Estimate, Forest, Plot
from ablatory.report.tables import one_line

COLUMN, PAGE = 300, 540
_LIGHT = {name: light for name, (light, _) in COLOURS.items()}
_VERDICTS = {
    "better": ("blue", "v"),
    "worse": ("orange", "^"),
    "same": ("ink", "s"),
    "unclear": ("muted", "o"),
}
_CJK_FONTS = {"Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei"}
_STYLE = {
    "font.family": ["DejaVu Sans", *sorted(_CJK_FONTS & set(get_font_names())), "sans-serif"],
    "font.sans-serif": ["Arial", "Helvetica", "DejaVu Sans"],
    "font.size": 8.5,
    "text.color": _LIGHT["ink"],
    "text.parse_math": False,  # a name may hold dollar signs
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": _LIGHT["rule"],
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    **{f"axes.spines.{side}": False for side in ("left", "top", "right")},
    **dict.fromkeys(("xtick.color", "ytick.color", "axes.edgecolor"), _LIGHT["muted"]),
    "axes.labelcolor": _LIGHT["ink"],
    "ytick.major.size": 0,
}
_NO_METADATA = {"svg": ("Creator", "Date", "Format", "Type"), "pdf": ("CreationDate",)}
_ARROW = Path([(-1, 0), (0, 1), (1, 0), (0, 1), (0, -1.5)])
_MOST_TOOLTIPS, _MOST_PIXELS = 40, 16_000
_OUTLIER = 3
"""An interval that reaches this many times as far as is usual is cut, and not given room."""


@contextmanager
def _styled(**changes: Any) -> Iterator[None]:
    with style.context(["default", _STYLE, changes]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


class Picture(Figure):
    """A figure that is measured from its top left corner, and knows its points' values."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width / 72, height / 72))
        self.width, self.height = width, height
        self.tooltips: list[tuple[Axes, float, float, str]] = []

    def panel(self, left: float, top: float, width: float, height: float) -> Axes:
        x, y = left / self.width, 1 - (top + height) / self.height
        return self.add_axes((x, y, width / self.width, height / self.height))

    def write(self, x: float, y: float, text: str, **options: Any) -> None:
        self.text(x / self.width, 1 - y / self.height, text, va="center", **options)

    def to_bytes(self, kind: str, salt: str = "") -> bytes:
        """With no date and no random ids, the same chart gives the same file."""
        file, dpi = io.BytesIO(), min(300, _MOST_PIXELS * 72 / self.height)
        with _styled(**{"svg.hashsalt": salt, "savefig.dpi": dpi}):
            self.savefig(file, format=kind, metadata=dict.fromkeys(_NO_METADATA.get(kind, ())))
        return file.getvalue()

    def to_svg(self, salt: str = "") -> str:
        """With a tooltip on each point. Pictures on one page need a `salt` each, for their ids."""
        svg = self.to_bytes("svg", salt).decode()
        parts = [re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") : svg.rindex("</svg>")])]
        for axes, x, y, text in self.tooltips:
            if axes.viewLim.contains(x, y):
                left, up = axes.transData.transform((x, y)) * 72 / self.dpi
                place = f'cx="{left:.0f}" cy="{self.height - up:.0f}" r="5" fill-opacity="0"'
                parts.append(f"<circle {place}><title>{escape(one_line(text))}</title></circle>")
        return "".join(parts) + "</svg>\n"

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.to_bytes("png"), {"width": round(1.4 * self.width)}


def draw(chart: Chart, width: float | None = None) -> Picture:
    with _styled():
        if isinstance(chart, Forest):
            return _forest(chart, width or PAGE)
        return _plot(chart, width or COLUMN)


def _width(text: str) -> float:
    measure, font = text_to_path.get_text_width_height_descent, FontProperties()
    return max(measure(line, font, ismath=False)[0] for line in text.split("\n"))


def _fitted(name: str, room: float, lines: int = 1) -> str:
    """Wrapped, and if need be cut in the middle: long names mostly differ at their ends."""
    name = text = one_line(name)
    letters = len(name)
    while (width := _width(text)) > room and letters > 2:
        letters = max(2, min(letters - 1, int(max(map(len, text.split("\n"))) * room / width)))
        parts = textwrap.wrap(name, letters)
        if len(parts) > lines:
            head = f"{name[:letters]}\n" if lines > 1 else name[: letters // 2]
            parts = [f"{head}…{name[1 - (letters if lines > 1 else max(letters // 2, 2)) :]}"]
        text = "\n".join(parts)
    return text


def _padded(values: Sequence[float], share: float = 0.06) -> tuple[float, float]:
    low, high = min(values), max(values)
    room = share * (high - low or abs(high) or 0.2)
    return low - room, high + room


def _plot(plot: Plot, width: float) -> Picture:
    series = [each for each in plot.series if each.points]
    labels = {each.name: _fitted(each.name, width - 45) for each in series if each.legend}
    columns = max(1, int((width - 5) // (max(map(_width, labels.values()), default=0) + 38)))
    height = 90 + 0.22 * width
    picture = Picture(width, height + 44 + 13.5 * -(-len(labels) // columns))
    axes = picture.panel(54, 6, width - 68, height)
    axes.set(xlabel=one_line(plot.x), ylabel=plot.y, xscale="log" if plot.log_x else "linear")
    if 0 in plot.y_covers:
        axes.axhline(0, color=_LIGHT["ink"], linewidth=0.8)
    handles = {}
    for index, each in enumerate(series):
        # Bars at one size would hide each other, so the series stand a little apart.
        apart = 1 + 0.2 / len(series) * (plot.bars and plot.log_x)
        nudge = apart ** (index - (len(series) - 1) / 2)
        x, y = [nudge * at for at, _ in each.points], [value for _, value in each.points]
        colour, faint = _LIGHT[each.colour], each.colour == "faint"
        if not each.line and plot.y_covers:  # a lone point cannot lead the eye out of the chart
            top = _padded(plot.y_covers, 0.045)[1]
            above = [at for at, value in zip(x, y, strict=True) if top < value < math.inf]
            axes.plot(
                above, [top] * len(above), color=colour, marker=_ARROW, ls="", mfc="none", ms=7
            )
            y = [top if value == math.inf else value for value in y]
        [line] = axes.plot(x, y, color=colour, linestyle=each.line, zorder=3 - faint)
        line.set_marker(each.mark or ("o" if len(x) == 1 else ""))
        if each.line and not plot.bars:
            line.set(markevery=slice(None, None, -1 - len(x) // 8), linewidth=0.8 if faint else 1.3)
        if each.legend:
            handles[each.name] = line
        elif not each.line:
            line.set(markersize=3, alpha=0.45)
        lows, highs = [low for low, _ in each.spread], [high for _, high in each.spread]
        if each.spread and (plot.bars or len(x) == 1):
            axes.vlines(x, lows, highs, color=colour, linewidth=1)
        elif each.spread and not faint:
            axes.fill_between(x, lows, highs, color=colour, alpha=0.13, lw=0)
        points = list(zip(x, y, each.points, strict=True))
        for left, up, (at, value) in points[:: -1 - len(x) // _MOST_TOOLTIPS if each.line else 1]:
            picture.tooltips.append((axes, left, up, f"{each.name}: {value:.5g} at {at:,.7g}"))
    if plot.y_covers:
        axes.set_ylim(_padded(plot.y_covers))
    axes.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:.4g}".replace("-", "−"))
    axes.xaxis.set_major_formatter(lambda value, _: wording.compact(value))
    axes.minorticks_off()
    low, high = axes.get_xlim()
    if plot.log_x and high > 4 * low:
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 99 * low else [1]))
    else:
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=high > 4 or plot.bars)
        )
    _legend(picture, list(handles.values()), list(labels.values()), columns)
    return picture


def _legend(picture: Picture, handles: list[Line2D], labels: list[str], columns: int) -> None:
    if handles:
        spacing = {"columnspacing": 1.2, "handletextpad": 0.5, "borderaxespad": 0}
        picture.legend(handles, labels, loc="lower center", ncols=columns, **spacing)


def _reach(forest: Forest) -> tuple[float, float]:
    rows = [values for each in forest.estimates if (values := [*(each.ci or ()), *each.seeds])]
    usual = median_high([max(map(abs, row)) for row in rows] or [0])
    limit = _OUTLIER * max(usual, forest.margin) * (1 if len(rows) > 7 else 2)
    shown = [x for row in rows for x in row if abs(x) <= limit]
    shown += [each.delta or 0 for each in forest.estimates if each.verdict in ("better", "worse")]
    return _padded([-1.5 * forest.margin, 1.5 * forest.margin, *shown])


def _forest(forest: Forest, width: float) -> Picture:
    names, datasets, sizes = (
        list(dict.fromkeys(getattr(each, field) for each in forest.estimates))
        for field in ("name", "data", "size")
    )
    # On a phone each name stands above its bars. One panel has room for the numbers in words.
    narrow, single = width < PAGE, len(datasets) == len(sizes) == 1
    room = width - 8 - 112 * single if narrow else 0.32 * width
    labels = [_fitted(name, room, lines=2) for name in names]
    above = 11 * max(label.count("\n") + 1 for label in labels) * narrow
    row = above + (23 if single else 18) + 10 * (len(sizes) - 1)
    row = max(row, 23 * any("\n" in label for label in labels))
    size_labels = [_fitted(size, 50) for size in sizes]
    left = (0 if narrow else max(map(_width, labels))) + max(map(_width, size_labels)) + 16
    right = width - (116 if single and not narrow else 0)
    bands = -(-len(datasets) // max(1, int((right - left) // 95)))
    columns = -(-len(datasets) // bands)  # five panels make bands of three and two
    stride, heading, body = (right - left) / columns, 3 if single else 18, row * len(names)
    picture = Picture(width, bands * (heading + body + 20) + 34)
    offsets = [
        (row + above) / 2 - 2 * narrow + 10 * (n - (len(sizes) - 1) / 2) for n in range(len(sizes))
    ]
    for index, data in enumerate(datasets):
        start, top = left + index % columns * stride, index // columns * (heading + body + 20)
        if not single:
            title = _fitted(data, 0.8 * stride - 12)
            picture.write(start + stride / 2 - 6, top + 9, title, ha="center", weight="bold")
        top += heading
        axes = picture.panel(start, top, stride - 14, body)
        axes.set(xlim=_reach(forest), ylim=(body, 0), yticks=[])
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(min(7, int(stride // 38)), steps=[1, 2, 5, 10])
        )
        axes.xaxis.set_major_formatter(lambda x, _: f"{x:+.3g}".replace("-", "−") if x else "0")
        axes.axvspan(-forest.margin, forest.margin, color=_LIGHT["muted"], alpha=0.14, lw=0)
        axes.axvline(0, color=_LIGHT["muted"], linewidth=0.8)
        axes.hlines(range(0, body, row), *axes.get_xlim(), color=_LIGHT["rule"], linewidth=0.6)
        for n, label in enumerate(labels if index % columns == 0 else []):
            picture.write(2, top + n * row + (above / 2 + 2 if narrow else row / 2), label)
            for size, offset in zip(size_labels, offsets, strict=True):
                y = top + n * row + offset
                picture.write(left - 5, y, size, ha="right", color=_LIGHT["muted"], size=7.5)
        for each in (each for each in forest.estimates if each.data == data):
            y = names.index(each.name) * row
            _estimate(picture, axes, each, y + offsets[sizes.index(each.size)], single)
            if single:
                y = top + y + (above / 2 + 2 if narrow else row / 2)
                gap = wording.gap(each.delta).replace("-", "−") if each.seeds or each.ci else ""
                picture.write(width - 68, y, gap, ha="right")
                colour = _LIGHT[_VERDICTS.get(each.verdict, ["ink"])[0]]
                picture.write(width - 60, y, each.status or each.verdict, color=colour)
    picture.write(width / 2, picture.height - 27, _fitted(forest.x, width - 8), ha="center")
    marks = [Line2D([], [], color=_LIGHT[c], marker=mark) for c, mark in _VERDICTS.values()]
    _legend(picture, marks, list(_VERDICTS), len(marks))
    return picture


def _estimate(picture: Picture, axes: Axes, each: Estimate, y: float, single: bool) -> None:
    first, last = axes.get_xlim()
    if each.status and not single:
        axes.text((first + last) / 2, y, each.status, ha="center", va="center", size=7)
    elif each.delta is not None:
        name, mark = _VERDICTS.get(each.verdict, ("ink", "D"))
        colour, (low, high) = _LIGHT[name], each.ci or (each.delta, each.delta)
        if single and each.seeds:
            axes.plot(each.seeds, [y + 5] * len(each.seeds), ".", color=_LIGHT["faint"], ms=4)
        axes.plot([low, each.delta, high], [y] * 3, color=colour, marker=mark, markevery=[1], ms=5)
        for is_cut, edge, arrow in ((low < first, first, 4), (high > last, last, 5)):
            if is_cut:
                axes.plot(edge, y, marker=arrow, color=colour, clip_on=False)
        text = f"{each.name}: {wording.gap(each.delta)} {wording.interval(list(each.ci or ()))}"
        picture.tooltips.append((axes, each.delta, y, text))
