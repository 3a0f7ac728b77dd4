"""A study's results on standard output."""

from pathlib import Path
from typing import Any

from ablatory.analysis import wording
from ablatory.analysis.results import Results
from ablatory.console import counted, print_table, printable, stdout
from ablatory.report import tables
from ablatory.report.reading import read_results

MOST_ROWS = 24
"""A study of several settings with more entries than this prints only its summary."""


def _print(text: str = "", style: str | None = None) -> None:
    stdout.print(printable(text), style=style, soft_wrap=not stdout.is_terminal)


def _print_table(table: tables.Table) -> None:
    if table:
        print_table(table.header, (list(map(tables.one_line, row)) for row in table.rows))
        _print()


def print_results(results: dict[str, Any]) -> None:
    """Print the ranked tables, and last, where the eye lands, the answer."""
    study = Results.model_validate(results)
    if len(study.groups) == 1 or len(study.variants) <= MOST_ROWS:
        _print_details(study)
    else:
        _print("\nEach setting's ranking is in results.md and report.html.\n", "dim")
    for heading, key, table in tables.overall(study):
        _print(heading, "bold")
        _print(key, "dim")
        _print_table(table)
    for caution in [*study.cautions, *study.notes]:
        _print(f"Note: {caution}", "yellow")
    _print(study.answer, "bold")


def _print_details(study: Results) -> None:
    several = len(study.groups) > 1
    for group, variants in study.by_group():
        _print()
        if several:
            _print(wording.title(group), "bold")
        _print_table(tables.costs(variants, study.tuned_key))
        _print_table(tables.ranking(group, variants))
        _print(tables.ranking_key(group), "dim")
        if group.effects:
            findings = (f"{' × '.join(each.factors)}: {each.matters}" for each in group.effects)
            _print(f"Does it matter? {'; '.join(findings)}.")
        if several:
            _print(group.answer)
    _print()
    _print_table(tables.sizes(study))


def standing(folder: Path) -> str:
    """A line for each variant of a study that is under way. It writes and draws nothing."""
    results = read_results(folder)
    width = max(len(tables.one_line(variant.name)) for variant in results.variants)
    lines = []
    for group, variants in results.by_group():
        unit, setting = wording.UNITS[group.metric], tables.one_line(wording.title(group))
        lines.append(f"So far on {setting}, in {unit} from {tables.one_line(group.baseline)}:")
        for each in variants:
            gap = f"{wording.gap(each.delta)} {wording.interval(each.ci)}" if each.ci else ""
            gap = gap or (wording.gap(each.delta) if each.differences else "")
            state = tables.status(each) or each.verdict
            seeds = counted(len(each.seeds), "seed")
            lines.append(f"  {tables.one_line(each.name):{width}}  {gap:26}  {state}, {seeds}")
    return "\n".join(lines)
