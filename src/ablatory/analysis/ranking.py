"""One group's variants: each against the baseline, in order, and who is tied for first."""

from statistics import fmean, median

from ablatory.analysis.documents import document_gaps
from ablatory.analysis.factors import factor_effects
from ablatory.analysis.results import Comparison, Group, Metric, TuningPoint, Variant
from ablatory.analysis.scores import common_metric, score, scores, units_per_nat
from ablatory.analysis.statistics import (
    behind_the_best,
    compare,
    paired_differences,
    withhold,
)
from ablatory.privacy import without_folders
from ablatory.runs.study_records import Outcome, Speed, Study

_KEYS_THAT_CHOOSE_HELD_OUT_TEXT = ("data.split", "data.val_fraction", "data.raw")


def rank_group(study: Study, outcomes: list[Outcome]) -> tuple[Group, list[Variant]]:
    outcomes = sorted(outcomes, key=lambda outcome: not outcome.entry.is_called(study.baseline))
    baseline, *rivals = outcomes
    metric = common_metric(outcomes)
    margin = study.margin * units_per_nat(outcomes, metric)
    losses = {outcome.entry.name: scores(outcome, metric) for outcome in outcomes}
    comparable = [outcome for outcome in outcomes if _same_held_out_text(outcome, baseline)]
    comparable_names = {outcome.entry.name for outcome in comparable}

    reference = losses[baseline.entry.name]
    differences = [
        paired_differences(losses[rival.entry.name], reference)
        if rival.entry.name in comparable_names
        else {}
        for rival in rivals
    ]
    variants = [_variant(baseline, baseline, Comparison(verdict="baseline"), metric)]
    variants[0].delta = 0.0 if reference else None
    for rival, comparison in zip(rivals, compare(differences, margin), strict=True):
        _account_for_divergence(comparison, rival, baseline)
        if rival.entry.name not in comparable_names:
            withhold(comparison, "scored on other held-out text than the baseline")
        variants.append(_variant(rival, baseline, comparison, metric))

    ranked = _in_order([each for each in variants if each.name in comparable_names])
    for rank, variant in enumerate(ranked, 1):
        variant.rank = rank
    datasets = {
        run.data.fingerprint: run.data.model_dump() | {"name": baseline.entry.data}
        for outcome in outcomes
        for run in (outcome.scored | outcome.diverged).values()
    }
    whole_grid = len(comparable) == len(outcomes)
    group = Group(
        data=baseline.entry.data,
        size=baseline.entry.size,
        metric=metric,
        margin=margin,
        baseline=baseline.entry.name,
        best=ranked[0].name if ranked else None,
        tied_with_best=_tied_with_best(ranked, losses, margin) if ranked else [],
        effects=factor_effects(study.factors, outcomes, metric, margin) if whole_grid else [],
        datasets=list(datasets.values()),
    )
    return group, ranked + [variant for variant in variants if variant.rank is None]


def _same_held_out_text(outcome: Outcome, baseline: Outcome) -> bool:
    ours, theirs = (
        {run.data.fingerprint for run in each.scored.values()} for each in (outcome, baseline)
    )
    if not ours or not theirs or ours == theirs:
        return True
    # Another tokenizer changes the fingerprint without changing the text.
    return outcome.entry.tokenizer != baseline.entry.tokenizer and all(
        outcome.entry.settings.get(key) == baseline.entry.settings.get(key)
        for key in _KEYS_THAT_CHOOSE_HELD_OUT_TEXT
    )


def _account_for_divergence(comparison: Comparison, rival: Outcome, baseline: Outcome) -> None:
    """The runs that survive are the lucky ones, so they may count against their side only."""
    if rival.diverged and (comparison.verdict != "worse" or baseline.diverged):
        withhold(comparison, "diverged" if not rival.scored else "only its surviving runs count")
    elif baseline.diverged and comparison.verdict != "better":
        withhold(comparison, "the baseline diverged")


def _diverged_share(variant: Variant) -> float:
    return len(variant.diverged_seeds) / (len(variant.diverged_seeds) + len(variant.seeds))


def _in_order(variants: list[Variant]) -> list[Variant]:
    """Those that diverge least come first, then those with the lowest loss."""
    baseline_mean = variants[0].mean

    def loss(variant: Variant) -> float:
        # In an unfinished study the means cover different seeds, and the paired gaps are fairer.
        if variant.delta is not None and baseline_mean is not None:
            return baseline_mean + variant.delta
        return variant.mean or 0.0

    scored = [variant for variant in variants if variant.seeds]
    return sorted(scored, key=lambda variant: (_diverged_share(variant), loss(variant)))


def _tied_with_best(
    ranked: list[Variant], losses: dict[str, dict[int, float]], margin: float
) -> list[str]:
    best, *others = ranked
    behind = behind_the_best(losses[best.name], [losses[each.name] for each in others], margin)

    def beaten_by_verdict(variant: Variant) -> bool:
        if variant.verdict == "baseline":
            return best.verdict == "better"
        return variant.verdict == "worse"

    return [
        variant.name
        for variant, is_behind in zip(others, behind, strict=True)
        if not (is_behind or beaten_by_verdict(variant))
        and _diverged_share(variant) <= _diverged_share(best)
    ]


def _variant(
    outcome: Outcome, baseline: Outcome, comparison: Comparison, metric: Metric
) -> Variant:
    entry, runs = outcome.entry, list(outcome.scored.values())
    alone = entry.speed or Speed()
    own_speeds = [run.tokens_per_second for run in runs if run.tokens_per_second]
    return Variant(
        **dict(comparison),
        **entry.model_dump(include=set(Variant.model_fields) - {"settings", "tuning"}),
        rank=None,
        settings=without_folders(entry.settings),
        tuning=_tuning_curve(outcome, metric),
        seeds=list(outcome.scored),
        train_loss=[run.train_loss for run in runs],
        val_loss=[run.val_loss for run in runs],
        val_bits_per_byte=[run.val_bits_per_byte for run in runs],
        diverged_seeds=list(outcome.diverged),
        pending_seeds=outcome.pending,
        metric=metric,
        mean=fmean(score(run, metric) for run in runs) if runs else None,
        val_sampled=any(run.val_sampled for run in runs),
        passes=runs[0].passes if runs else None,
        documents=document_gaps(outcome, baseline, metric) if comparison.differences else None,
        tokens_per_second=alone.tokens_per_second or (median(own_speeds) if own_speeds else None),
        speed_measured_alone=bool(alone.tokens_per_second),
        peak_memory_bytes=alone.peak_memory_bytes,
        sample=next((run.sample.model_dump() for run in runs if run.sample), None),
    )


def _tuning_curve(outcome: Outcome, metric: Metric) -> list[TuningPoint]:
    losses: dict[float, list[float | None]] = {}
    for value, run in outcome.trials:
        losses.setdefault(value, []).append(None if run.diverged else getattr(run, metric))
    points = []
    for value, trials in sorted(losses.items()):
        finite = [loss for loss in trials if loss is not None]
        points.append(TuningPoint(value=value, loss=fmean(finite) if finite == trials else None))
    return points
