"""`study`: plan a comparison, train what is missing, and write the results."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from ablatory.config.loading import Overrides
from ablatory.config.study import Study
from ablatory.console import counted, duration, print_table, say, stderr
from ablatory.data.dataset import Dataset
from ablatory.errors import AblatoryError, InputError
from ablatory.files import output_folder, require_own_folder, user_path
from ablatory.model.cost import cost_of
from ablatory.report.writing import write_report
from ablatory.runtime.auto import describe_system
from ablatory.runtime.interrupts import stop_requests
from ablatory.studies.entries import Entry, variant_requests
from ablatory.studies.jobs import Executor, into_jobs
from ablatory.studies.local import LocalExecutor
from ablatory.studies.manifest import describe, read_earlier, write_manifest
from ablatory.studies.plan import Plan
from ablatory.studies.timing import parse_budget
from ablatory.training.display import StudyDisplay, live_display
from ablatory.training.request import Data

WORKERS_PAY_AFTER_SECONDS = 10


def study(
    config: str | Path,
    *,
    data: Data | Sequence[Data],
    out: str | Path,
    overrides: Overrides = None,
    plan: bool = False,
    budget: str | None = None,
    executor: str = "local",
) -> dict[str, Any]:
    """Compare the variants of a study preset or file. Returns `results.json`.

    With `plan`, it returns what would be trained, and leaves `out` as it is.
    """
    spec, folder = Study(config, overrides), user_path(out)
    variant_requests(spec)
    seconds = parse_budget(budget) if budget else None
    sources = [data] if isinstance(data, str | Path | Dataset) else list(data)
    if executor not in ("local", "slurm"):
        raise InputError(f"--executor is {executor}. Use local or slurm.")
    with ExitStack() as stack:
        workspace = folder
        if plan:
            if not (folder / ".study").exists():
                require_own_folder(folder, "study.json", "study")
            # A cluster's nodes share the working folder, and seldom the temporary one.
            beside = "." if executor == "slurm" else None
            workspace = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=beside)))
        stack.enter_context(output_folder(workspace, "study"))
        runner = stack.enter_context(closing(_executor(executor, spec, workspace)))
        planned = Plan(spec, sources, folder, workspace, runner, read_earlier(folder), seconds)
        left = planned.pending()[1]
        estimate = planned.timing.estimate(left)
        _show(planned, sum(left), estimate)
        if plan:
            variants = [describe(planned, entry) for entry in planned.entries]
            return {"variants": variants, "runs": sum(left), "seconds": estimate}
        brief = spec.config.workers == "auto" and estimate < WORKERS_PAY_AFTER_SECONDS
        try:
            _train(planned, runner, 1 if brief else planned.layout.workers)
            runner.close()
            planned.timing.measure()
        except KeyboardInterrupt:
            runner.close()
            write_report(folder)
            say("Interrupted, and saved. Run the same command again to continue.")
            raise
        write_manifest(planned)
        results = write_report(folder)
    if not results["best"]:
        raise AblatoryError(
            f"Every run diverged. Lower optim.lr; the logs are in {folder / 'runs'}."
        )
    return results


def _executor(name: str, spec: Study, folder: Path) -> Executor:
    if name == "local":
        return LocalExecutor(sys.maxsize if spec.config.workers == "auto" else spec.config.workers)
    from ablatory.studies.slurm import SlurmExecutor

    return SlurmExecutor(folder, spec.config.slurm)


def _train(plan: Plan, executor: Executor, workers: int) -> None:
    with stop_requests() as stop, live_display(StudyDisplay) as display:
        while True:
            write_manifest(plan)
            runs, left = plan.pending()
            if not runs:
                return
            display.expect(sum(n * e.config.steps for n, e in zip(left, plan.entries, strict=True)))
            tuning = sum(run.config.train.holdout == "tuning" for run in runs)
            counts = {"to tune": tuning, "to compare": len(runs) - tuning}
            say(f"Runs: {', '.join(f'{n} {why}' for why, n in counts.items() if n)}.")
            jobs = into_jobs(runs, plan.layout.group, workers)
            executor.run(jobs, workers, stop, display)


def _plan_row(entry: Entry) -> list[str]:
    config = entry.config
    return [
        entry.label,
        f"{cost_of(config.model).params:,}",
        str(config.model.hidden),
        f"{config.steps:,}",
        f"{config.steps * config.tokens_per_step / len(entry.dataset.train):.2f}",
        ", ".join(entry.aliases),
    ]


def _show(plan: Plan, runs: int, estimate: float) -> None:
    by_model: dict[str, list[list[str]]] = {}
    for entry in plan.entries:
        by_model.setdefault(entry.label, []).append(_plan_row(entry))
    rows = [  # one per model, with a value for each dataset where they differ
        [" / ".join(cell) if len(set(cell)) > 1 else cell[0] for cell in zip(*own, strict=True)]
        for own in by_model.values()
    ]
    say(f"Data: {' / '.join(dict.fromkeys(entry.data for entry in plan.entries))}")
    print_table(["Variant", "Parameters", "FFN", "Steps", "Passes", "Aliases"], rows, stderr)
    cells = sum(len(entry.cells) for entry in plan.entries)
    tuned = f", with {plan.study.tuned_key} tuned for each" if plan.study.tuned_key else ""
    models = counted(len(plan.entries), "distinct model")
    say(f"{counted(cells, 'cell')}: {models}, on {counted(len(plan.seeds), 'seed')}{tuned}.")
    layout = plan.layout
    groups = f", each with up to {layout.group} models in lockstep" * (layout.group > 1)
    processes = f"{layout.workers} process{'es' * (layout.workers > 1)}{groups}"
    say(f"Using {describe_system(layout.system)}; {processes}.")
    has_own_parts = any(entry.config.model.custom_parts for entry in plan.entries)
    if has_own_parts and layout.system.device.startswith("cuda") and not layout.system.cuda_graph:
        say("If your modules keep no state in Python, system.cuda_graph=true is much faster.")
    for note in plan.notes:
        say(note)
    longer = " It takes longer if a tuning range has to grow." if tuned else ""
    say(
        f"{counted(runs, 'run')} to train, in about {duration(estimate)}.{longer}"
        if runs
        else "All trained."
    )
