"""`study`: plan a comparison, train what is missing, and write the results."""

import sys
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from ablatory.config.loading import Overrides
from ablatory.config.study import Study, StudySource
from ablatory.config.times import parse_budget
from ablatory.console import say
from ablatory.data.dataset import Dataset
from ablatory.errors import AblatoryError, InputError
from ablatory.files import output_folder, require_own_folder, user_path
from ablatory.report.terminal import MOST_ROWS, standing
from ablatory.report.writing import write_report
from ablatory.runtime.interrupts import stop_requests
from ablatory.studies.entries import variant_requests
from ablatory.studies.jobs import Executor, Job, into_jobs
from ablatory.studies.local import LocalExecutor
from ablatory.studies.manifest import describe_entries, read_earlier, write_manifest
from ablatory.studies.measuring import measure
from ablatory.studies.overview import show_plan
from ablatory.studies.plan import make_plan
from ablatory.studies.progress import Progress
from ablatory.training.display import StudyDisplay, live_display
from ablatory.training.request import Data

WORKERS_PAY_AFTER_SECONDS = 10
SECONDS_BETWEEN_MANIFESTS = 5


def study(
    config: StudySource,
    *,
    data: Data | Sequence[Data] = (),
    out: str | Path,
    overrides: Overrides = None,
    plan: bool = False,
    budget: str | None = None,
    executor: str = "local",
) -> dict[str, Any]:
    """Compare the variants of a study preset, file or dictionary. Returns `results.json`.

    With `plan`, it returns what would be trained, and leaves `out` as it is.
    """
    spec, folder = Study(config, overrides), user_path(out)
    variant_requests(spec)
    seconds = parse_budget(budget) if budget else None
    sources = [data] if isinstance(data, str | Path | Dataset) else list(data)
    if spec.config.pairs and sources:
        raise InputError("A study with `pairs` generates its own data. Leave --data out.")
    if not (spec.config.pairs or sources):
        raise InputError("Give --data a dataset, or documents, to train on.")
    if executor not in ("local", "slurm"):
        raise InputError(f"--executor is {executor}. Use local or slurm.")
    with ExitStack() as stack:
        workspace = folder
        if plan:
            if not (folder / ".study").exists():
                require_own_folder(folder, "study.json", "study")
            # A cluster's nodes share the working folder, and seldom the temporary one.
            beside = "." if executor == "slurm" else None
            scratch = tempfile.TemporaryDirectory(dir=beside, ignore_cleanup_errors=True)
            workspace = Path(stack.enter_context(scratch))
        stack.enter_context(output_folder(workspace, "study"))
        runner = stack.enter_context(closing(open_executor(executor, spec, workspace)))
        earlier = read_earlier(folder / "study.json")
        planned = make_plan(spec, sources, workspace, runner, earlier, seconds)
        progress = Progress(planned, folder, earlier.get("looks_taken", {}))
        progress.pending()
        show_plan(progress)
        if plan:
            return {"variants": describe_entries(progress), **progress.work_left()}
        try:
            train_all(progress, runner, _Recorder(progress))
            runner.close()
            write_manifest(progress)
            measure(progress.compared_runs(), planned.evals, runner, planned.layout.workers)
            planned.timing.measure()
        except KeyboardInterrupt:
            runner.close()
            write_manifest(progress)
            write_report(folder)
            say("Interrupted, and saved. Run the same command again to continue.")
            raise
        write_manifest(progress)
        results = write_report(folder)
    if not results["best"]:
        raise AblatoryError(
            f"Every run diverged. Lower optim.lr; the logs are in {folder / 'runs'}."
        )
    return results


def open_executor(name: str, spec: Study, folder: Path) -> Executor:
    if name == "local":
        return LocalExecutor(sys.maxsize if spec.config.workers == "auto" else spec.config.workers)
    from ablatory.studies.slurm import SlurmExecutor

    return SlurmExecutor(folder, spec.config.slurm)


class _Recorder:
    """Keeps `study.json` fresh enough for a report, and says where each look has left things."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.due = progress, 0.0
        self.looks = self._looks()

    def _looks(self) -> list[int]:
        return [contest.looked_at for contest in self.progress.contests]

    def __call__(self) -> None:
        has_looked, self.looks = self.looks != self._looks(), self._looks()
        if has_looked or time.monotonic() > self.due:
            write_manifest(self.progress)
            self.due = time.monotonic() + SECONDS_BETWEEN_MANIFESTS
        if has_looked and len(self.progress.plan.entries) <= MOST_ROWS:
            say(standing(self.progress.folder))


def train_all(
    progress: Progress, executor: Executor, before_jobs: Callable[[], None] = lambda: None
) -> int:
    """Returns how many runs it trained."""
    plan, trained = progress.plan, set[Path]()
    brief = progress.work_left()["most_seconds"] < WORKERS_PAY_AFTER_SECONDS
    workers = 1 if brief and plan.study.config.workers == "auto" else plan.layout.workers
    with stop_requests() as stop, live_display(StudyDisplay) as display:

        def supply(under_way: Collection[Path]) -> list[Job]:
            runs = [run for run in progress.pending() if run.path not in under_way]
            trained.update(run.path for run in runs)
            if runs:
                before_jobs()
                display.expect(sum(count * entry.config.steps for entry, count in progress.left()))
            return into_jobs(runs, plan.layout.group, workers)

        executor.run(supply, workers, stop, display)
    return len(trained)
