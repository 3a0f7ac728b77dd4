"""What a chart shows, as plain data. Only `drawing` imports matplotlib, which is slow to load."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

COLOURS = {  # on light paper, and on dark
    "paper": ("#ffffff", "#0d1117"),
    "ink": ("#1b1f24", "#e6edf3"),
    "muted": ("#59636e", "#9ba5b0"),
    "faint": ("#b4bcc5", "#545d68"),
    "rule": ("#e3e6ea", "#29303a"),
    "blue": ("#0b6bcb", "#62b0ff"),
    "orange": ("#c2570c", "#ffa066"),
    "green": ("#0e8161", "#4cd1a6"),
    "purple": ("#9c4399", "#e394df"),
    "gold": ("#a98600", "#e0c34f"),
    "cyan": ("#25a5c4", "#8fe3f5"),
    "red": ("#c4254b", "#ff7091"),
}
DARK_MODE = "@media screen and (prefers-color-scheme: dark) {{ {} }}".format(
    " ".join(
        f'[style*="{paint}: {light}"] {{ {paint}: {dark} !important }}'
        for light, dark in COLOURS.values()
        for paint in ("fill", "stroke")
    )
)
"""A chart holds plain colours, which any program can show. A browser swaps them in the dark."""


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[float, float]]
    colour: str = "blue"
    mark: str = ""
    line: str = "-"
    """`mark` and `line` are as matplotlib spells them."""
    spread: Sequence[Sequence[float]] = ()
    """The low and the high end at each point: a band, or bars in a plot that has `bars`."""
    legend: bool = True


@dataclass(frozen=True)
class Plot:
    x: str
    y: str
    series: Sequence[Series]
    log_x: bool = False
    bars: bool = False
    y_covers: Sequence[float] = ()
    """The values that the axis must show, by default all of them. A zero among them gets a line."""

    def numbers(self) -> list[dict[str, Any]]:
        return [
            {"series": each.name, self.x: x, self.y: y, "low": low, "high": high}
            for each in self.series
            for index, (x, y) in enumerate(each.points)
            for low, high in [each.spread[index] if each.spread else (None, None)]
        ]


@dataclass(frozen=True)
class Estimate:
    name: str
    verdict: str
    delta: float | None
    ci: Sequence[float] | None
    seeds: Sequence[float] = ()
    status: str = ""
    """What a reader must know before the verdict, such as that runs diverged."""
    data: str = ""
    size: str = ""


@dataclass(frozen=True)
class Forest:
    """Differences with their intervals: a row per name, a line per size, a panel per dataset."""

    x: str
    estimates: Sequence[Estimate]
    margin: float

    def numbers(self) -> list[dict[str, Any]]:
        return [
            {"name": each.name, "data": each.data, "size": each.size, "delta": each.delta}
            | dict(zip(("low", "high"), each.ci or (None, None), strict=True))
            | {"verdict": each.verdict, "status": each.status}
            for each in self.estimates
        ]


Chart = Plot | Forest


def heights(series: Sequence[Series], skip: float) -> list[float]:
    """The values after the first `skip` of each series, whose steep start would flatten them."""
    values: list[float] = []
    for each in series:
        start = skip * max((x for x, _ in each.points), default=0)
        first = sum(x < start for x, _ in each.points)
        values += [y for _, y in each.points[first:]]
        values += [y for ends in each.spread[first:] for y in ends]
    return [min(values), max(values)] if values else []
