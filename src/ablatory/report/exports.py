"""`results.csv` and `results.md`. In both, a name is text and never a formula or markup."""

import csv
import io
import re
from typing import Any

from ablatory.analysis import wording
from ablatory.analysis.results import Results, Variant
from ablatory.report import tables

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
# An underscore inside a word is no markup, and a lone bracket is none without a link after it.
_MARKUP = re.compile(r"[\\`*<>|~$&!#@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|:(?=//)|(?<=www)\.")
_LIST_MARKER = re.compile(r"^(\d+(?=[.)] )|(?=[-+] ))")


def _csv_row(variant: Variant, tied: bool) -> dict[str, Any]:
    low, high = variant.ci or (None, None)
    return {
        "name": variant.name,
        "aliases": "; ".join(variant.aliases),
        **variant.model_dump(include={"data", "size", "rank", "params", "steps", "lr"}),
        "seeds": len(variant.seeds),
        "diverged": len(variant.diverged_seeds),
        "pending": len(variant.pending_seeds),
        "train_loss": wording.mean_of(variant.train_loss),
        "val_loss": wording.mean_of(variant.val_loss),
        "val_bits_per_byte": wording.mean_of(variant.val_bits_per_byte),
        "val_sampled": variant.val_sampled,
        "metric": variant.metric,
        "delta": variant.delta,
        "ci_low": low,
        "ci_high": high,
        **variant.model_dump(include={"p", "verdict", "reason", "seeds_needed"}),
        "tied_with_best": tied,
        **variant.model_dump(include={"tokens_per_second", "peak_memory_bytes"}),
        **variant.model_dump(include={"length", "matched_params", "flops_per_token"}),
    }


def _csv_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    parts = tables.one_line(value).split(";")
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part for part in parts
    )


def csv_text(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    lines = [*rows[:1], *(row.values() for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, line) for line in lines)
    return text.getvalue()


def result_rows(results: Results) -> list[dict[str, Any]]:
    return [
        _csv_row(variant, variant.name in group.tied_with_best)
        for group, variants in results.by_group()
        for variant in variants
    ]


def _escaped(text: str) -> str:
    text = _MARKUP.sub(r"\\\g<0>", tables.one_line(text))
    return _LIST_MARKER.sub(r"\1\\", text)


def _section(marks: str, table: tables.Table) -> list[str]:
    header, *rows = (map(_escaped, row) for row in (table.header, *table.rows))
    rule = ("--:" if numeric else "---" for numeric in table.numeric)
    body = "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
    return [f"{marks} {table.title}", body, _escaped(table.key)] if table else []


def to_markdown(results: Results, methods: str, sizes_answer: str) -> str:
    blocks = [f"# {_escaped(results.name)}", _escaped(results.answer)]
    blocks.append("\n".join(f"- {_escaped(note)}" for note in [*results.cautions, *results.notes]))
    for table in (tables.definitions(results), *tables.overall(results)):
        blocks += _section("##", table)
    for group, variants in results.by_group():
        blocks.append(f"## {_escaped(wording.title(group))}")
        blocks.append(_escaped(group.answer) * (len(results.groups) > 1))
        blocks += map(_escaped, group.findings)
        for table in (tables.ranking(group, variants), *tables.details(group, variants, results)):
            blocks += _section("###", table)
    if trends := _section("###", tables.sizes(results)):
        blocks += ["## Across sizes", _escaped(sizes_answer), *trends]
    command = tables.one_line(results.command)
    blocks += ["## Methods", _escaped(methods), command and f"    {command}"]
    return "\n\n".join(filter(None, blocks)) + "\n"
