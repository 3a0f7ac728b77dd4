"""A run's `metrics.jsonl`, thinned to as many points as a chart can show."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ablatory.files import damaged
from ablatory.runs.folder import RunFolder

MOST_POINTS = 300
_HUGE = 1e40  # beyond float32, so as good as infinite

Curve = list[tuple[float, float]]


def read_curves(folder: Path, *keys: str, finished_at: int = 0) -> list[Curve]:
    """For each key, its finite values against the step."""
    rows = RunFolder(folder).metrics()
    if rows and rows[-1]["step"] < finished_at:
        cause = f"it ends at step {rows[-1]['step']} of {finished_at}"
        raise damaged(folder / "metrics.jsonl", cause)
    curves = []
    for key in keys:
        try:
            # Keyed by step, so that a step repeated after a resume counts once.
            values = {row["step"]: row[key] for row in rows if row.get(key) is not None}
            points = [(x, y) for x, y in values.items() if x < _HUGE and abs(y) < _HUGE]
        except TypeError:
            raise damaged(folder / "metrics.jsonl", f"a value of {key} is no number") from None
        curves.append(thinned(sorted(points)))
    return curves


def thinned(points: Curve, most: int = MOST_POINTS) -> Curve:
    """Average neighbours, since picking every nth point would hide a spike."""
    size = math.ceil(len(points) / most)
    if size <= 1:
        return points
    chunks = (points[start : start + size] for start in range(0, len(points), size))
    return [
        (sum(x for x, _ in chunk) / len(chunk), sum(y for _, y in chunk) / len(chunk))
        for chunk in chunks
    ]


def across_seeds(curves: Sequence[Curve]) -> tuple[Curve, Curve]:
    """The mean of the seeds' curves, and their (lowest, highest), at the steps that all share."""
    by_step: dict[float, list[float]] = {}
    for curve in curves:
        for step, value in curve:
            by_step.setdefault(step, []).append(value)
    shared = [(step, values) for step, values in by_step.items() if len(values) == len(curves)]
    return (
        [(step, sum(values) / len(values)) for step, values in shared],
        [(min(values), max(values)) for _, values in shared],
    )


def gap_between(curve: Curve, reference: Curve) -> Curve:
    """`curve` minus `reference` at the same share of training, since their lengths may differ."""
    if not curve or not reference:
        return []
    steps, levels = zip(*reference, strict=True)
    points = [(step, value, step * steps[-1] / curve[-1][0]) for step, value in curve]
    return [(x, y - float(np.interp(at, steps, levels))) for x, y, at in points if at >= steps[0]]


def read_health(folder: Path) -> dict[str, dict[str, Curve]]:
    """What `train.log_health` noted, by measure: the curves of a few blocks, or of the experts."""
    found: dict[str, dict[str, Curve]] = {}
    try:
        for row in RunFolder(folder).metrics():
            for measure, values in row.get("health", {}).items():
                last = len(values) - 1
                named = {
                    f"layer {n + 1}": values[n] for n in sorted({0, last // 2, last}) if values
                }
                if measure == "expert_load" and values:
                    loads = [load for layer in values for load in layer if load is not None]
                    named = {
                        "busiest": max(loads, default=None),
                        "idlest": min(loads, default=None),
                    }
                for name, value in named.items():
                    if value is not None and abs(value) < _HUGE:
                        found.setdefault(measure, {}).setdefault(name, []).append(
                            (row["step"], value)
                        )
    except (TypeError, AttributeError, KeyError):
        raise damaged(folder / "metrics.jsonl", "a value of health is no number") from None
    return {key: {name: thinned(c) for name, c in own.items()} for key, own in found.items()}
