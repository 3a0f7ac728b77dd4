"""Running jobs on a Slurm cluster, as a job array through submitit."""

import hashlib
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from ablatory.console import say
from ablatory.errors import AblatoryError, InputError
from ablatory.runtime.interrupts import stop_requests
from ablatory.studies.jobs import PlannedRun, Result, Supply, run_job
from ablatory.training.log import Watcher

POLL_SECONDS = 1
QUEUE_SECONDS = 15  # the scheduler is shared, so it is asked less often than the disk
DEFAULT_MINUTES = 240
MOST_REQUEUES = 100
LARGEST_ARRAY = 1000  # Slurm's default limit
SAVE_SECONDS = 60  # of the 90 between Slurm's warning and the time limit
_COMMANDS = ("sbatch", "srun", "squeue", "scancel")
_OWN_OPTIONS = {"array", "job_name", "signal"}
_SETUP = [
    "export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}",
    # From Slurm 22.05 to 23.02, srun does not inherit --cpus-per-task.
    '[ -z "$SLURM_CPUS_PER_TASK" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK',
]


class _Task(submitit.helpers.Checkpointable):
    """Pre-empted or out of time, it is requeued. An error for the user travels back as a value."""

    def __call__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        try:
            return function(*arguments)
        except AblatoryError as error:
            return error


def _train(job: list[dict[str, Any]]) -> None:
    with stop_requests() as stop, _saving_before_requeue(stop):
        run_job([PlannedRun.from_json(run) for run in job], stop, Watcher())


@contextmanager
def _saving_before_requeue(stop: Event) -> Iterator[None]:
    """At Slurm's warning submitit requeues and exits at once. Put that off until the runs save."""
    warning, is_warned = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"], Event()

    def warned(*_: object) -> None:
        is_warned.set()
        stop.set()
        signal.alarm(SAVE_SECONDS)

    def requeue(*_: object) -> None:
        signal.alarm(0)
        for number in (signal.SIGTERM, warning):  # or Slurm's answer would kill `scontrol` itself
            signal.signal(number, signal.SIG_IGN)
        submitits_handler(warning, None)

    submitits_handler: Any = signal.signal(warning, warned)
    signal.signal(signal.SIGALRM, requeue)
    try:
        yield
    except KeyboardInterrupt:
        # Pre-emption with a grace time sends SIGTERM first. A task that left now would be lost.
        while not is_warned.is_set() and _is_running(submitit.JobEnvironment().job_id):
            is_warned.wait(QUEUE_SECONDS)
        if is_warned.is_set():
            requeue()
        raise


def _is_running(job_id: str) -> bool:
    command = ["squeue", "--noheader", "--format=%T", f"--jobs={job_id}"]
    return subprocess.run(command, capture_output=True, check=False).stdout.strip() == b"RUNNING"


def _sbatch_options(options: dict[str, Any]) -> dict[str, Any]:
    """`true` is an option that takes no value, and `false` leaves it out."""
    spelt = {key.replace("-", "_"): str(value) for key, value in options.items()}
    if taken := _OWN_OPTIONS & spelt.keys():
        raise InputError(f"slurm.{min(taken)} is set by ablatory itself. Leave it out.")
    if other := {"cluster", "clusters"} & spelt.keys():
        raise InputError(
            f"slurm.{min(other)} is refused, since jobs are watched and cancelled on this cluster. "
            "Run the command on the other cluster's login node."
        )
    return {
        key: value.lower() == "true" or value
        for key, value in spelt.items()
        if value.lower() != "false"
    }


class SlurmExecutor:
    most_workers = 1  # on what one task is given

    def __init__(self, folder: Path, options: dict[str, Any]) -> None:
        for command in _COMMANDS:
            if not shutil.which(command):
                raise InputError(
                    f"{command} was not found. Run on a cluster, or leave --executor out."
                )
        self.logs = folder.absolute() / "slurm"
        self.name = f"ablatory-{hashlib.sha256(bytes(self.logs)).hexdigest()[:8]}"
        self.close()  # the jobs of an attempt that was killed would hold the runs' locks
        self.executor = submitit.SlurmExecutor(self.logs, max_num_timeout=MOST_REQUEUES)
        self.executor.update_parameters(
            job_name=self.name,
            time=DEFAULT_MINUTES,
            setup=_SETUP,
            additional_parameters=_sbatch_options(options),
        )
        self.waiting: list[submitit.Job[Any]] = []

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        self._submit(function, [arguments], "to measure a compute node")
        result: Result = next(self._results(Event()))[1]
        return result

    def run(self, supply: Supply, workers: int, stop: Event, watcher: Watcher) -> None:
        while array := supply(())[:LARGEST_ARRAY]:
            self._submit(_train, [[[run.to_json() for run in job]] for job in array], "to train")
            for index, _ in self._results(stop):
                watcher.advance(sum(run.config.steps for run in array[index]), None)

    def _submit(self, function: Callable[..., Any], calls: list[Any], purpose: str) -> None:
        try:
            task = _Task()  # type: ignore[no-untyped-call]
            self.waiting = self.executor.map_array(task, [function] * len(calls), calls)
        except (FailedJobError, FailedSubmissionError) as error:
            raise InputError(f"Slurm refused the jobs: {error} Check the slurm.* keys.") from None
        array = self.waiting[0].job_id.partition("_")[0]
        say(f"Waiting for Slurm job {array} {purpose} ({len(calls)} in the array).")

    def _results(self, stop: Event) -> Iterator[tuple[int, Any]]:
        """Each task's place and result as it ends. This needs no accounting database."""
        places = {job.job_id: place for place, job in enumerate(self.waiting)}
        next_look, gone = time.monotonic() + QUEUE_SECONDS, set[str]()
        while self.waiting:
            if stop.wait(POLL_SECONDS):
                raise KeyboardInterrupt
            for job in [job for job in self.waiting if job.paths.result_pickle.exists()]:
                self.waiting.remove(job)
                try:
                    result = job.result()
                except FailedJobError:
                    raise self._failure(job.job_id) from None
                if isinstance(result, AblatoryError):
                    raise result
                yield places[job.job_id], result
            if time.monotonic() > next_look:
                next_look, earlier, gone = time.monotonic() + QUEUE_SECONDS, gone, self._gone()
                if lost := earlier & gone:  # twice, as a network disk shows a result late
                    raise self._failure(min(lost))

    def _gone(self) -> set[str]:
        command = ["squeue", "--noheader", "--array", "--format=%i", "--me"]
        queue = subprocess.run(command, capture_output=True, text=True, check=False)
        waiting = {job.job_id for job in self.waiting}
        return set() if queue.returncode else waiting - set(queue.stdout.split())

    def _failure(self, job_id: str) -> AblatoryError:
        return AblatoryError(
            f"Slurm job {job_id} failed or was cancelled. Its log is in {self.logs}. "
            "Run the command again to continue."
        )

    def close(self) -> None:
        subprocess.run(["scancel", "--me", f"--name={self.name}"], check=False)
