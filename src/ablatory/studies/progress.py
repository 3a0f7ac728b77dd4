"""A plan under way: the run folder of each trial, and what the policy wants next."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ablatory.analysis.looks import STAGES, Looks
from ablatory.analysis.worth import next_rungs, worths
from ablatory.errors import InputError
from ablatory.model.cost import cost_of
from ablatory.privacy import without_folders
from ablatory.runs import study_records
from ablatory.runs.folder import RunFolder
from ablatory.runs.records import Run
from ablatory.runs.study_records import Change
from ablatory.studies.entries import Entry, Group, with_rungs
from ablatory.studies.fairness import unasked
from ablatory.studies.folders import RunFolders
from ablatory.studies.jobs import PlannedRun
from ablatory.studies.plan import Plan
from ablatory.studies.policy import Contender, Contest, Wanted, together, tune
from ablatory.studies.timing import expected_runs
from ablatory.studies.tuning import Search, Trial

_IMPOSSIBLE = Run.model_construct(status="diverged")  # tuning went past what a key allows


class Trainee(Contender):
    """A contender whose trials are real runs."""

    def __init__(self, entry: Entry, group: Group, folders: RunFolders) -> None:
        # Untuned variants leave the tuning text out too, so that all see the same batches.
        holdout = "both" if any(each.axes for each in group) else "val"
        self.source, self.folders = entry.changed({"train.holdout": holdout}), folders
        self.runs: dict[Trial, PlannedRun] = {}
        self._finished: dict[Trial, Run | None] = {}
        self.rungs = {m: Trainee(entry.longer(m), group, folders) for m in entry.rungs}
        self.below: Trainee | None = None  # a smaller model, whose best settings carry over
        config = self.source.config
        cost, tokenizer = cost_of(config.model), entry.dataset.tokenizer
        record = study_records.Entry(
            name=entry.name,
            aliases=[twin.name for twin in entry.twins],
            data=entry.data,
            size=entry.size,
            length=entry.length,
            params=entry.params,
            matched_params=entry.matched_params,
            ffn_hidden=config.model.hidden,
            flops_per_token=cost.flops_per_token,
            steps=config.steps,
            settings=without_folders(entry.own_settings),
            matched=_changes(entry.matched),
            unasked=_changes(unasked(entry, group[0])),
            tokenizer=tokenizer.fingerprint if tokenizer else None,
            seed_offset=config.train.seed_offset,
            runs={},
        )
        super().__init__(record, entry.axes, self._result)

    def _result(self, trial: Trial) -> Run | None:
        if trial not in self._finished:
            label = " at ".join([f"seed {trial.seed}", *(f"{value:g}" for value in trial.values)])
            entry = self.source.tuned_to(trial.values).changed({"train.seed": trial.seed})
            if not self.runs or _is_possible(entry):
                self.runs[trial] = self.folders.planned(entry, label)
            else:
                self._finished[trial] = _IMPOSSIBLE
        if not self._finished.get(trial):
            self._finished[trial] = RunFolder(self.runs[trial].path).finished()
        return self._finished[trial]

    def settle(self) -> Iterator[list[Wanted]]:
        if self.below and not self.search.centre:
            self.search.centre = yield from self.below.first_centre(self.seeds[: STAGES[0]])
        yield from super().settle()

    def first_centre(self, seeds: Sequence[int]) -> Generator[list[Wanted], None, list[float]]:
        """Its own first stage, walked through again. Adding seeds does not move what that found."""
        search = Search(self.search.axes, self._tuning_loss)
        if self.below:
            search.centre = yield from self.below.first_centre(seeds)
        yield from self.claimed(search.settle(seeds))
        return search.centre

    def runs_left(self, seeds: int) -> int:
        """About how many more it needs to have so many seeds."""
        waiting = sum(run is None for run in self._finished.values())
        if len(self.search.chosen) >= seeds:
            return waiting
        return max(waiting, expected_runs(self.source, seeds) - len(self._finished) + waiting)

    def described(self) -> dict[str, Any]:
        search, keys = self.search, [axis.key for axis in self.source.axes]
        paths = {trial: f"runs/{run.path.name}" for trial, run in self.runs.items()}
        tuned = search.recommended() if search.chosen else {}
        tuning = [
            {
                "value": trial.values[0],
                "values": dict(zip(keys, trial.values, strict=True)),
                "seed": trial.seed,
                "run": path,
            }
            for trial, path in paths.items()
            if keys
        ]
        own_rate = None if "optim.lr" in keys else self.source.config.optim.lr
        return self.entry.model_dump() | {
            "lr": tuned.get("optim.lr", own_rate),
            "tuning": tuning,
            "tuned": tuned,
            "tuned_value": next(iter(tuned.values()), None),
            "tuning_at_edge": search.at_edge,
            "seeds": list(self.seeds),
            "runs": {str(seed): paths[t] for seed, t in search.chosen.items() if t in paths},
            "rungs": [rung.described() for rung in self.rungs.values() if rung.seeds],
        }


def _link_sizes(trainees: list[Trainee]) -> None:
    """Under muP, tuning starts where that of the next narrower model ended."""
    narrower: dict[str, Trainee] = {}
    for trainee in sorted(trainees, key=lambda each: each.source.params):
        entry = trainee.source
        if entry.axes and entry.config.model.scaling == "mup":
            ladder = repr((entry.name, entry.data, entry.length, entry.axes))
            trainee.below, narrower[ladder] = narrower.get(ladder), trainee


def _is_possible(entry: Entry) -> bool:
    try:
        return bool(entry.config)
    except InputError:
        return False


def _changes(pairs: Mapping[str, tuple[Any, Any]]) -> list[Change]:
    shown = without_folders({key: list(pair) for key, pair in pairs.items()})
    return [Change(key=key, before=before, after=after) for key, (before, after) in shown.items()]


class Progress:
    def __init__(
        self, plan: Plan, folder: Path, looks_taken: Mapping[str, dict[int, float]]
    ) -> None:
        """Looks count against the baseline that they were taken with, which the keys name."""
        self.plan, self.folder, self._earlier_looks = plan, folder, dict(looks_taken)
        folders, staged = RunFolders(folder), plan.study.is_staged
        self.trainees = [
            [Trainee(entry, group, folders) for entry in group] for group in plan.groups
        ]
        self._names = [trainees[0].source.run_id() for trainees in self.trainees]
        self.contests = [
            Contest(
                list(trainees),
                plan.seeds,
                staged,
                plan.study.config.margin,
                Looks(looks_taken.get(name, {})).extended(len(plan.seeds), staged),
                partial(self._affords, group),
            )
            for name, group, trainees in zip(self._names, plan.groups, self.trainees, strict=True)
        ]
        _link_sizes([each for trainees in self.trainees for each in trainees])
        self.wanted = together(map(self._wanted, self.contests, self.trainees))

    def _wanted(self, contest: Contest, trainees: list[Trainee]) -> Iterator[list[Wanted]]:
        """The comparison and then, for `worth`, the baseline at the lengths that it needs."""
        yield from contest.wanted()
        baseline, *rivals = trainees
        while new := [rung for rung in baseline.rungs.values() if not rung.seeds]:
            for rung in new:
                rung.seeds = baseline.seeds
            yield from together(tune([rung]) for rung in new)
            rungs = [rung.outcome() for rung in baseline.rungs.values()]
            if self.plan.budget_seconds or any(rung.diverged for rung in rungs):
                return
            outcomes = [replace(baseline.outcome(), rungs=rungs), *(r.outcome() for r in rivals)]
            found = worths(outcomes, contest.margin, contest.looks)
            for multiple in next_rungs(list(found.values()), list(baseline.rungs)):
                group = [each.source for each in trainees]
                baseline.rungs[multiple] = Trainee(
                    group[0].longer(multiple), group, baseline.folders
                )

    def pending(self) -> list[PlannedRun]:
        """The runs that the policy is waiting for. None are left when the study is over."""
        wanted = next(self.wanted, [])
        runs = (each.runs[trial] for each, trial in wanted if isinstance(each, Trainee))
        return list({run.path: run for run in runs}.values())

    def compared_runs(self) -> list[PlannedRun]:
        """Those that finished with a loss."""
        return [
            each.runs[each.search.chosen[seed]]
            for trainees in self.trainees
            for each in trainees
            for seed in each.outcome().scored
        ]

    def left(self, at_most: bool = False) -> list[tuple[Entry, int]]:
        """About how many runs each entry needs to finish its stage, or else to reach the last."""
        return [
            (each.source, each.runs_left(len(self.plan.seeds if more else trainee.seeds)))
            for contest, trainees in zip(self.contests, self.trainees, strict=True)
            for more in [at_most and not contest.is_over]
            for trainee in trainees
            for each in (trainee, *trainee.rungs.values())
        ]

    def work_left(self) -> dict[str, Any]:
        now, most = self.left(), self.left(at_most=True)
        return {
            "runs": sum(runs for _, runs in now),
            "seconds": self.plan.timing.estimate(now),
            "most_runs": sum(runs for _, runs in most),
            "most_seconds": self.plan.timing.estimate(most),
        }

    def looks_taken(self) -> dict[str, dict[int, float]]:
        taken = dict(self._earlier_looks)
        for name, contest in zip(self._names, self.contests, strict=True):
            taken[name] = taken.get(name, {}) | contest.looks.up_to(contest.looked_at).shares
        return taken

    def _affords(self, group: Group, seeds: list[int]) -> bool:
        """By estimates and not by the clock, so that a second attempt stops where the first did."""
        plan = self.plan
        if not plan.budget_seconds:
            return True
        own, whole = (
            plan.timing.work([(each, 1) for entry in part for each in with_rungs(entry)])
            for part in (group, plan.entries)
        )
        counts = zip(group, seeds, strict=True)
        runs = [(each, expected_runs(each, n)) for entry, n in counts for each in with_rungs(entry)]
        return (
            plan.timing.work(runs) * whole / own + plan.timing.start_up(plan.entries)
            <= plan.budget_seconds
        )
