"""How numbers, lists and verdicts are written, wherever they appear."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from statistics import fmean

from ablatory.analysis.results import Comparison, Forecast, Metric, Results, Setting, Variant
from ablatory.console import counted
from ablatory.runs.study_records import Entry

MISSING = "-"
_LONGEST_LIST = 44
UNITS: dict[Metric, str] = {"val_loss": "nats", "val_bits_per_byte": "bits per byte"}
COUNTED = {"active": "active", "non_embedding": "non-embedding"}
MATCHED = {
    "params": "matched parameters",
    "active": "matched active parameters",
    "non_embedding": "matched non-embedding parameters",
    "none": "parameters not matched",
}


def number(value: float | None, layout: str = ".4f") -> str:
    return MISSING if value is None else format(value, layout)


def gap(value: float | None) -> str:
    return number(value, "+.4f")


def passes(value: float | None) -> str:
    return number(value, ".2g" if value and value < 0.1 else ".2f")


def interval(ci: list[float] | None) -> str:
    return f"[{gap(ci[0])}, {gap(ci[1])}]" if ci else MISSING


def p_value(p: float | None) -> str:
    if p is not None and p < 0.001:
        return "<0.001"
    # Rounded to three places, 0.0496 would read as 0.050 beside a verdict that needs less.
    return number(p, ".4f" if p is not None and 0.0495 <= p < 0.0505 else ".3f")


def mean_of(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def compact(value: float | None) -> str:
    """1,850,000 as 1.85M."""
    if value is None:
        return MISSING
    for suffix, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if value >= 0.9995 * size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def memory(size: float | None) -> str:
    if size is None:
        return MISSING
    return f"{size / 1e9:.2f} GB" if size >= 0.9995e9 else f"{size / 1e6:.3g} MB"


def listed(names: list[str]) -> str:
    """As many names as a sentence can bear, and a count of the rest."""
    fitting = sum(length <= _LONGEST_LIST for length in accumulate(len(name) + 2 for name in names))
    if len(names) > max(fitting, 1) + 1:
        shown = names[: max(fitting, 1)]
        names = [*shown, f"{len(names) - len(shown)} others"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def rung(setting: Setting, always: bool = False) -> str:
    """Its size and its length. The usual length is named only if it must be `always`."""
    length = f"{setting.length:g}× length" * (always or setting.length != 1)
    return ", ".join(filter(None, [setting.size, length]))


def title(setting: Setting) -> str:
    return ", ".join(filter(None, [setting.data, rung(setting)]))


def times(value: float | None, ci: Sequence[float | None] | None) -> str:
    ends = ", ".join("more" if end is None else f"{end:.2f}" for end in ci or ())
    return "" if value is None else f"{value:.2f}×" + f" [{ends}]" * bool(ci)


def forecast_in_words(ahead: Forecast) -> str:
    return f"{gap(ahead.delta)} {interval(ahead.ci)} at {compact(ahead.params)} parameters"


def part_name(kind: str, label: str) -> str:
    if kind == "position":
        return f"position{'s' * ('-' in label)} {label}"
    return "tokens that are not recalled" if label == "other" else f"{label} tokens"


def remark(comparison: Comparison) -> str:
    if comparison.seeds_needed:
        return f"needs about {comparison.seeds_needed:,} seeds"
    return comparison.reason or ""


def pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())


def seeds_used(results: Results) -> str:
    counts = [len({*v.seeds, *v.diverged_seeds, *v.pending_seeds}) for v in results.variants]
    fewest = f"{min(counts)} to " if min(counts) < max(counts) else ""
    return fewest + counted(max(counts), "paired seed")


def _sharing(
    entries: Sequence[Entry | Variant], words: Callable[[Entry | Variant], str]
) -> dict[str, list[str]]:
    """The names of the entries that each wording applies to."""
    names: dict[str, dict[str, None]] = {}
    for entry in entries:
        names.setdefault(words(entry), {})[entry.name] = None
    return {said: list(own) for said, own in names.items() if said}


def unasked_differences(entries: Sequence[Entry | Variant], baseline: str) -> list[str]:
    found = _sharing(
        entries, lambda e: ", ".join(f"{c.key} ({c.after}, not {c.before})" for c in e.unasked)
    )
    return [
        f"{listed(names)} also differ{'s' * (len(names) == 1)} from {baseline} in {keys}."
        for keys, names in found.items()
    ]


def matching_changes(entries: Sequence[Entry | Variant]) -> list[str]:
    found = _sharing(
        entries, lambda e: " and ".join(f"{c.key} from {c.before} to {c.after}" for c in e.matched)
    )
    return [f"Matching changed {keys} in {listed(names)}." for keys, names in found.items()]


def design(results: Results) -> str:
    """What was compared, and what was held equal."""
    names = {variant.name for variant in results.variants}
    datasets = list(dict.fromkeys(group.data for group in results.groups))
    sizes = list(dict.fromkeys(group.size for group in results.groups if group.size))
    equal = {"tokens": "tokens", "flops": "FLOPs", "time": "training time"}[results.equal]
    terms = [
        seeds_used(results),
        f"equal {equal}",
        MATCHED[results.match],
        f"{listed(results.tuned_keys)} tuned per variant" if results.tuned_keys else "no tuning",
    ]
    where = listed(datasets) + (f", at {listed(sizes)}" if sizes else "")
    if len(lengths := list(dict.fromkeys(f"{group.length:g}×" for group in results.groups))) > 1:
        where += f", for {listed(lengths)} the length"
    return f"{counted(len(names), 'variant')} on {where}: {', '.join(terms)}."
