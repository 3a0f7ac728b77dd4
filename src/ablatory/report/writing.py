"""Write the report of a study, a lab or a run, finished or not."""

from pathlib import Path
from typing import Any

from ablatory.analysis.single_run import run_answer, run_cautions
from ablatory.analysis.wording import number
from ablatory.errors import InputError
from ablatory.files import user_path, write_text
from ablatory.privacy import without_folders
from ablatory.report.charts import Chart, Plot, Series
from ablatory.report.figures import on_screen, write_figures
from ablatory.report.lab_report import write_lab_report
from ablatory.report.loss_curve import loss_chart
from ablatory.report.pages import page, stored_config
from ablatory.report.reading import shareable
from ablatory.report.tables import Table
from ablatory.runs.curves import read_curves, read_health
from ablatory.runs.folder import RunFolder

MOST_DOCUMENTS = 30


def write_report(folder: str | Path, *, private: bool = False) -> dict[str, Any]:
    """Write the report files into `folder`. Returns results.json, lab.json or run.json.

    With `private`, they hold no samples, and no names of documents or datasets.
    """
    folder = user_path(folder)
    if (folder / "study.json").is_file():
        from ablatory.report.study_report import write_study_report  # scipy is slow to load

        return write_study_report(folder, private)
    if (folder / "lab.json").is_file():
        return write_lab_report(folder, private)
    if RunFolder(folder).exists():
        return _write_run_report(folder, private)
    cause = "holds no study.json, lab.json or run.json" if folder.is_dir() else "is not a folder"
    raise InputError(f"{folder} {cause}. Give the --out folder of `ablatory study` or `train`.")


def _write_run_report(folder: Path, private: bool) -> dict[str, Any]:
    summary = RunFolder(folder).summary()
    run = shareable(RunFolder(folder).record(), private)
    training, *curves = read_curves(
        folder, "train_loss", "lr", "grad_norm", finished_at=run.step if run.scored else 0
    )
    charts: dict[str, Chart] = {"loss": loss_chart(folder)}
    for label, curve in zip(("learning rate", "gradient norm"), curves, strict=True):
        if curve:
            series = [Series(label, curve, legend=False)]
            charts[label.replace(" ", "-")] = Plot("step", label, series)
    for measure, named in read_health(folder).items():
        series = list(map(Series, named, named.values(), ("blue", "orange", "green")))
        charts[measure.replace("_", "-")] = Plot("step", measure.replace("_", " "), series)
    pictures = write_figures(folder, charts)
    words = {"answer": run_answer(run), "cautions": run_cautions(run, training)}
    longest = sorted(run.val_documents.items(), key=lambda item: -item[1].tokens)[:MOST_DOCUMENTS]
    rows = (
        {"document": without_folders(name), "loss": number(own.loss), "tokens": f"{own.tokens:,}"}
        for name, own in longest
    )
    documents = Table("Loss on the longest held-out documents", rows)
    config = stored_config(folder)
    html = page("run", run=run, pictures=pictures, config=config, documents=documents, **words)
    write_text(folder / "report.html", html)
    write_text(folder / "loss.svg", on_screen(pictures["loss"][0]))
    return summary
