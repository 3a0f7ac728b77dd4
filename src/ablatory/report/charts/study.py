"""The charts of a study. A setting has the same few, however many variants there are."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from ablatory.analysis import wording
from ablatory.analysis.results import Group, Results, Variant
from ablatory.analysis.tallies import variant_tallies
from ablatory.report.charts import Chart, Estimate, Forest, Plot, Series, heights
from ablatory.report.tables import status
from ablatory.runs.curves import Curve, across_seeds, gap_between, read_curves, thinned
from ablatory.runs.study_records import Outcome

_COLOURS, _MARKS = ("blue", "orange", "green", "purple", "gold", "cyan", "red"), "os^DvPh"
_FEWEST_POINTS = 4
_FAR_OFF = 0.3  # a tuning run so far behind would flatten the rest of the chart
_EARLY = 0.3
"""The share of training that is left out when a loss axis is chosen."""

Looks = dict[str, Series]
"""Each variant's name, colour and mark, as a series with no points."""
Seeds = dict[int, Curve]


def study_charts(
    folder: Path, outcomes: list[list[Outcome]], results: Results
) -> dict[str | int, Mapping[str, Chart]]:
    """By their files' names, in sections: `differences`, `sizes`, and each group's index."""
    looks = _looks(outcomes, results)
    found: dict[str | int, Mapping[str, Chart]] = {
        "differences": {"differences": differences(results)},
        "sizes": _sizes(results, looks),
    }
    for index, (group, variants) in enumerate(results.by_group()):
        by_name = {outcome.entry.name: outcome for outcome in outcomes[index]}
        plots = _curves(folder, [(each, by_name[each.name]) for each in variants], group, looks)
        plots |= {f"tuning {k}": _tuning(group, variants, k, looks) for k in results.tuned_keys}
        setting = f"{index + 1} {wording.title(group)[:60]}" * (len(outcomes) > 1)
        found[index] = _named(setting, plots)
    return found


def _named(setting: str, plots: dict[str, Plot]) -> dict[str, Plot]:
    """Such as `2-novels_loss-by-time`. Plots with nothing to show are left out."""
    return {
        "_".join(re.sub("[^A-Za-z0-9]+", "-", part) for part in (setting, kind) if part): plot
        for kind, plot in plots.items()
        if any(series.points for series in plot.series)
    }


def _looks(outcomes: list[list[Outcome]], results: Results) -> Looks:
    """One look for a variant in every chart, by the study file's order. Past seven, the leaders."""
    leaders = [tally.name for tally in variant_tallies(results)][: len(_COLOURS)]
    names = dict.fromkeys(outcome.entry.name for group in outcomes for outcome in group)
    looks = {name: Series(name, [], "faint", legend=False) for name in names}
    for index, name in enumerate(name for name in names if name in leaders):
        looks[name] = Series(name, [], _COLOURS[index], _MARKS[index])
    return looks | {group.baseline: Series(group.baseline, [], "ink") for group in results.groups}


def differences(results: Results) -> Forest:
    variants = results.variants
    if len(results.groups) > 1:
        # The line at zero stands for the baseline, unless there is news about it.
        places = {tally.name: place for place, tally in enumerate(variant_tallies(results))}
        if places and not any(v.verdict == "baseline" and v.diverged_seeds for v in variants):
            variants = [each for each in variants if each.verdict != "baseline"]
        variants = sorted(variants, key=lambda each: places.get(each.name, len(places)))
    rung = partial(wording.rung, always=len({group.length for group in results.groups}) > 1)
    estimates = [
        Estimate(v.name, v.verdict, v.delta, v.ci, v.differences, status(v), v.data, rung(v))
        for v in variants
    ]
    sampled = "sampled " * any(variant.val_sampled for variant in variants)
    unit = " or ".join(dict.fromkeys(wording.UNITS[group.metric] for group in results.groups))
    margin = max(group.margin for group in results.groups)
    return Forest(f"{sampled}held-out loss minus the baseline's, {unit}", estimates, margin)


def _sizes(results: Results, looks: Looks) -> dict[str, Plot]:
    """Two charts for each dataset that was trained at several sizes. All gaps share one scale."""
    variants = {(v.data, v.length, v.name, v.size): v for v in results.variants}
    datasets: dict[tuple[str, str], tuple[list[Series], list[Series]]] = {}
    for trend in results.size_trends:
        own, data = (trend.data, trend.length, trend.name), wording.title(trend)
        gaps, losses = datasets.setdefault((data, wording.UNITS[trend.metric]), ([], []))
        look = replace(looks[trend.name], mark=looks[trend.name].mark or ".")
        losses.append(replace(look, points=list(zip(trend.params, trend.loss, strict=True))))
        ladder = [v for s in trend.sizes if (v := variants[*own, s]).differences]
        points = [(each.params, each.delta or 0) for each in ladder]
        spread = [each.ci or [each.delta or 0] * 2 for each in ladder]
        gaps.append(replace(look, points=points, spread=spread))
    scale = [0, *heights([each for gaps, _ in datasets.values() for each in gaps], skip=0)]
    found: dict[str, Plot] = {}
    for number, ((data, unit), (gaps, losses)) in enumerate(datasets.items(), 1):
        loss = Plot(f"parameters, on {data[:24]}", f"held-out loss, {unit}", losses, log_x=True)
        gap = replace(loss, y=f"gap from the baseline, {unit}", series=gaps, y_covers=scale)
        plots = {"gap-by-size": replace(gap, bars=True), "loss-by-size": loss}
        found |= _named(f"{number} {data[:60]}" * (len(datasets) > 1), plots)
    return found


def _read(folder: Path, variant: Variant, outcome: Outcome) -> tuple[Seeds, Seeds]:
    """Held-out and training loss in the group's unit, against tokens, since batches may differ."""
    held_out, training = {}, {}
    for seed, run in (outcome.scored | outcome.diverged).items():
        keys = ("curve_loss", "val_loss", "train_loss", "loss")
        path, last_step = folder / outcome.entry.runs[str(seed)], run.step if run.scored else 0
        per_step, per_nat = run.tokens_seen / max(run.step, 1), 1.0
        if variant.metric != "val_loss":
            per_nat = (run.val_bits_per_byte or 0) / run.val_loss if run.val_loss else 0
        on_the_way, whole, evaluated, batches = (
            [(x * per_step, y * per_nat) for x, y in curve if per_nat]
            for curve in read_curves(path, *keys, finished_at=last_step)
        )
        held_out[seed] = on_the_way or whole
        training[seed] = evaluated if len(evaluated) >= _FEWEST_POINTS else thinned(batches, 16)
    return held_out, training


def _band(look: Series, curves: Iterable[Curve], x_per_token: float = 1) -> Series:
    mean, spread = across_seeds(list(curves))
    return replace(look, points=[(x * x_per_token, y) for x, y in mean], spread=spread)


def _curves(
    folder: Path, ranked: list[tuple[Variant, Outcome]], group: Group, looks: Looks
) -> dict[str, Plot]:
    def plot(y: str, series: list[Series], x: str = "training tokens") -> Plot:
        label = f"{y}, {wording.UNITS[group.metric]}"
        return Plot(x, label, series, y_covers=heights(series, _EARLY))

    curves = {variant.name: _read(folder, variant, outcome) for variant, outcome in ranked}
    leader = next((name for name in curves if name != group.baseline), None)
    tokens, time, gaps, fit, diverged = [], [], [], [], []
    for variant, _ in ranked:
        name, seeds, speed = variant.name, variant.seeds, variant.tokens_per_second
        look, (held_out, training), reference = looks[name], curves[name], curves[group.baseline][0]
        tokens.append(_band(look, (held_out[seed] for seed in seeds)))
        if speed:
            time.append(_band(look, (held_out[seed] for seed in seeds), 1 / speed))
        gap = _band(look, (gap_between(held_out[s], reference[s]) for s in variant.paired_seeds))
        if len(gap.points) > 1:
            gaps.append(gap)
        if name in (group.baseline, leader):
            dashed = replace(look, name=f"{name}, training", mark="", line="--")
            fit.append(replace(tokens[-1], name=f"{name}, held-out"))
            fit.append(replace(_band(dashed, (training[seed] for seed in seeds)), spread=()))
        lost = replace(look, name=f"{name}, diverged", mark="", line=":", legend=True)
        diverged += [_band(lost, [held_out[s] or training[s]]) for s in variant.diverged_seeds]
    gap_plot = plot("gap from the baseline", gaps)
    return {
        "loss-by-tokens": replace(plot("held-out loss", tokens), series=tokens + diverged),
        "loss-by-time": plot("held-out loss", time, "seconds of training"),
        "gap-by-tokens": replace(gap_plot, y_covers=[0, *gap_plot.y_covers]),
        "overfitting": plot("loss", fit),
    }


def _tuning(group: Group, variants: list[Variant], key: str, looks: Looks) -> Plot:
    """Every run is a point. The loss of one that diverged counts as infinite."""
    series = []
    for variant in variants:
        look, runs = looks[variant.name], [run for run in variant.tuning if key in run.values]
        look = replace(look, mark=look.mark or "o", line="")
        chosen, others, lost = Curve(), Curve(), Curve()
        for run in runs:
            kind = lost if run.loss is None else chosen if run.chosen else others
            kind.append((run.values[key], math.inf if run.loss is None else run.loss))
        series += [
            replace(look, points=chosen),
            replace(look, points=others, name=f"{variant.name}, not chosen", legend=False),
            replace(look, points=lost, name=f"{variant.name}, diverged", legend=False, mark="X"),
        ]
    points = [point for each in series for point in each.points]
    worst_chosen = max(heights(series[::3], skip=0), default=math.inf)
    shown = [y for _, y in points if y < worst_chosen + _FAR_OFF]
    label = f"tuning loss, {wording.UNITS[group.metric]}"
    return Plot(key, label, series, log_x=all(x > 0 for x, _ in points), y_covers=shown)
