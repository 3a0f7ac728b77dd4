"""Charts as files. `figures/` holds each as SVG, PDF and PNG, with its numbers as CSV."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ablatory.files import atomic, write_text
from ablatory.report import charts
from ablatory.report.exports import csv_text

_KINDS = ("svg", "pdf", "png", "csv")
_DRAWN = ".drawn.json"
_DRAWING_CODE = ("__init__.py", "drawing.py")


def on_screen(svg: str) -> str:
    """A picture that follows the reader's light or dark mode."""
    return svg.replace("</svg>", f"<style>{charts.DARK_MODE}</style></svg>")


def write_picture(path: Path, chart: charts.Chart) -> None:
    """One chart at a page's width: as PDF or PNG if `path` ends so, and otherwise as SVG."""
    from ablatory.report.charts.drawing import PAGE, draw

    picture, kind = draw(chart, PAGE), path.suffix[1:].lower()
    if kind in ("pdf", "png"):
        _write_bytes(path, picture.to_bytes(kind))
    else:
        write_text(path, on_screen(picture.to_svg()))


def write_figures(folder: Path, named: dict[str, charts.Chart]) -> dict[str, list[str]]:
    """Draw the charts that have changed. Returns each as SVG for the page, widest first."""
    figures = folder / "figures"
    figures.mkdir(exist_ok=True)
    before: dict[str, Any] = {}
    with suppress(OSError, ValueError):
        before = json.loads((figures / _DRAWN).read_bytes())
    # With the folder in the key, markup that came in someone else's copy never enters a page.
    code = [(Path(charts.__file__).parent / name).read_bytes() for name in _DRAWING_CODE]
    drawn = {}
    for name, chart in named.items():
        key = hashlib.sha256(ascii((code, folder.resolve(), chart)).encode()).hexdigest()
        whole = all((figures / f"{name}.{kind}").is_file() for kind in _KINDS)
        drawn[name] = {
            key: (whole and before.get(name, {}).get(key)) or _draw(figures, name, chart)
        }
    for file in figures.iterdir():
        if file.stem in before.keys() - drawn.keys() and file.suffix[1:] in _KINDS:
            file.unlink(missing_ok=True)
    write_text(figures / _DRAWN, json.dumps(drawn))
    return {name: pictures for name, entry in drawn.items() for pictures in entry.values()}


def _draw(figures: Path, name: str, chart: charts.Chart) -> list[str]:
    from ablatory.report.charts.drawing import COLUMN, PAGE, draw

    leads = name in ("differences", "loss", "progress")
    picture = draw(chart, PAGE if leads else COLUMN)
    svg = picture.to_svg(name)
    write_text(figures / f"{name}.svg", svg)
    write_text(figures / f"{name}.csv", csv_text(chart.numbers()))
    for kind in ("pdf", "png"):
        _write_bytes(figures / f"{name}.{kind}", picture.to_bytes(kind))
    # Text that shrinks with its picture cannot be read on a phone, so that gets its own.
    return [svg, draw(chart, COLUMN).to_svg(f"{name} on a phone")] if leads else [svg]


def _write_bytes(path: Path, content: bytes) -> None:
    with atomic(path, shared=True) as scratch:
        scratch.write_bytes(content)
