"""A lab's report: its progress over the tries, its ledger, and its champion."""

from pathlib import Path
from typing import Any

from ablatory.analysis.lab_answer import lab_answer, lab_next_step
from ablatory.analysis.wording import gap, interval
from ablatory.files import write_text
from ablatory.report.charts import Plot, Series
from ablatory.report.figures import write_figures
from ablatory.report.pages import page, stored_config
from ablatory.report.tables import Table
from ablatory.runs.lab_records import Finding, Lab, read_lab

_FAR = 0.15  # nats; a try that is further off would flatten the rest of the chart


def _evidence(finding: Finding) -> dict[str, str]:
    numbers = {"difference": gap(finding.delta), "95% interval": interval(finding.ci)}
    return numbers | {"seeds": str(finding.seeds or "")}


def ledger(lab: Lab) -> list[Table]:
    tries = []
    for each in lab.tries:
        change = " ".join(f"{key}={value}" for key, value in each.changes.items())
        named = change if each.name == change else f"{each.name}: {change}"
        row = {"#": str(each.number), "change": named, "decision": each.decision}
        tries.append(row | _evidence(each) | {"note": each.reason})
    confirmations = (
        {"after try": str(each.after_try), "verdict": each.verdict, **_evidence(each)}
        for each in lab.confirmations
    )
    found = [
        Table("Tries", tries, "Differences are from the champion of the time, in nats."),
        Table("Confirmations", confirmations, "The champion against the start, on sealed text."),
    ]
    return list(filter(None, found))


def _progress(lab: Lab) -> Plot:
    """Each try stands at the champion's level plus its own difference."""
    level, champion = 0.0, [(0.0, 0.0)]
    marks: dict[str, list[tuple[float, float, Finding]]] = {"keep": [], "discard": []}
    for each in lab.tries:
        marks[each.decision].append((each.number, level, each))
        champion.append((each.number + 0.3, level))
        if each.decision == "keep":
            level += each.delta or 0
            champion.append((each.number + 0.3, level))
    marks["confirmed"] = [(each.after_try + 0.6, 0, each) for each in lab.confirmations]
    series = [Series("champion", champion, "ink")]
    looks = (("blue", "v"), ("muted", "o"), ("green", "D"))
    for (name, found), look in zip(marks.items(), looks, strict=True):
        known = [(x, y, f.delta, f.ci) for x, y, f in found if f.delta is not None]
        spread = [[y + end for end in ci or (delta, delta)] for _, y, delta, ci in known]
        series.append(Series(name, [(x, y + d) for x, y, d, _ in known], *look, "", spread))
    ends = [y for each in series for pair in each.spread for y in pair]
    shown = [0, level, *(y for y in ends if level - _FAR < y < _FAR)]
    return Plot("try", "loss minus the start's, nats", series, bars=True, y_covers=shown)


def write_lab_report(folder: Path, private: bool) -> dict[str, Any]:
    lab = read_lab(folder)
    content = {
        "data": "text" if private else lab.data_name,
        "answer": lab_answer(lab),
        "next_step": lab_next_step(lab),
        "ledger": ledger(lab),
        "champion": stored_config(folder, "champion.yaml"),
    }
    pictures = write_figures(folder, {"progress": _progress(lab)} if lab.tries else {})
    write_text(folder / "report.html", page("lab", pictures=pictures, **content))
    return lab.model_dump() | {"champion_file": str(folder / "champion.yaml")}
