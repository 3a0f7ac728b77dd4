"""A study's results on standard output."""

from typing import Any

from ablatory.analysis import wording
from ablatory.analysis.results import Results
from ablatory.console import print_table, printable, stdout
from ablatory.report import tables

MOST_ROWS = 24
"""A study of several settings with more entries than this prints only its summary."""


def _print(text: str = "", style: str | None = None) -> None:
    stdout.print(printable(text), style=style, soft_wrap=not stdout.is_terminal)


def _print_table(table: tables.Table) -> None:
    if table:
        print_table(table.header, ([" ".join(cell.split()) for cell in row] for row in table.rows))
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
