"""A study's plan: its entries, where they train, and the runs that each one needs."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ablatory.config.loading import Settings
from ablatory.config.schema import RunConfig, SystemConfig
from ablatory.config.study import Study
from ablatory.errors import InputError
from ablatory.runs.folder import RunFolder
from ablatory.studies.entries import Entry, make_entries
from ablatory.studies.jobs import Executor, PlannedRun
from ablatory.studies.survey import Layout, choose_layout
from ablatory.studies.timing import Timing
from ablatory.studies.tuning import TUNING_SEED, Search, search
from ablatory.training.request import Data
from ablatory.training.soundness import require_sound_parts

MOST_RUNS = 20_000


@dataclass(frozen=True)
class EntryRuns:
    search: Search | None  # None if nothing is tuned
    by_value: dict[float, PlannedRun]
    by_seed: dict[int, PlannedRun]  # empty until the search has ended


def _require_sound(configs: Sequence[RunConfig]) -> None:
    for config in configs:
        require_sound_parts(config)


class Plan:
    def __init__(
        self,
        study: Study,
        data: Sequence[Data],
        folder: Path,
        workspace: Path,
        executor: Executor,
        earlier: dict[str, Any],
        budget_seconds: float | None,
    ) -> None:
        """`earlier` is from an earlier attempt's `study.json`. Datasets are made in `workspace`."""
        self.study, self.folder = study, folder
        self.entries = make_entries(study, data, workspace)
        seeds, first = study.config.seeds, self.entries[0].config.train.seed
        self.seeds = seeds if isinstance(seeds, list) else list(range(first, first + seeds))
        runs_each = len(self.seeds) + len(self._first_values(self.entries[0]))
        if (runs := len(self.entries) * runs_each) > MOST_RUNS:
            raise InputError(f"This study has {runs:,} runs. The limit is {MOST_RUNS:,}; split it.")
        # Folders are found by their id, so renaming a variant repeats nothing.
        self._folders = {path.name[-12:]: path for path in (folder / "runs").glob("*")}

        self.layout = self._lay_out(executor, earlier.get("system"), runs_each)
        if custom := [entry.config for entry in self.entries if entry.config.user_code]:
            executor.call(_require_sound, custom)
        self.timing = Timing(self.entries, self.layout, executor, earlier)
        self.timing.equalise(study.config.equal)
        self.notes: list[str] = []
        # One run more than planned, since a tuning range often has to grow.
        expected = runs_each + bool(study.tuned_key)
        if budget_seconds and (note := self.timing.fit_to(budget_seconds, expected)):
            self.notes.append(note)

    def _lay_out(self, executor: Executor, earlier: SystemConfig | None, runs_each: int) -> Layout:
        """Each `auto` is decided once for all variants, so that none is favoured."""
        asked, configs = self.study.config, [entry.config for entry in self.entries]
        most_workers = min(executor.most_workers, len(configs) * len(self.seeds))
        # Speeds are measured uncompiled, so equal times hold only for runs that are not.
        sharing = 0 if asked.equal == "time" else runs_each
        layout = executor.call(choose_layout, configs, earlier, most_workers, sharing)
        smallest: dict[Any, int] = {}
        for entry, fitting in zip(self.entries, layout.micro_batches, strict=True):
            smallest[entry.batch_shape] = min(fitting, smallest.get(entry.batch_shape, fitting))
        for entry in self.entries:
            chosen = {f"system.{key}": value for key, value in layout.system}
            chosen["train.micro_batch"] = smallest[entry.batch_shape]
            settings = entry.config.settings()
            entry.fix({key: value for key, value in chosen.items() if settings[key] == "auto"})
        typed = {"workers": asked.workers, "group": asked.group}
        return replace(layout, **{k: v for k, v in typed.items() if v != "auto"})  # type: ignore[arg-type]

    def _run(self, entry: Entry, label: str, changes: Settings) -> PlannedRun:
        config = entry.resolved(changes)
        identity = entry.run_id(config)
        name = re.sub(r"[^A-Za-z0-9]+", "-", f"{entry.label[:50]} {label} {identity}").strip("-")
        path = self._folders.setdefault(identity, self.folder / "runs" / name)
        return PlannedRun(path, config, entry.dataset.path, entry.dataset.fingerprint)

    def _first_values(self, entry: Entry) -> list[float]:
        tune, key, rate = self.study.config.tune, self.study.tuned_key, entry.config.optim.lr
        if not key:
            return []
        return tune[key] if isinstance(tune, dict) else [rate / 2, rate, rate * 2]

    def _tuned(self, entry: Entry, value: float | None) -> Settings:
        if value is None or not (key := self.study.tuned_key):
            return {}
        optim, is_whole = entry.config.optim, isinstance(entry.config.settings()[key], int)
        changes = {key: round(value) if is_whole else value}
        if key == "optim.lr" and entry.request.settings.get("optim.min_lr") is not None:
            changes["optim.min_lr"] = (optim.min_lr or 0) * value / optim.lr  # the same shape
        return changes

    def runs(self, entry: Entry) -> EntryRuns:
        by_value: dict[float, PlannedRun] = {}

        def loss_at(value: float) -> float | None:
            apart = {"train.seed": TUNING_SEED, "train.holdout": "tuning"}
            try:
                run = self._run(entry, f"tune {value:g}", self._tuned(entry, value) | apart)
            except InputError:
                if value in self._first_values(entry):
                    raise
                return math.nan  # the range has grown past what the key allows
            folder = RunFolder(by_value.setdefault(value, run).path)
            if not folder.is_finished():
                return None
            loss = folder.summary()["val_loss"]
            return math.nan if loss is None else float(loss)

        found = search(self._first_values(entry), loss_at) if self.study.tuned_key else None
        tuned = self._tuned(entry, found.best if found else None)
        seeds = [] if found and found.best is None else self.seeds
        by_seed = {
            seed: self._run(entry, f"seed {seed}", tuned | {"train.seed": seed}) for seed in seeds
        }
        return EntryRuns(found, dict(sorted(by_value.items())), by_seed)

    def pending(self) -> tuple[list[PlannedRun], list[int]]:
        """The runs that can start now, and how many each entry still needs."""
        ready: dict[Path, PlannedRun] = {}
        left = []
        for runs in map(self.runs, self.entries):
            known = [*runs.by_value.values(), *runs.by_seed.values()]
            own = {run.path: run for run in known if not RunFolder(run.path).is_finished()}
            ready |= own
            left.append(len(own) + (0 if runs.by_seed else len(self.seeds)))
        return list(ready.values()), left
