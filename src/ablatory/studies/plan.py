"""A study's plan: what each variant trains with, and where. Each step returns new entries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ablatory.analysis.worth import FIRST_RUNGS
from ablatory.config.code import freeze_code
from ablatory.config.schema import RunConfig, SystemConfig
from ablatory.config.study import Study
from ablatory.errors import InputError
from ablatory.evaluation.evals import Eval
from ablatory.files import write_text
from ablatory.studies.entries import Entry, Group, at_lengths, expand, without_twins
from ablatory.studies.fairness import (
    match,
    require_effects,
    require_independent_seeds,
    unused_keys,
    with_axes,
)
from ablatory.studies.jobs import Executor
from ablatory.studies.measuring import read_evals
from ablatory.studies.recall import recall_data, require_one_pass
from ablatory.studies.survey import Layout, choose_layout
from ablatory.studies.timing import Timing, expected_runs
from ablatory.training.request import Data
from ablatory.training.soundness import require_sound_parts

MOST_RUNS = 50_000
USUAL_SEEDS = 5  # what `seeds: auto` is expected to take, where that must be guessed


@dataclass(frozen=True)
class Plan:
    study: Study
    groups: list[Group]
    seeds: list[int]  # as many as there may be
    layout: Layout
    timing: Timing
    budget_seconds: float | None
    notes: list[str]
    copies: dict[str, str]  # of the user's code and evals, by the original, as paths in the study
    evals: dict[str, Eval]

    @cached_property
    def as_file(self) -> dict[str, Any]:
        unused = set.intersection(*map(unused_keys, self.entries))
        content = self.study.as_file(self.copies)
        return content | {
            "set": {k: v for k, v in content.get("set", {}).items() if k not in unused}
        }

    @property
    def entries(self) -> list[Entry]:
        return [entry for group in self.groups for entry in group]


def make_plan(
    study: Study,
    data: Sequence[Data],
    workspace: Path,
    executor: Executor,
    earlier: dict[str, Any],
    budget_seconds: float | None = None,
) -> Plan:
    """`earlier` is from an earlier attempt's `study.json`. Datasets are made in `workspace`."""
    groups = expand(study, data or recall_data(study, workspace), workspace)
    copies: dict[str, str] = {}

    def frozen(entry: Entry) -> Entry:
        """With a copy of the user's code, so that an edit cannot reach a study that is running."""
        changes = freeze_code(entry.config, workspace / "code")
        for key, copy in changes.items():
            inside = Path(copy).relative_to(workspace.absolute())
            copies[entry.request.settings[key]] = inside.as_posix()
        return entry.changed(changes)

    groups = [[with_axes(frozen(entry), study) for entry in group] for group in groups]
    require_effects([entry for group in groups for entry in group], study)
    groups = [without_twins(match(group, study)) for group in groups]
    rungs = FIRST_RUNGS if study.config.worth else ()
    groups = [own for group in groups for own in at_lengths(group, study.config.lengths, rungs)]

    evals = read_evals(study, [entry for group in groups for entry in group])
    for name, each in evals.items():  # so that the study's own file can repeat it
        copies[study.config.evals[name]] = copy = f"evals/{each.digest}.jsonl"
        (workspace / "evals").mkdir(exist_ok=True)
        write_text(workspace / copy, each.jsonl)

    seeds = study.seeds_from(groups[0][0].config.train.seed)
    for group in groups:
        require_independent_seeds(group, seeds)
    runs = sum(expected_runs(entry, len(seeds)) for group in groups for entry in group)
    if runs > MOST_RUNS:
        raise InputError(f"This study has {runs:,} runs. The limit is {MOST_RUNS:,}; split it.")
    usual = min(len(seeds), USUAL_SEEDS) if study.is_staged else len(seeds)

    groups, layout = _lay_out(groups, study, executor, earlier.get("system"), usual)
    if custom := [e.config for group in groups for e in group if e.config.user_code]:
        executor.call(_require_sound, custom)
    timing, notes = Timing(groups, layout, executor, earlier), list[str]()
    groups = [timing.equalised(group, study.config.equal) for group in groups]
    if study.config.pairs:
        require_one_pass(groups)
    if budget_seconds:
        groups, notes = timing.fitted(groups, budget_seconds, usual)
    return Plan(study, groups, seeds, layout, timing, budget_seconds, notes, copies, evals)


def _require_sound(configs: Sequence[RunConfig]) -> None:
    for config in configs:
        require_sound_parts(config)


def _lay_out(
    groups: list[Group], study: Study, executor: Executor, earlier: SystemConfig | None, seeds: int
) -> tuple[list[Group], Layout]:
    """Each `auto` is decided once for all variants, so that none is favoured."""
    asked, entries = study.config, [entry for group in groups for entry in group]
    runs = [expected_runs(entry, seeds) for entry in entries]
    # Speeds are measured uncompiled, so equal times hold only for runs that are not.
    sharing = 0 if asked.equal == "time" else min(runs)
    configs, most_workers = (
        [entry.config for entry in entries],
        min(executor.most_workers, sum(runs)),
    )
    layout = executor.call(choose_layout, configs, earlier, most_workers, sharing)
    smallest: dict[Any, int] = {}
    for entry, fitting in zip(entries, layout.micro_batches, strict=True):
        smallest[entry.batch_shape] = min(fitting, smallest.get(entry.batch_shape, fitting))

    def placed(entry: Entry) -> Entry:
        chosen = {f"system.{key}": value for key, value in layout.system}
        chosen["train.micro_batch"] = smallest[entry.batch_shape]
        settings = entry.config.settings()
        return entry.changed(
            {key: value for key, value in chosen.items() if settings[key] == "auto"}
        )

    typed = {k: v for k, v in (("workers", asked.workers), ("group", asked.group)) if v != "auto"}
    return [list(map(placed, group)) for group in groups], replace(layout, **typed)  # type: ignore[arg-type]
