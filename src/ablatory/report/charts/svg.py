"""SVG's building blocks: escaped text, marks, axis scales and whole pictures."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from pathlib import Path

from ablatory.console import printable

STYLE_SHEET = Path(__file__).parents[1] / "templates" / "chart.css"
FONT_SIZE = 12
_NOT_IN_XML = re.compile("[\ufffe\uffff]")

# Outlines around (0, 0). Shape repeats what colour says, for readers who cannot use colour.
MARKS = {
    "circle": "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "square": "m-3.5-3.5h7v7h-7z",
    "up": "m0-5l5 9h-10z",
    "down": "m0 5l5-9h-10z",
    "diamond": "m0-5l5 5l-5 5l-5-5z",
    "cross": "m-4-4l8 8m0-8l-8 8",
    "dot": "m-2 0a2 2 0 1 0 4 0a2 2 0 1 0-4 0",
}


def safe(content: str) -> str:
    return escape(_NOT_IN_XML.sub("\ufffd", printable(content)))


def text_width(content: str) -> float:
    """A generous estimate, since the reader's font is unknown."""

    def ems(character: str) -> float:
        if unicodedata.east_asian_width(character) in "WF" or character in "MWmw@%":
            return 1.0
        return 0.36 if character in " .,:;'!|ijlt-()[]" else 0.72 if character.isupper() else 0.62

    return FONT_SIZE * sum(map(ems, content))


def shortened(content: str, width: float) -> str:
    """Cut the middle out, because the names of variants tend to differ at their ends."""
    content = " ".join(printable(content).split())
    if text_width(content) <= width:
        return content
    for kept in range(min(len(content) // 2, int(width / 8)), 0, -1):
        if text_width(short := f"{content[:kept]}…{content[-kept:]}") <= width:
            return short
    return "…"


def text(
    x: float, y: float, content: str, style: str = "", anchor: str = "start", width: float = 2000
) -> str:
    shown = shortened(content, width)
    tooltip = f"<title>{safe(content)}</title>" if shown != content else ""
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" class="{style}" text-anchor="{anchor}">'
        f"{safe(shown)}{tooltip}</text>"
    )


def path(points: Iterable[tuple[float, float]], style: str) -> str:
    return f'<path class="{style}" d="M{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}"/>'


def mark(x: float, y: float, shape: str, style: str) -> str:
    return f'<path class="mark {style}" d="M{x:.1f} {y:.1f}{MARKS[shape]}"/>'


def rectangle(x: float, y: float, width: float, height: float, style: str) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{style}" x="{x:.1f}" y="{y:.1f}" {size}/>'


def clipped(x: float, y: float, width: float, height: float, parts: Iterable[str]) -> str:
    """A nested viewport hides what leaves it, and needs no id that could clash within a page."""
    box = f'x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}"'
    return f'<svg {box} viewBox="{x:.0f} {y:.0f} {width:.0f} {height:.0f}">{"".join(parts)}</svg>'


@dataclass(frozen=True)
class Scale:
    """Maps values from `low` to `high` onto pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    log: bool = False

    @classmethod
    def around(
        cls, values: Iterable[float], start: float, end: float, log: bool = False
    ) -> "Scale":
        known = [math.log(value) if log else value for value in values] or [0.0, 1.0]
        low, high = min(known), max(known)
        padding = 0.05 * (high - low if high - low > 1e-9 * max(abs(high), 1) else abs(high) or 1)
        low, high = low - padding, high + padding
        return cls(*((math.exp(low), math.exp(high)) if log else (low, high)), start, end, log)

    def __call__(self, value: float) -> float:
        if self.log:
            share = math.log(value / self.low) / math.log(self.high / self.low)
        else:
            share = (value - self.low) / (self.high - self.low)
        # Browsers drop a whole path if one of its points is astronomically far away.
        return self.start + min(max(share, -100), 100) * (self.end - self.start)

    def covers(self, value: float) -> bool:
        return self.low <= value <= self.high

    def ticks(self, spacing: float) -> list[tuple[float, str]]:
        """Round values that are at least about `spacing` pixels apart, with their labels."""
        most = max(2.5, abs(self.end - self.start) / spacing)
        values = self._log_ticks(most) if self.log else []
        if len(values) > 1:
            return [(value, _label(value)) for value in values]
        least = (self.high - self.low) / most
        decade = 10.0 ** math.floor(math.log10(least))
        # The first round step that is wide enough, or failing that one that gives two ticks.
        steps = [decade * factor for factor in (0.2, 0.5, 1, 2, 5, 10)]
        steps = [step for step in steps if len(self._multiples(step)) > 1]
        step = next((step for step in steps if step >= least), steps[-1])
        places = max(0, -math.floor(math.log10(step) + 1e-9))
        return [
            (n * step, f"{n * step:.{places}f}" if 0 < places < 7 and n else _label(n * step))
            for n in self._multiples(step)
        ]

    def _multiples(self, step: float) -> range:
        return range(math.ceil(self.low / step), math.floor(self.high / step) + 1)

    def _log_ticks(self, most: float) -> list[float]:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        for factors in ((1, 2, 5), (1, 3), (1,)):
            values = [factor * 10.0**power for power in powers for factor in factors]
            values = [value for value in values if self.covers(value)]
            if len(values) <= most + 1:
                break
        return values[:: math.ceil(len(values) / (most + 1)) or 1]


def _label(value: float) -> str:
    for suffix, size in (("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


@dataclass(frozen=True)
class Picture:
    width: float
    height: float
    description: str
    parts: list[str]

    def inline(self) -> str:
        """For a page that includes the style sheet."""
        return self._element("", f"0 0 {self.width:.0f} {self.height:.0f}", "")

    def standalone(self) -> str:
        """A file with its own background, so it reads on a page of either colour."""
        border = 16
        width, height = self.width + 2 * border, self.height + 2 * border
        return self._element(
            f' xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}"',
            f"{-border} {-border} {width:.0f} {height:.0f}",
            f"<style>{STYLE_SHEET.read_text(encoding='utf-8')}</style>"
            + rectangle(-border, -border, width, height, "paper"),
        )

    def _element(self, attributes: str, box: str, prelude: str) -> str:
        return (
            f'<svg{attributes} class="chart" viewBox="{box}" role="img" '
            f'aria-label="{safe(self.description)}">{prelude}{"".join(self.parts)}</svg>\n'
        )
