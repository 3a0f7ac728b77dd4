"""Write the report of a study or a run, finished or not."""

from pathlib import Path
from typing import Any

from ablatory.errors import InputError
from ablatory.files import user_path, write_json, write_text
from ablatory.report.charts.overview import main_chart
from ablatory.report.exports import to_csv, to_markdown
from ablatory.report.loss_curve import write_loss_curve
from ablatory.report.pages import run_page, study_page
from ablatory.runs.folder import RunFolder
from ablatory.runs.study_records import read_outcome, read_study


def write_report(folder: str | Path) -> dict[str, Any]:
    """Write the report files into `folder`. Returns a study's results, or a run's summary."""
    folder = user_path(folder)
    if (folder / "study.json").is_file():
        return _write_study_report(folder)
    if RunFolder(folder).exists():
        return _write_run_report(folder)
    cause = "holds no study.json or run.json" if folder.is_dir() else "is not a folder"
    raise InputError(f"{folder} {cause}. Give the --out folder of `ablatory study` or `train`.")


def _write_study_report(folder: Path) -> dict[str, Any]:
    from ablatory.analysis.study import analyse  # scipy, which a run's report can spare

    study = read_study(folder)
    outcomes = [
        [read_outcome(folder, entry, study.seeds) for entry in group] for group in study.groups()
    ]
    results = analyse(study, outcomes)
    # Everything is made before anything is written, so a damaged run leaves the old files whole.
    texts = {
        "results.csv": to_csv(results),
        "results.md": to_markdown(results),
        "differences.svg": main_chart(results, 800).standalone(),
        "report.html": study_page(folder, study, outcomes, results),
    }
    content = results.model_dump()
    write_json(folder / "results.json", content)
    for name, text in texts.items():
        write_text(folder / name, text)
    return content


def _write_run_report(folder: Path) -> dict[str, Any]:
    write_text(folder / "report.html", run_page(folder))
    write_loss_curve(folder)
    return RunFolder(folder).summary()
