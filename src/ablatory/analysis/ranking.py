"""One group's variants: each against the baseline, in order, and who is tied for first."""

from statistics import fmean, median, median_low, stdev

from ablatory.analysis.documents import document_gaps
from ablatory.analysis.factors import factor_effects
from ablatory.analysis.looks import Looks
from ablatory.analysis.results import Comparison, Group, Metric, TuningPoint, Variant
from ablatory.analysis.scores import common_metric, score, scores, units_per_nat
from ablatory.analysis.statistics import (
    Score,
    behind_the_best,
    compare,
    paired_differences,
    withhold,
)
from ablatory.privacy import without_folders
from ablatory.runs.records import Run
from ablatory.runs.study_records import Entry, Outcome, Speed, Study

_KEYS_THAT_CHOOSE_HELD_OUT_TEXT = ("data.split", "data.val_fraction", "data.raw")
UNSTEADY_SPREAD = 4  # times the group's usual standard deviation
UNSTEADY_NATS = 0.03  # below this a spread is harmless, and with few seeds often chance
_TIERS = {"better": 0, "worse": 2}


def looks_of(entry: Entry) -> Looks:
    return Looks({look.seeds: look.share for look in entry.looks})


def against_baseline(
    outcomes: list[Outcome], margin: float, looks: Looks, family: int | None = None
) -> list[Comparison]:
    """Each later outcome against the first. `margin` is in nats."""
    baseline, *rivals = outcomes
    metric = common_metric(outcomes)
    reference = scores(baseline, metric)
    comparable = [_same_held_out_text(rival, baseline) for rival in rivals]
    differences = [
        paired_differences(scores(rival, metric), reference) if same_text else {}
        for rival, same_text in zip(rivals, comparable, strict=True)
    ]
    comparisons = compare(differences, margin * units_per_nat(outcomes, metric), family, looks)
    for rival, same_text, comparison in zip(rivals, comparable, comparisons, strict=True):
        account_for_divergence(comparison, rival, baseline)
        if not same_text:
            withhold(comparison, "scored on other held-out text than the baseline")
    return comparisons


def can_be_decided(rival: Outcome, baseline: Outcome) -> bool:
    """Whether more seeds could still give a verdict that is worth their cost."""
    return bool(baseline.scored) and not rival.diverged and _same_held_out_text(rival, baseline)


def rank_group(study: Study, outcomes: list[Outcome]) -> tuple[Group, list[Variant]]:
    outcomes = sorted(outcomes, key=lambda outcome: not outcome.entry.is_called(study.baseline))
    baseline, metric, looks = outcomes[0], common_metric(outcomes), looks_of(outcomes[0].entry)
    per_nat = units_per_nat(outcomes, metric)
    margin = study.margin * per_nat
    comparisons = [
        Comparison(verdict="baseline", delta=0.0 if baseline.scored else None),
        *against_baseline(outcomes, study.margin, looks),
    ]
    variants = [
        _variant(outcome, baseline, comparison, metric, study.tuned_key or "")
        for outcome, comparison in zip(outcomes, comparisons, strict=True)
    ]
    comparable = [
        variant
        for variant, outcome in zip(variants, outcomes, strict=True)
        if _same_held_out_text(outcome, baseline)
    ]
    _mark_unsteady(comparable, per_nat)
    ranked = _in_order(comparable)
    for rank, variant in enumerate(ranked, 1):
        variant.rank = rank
    losses = {outcome.entry.name: scores(outcome, metric) for outcome in outcomes}
    datasets = {
        run.data.fingerprint: run.data.model_dump() | {"name": baseline.entry.data}
        for outcome in outcomes
        for run in (outcome.scored | outcome.diverged).values()
    }
    whole_grid = len(comparable) == len(outcomes)
    group = Group(
        data=baseline.entry.data,
        size=baseline.entry.size,
        length=baseline.entry.length,
        metric=metric,
        margin=margin,
        baseline=baseline.entry.name,
        best=ranked[0].name if ranked else None,
        tied_with_best=_tied_with_best(ranked, losses, margin, looks) if ranked else [],
        looks={str(seeds): share for seeds, share in looks.shares.items()},
        effects=factor_effects(study.factors, outcomes, metric, margin, looks)
        if whole_grid
        else [],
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


def account_for_divergence(comparison: Comparison, rival: Outcome, baseline: Outcome) -> None:
    """The runs that survive are the lucky ones, so they may count against their side only."""
    if rival.diverged and (comparison.verdict != "worse" or baseline.diverged):
        withhold(comparison, "diverged" if not rival.scored else "only its surviving runs count")
    elif baseline.diverged and comparison.verdict != "better":
        withhold(comparison, "the baseline diverged")


def _diverged_share(variant: Variant) -> float:
    return len(variant.diverged_seeds) / (len(variant.diverged_seeds) + len(variant.seeds))


def _spread(variant: Variant) -> float:
    return stdev(getattr(variant, variant.metric)) if len(variant.seeds) > 1 else 0.0


def _mark_unsteady(variants: list[Variant], per_nat: float) -> None:
    usual = median_low([spread for spread in map(_spread, variants) if spread] or [0.0])
    for variant in variants:
        variant.unsteady = _spread(variant) > max(UNSTEADY_SPREAD * usual, UNSTEADY_NATS * per_nat)


def _in_order(variants: list[Variant]) -> list[Variant]:
    """By how seldom they diverge, then by verdict, then by loss. Luck must not earn a place."""
    baseline_mean = variants[0].mean

    def loss(variant: Variant) -> float:
        own = variant.mean or 0.0
        # The means may cover different seeds, and then the paired gaps are fairer.
        if variant.delta is not None and baseline_mean is not None:
            own = baseline_mean + variant.delta
        return max(own, *getattr(variant, variant.metric)) if variant.unsteady else own

    scored = [variant for variant in variants if variant.seeds]
    return sorted(scored, key=lambda v: (_diverged_share(v), _TIERS.get(v.verdict, 1), loss(v)))


def _tied_with_best(
    ranked: list[Variant], losses: dict[str, dict[int, Score]], margin: float, looks: Looks
) -> list[str]:
    best, *others = ranked
    theirs = [losses[each.name] for each in others]
    behind = behind_the_best(losses[best.name], theirs, margin, looks)

    def is_beaten(variant: Variant) -> bool:
        if variant.unsteady > best.unsteady or _diverged_share(variant) > _diverged_share(best):
            return True
        if variant.verdict == "baseline":
            return best.verdict == "better"
        return variant.verdict == "worse"

    return [
        variant.name
        for variant, is_behind in zip(others, behind, strict=True)
        if not (is_behind or is_beaten(variant))
    ]


def _variant(
    outcome: Outcome, baseline: Outcome, comparison: Comparison, metric: Metric, tuned_key: str
) -> Variant:
    entry, runs = outcome.entry, list(outcome.scored.values())
    alone = entry.speed or Speed()
    own_speeds = [run.tokens_per_second for run in runs if run.tokens_per_second]
    return Variant(
        **dict(comparison),
        **entry.model_dump(
            include=set(Variant.model_fields) - {"settings", "tuning", "tuned", "seeds"}
        ),
        rank=None,
        tokens=runs[0].tokens_seen if runs else None,
        settings=without_folders(entry.settings),
        tuned=entry.tuned or ({} if entry.tuned_value is None else {tuned_key: entry.tuned_value}),
        tuning=_tuning_points(outcome, metric, tuned_key),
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


def _tuning_points(outcome: Outcome, metric: Metric, tuned_key: str) -> list[TuningPoint]:
    entry = outcome.entry
    per_nat, compared = units_per_nat([outcome], metric), set(entry.runs.values())

    def loss(run: Run) -> float | None:
        """A run that scored nothing but the tuning text has that as its held-out loss."""
        return run.tuning_loss * per_nat if run.tuning_loss else getattr(run, metric)

    points = [
        TuningPoint(
            value=trial.value,
            values=trial.values or {tuned_key: trial.value},
            seed=trial.seed,
            loss=None if run.diverged else loss(run),
            chosen=trial.value == entry.tuned_value
            if trial.seed is None
            else trial.run in compared,
        )
        for trial, run in outcome.trials
    ]
    return sorted(points, key=lambda point: point.value)
