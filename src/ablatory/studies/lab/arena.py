"""A lab's studies: real training, in one folder of runs that all of them share."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ablatory.config.loading import Settings, to_config
from ablatory.config.study import Study
from ablatory.files import write_json
from ablatory.runs.lab_records import Model
from ablatory.runs.study_records import STUDY_FORMAT_VERSION
from ablatory.studies.fairness import unused_keys
from ablatory.studies.jobs import Executor
from ablatory.studies.manifest import read_earlier, to_keep
from ablatory.studies.plan import Plan, make_plan
from ablatory.studies.policy import Contest, Wanted
from ablatory.studies.progress import Progress
from ablatory.studies.running import open_executor, train_all
from ablatory.training.request import Data

MACHINE_FILE = "machine.json"


class TrainingArena:
    def __init__(self, plan: Plan, folder: Path, executor: Executor) -> None:
        self.plan, self.folder, self.executor = plan, folder, executor
        self.runs = 0

    def contest(self, seed_offset: int) -> Contest:
        seeds = [seed + seed_offset for seed in self.plan.seeds]
        self._progress = Progress(replace(self.plan, seeds=seeds), self.folder, {})
        return self._progress.contests[0]

    def finish(self, work: Iterator[list[Wanted]]) -> None:
        self._progress.wanted = work
        if self._progress.pending():
            self.runs += train_all(self._progress, self.executor)

    def last_is_cheaper(self) -> bool:
        """Smaller or faster than the champion, by more than the measurement's noise."""
        self.plan.timing.measure()
        champion, challenger = self.plan.entries
        speeds = [self.plan.timing.tokens_per_second(each) for each in (champion, challenger)]
        return challenger.params < 0.98 * champion.params or speeds[1] > 1.05 * speeds[0]

    def last_as_model(self, tuned: Mapping[str, float], sources: dict[str, str]) -> Model:
        """The last variant as it is trained, without what was chosen for this machine."""
        entry, study = self.plan.entries[-1], self.plan.study
        asked = study.shared | study.overrides | entry.own_settings
        entry = entry.tuned_to([tuned[axis.key] for axis in entry.axes]) if tuned else entry
        settings: Settings = {
            key: asked[key] if key.startswith(("system.", "train.micro_batch")) else value
            for key, value in entry.request.settings.items()
            if key in asked or not key.startswith(("system.", "train.micro_batch"))
        }
        typed = to_config(settings).settings()  # numbers, where the user typed text
        settings = {key: typed.get(key) for key in settings}
        for key in entry.config.user_code:
            settings[key] = self.plan.copies.get(asked[key], settings[key])
        if (start := settings.get("train.init_from")) and Path(start).exists():
            settings["train.init_from"] = str(Path(start).absolute())
        tune = {axis.key: axis.starts_around(tuned.get(axis.key)) for axis in entry.axes}
        settings = {key: value for key, value in settings.items() if value is not None}
        return Model(
            settings=settings,
            idle=sorted(unused_keys(entry)),
            tune=tune,
            sources=sources,
            params=entry.params,
        )


@contextmanager
def open_arena(study: Study, data: Data, folder: Path) -> Iterator[TrainingArena]:
    with closing(open_executor("local", study, folder)) as executor:
        earlier: dict[str, Any] = read_earlier(folder / MACHINE_FILE)
        plan = make_plan(study, [data], folder, executor, earlier)
        write_json(folder / MACHINE_FILE, {"format_version": STUDY_FORMAT_VERSION, **to_keep(plan)})
        yield TrainingArena(plan, folder, executor)
