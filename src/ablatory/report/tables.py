"""The results as tables of plain text, which the terminal, Markdown and HTML all show."""

from dataclasses import dataclass

from ablatory.analysis import wording
from ablatory.analysis.results import Advice, Comparison, Group, Results, SizeTrend, Variant
from ablatory.analysis.tallies import Tally, contrast_tallies, variant_tallies
from ablatory.console import printable
from ablatory.privacy import without_folders
from ablatory.runs.records import Run

MOST_DOCUMENTS = 30
_VERDICTS = ("better", "same", "worse", "unclear")
_TEXT_COLUMNS = {"variant", "verdict", "note", "factor", "matters", "contrast", "data"}
_TEXT_COLUMNS |= {
    "situation",
    "use",
    "why",
    "setting",
    "trend",
    "power law",
    "also called",
    "what it sets",
}
_TEXT_COLUMNS |= {"document", "best document", "worst document", "lowest loss", "loss (seed)"}
_TEXT_COLUMNS |= {"quality first", "short of time", "short of memory", "smallest model"}


def one_line(text: str) -> str:
    """Also without the two characters that XML forbids and a terminal does not."""
    return " ".join(printable(text).replace("\ufffe", " ").replace("\uffff", " ").split())


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]

    def __bool__(self) -> bool:
        return bool(self.rows)

    @property
    def numeric(self) -> list[bool]:
        return [title not in _TEXT_COLUMNS for title in self.header]


def table_of(rows: list[dict[str, str]]) -> Table:
    """Columns that are empty in every row are left out."""
    titles = dict.fromkeys(title for row in rows for title in row)
    header = [
        title
        for title in titles
        if any(row.get(title, "") not in ("", wording.MISSING) for row in rows)
    ]
    return Table(header, [[row.get(title, "") for title in header] for row in rows])


def _evidence(comparison: Comparison) -> dict[str, str]:
    if comparison.verdict == "baseline":
        return {"difference": "", "95% interval": "", "p": ""}
    return {
        "difference": wording.gap(comparison.delta),
        "95% interval": wording.interval(comparison.ci),
        "p": wording.p_value(comparison.p),
    }


def _note(variant: Variant) -> str:
    planned = len(variant.seeds) + len(variant.diverged_seeds) + len(variant.pending_seeds)
    notes = []
    if variant.diverged_seeds:
        notes.append(f"{len(variant.diverged_seeds)} of {planned} diverged")
    if variant.pending_seeds:
        notes.append(f"{len(variant.pending_seeds)} of {planned} to go")
    if variant.seeds:
        notes.append(wording.remark(variant))
    return "; ".join(filter(None, notes))


def status(variant: Variant) -> str:
    """What a reader must know before the verdict."""
    if variant.diverged_seeds:
        return f"{len(variant.diverged_seeds)} diverged"
    return "" if variant.seeds else "not run yet"


def ranking(group: Group, variants: list[Variant], notes: bool = True) -> Table:
    held_out = "held-out" if group.metric == "val_loss" else "bits/byte"
    if any(variant.val_sampled for variant in variants):
        held_out += " (sampled)"
    tied = set(group.tied_with_best)
    return table_of(
        [
            {
                "#": wording.number(variant.rank, "d") + ("=" if variant.name in tied else ""),
                "variant": variant.name,
                "verdict": variant.verdict if notes else status(variant) or variant.verdict,
                held_out: wording.number(variant.mean),
                **_evidence(variant),
                "note": _note(variant) if notes else "",
            }
            for variant in variants
        ]
    )


def ranking_key(group: Group) -> str:
    key = (
        f"Differences are from {group.baseline}, in {wording.UNITS[group.metric]}, paired by seed; "
        "below zero is better. p is Holm-adjusted."
    )
    return f"{key} Ranks with = cannot be told from the first." if group.tied_with_best else key


def costs(variants: list[Variant], tuned_key: str | None) -> Table:
    def row(variant: Variant) -> dict[str, str]:
        cells = {
            "variant": variant.name,
            "params": f"{variant.params:,}",
            "lr": wording.number(variant.lr, ".3g"),
        }
        if tuned_key and tuned_key != "optim.lr":
            cells[tuned_key] = wording.number(variant.tuned_value, ".3g")
        return cells | {
            "steps": f"{variant.steps:,}",
            "passes": wording.number(variant.passes, ".2f"),
            "train loss": wording.number(wording.mean_of(variant.train_loss)),
            "tokens/s": wording.number(variant.tokens_per_second, ",.0f"),
            "memory": wording.memory(variant.peak_memory_bytes),
        }

    return table_of([row(variant) for variant in variants])


def definitions(results: Results) -> Table:
    """What each variant is."""
    distinct = {variant.name: variant for variant in results.variants}.values()
    return table_of(
        [
            {
                "variant": variant.name + " (baseline)" * (variant.verdict == "baseline"),
                "what it sets": ", ".join(f"{k}={v}" for k, v in variant.settings.items())
                or "Nothing: it is the study's base model.",
                "also called": ", ".join(variant.aliases),
            }
            for variant in sorted(distinct, key=lambda variant: variant.verdict != "baseline")
        ]
    )


def _advice_for(group: Group, results: Results) -> list[Advice]:
    return [row for row in results.advice if (row.data, row.size) == (group.data, group.size)]


def advice(group: Group, results: Results) -> Table:
    return table_of(
        [row.model_dump(exclude={"data", "size"}) for row in _advice_for(group, results)]
    )


def _choices(results: Results) -> Table:
    return table_of(
        [
            {"setting": wording.title(group), "lowest loss": group.best or wording.MISSING}
            | {row.situation.lower(): row.use for row in _advice_for(group, results)}
            for group in results.groups
        ]
    )


def _counts(title: str, tallies: list[Tally]) -> Table:
    return table_of(
        [
            {
                title: tally.name,
                **({} if tally.among_best is None else {"among the best": str(tally.among_best)}),
                **{verdict: str(tally.count(verdict)) for verdict in _VERDICTS},
                "mean": wording.gap(wording.mean_of(tally.gaps)),
                "lowest": wording.gap(min(tally.gaps, default=None)),
                "highest": wording.gap(max(tally.gaps, default=None)),
            }
            for tally in tallies
        ]
    )


def overall(results: Results) -> list[tuple[str, str, Table]]:
    """What sums up a study of several datasets or sizes: each heading, key and table."""
    if len(results.groups) == 1:
        return []
    found = [
        (
            "Variants over all settings",
            f"How many of the {len(results.groups)} settings give each verdict against "
            f"{results.baseline}, and their differences in loss. Each is tested on its own. "
            "Among the best: it has the lowest loss, or cannot be told from the variant that has.",
            _counts("variant", variant_tallies(results)),
        ),
        (
            "Factors over all settings",
            "The same for each factor, averaged over the others. A row that says “with” is an "
            "interaction: better means that the two changes gain more together than apart.",
            _counts("contrast", contrast_tallies(results)),
        ),
        (
            "What to use",
            f"The lowest loss may be luck, so quality first keeps {results.baseline} unless a "
            "variant is shown to be better.",
            _choices(results),
        ),
    ]
    return [(heading, key, table) for heading, key, table in found if table]


def effects(group: Group) -> Table:
    return table_of(
        [
            {
                "factor": "" if index else " × ".join(effect.factors),
                "matters": "" if index else effect.matters,
                "contrast": contrast.label,
                **_evidence(contrast),
                "note": contrast.reason or "",
            }
            for effect in group.effects
            for index, contrast in enumerate(effect.contrasts)
        ]
    )


def documents(variants: list[Variant]) -> Table:
    return table_of(
        [
            {
                "variant": variant.name,
                "lower on": f"{gaps.lower:,} of {gaps.count:,}",
                "median": wording.gap(gaps.median),
                "best document": f"{wording.gap(gaps.best.delta)} {gaps.best.source}",
                "worst document": f"{wording.gap(gaps.worst.delta)} {gaps.worst.source}",
            }
            for variant in variants
            if (gaps := variant.documents)
        ]
    )


def _power_law(trend: SizeTrend) -> str:
    if not trend.fit:
        return f"none: {trend.no_fit_reason}"
    reach = trend.fit.exponent_ci[1] - trend.fit.exponent
    return f"{trend.fit.scale:.3g} × N^-({trend.fit.exponent:.4f} ± {reach:.4f})"


def sizes(results: Results) -> Table:
    directions = {"better": "gains with size", "worse": "loses with size", "same": "none"}
    rows = []
    for trend in results.size_trends:
        slope = trend.gap_per_doubling or Comparison(verdict="baseline")
        evidence = _evidence(slope)
        rows.append(
            {
                "data": trend.data,
                "variant": trend.name,
                "trend": directions.get(slope.verdict, slope.verdict),
                "gap per doubling": evidence.pop("difference"),
                **evidence,
                "power law": _power_law(trend),
                "note": slope.reason or "",
            }
        )
    return table_of(rows)


def per_seed(variants: list[Variant]) -> Table:
    """In one cell, which can wrap however many seeds there are."""

    def row(variant: Variant) -> dict[str, str]:
        losses = map(wording.number, getattr(variant, variant.metric))
        cells = dict(zip(variant.seeds, losses, strict=True))
        cells |= dict.fromkeys(variant.diverged_seeds, "diverged")
        listed = ", ".join(f"{loss}\xa0({seed})" for seed, loss in sorted(cells.items()))
        return {"variant": variant.name, "loss (seed)": listed}

    return table_of([row(variant) for variant in variants])


def run_documents(run: Run) -> Table:
    """The longest held-out documents, which weigh most in the loss."""
    longest = sorted(run.val_documents.items(), key=lambda item: -item[1].tokens)[:MOST_DOCUMENTS]
    return table_of(
        [
            {
                "document": without_folders(source),
                "loss": wording.number(document.loss),
                "tokens": f"{document.tokens:,}",
            }
            for source, document in longest
        ]
    )
