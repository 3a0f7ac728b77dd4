"""The results as tables of plain text, which the terminal, Markdown, LaTeX and HTML all show."""

import re
from collections.abc import Iterable, Iterator

from ablatory.analysis import sheets, wording
from ablatory.analysis.results import Comparison, Group, Results, Variant
from ablatory.analysis.tallies import Tally, contrast_tallies, variant_tallies
from ablatory.analysis.wording import gap, number
from ablatory.console import printable

Rows = Iterator[dict[str, str]]
_NUMBER = re.compile(r"([-+<=\[\]\d., ]|e[-+]|of|[MG]B|(?<=\d)[KMBT])*")


def one_line(text: str) -> str:
    """Also without the two characters that XML forbids and a terminal does not."""
    return " ".join(printable(text).replace("\ufffe", " ").replace("\uffff", " ").split())


class Table:
    """Columns that are empty in every row are left out. `key` says how to read it."""

    def __init__(self, title: str, rows: Iterable[dict[str, str]], key: str = "") -> None:
        self.title, self.key, rows = title, key, list(rows)
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: [row.get(name, "") for row in rows] for name in names}
        self.header = [name for name in names if set(columns[name]) - {"", wording.MISSING}]
        self.rows = [[row.get(name, "") for name in self.header] for row in rows]
        self.numeric = [
            name != "variant" and all(map(_NUMBER.fullmatch, columns[name])) for name in self.header
        ]

    def __bool__(self) -> bool:
        return bool(self.rows)


def _evidence(comparison: Comparison, name: str = "difference") -> dict[str, str]:
    ci, p = wording.interval(comparison.ci), wording.p_value(comparison.p)
    cells = {name: gap(comparison.delta), "95% interval": ci, "p": p}
    return dict.fromkeys(cells, "") if comparison.verdict == "baseline" else cells


def _note(variant: Variant) -> str:
    planned = len(variant.seeds) + len(variant.diverged_seeds) + len(variant.pending_seeds)
    missing = {"diverged": variant.diverged_seeds, "to go": variant.pending_seeds}
    notes = [f"{len(seeds)} of {planned} {why}" for why, seeds in missing.items() if seeds]
    return "; ".join(filter(None, [*notes, wording.remark(variant) if variant.seeds else ""]))


def status(variant: Variant) -> str:
    """What a reader must know before the verdict."""
    if variant.diverged_seeds:
        return f"{len(variant.diverged_seeds)} diverged"
    return "" if variant.seeds else "not run yet"


def ranking(group: Group, variants: list[Variant], notes: bool = True) -> Table:
    held_out = "held-out" if group.metric == "val_loss" else "bits/byte"
    held_out += " (sampled)" * any(variant.val_sampled for variant in variants)
    uneven = len({len(variant.seeds) for variant in variants}) > 1
    rows = (
        {
            "#": number(variant.rank, "d") + "=" * (variant.name in group.tied_with_best),
            "variant": variant.name,
            "verdict": variant.verdict if notes else status(variant) or variant.verdict,
            "seeds": str(len(variant.seeds)) if uneven else "",
            held_out: number(variant.mean),
            **_evidence(variant),
            "note": _note(variant) if notes else "",
        }
        for variant in variants
    )
    key = (
        f"Differences are from {group.baseline}, in {wording.UNITS[group.metric]}, on the seeds "
        "that both have; below zero is better. p is adjusted for all the comparisons made."
    )
    ties = " Ranks with = cannot be told from the first." * bool(group.tied_with_best)
    return Table("Ranking", rows, key + ties)


def costs(variants: list[Variant]) -> Table:
    rows = (
        {
            "variant": variant.name,
            "params": f"{variant.params:,}",
            "matched": number(variant.matched_params, ","),
            "FLOPs/token": wording.compact(variant.flops_per_token),
            "lr": number(variant.lr, ".3g"),
            **{key.removeprefix("optim."): f"{value:.3g}" for key, value in variant.tuned.items()},
            "steps": f"{variant.steps:,}",
            "passes": wording.passes(variant.passes),
            "train loss": number(wording.mean_of(variant.train_loss)),
            "tokens/s": number(variant.tokens_per_second, ",.0f"),
            "memory": wording.memory(variant.peak_memory_bytes),
        }
        for variant in variants
    )
    shared = any(each.tokens_per_second and not each.speed_measured_alone for each in variants)
    doubt = "Speeds come from the runs themselves, which may have shared the device."
    return Table("Size and cost", rows, doubt * shared)


def definitions(results: Results) -> Table:
    distinct = {variant.name: variant for variant in results.variants}.values()
    rows = (
        {
            "variant": variant.name + " (baseline)" * (variant.verdict == "baseline"),
            "what it sets": ", ".join(f"{key}={value}" for key, value in variant.settings.items())
            or "Nothing: it is the study's base model.",
            "also called": ", ".join(variant.aliases),
        }
        for variant in sorted(distinct, key=lambda variant: variant.verdict != "baseline")
    )
    return Table("What each variant sets", rows)


def _advice(group: Group, results: Results) -> Rows:
    for row in results.advice:
        if row.is_at(group):
            yield {"situation": row.situation, "use": row.use, "why": row.why}


def _effects(group: Group) -> Rows:
    for effect in group.effects:
        lead = {"factor": " × ".join(effect.factors), "matters": effect.matters}
        for each in effect.contrasts:
            yield lead | {"contrast": each.label, **_evidence(each), "note": each.reason or ""}
            lead = {}


def _documents(variants: list[Variant]) -> Rows:
    for variant in variants:
        if gaps := variant.documents:
            yield {
                "variant": variant.name,
                "lower on": f"{gaps.lower:,} of {gaps.count:,}",
                "median": gap(gaps.median),
                "best document": f"{gap(gaps.best.delta)} {gaps.best.source}",
                "worst document": f"{gap(gaps.worst.delta)} {gaps.worst.source}",
            }


def _runs(variants: list[Variant]) -> Rows:
    """In one cell, which can wrap however many seeds there are."""
    for variant in variants:
        losses = dict(
            zip(variant.seeds, map(number, getattr(variant, variant.metric)), strict=True)
        )
        losses |= dict.fromkeys(variant.diverged_seeds, "diverged")
        listed = ", ".join(f"{loss}\xa0({seed})" for seed, loss in sorted(losses.items()))
        yield {"variant": variant.name, "loss (seed)": listed}


def details(group: Group, variants: list[Variant], results: Results) -> list[Table]:
    """What follows a setting's ranking, the most useful first."""
    factors = (
        "A factor's effect is averaged over the other factors. An interaction (×) is how much one "
        "factor's effect changes with the other."
    )
    documents = "The difference from the baseline on each held-out document, over all seeds."
    found = [
        Table("What to use", _advice(group, results)),
        costs(variants),
        *(Table(*sheet) for sheet in sheets.measure_sheets(variants)),
        Table("Which factors matter", _effects(group), factors),
        Table("Does the gap hold across documents?", _documents(variants), documents),
        Table("Held-out loss of every run", _runs(variants)),
    ]
    return list(filter(None, found))


def _counts(title: str, tallies: list[Tally]) -> Rows:
    for tally in tallies:
        yield {
            title: tally.name,
            "among the best": number(tally.among_best, "d"),
            **{each: str(tally.count(each)) for each in ("better", "same", "worse", "unclear")},
            "mean": gap(wording.mean_of(tally.gaps)),
            "lowest": gap(min(tally.gaps, default=None)),
            "highest": gap(max(tally.gaps, default=None)),
        }


def overall(results: Results) -> list[Table]:
    """What sums up a study of several datasets or sizes."""
    choices = (
        {"setting": wording.title(group), "first": group.best or wording.MISSING}
        | {row["situation"].lower(): row["use"] for row in _advice(group, results)}
        for group in results.groups
    )
    variants = (
        f"How many of the {len(results.groups)} settings give each verdict against "
        f"{results.baseline}, and their differences in loss. Each is tested on its own. "
        "Among the best: it ranks first, or cannot be told from the variant that does."
    )
    factors = (
        "The same for each factor, averaged over the others. A row that says “with” is an "
        "interaction: better means that the two changes gain more together than apart."
    )
    luck = f"Quality first keeps {results.baseline} unless a variant is shown to be better."
    found = [
        Table("Variants over all settings", _counts("variant", variant_tallies(results)), variants),
        Table("Factors over all settings", _counts("contrast", contrast_tallies(results)), factors),
        Table(*sheets.trends_sheet(results)),
        Table("What to use", choices, luck),
    ]
    return list(filter(None, found)) if len(results.groups) > 1 else []


def sizes(results: Results) -> Table:
    directions = {"better": "gains with size", "worse": "loses with size", "same": "none"}
    rows = []
    for trend in results.size_trends:
        slope = trend.gap_per_doubling or Comparison(verdict="baseline")
        law = f"none: {trend.no_fit_reason}"
        if fit := trend.fit:
            reach = fit.exponent_ci[1] - fit.exponent
            law = f"{fit.scale:.3g} × N^-({fit.exponent:.4f} ± {reach:.4f})"
        row = {"data": wording.title(trend), "variant": trend.name}
        row["trend"] = directions.get(slope.verdict, slope.verdict)
        row |= _evidence(slope, "gap per doubling")
        rows.append(row | {"power law": law, "note": slope.reason or ""})
    return Table("Trends and power laws", rows, "N is the number of parameters.")
