"""A study's results on standard output."""

from pathlib import Path
from typing import Any

from ablatory.analysis import wording
from ablatory.analysis.lab_answer import lab_answer
from ablatory.analysis.results import Results
from ablatory.analysis.sheets import evals_sheet
from ablatory.console import print_table, printable, stdout
from ablatory.report import tables
from ablatory.report.lab_report import ledger
from ablatory.report.reading import read_results
from ablatory.runs.lab_records import read_lab

MOST_ROWS = 24
"""A study of several settings with more entries than this prints only its summary."""


def _print(text: str = "", style: str | None = None) -> None:
    stdout.print(printable(text), style=style, soft_wrap=not stdout.is_terminal)


def _print_titled(table: tables.Table, place: str = "") -> None:
    if table:
        _print(f"\n{table.title}{place}", "bold")
        print_table(table.header, (list(map(tables.one_line, row)) for row in table.rows))
        if table.key:
            _print(table.key, "dim")


def print_results(content: dict[str, Any]) -> None:
    """Print the ranked tables, and last, where the eye lands, the answer."""
    results = Results.model_validate(content)
    several = len(results.groups) > 1
    if several and len(results.variants) > MOST_ROWS:
        _print("\nEach setting's ranking is in results.md and report.html.", "dim")
    else:
        for group, variants in results.by_group():
            for table in (tables.costs(variants), tables.ranking(group, variants)):
                _print_titled(table, f": {wording.title(group)}" * several)
            if findings := [f"{' × '.join(e.factors)}: {e.matters}" for e in group.effects]:
                _print(f"Does it matter? {'; '.join(findings)}.")
            _print_titled(tables.Table(*evals_sheet(variants)))
            for line in [group.answer] * several + group.findings:
                _print(line)
        _print_titled(tables.sizes(results))
    for table in tables.overall(results):
        _print_titled(table)
    _print()
    for caution in [*results.cautions, *results.notes]:
        _print(f"Note: {caution}", "yellow")
    _print(results.answer, "bold")


def print_lab(folder: Path) -> None:
    lab = read_lab(folder)
    for table in ledger(lab):
        _print_titled(table)
    _print(f"\n{lab_answer(lab)}", "bold")


def standing(folder: Path) -> str:
    """The rankings of a study that is under way. It writes and draws nothing."""
    lines = []
    for group, variants in read_results(folder).by_group():
        table = tables.ranking(group, variants, notes=False)
        rows = [list(map(tables.one_line, row)) for row in (table.header, *table.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines.append(tables.one_line(f"So far on {wording.title(group)}:"))
        lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(lines)
