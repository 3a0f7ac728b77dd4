"""The charts of a study. A setting has the same few, however many variants there are."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from ablatory.analysis import wording
from ablatory.analysis.results import Group, Results, Variant
from ablatory.analysis.tallies import variant_tallies
from ablatory.report.charts import Chart, Estimate, Forest, Plot, Series, heights
from ablatory.report.history import Curve, across_seeds, gap_between, read_curves
from ablatory.report.tables import status
from ablatory.runs.study_records import Outcome

LOOKS = list(
    zip(("blue", "orange", "green", "purple", "gold", "cyan", "red"), "os^DvPh", strict=True)
)
_FEWEST_POINTS = 4
_EARLY = 0.3
"""The share of training that is left out when a loss axis is chosen."""

Looks = dict[str, Series]
"""Each variant's name, colour and mark, as a series with no points."""


@dataclass(frozen=True)
class Exhibit:
    name: str
    """Of its files."""
    kind: str
    """Which caption it gets."""
    section: str | int
    """`differences`, `sizes`, or the index of its group."""
    chart: Chart


@dataclass
class Training:
    """One variant's curves by seed, in the unit that its group is compared in."""

    variant: Variant
    held_out: dict[int, Curve] = field(default_factory=dict)
    training: dict[int, Curve] = field(default_factory=dict)
    diverged: list[Curve] = field(default_factory=list)


def exhibits(folder: Path, outcomes: list[list[Outcome]], results: Results) -> list[Exhibit]:
    looks = _looks(outcomes, results)
    found = [Exhibit("differences", "differences", "differences", differences(results))]
    found += _sizes(results, looks)
    for index, (group, variants) in enumerate(results.by_group()):
        by_name = {outcome.entry.name: outcome for outcome in outcomes[index]}
        curves = [_read_training(folder, by_name[each.name], each) for each in variants]
        setting = f"{index + 1} {wording.title(group)[:60]}" if len(outcomes) > 1 else ""
        plots = [(kind, "", plot) for kind, plot in _curves(group, curves, looks).items()]
        plots += [("tuning", key, _tuning(group, variants, key, looks)) for key in _keys(results)]
        found += [
            Exhibit(_file_name(setting, kind, key), kind, index, plot)
            for kind, key, plot in plots
            if any(series.points for series in plot.series)
        ]
    return found


def _keys(results: Results) -> list[str]:
    return [results.tuned_key] if results.tuned_key else []


def _file_name(*parts: str) -> str:
    return "-".join(re.findall("[A-Za-z0-9]+", " ".join(parts)))


def _looks(outcomes: list[list[Outcome]], results: Results) -> Looks:
    """One look for a variant in every chart, by the study file's order. Past seven, the leaders."""
    leaders = [tally.name for tally in variant_tallies(results)][: len(LOOKS)]
    names = dict.fromkeys(outcome.entry.name for group in outcomes for outcome in group)
    looks = {name: Series(name, [], "faint", legend=False) for name in names}
    for name, (colour, mark) in zip((n for n in names if n in leaders), LOOKS, strict=False):
        looks[name] = Series(name, [], colour, mark)
    return looks | {group.baseline: Series(group.baseline, [], "ink") for group in results.groups}


def differences(results: Results) -> Forest:
    variants = results.variants
    if len(results.groups) > 1:
        # The line at zero stands for the baseline, unless there is news about it.
        places = {tally.name: place for place, tally in enumerate(variant_tallies(results))}
        if places and not any(v.verdict == "baseline" and v.diverged_seeds for v in variants):
            variants = [each for each in variants if each.verdict != "baseline"]
        variants = sorted(variants, key=lambda each: places.get(each.name, len(places)))
    estimates = [
        Estimate(v.name, v.verdict, v.delta, v.ci, v.differences, status(v), v.data, v.size or "")
        for v in variants
    ]
    sampled = "sampled " * any(variant.val_sampled for variant in variants)
    unit = " or ".join(dict.fromkeys(wording.UNITS[group.metric] for group in results.groups))
    margin = max(group.margin for group in results.groups)
    return Forest(f"{sampled}held-out loss minus the baseline's, {unit}", estimates, margin)


def _sizes(results: Results, looks: Looks) -> list[Exhibit]:
    """Two charts for each dataset that was trained at several sizes. All gaps share one scale."""
    variants = {(each.data, each.size, each.name): each for each in results.variants}
    gaps: dict[str, list[Series]] = {}
    losses: dict[str, list[Series]] = {}
    for trend in results.size_trends:
        look = replace(looks[trend.name], mark=looks[trend.name].mark or ".")
        points = list(zip(trend.params, trend.loss, strict=True))
        losses.setdefault(trend.data, []).append(replace(look, points=points))
        ladder = [variants[trend.data, size, trend.name] for size in trend.sizes]
        points = [(each.params, each.delta or 0) for each in ladder if each.differences]
        cis = (each.ci or [each.delta or 0] * 2 for each in ladder if each.differences)
        spread = [(low, high) for low, high in cis]
        gaps.setdefault(trend.data, []).append(replace(look, points=points, spread=spread))
    scale = heights([each for series in gaps.values() for each in series], skip=0)
    found = []
    for number, data in enumerate(gaps, 1):
        unit = next(wording.UNITS[t.metric] for t in results.size_trends if t.data == data)
        loss = Plot(
            f"parameters, on {data[:24]}", f"held-out loss, {unit}", losses[data], log_x=True
        )
        gap = replace(loss, y=f"gap from the baseline, {unit}", series=gaps[data], bars=True)
        gap = replace(gap, zero_line=True, y_covers=[0, *scale])
        prefix = f"{number} {data[:60]}" if len(gaps) > 1 else ""
        for kind, plot in (("gap-by-size", gap), ("loss-by-size", loss)):
            found.append(Exhibit(_file_name(prefix, kind), kind, "sizes", plot))
    return found


def _read_training(folder: Path, outcome: Outcome, variant: Variant) -> Training:
    """Against tokens, since variants may differ in their batches."""
    found = Training(variant)
    for seed, run in (outcome.scored | outcome.diverged).items():
        keys = ("curve_loss", "val_loss", "train_loss", "loss")
        path, last_step = folder / outcome.entry.runs[str(seed)], run.step if run.scored else 0
        per_step, per_nat = run.tokens_seen / max(run.step, 1), 1.0
        if variant.metric != "val_loss":
            per_nat = (run.val_bits_per_byte or 0) / run.val_loss if run.val_loss else 0
        on_the_way, held_out, evaluated, batches = (
            [(x * per_step, y * per_nat) for x, y in curve if per_nat]
            for curve in read_curves(path, *keys, finished_at=last_step)
        )
        if run.diverged:
            found.diverged.append(on_the_way or held_out or batches)
        else:
            found.held_out[seed] = on_the_way or held_out
            found.training[seed] = evaluated if len(evaluated) >= _FEWEST_POINTS else batches
    return found


def _curves(group: Group, curves: list[Training], looks: Looks) -> dict[str, Plot]:
    def band(each: Training, by_seed: dict[int, Curve], x_per_token: float = 1) -> Series:
        mean, spread = across_seeds(list(by_seed.values()))
        points = [(x * x_per_token, y) for x, y in mean]
        return replace(looks[each.variant.name], points=points, spread=spread)

    def plot(x: str, y: str, series: list[Series], extra: list[Series]) -> Plot:
        label = f"{y}, {wording.UNITS[group.metric]}"
        return Plot(x, label, series + extra, y_covers=heights(series, _EARLY))

    baseline = next(each for each in curves if each.variant.verdict == "baseline")
    leader = next((each for each in curves if each is not baseline), None)
    tokens, time, gaps, fit, diverged = [], [], [], [], []
    for each in curves:
        name, speed = each.variant.name, each.variant.tokens_per_second
        tokens.append(band(each, each.held_out))
        if speed:
            time.append(band(each, each.held_out, 1 / speed))
        paired = {
            seed: gap_between(each.held_out[seed], baseline.held_out[seed])
            for seed in each.variant.paired_seeds
        }
        if len((gap := band(each, paired)).points) > 1:
            gaps.append(gap)
        if each is baseline or each is leader:
            dashed = replace(
                band(each, each.training), name=f"{name}, training", mark="", line="--"
            )
            fit += [replace(tokens[-1], name=f"{name}, held-out"), replace(dashed, spread=())]
        lost = replace(looks[name], name=f"{name}, diverged", mark="", line=":", legend=True)
        diverged += [replace(lost, points=curve) for curve in each.diverged]
    gap_plot = plot("training tokens", "gap from the baseline", gaps, [])
    return {
        "loss-by-tokens": plot("training tokens", "held-out loss", tokens, diverged),
        "loss-by-time": plot("seconds of training", "held-out loss", time, []),
        "gap-by-tokens": replace(gap_plot, zero_line=True, y_covers=[0, *gap_plot.y_covers]),
        "overfitting": plot("training tokens", "loss", fit, []),
    }


def _tuning(group: Group, variants: list[Variant], key: str, looks: Looks) -> Plot:
    series = []
    for variant in variants:
        points = [(each.value, each.loss) for each in variant.tuning if each.loss is not None]
        series.append(replace(looks[variant.name], points=points))
    return Plot(key, f"tuning loss, {wording.UNITS[group.metric]}", series, log_x=True)
