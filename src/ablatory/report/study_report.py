"""The files of a study's report."""

from pathlib import Path
from typing import Any

from ablatory.analysis import prose
from ablatory.analysis.sizes import sizes_answer
from ablatory.files import write_json, write_text
from ablatory.report import exports, latex
from ablatory.report.charts.study import study_charts
from ablatory.report.figures import on_screen, write_figures
from ablatory.report.notebook import StudyResult
from ablatory.report.pages import as_yaml, page, stored_config
from ablatory.report.reading import read_all
from ablatory.runs.study_records import Study

STUDY_FILE_HEADING = "# Written with the report, and again with each new one. Edit a copy.\n"


def _study_file(study: Study) -> str:
    """The study as a file that `ablatory study` accepts."""
    spec: dict[str, Any] = {k: v for k, v in study.spec.items() if v is not None and v != {}}
    if overrides := spec.pop("overrides", None):  # ablatory 0.1 stored the command line's apart
        spec["set"] = spec.get("set", {}) | overrides
    return STUDY_FILE_HEADING + as_yaml(spec)


def write_study_report(folder: Path, private: bool) -> StudyResult:
    # Everything is read before anything is written, so a damaged run leaves the old files whole.
    study, outcomes, results = read_all(folder, private)
    sections = study_charts(folder, outcomes, results)
    runs = [
        entry.model_dump(include={"name", "data", "size", "length"})
        | {"seed": int(seed), "folder": folder.resolve() / path}
        for entry in study.entries
        for seed, path in entry.runs.items()
    ]
    configs = [
        stored_config(folder / next(iter(entry.runs.values()), ""))
        for group in study.groups()
        for entry in group
        if entry.is_called(study.baseline)
    ]
    charts = {name: chart for section in sections.values() for name, chart in section.items()}
    pictures = write_figures(folder, charts)
    methods, study_file = prose.methods(study, results), _study_file(study)
    texts = {
        "results.csv": exports.csv_text(exports.result_rows(results)),
        "results.md": exports.to_markdown(results, methods, sizes_answer(results)),
        "results.tex": latex.to_latex(results),
        "methods.tex": latex.escaped(methods) + "\n",
        "differences.svg": on_screen(pictures["differences"][0]),
        "report.html": page(
            "study",
            study=study,
            results=results,
            sections=sections,
            pictures=pictures,
            configs=configs,
            next_step=prose.next_step(results),
            sizes_answer=sizes_answer(results),
            methods=methods,
            study_file=study_file,
        ),
    }
    own = folder / "study.yaml"  # a user may keep a file of that name here
    if not own.exists() or own.read_bytes().startswith(STUDY_FILE_HEADING.encode()):
        texts[own.name] = study_file
    result = StudyResult(results, texts["report.html"], charts, runs)
    write_json(folder / "results.json", result)
    for name, text in texts.items():
        write_text(folder / name, text)
    return result
