"""A job is a group of runs for one process. Executors differ only in who calls `run_job`."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Event
from typing import Any, Protocol, TypeVar

from ablatory.config.schema import RunConfig
from ablatory.data.dataset import Dataset
from ablatory.errors import InputError
from ablatory.files import output_folder
from ablatory.runs.folder import RunFolder
from ablatory.training.log import Watcher
from ablatory.training.loop import PER_MEMBER_KEYS, train_group

Result = TypeVar("Result")
LOCK_WAIT_SECONDS = 60  # the workers of a killed study take a moment to save and leave


@dataclass(frozen=True)
class PlannedRun:
    path: Path
    config: RunConfig
    dataset: Path
    fingerprint: str

    def to_json(self) -> dict[str, Any]:
        paths = {"path": str(self.path.absolute()), "dataset": str(self.dataset.absolute())}
        return {**paths, "config": self.config.model_dump(), "fingerprint": self.fingerprint}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "PlannedRun":
        config = RunConfig.model_validate(value["config"])
        return cls(Path(value["path"]), config, Path(value["dataset"]), value["fingerprint"])


Job = Sequence[PlannedRun]
Supply = Callable[[Collection[Path]], list[Job]]
"""The jobs that can start now, given the folders of the runs that are under way."""


class Executor(Protocol):
    most_workers: int  # that can share one machine

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function where the jobs will run."""

    def run(self, supply: Supply, workers: int, stop: Event, watcher: Watcher) -> None:
        """Finish jobs until `supply` has no more, or raise."""

    def close(self) -> None:
        """Stop whatever still runs."""


def into_jobs(runs: Sequence[PlannedRun], group_size: int, workers: int) -> list[Job]:
    """Runs that can go in lockstep, in even groups that leave no worker idle."""
    alike = defaultdict(list)
    for run in runs:
        shared = {
            k: v for k, v in run.config.settings().items() if not k.startswith(PER_MEMBER_KEYS)
        }
        alike[json.dumps([run.fingerprint, run.config.model.context, shared])].append(run)
    size = min(group_size, -(-len(runs) // workers)) or 1
    jobs: list[Job] = []
    for members in alike.values():
        count, total = -(-len(members) // size), len(members)
        jobs += [members[i * total // count : (i + 1) * total // count] for i in range(count)]
    return jobs


@lru_cache(maxsize=1)
def _dataset(path: Path, fingerprint: str) -> Dataset:
    dataset = Dataset.open(path)
    if dataset.fingerprint != fingerprint:
        raise InputError(f"{path} changed while the study ran. Run the command again.")
    return dataset


def run_job(job: Job, stop: Event, watcher: Watcher) -> None:
    with ExitStack() as stack:
        members = []
        for run in job:
            stack.enter_context(output_folder(run.path, "run", LOCK_WAIT_SECONDS))
            if not RunFolder(run.path).finished():
                members.append((run.path, run.config))
        if members:
            dataset = _dataset(job[0].dataset, job[0].fingerprint)
            train_group(members, dataset, stop, watcher, standalone=False)
