"""How a group's variants trained: loss curves, gaps along the way, and tuning curves."""

from dataclasses import dataclass, replace
from pathlib import Path

from ablatory.analysis import wording
from ablatory.analysis.results import Variant
from ablatory.report.charts.lines import Axes, Series, colour_and_mark, heights, line_chart
from ablatory.report.charts.svg import Picture
from ablatory.report.history import Curve, across_seeds, gap_between, read_curves
from ablatory.runs.study_records import Outcome

OVERVIEW_RIVALS = 5
WIDE, PANEL = (400, 270), (200, 160)
_FEWEST_POINTS = 4
_EARLY = 0.3
"""The share of training that is left out when a loss axis is chosen."""


@dataclass(frozen=True)
class Training:
    """One variant's curves by seed, in the unit that its group is compared in."""

    variant: Variant
    held_out: dict[int, Curve]
    training: dict[int, Curve]
    diverged: list[Curve]
    tokens_per_step: float


def read_training(folder: Path, outcome: Outcome, variant: Variant) -> Training:
    held_out, training, diverged, tokens_per_step = {}, {}, [], 0.0
    for seed, run in (outcome.scored | outcome.diverged).items():
        path, last_step = folder / outcome.entry.runs[str(seed)], run.step if run.scored else 0
        curves = read_curves(path, "val_loss", "train_loss", "loss", finished_at=last_step)
        if variant.metric != "val_loss":
            per_nat = (run.val_bits_per_byte or 0) / run.val_loss if run.val_loss else 0
            curves = [[(x, y * per_nat) for x, y in curve if per_nat] for curve in curves]
        if run.diverged:
            diverged.append(curves[0])
        else:
            held_out[seed], evaluated, batches = curves
            # A short run has too few evaluations to make a curve, and its batches do.
            training[seed] = evaluated if len(evaluated) >= _FEWEST_POINTS else batches
            tokens_per_step = run.tokens_seen / max(run.step, 1)
    return Training(variant, held_out, training, diverged, tokens_per_step)


def _seed_band(curves: dict[int, Curve], style: str, x_per_step: float = 1.0) -> Series:
    mean, band = across_seeds([[(x * x_per_step, y) for x, y in each] for each in curves.values()])
    return Series(mean, style, band=band)


def _unit(group: list[Training]) -> str:
    return wording.UNITS[group[0].variant.metric]


def overview(group: list[Training], against_time: bool) -> Picture | None:
    """The baseline and the leading variants together. More lines could not be told apart."""
    trained = [each for each in group if each.held_out]
    baseline = [each for each in trained if each.variant.verdict == "baseline"]
    rivals = [each for each in trained if each.variant.verdict != "baseline"][:OVERVIEW_RIVALS]
    looks = [("baseline", None)] * len(baseline) + list(map(colour_and_mark, range(len(rivals))))
    series = []
    for each, (style, mark) in zip(baseline + rivals, looks, strict=True):
        x_per_step = each.tokens_per_step
        if against_time:
            if not each.variant.tokens_per_second:
                continue
            x_per_step /= each.variant.tokens_per_second
        line = _seed_band(each.held_out, style, x_per_step)
        series.append(replace(line, label=each.variant.name, mark=mark))
    if not any(line.points for line in series):
        return None
    x_label = "seconds of training" if against_time else "training tokens"
    axes = Axes(
        x_label,
        f"held-out loss, {_unit(group)}",
        x_covers=[0, *(x for line in series for x, _ in line.points[-1:])],
        y_covers=heights(series, _EARLY),
    )
    return line_chart(series, axes, *WIDE)


def _panels(panels: dict[str, list[Series]], axes: Axes, skip: float) -> dict[str, Picture]:
    """One small chart per variant, all on the same axes."""
    panels = {name: series for name, series in panels.items() if any(s.points for s in series)}
    if not panels:
        return {}
    everything = [line for series in panels.values() for line in series]
    # One variant that went far astray would flatten all the others, so it leaves the chart.
    ranges = [heights(series, skip) for series in panels.values()]
    lows, highs = sorted(low for low, _ in ranges), sorted(high for _, high in ranges)
    low, high = lows[(len(lows) - 1) // 2], highs[len(highs) // 2]
    room = 4 * (high - low) if len(panels) > 4 and high > low else float("inf")
    shared = replace(
        axes,
        x_covers=[x for line in everything for x, _ in (*line.points[:1], *line.points[-1:])],
        y_covers=[y for y in lows + highs if low - room <= y <= high + room],
    )
    return {name: line_chart(series, shared, *PANEL) for name, series in panels.items()}


def gap_panels(group: list[Training]) -> dict[str, Picture]:
    baseline = next(each for each in group if each.variant.verdict == "baseline")
    panels = {}
    for each in group:
        gaps = {
            seed: gap_between(each.held_out[seed], baseline.held_out[seed])
            for seed in each.variant.paired_seeds
        }
        line = _seed_band(gaps, "c0")
        if len(line.points) < 2:
            continue
        panels[each.variant.name] = [
            Series([(x, 0) for x, _ in line.points], "baseline faint"),
            line,
        ]
    return _panels(panels, Axes("step", f"gap, {_unit(group)}"), _EARLY)


def fit_panels(group: list[Training]) -> dict[str, Picture]:
    panels = {
        each.variant.name: [
            _seed_band(each.training, "c1 dashed"),
            _seed_band(each.held_out, "c0"),
            *(Series(curve, "baseline dotted") for curve in each.diverged),
        ]
        for each in group
    }
    return _panels(panels, Axes("step", f"loss, {_unit(group)}"), _EARLY)


def tuning_panels(group: list[Training], tuned_key: str) -> dict[str, Picture]:
    panels = {}
    worst = max((point.loss or 0 for each in group for point in each.variant.tuning), default=0)
    for variant in (each.variant for each in group):
        points = [(point.value, point.loss) for point in variant.tuning if point.loss is not None]
        diverged = [(point.value, worst) for point in variant.tuning if point.loss is None]
        chosen = [point for point in points if point[0] == variant.tuned_value]
        panels[variant.name] = [
            Series(points, "c0 hollow", mark="circle"),
            Series(chosen, "c0", mark="diamond"),
            Series(diverged, "worse unjoined", mark="cross"),
        ]
    log_x = all(point.value > 0 for each in group for point in each.variant.tuning)
    return _panels(panels, Axes(tuned_key, f"tuning loss, {_unit(group)}", log_x), skip=0)
