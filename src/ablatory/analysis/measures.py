"""Why a variant wins: its gap on parts of the held-out text, past the context, and on `evals`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from ablatory.analysis.families import compare_together
from ablatory.analysis.looks import Looks
from ablatory.analysis.ranking import account_for_divergence
from ablatory.analysis.results import (
    BeyondContext,
    BreakdownRow,
    Comparison,
    EvalResult,
    Group,
    Measured,
    Variant,
)
from ablatory.analysis.statistics import Score, paired_differences
from ablatory.analysis.wording import gap, listed, part_name
from ablatory.runs.measures import Totals
from ablatory.runs.study_records import Eval, Outcome

KINDS = ("position", "frequency", "recall")
ACCURACY_MARGIN = 0.01


@dataclass(frozen=True)
class _Figure:
    """One figure of one variant, and the same figure of the baseline."""

    outcome: Outcome
    key: str
    label: str
    margin: float
    eval_name: str = ""

    def totals(self, outcome: Outcome) -> dict[int, Totals]:
        found = ((seed, own.get(self.key, {})) for seed, own in outcome.measures.items())
        return {seed: own[self.label] for seed, own in found if self.label in own}

    def scores(self, outcome: Outcome) -> dict[int, Score]:
        return {seed: totals.score() for seed, totals in self.totals(outcome).items()}

    def differences(self, baseline: Outcome) -> dict[int, Score]:
        both = [*self.totals(self.outcome).values(), *self.totals(baseline).values()]
        counts = {tuple(each.counts) for each in both}
        # With another context or tokenizer, a part of the text may hold other tokens.
        if self.outcome is baseline or (len(counts) > 1 and not self.eval_name):
            return {}
        return paired_differences(self.scores(self.outcome), self.scores(baseline))


def _judged(
    figures: Sequence[_Figure], baseline: Outcome, looks: Looks
) -> list[tuple[_Figure, Measured]]:
    """Those that were measured, as one family."""
    figures = [each for each in figures if each.totals(each.outcome)]
    paired = {n: found for n, each in enumerate(figures) if (found := each.differences(baseline))}
    tests = compare_together(list(paired.values()), [figures[n].margin for n in paired], looks)
    comparisons, judged = dict(zip(paired, tests, strict=True)), []
    for index, figure in enumerate(figures):
        comparison = comparisons.get(index, Comparison(reason="the baseline has no such figure"))
        if figure.label == "accuracy" and comparison.verdict in ("better", "worse"):
            comparison.verdict = "better" if comparison.verdict == "worse" else "worse"
        account_for_divergence(comparison, figure.outcome, baseline)
        if figure.outcome is baseline:
            comparison = Comparison(verdict="baseline", delta=0.0)
        mean = fmean(score[0] for score in figure.scores(figure.outcome).values())
        judged.append((figure, Measured(mean=mean, **dict(comparison))))
    return judged


def add_measures(
    group: Group,
    variants: list[Variant],
    outcomes: list[Outcome],
    evals: Mapping[str, Eval],
    margin: float,
    looks: Looks,
) -> None:
    """Fill in the variants' `breakdown`, `beyond_context` and `evals`. `margin` is in nats."""
    by_name = {variant.name: variant for variant in variants}
    baseline = next(each for each in outcomes if each.entry.name == group.baseline)
    figures = [
        _Figure(outcome, kind, label, margin)
        for outcome in outcomes
        for kind in KINDS
        for label in next(iter(outcome.measures.values()), {}).get(kind, {})
    ]
    for figure, measured in _judged(figures, baseline, looks):
        if measured.delta is not None:
            tokens = sum(next(iter(figure.totals(figure.outcome).values())).counts)
            row = BreakdownRow(label=figure.label, tokens=tokens, **dict(measured))
            by_name[figure.outcome.entry.name].breakdown.setdefault(figure.key, []).append(row)

    figures = [_Figure(each, "context", "beyond", margin) for each in outcomes]
    beyond = _judged(figures, baseline, looks)
    rises = [
        paired_differences(
            figure.scores(figure.outcome),
            _Figure(figure.outcome, "context", "within", margin).scores(figure.outcome),
        )
        for figure, _ in beyond
    ]
    tested = compare_together(rises, [margin] * len(rises), looks)
    for (figure, measured), rise in zip(beyond, tested, strict=True):
        by_name[figure.outcome.entry.name].beyond_context = BeyondContext(
            rise=rise, **dict(measured)
        )

    figures = [
        _Figure(outcome, task.digest, label, own_margin, name)
        for name, task in evals.items()
        for outcome in outcomes
        for label, own_margin in _labels(task, group, margin).items()
    ]
    for figure, measured in _judged(figures, baseline, looks):
        name, own = figure.eval_name, by_name[figure.outcome.entry.name].evals
        if figure.label != "accuracy":
            own[name] = EvalResult(kind=evals[name].kind, metric=figure.label, **dict(measured))
        elif name in own:
            own[name].accuracy = measured


def _labels(task: Eval, group: Group, margin: float) -> dict[str, float]:
    """An eval's figures, each with its margin."""
    if task.kind != "text":
        return {"loss": margin, "accuracy": ACCURACY_MARGIN}
    return {"loss" if group.metric == "val_loss" else "bits_per_byte": group.margin}


def where_the_gap_is(variant: Variant) -> str:
    """It names two parts only where their intervals, which hold together, do not overlap."""
    contrasts = []
    for kind, rows in variant.breakdown.items():
        known = [(row, row.ci) for row in rows if row.ci and not row.reason]
        if not known:
            continue
        (low, low_ci), (high, high_ci) = (
            min(known, key=lambda each: each[1][1]),
            max(known, key=lambda each: each[1][0]),
        )
        if low_ci[1] < high_ci[0]:
            ends = sorted((low, high), key=lambda row: -abs(row.delta or 0))
            contrasts.append(
                " and ".join(f"{gap(row.delta)} on {part_name(kind, row.label)}" for row in ends)
            )
    return f"The gap of {variant.name} is uneven: {'; '.join(contrasts)}." if contrasts else ""


def on_the_evals(variant: Variant) -> str:
    """By likelihood, which tells small models apart better than accuracy does."""
    said = {"better": "better", "worse": "worse", "same": "the same", "unclear": "undecided"}
    found = [
        f"{words} on {listed(names)}"
        for verdict, words in said.items()
        if (names := [name for name, own in variant.evals.items() if own.verdict == verdict])
    ]
    return f"By likelihood, {variant.name} is {', and '.join(found)}." if found else ""
