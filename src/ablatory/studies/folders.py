"""The folder of each run of a study: one that an earlier attempt left, if it can be trusted."""

import re
from collections import defaultdict
from itertools import count
from pathlib import Path

from ablatory.console import say
from ablatory.errors import InputError
from ablatory.runs.checkpoints import find_checkpoint
from ablatory.runs.folder import RunFolder
from ablatory.studies.entries import Entry
from ablatory.studies.jobs import PlannedRun
from ablatory.training.arithmetic import made_by_this_code


class RunFolders:
    """Folders are found by their id, so renaming a variant repeats nothing. None is deleted."""

    def __init__(self, study: Path) -> None:
        self.runs = study / "runs"
        self._left: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(self.runs.glob("*")):
            self._left[path.name[-12:]].append(path)
        self._chosen: dict[str, Path] = {}
        self._said: set[str] = set()

    def planned(self, entry: Entry, label: str) -> PlannedRun:
        if (identity := entry.run_id()) not in self._chosen:
            self._chosen[identity] = self._choose(entry, label, identity)
        dataset = entry.dataset
        return PlannedRun(self._chosen[identity], entry.config, dataset.path, dataset.fingerprint)

    def _choose(self, entry: Entry, label: str, identity: str) -> Path:
        fault = None
        for path in self._left[identity]:
            if not (fault := _fault(path, entry)):
                return path
        if fault and fault not in self._said:
            self._said.add(fault)
            say(f"{fault} The study trains again, and leaves the old folders as they are.")
        names = (f"{entry.label[:50]} {label} {n or ''} {identity}" for n in count())
        paths = (self.runs / re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-") for name in names)
        return next(path for path in paths if not path.exists())


def _fault(path: Path, entry: Entry) -> str | None:
    folder = RunFolder(path)
    if folder.exists() and not made_by_this_code(folder.record(), entry.config):
        return f"Runs of {entry.name} were made by code that computes something else."
    try:
        if checkpoint := find_checkpoint(path, "latest"):
            checkpoint.verify()
    except InputError:
        return f"The checkpoint of {path.name} is damaged."
    return None
