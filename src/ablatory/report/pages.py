"""`report.html`: one file with no scripts and no requests, for a study or for a run."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ablatory.analysis import wording
from ablatory.analysis.answer import run_answer, run_cautions
from ablatory.analysis.results import Group, Results, Variant
from ablatory.config.yaml_files import read_yaml
from ablatory.console import duration, printable
from ablatory.privacy import without_folders
from ablatory.report import tables
from ablatory.report.charts import training
from ablatory.report.charts.differences import differences_chart
from ablatory.report.charts.lines import Axes, Series, line_chart
from ablatory.report.charts.overview import main_chart
from ablatory.report.charts.sizes import size_charts
from ablatory.report.history import read_curves
from ablatory.report.loss_curve import LOSS_KEYS, loss_chart
from ablatory.runs.folder import RunFolder
from ablatory.runs.records import Run
from ablatory.runs.study_records import Outcome, Study

DESKTOP, PHONE = 860, 340


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("ablatory.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals.update(tables=tables, wording=wording)
    environment.filters["svg"] = lambda picture: Markup(picture.inline())
    environment.filters["yaml"] = lambda content: yaml.safe_dump(
        without_folders(content), sort_keys=False, allow_unicode=True
    )
    return environment


def _stored_config(run_folder: Path) -> dict[str, Any]:
    """As stored, without resolving it: showing a run must never touch the code that it names."""
    path = run_folder / "config.yaml"
    return read_yaml(path) if path.is_file() else {}


def study_page(folder: Path, study: Study, outcomes: list[list[Outcome]], results: Results) -> str:
    sections = [
        _group_section(folder, study, members, group, variants)
        for members, (group, variants) in zip(outcomes, results.by_group(), strict=True)
    ]
    return (
        _templates()
        .get_template("study.html")
        .render(
            study=study,
            results=results,
            differences=[main_chart(results, width) for width in (DESKTOP, PHONE)],
            sections=sections,
            size_charts=size_charts(results),
        )
    )


def _group_section(
    folder: Path, study: Study, outcomes: list[Outcome], group: Group, variants: list[Variant]
) -> dict[str, Any]:
    by_name = {outcome.entry.name: outcome for outcome in outcomes}
    curves = [training.read_training(folder, by_name[each.name], each) for each in variants]
    baseline = by_name[group.baseline]
    baseline_runs = [folder / baseline.entry.runs[str(seed)] for seed in baseline.scored]
    overview = (training.overview(curves, against_time) for against_time in (False, True))
    return {
        "group": group,
        "variants": variants,
        "differences": [differences_chart(group, variants, width) for width in (DESKTOP, PHONE)],
        "overview": [picture for picture in overview if picture],
        "overview_is_partial": len(variants) > training.OVERVIEW_RIVALS + 1,
        "gap_panels": training.gap_panels(curves),
        "fit_panels": training.fit_panels(curves),
        "tuning_panels": training.tuning_panels(curves, study.tuned_key or ""),
        "config": _stored_config(baseline_runs[0]) if baseline_runs else {},
    }


def run_page(folder: Path) -> str:
    run = RunFolder(folder).record()
    *losses, rates, norms = read_curves(
        folder, *LOSS_KEYS, "lr", "grad_norm", finished_at=run.step if run.scored else 0
    )
    details = [
        line_chart([Series(curve, "c0")], Axes("step", label), *training.WIDE)
        for label, curve in (("learning rate", rates), ("gradient norm", norms))
        if curve
    ]
    return (
        _templates()
        .get_template("run.html")
        .render(
            run=run,
            dataset=without_folders(run.data.model_dump()),
            answer=run_answer(run),
            cautions=run_cautions(run),
            figures=_run_figures(run),
            loss=[
                loss_chart(losses, run.val_sampled, *size)
                for size in ((DESKTOP, 380), (PHONE, 280))
            ],
            details=details,
            documents=tables.run_documents(run),
            config=_stored_config(folder),
        )
    )


def _run_figures(run: Run) -> dict[str, str]:
    sampled = " (sampled)" if run.val_sampled else ""
    return {
        f"held-out loss{sampled}": wording.number(run.val_loss),
        "training loss": wording.number(run.train_loss),
        f"bits per byte{sampled}": wording.number(run.val_bits_per_byte),
        "parameters": wording.compact(run.params),
        "tokens seen": wording.compact(run.tokens_seen),
        "passes over the text": wording.number(run.passes, ".2f"),
        "training time": duration(run.seconds),
        "tokens per second": wording.compact(run.tokens_per_second),
    }
