"""`study.json`, and what has become of the runs that it names."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path, PureWindowsPath
from statistics import fmean, mode
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from ablatory.errors import InputError
from ablatory.files import checked, read_json
from ablatory.runs.curves import read_curves
from ablatory.runs.folder import RunFolder
from ablatory.runs.measures import Measures, read_measures
from ablatory.runs.records import Command, Number, Record, Run, Whole

STUDY_FORMAT_VERSION = 2


def _inside_the_study(path: str) -> str:
    parsed = PureWindowsPath(path)  # splits at either kind of slash
    if parsed.anchor or ".." in parsed.parts:
        raise ValueError("should be a folder inside the study")
    return path


RunPath = Annotated[str, AfterValidator(_inside_the_study)]


class Speed(Record):
    tokens_per_second: Number | None = None
    peak_memory_bytes: Number | None = None


class Trial(Record):
    value: Number
    """Of the first tuned key."""
    values: dict[str, Number] = {}
    seed: int | None = None
    run: RunPath


class Look(Record):
    seeds: Whole
    share: Annotated[float, Field(gt=0, le=1)]


class Change(Record):
    key: str
    before: Any
    after: Any


class Entry(Record):
    """One distinct model, on one dataset, at one size and length."""

    name: str
    aliases: list[str] = []
    data: str
    size: str | None = None
    length: Annotated[Number, Field(gt=0)] = 1
    params: Annotated[Whole, Field(gt=0)]
    matched_params: Annotated[Whole, Field(gt=0)] | None = None
    """The count that the study matches, where that is not all parameters."""
    ffn_hidden: Whole | None = None
    flops_per_token: Number | None = None
    steps: Whole
    settings: dict[str, Any] = {}
    matched: list[Change] = []
    """What was changed to give it the baseline's size."""
    unasked: list[Change] = []
    """Where else it differs from the baseline, though its own settings do not say so."""
    cells: list[dict[str, Any]] = []
    tokenizer: str | None
    lr: Number | None = None
    tuning: list[Trial] = []
    tuned: dict[str, Number] = {}
    tuned_value: float | None = None
    tuning_at_edge: bool = False
    seeds: list[int] | None = None
    """Those that it has been given so far. Unset: all of the study's."""
    seed_offset: Whole = 0
    looks: list[Look] = []
    """The numbers of seeds at which its group is judged, each with its share of the error."""
    runs: dict[str, RunPath]
    """For each seed, the run that is compared."""
    speed: Speed | None = None
    rungs: list["Entry"] = []
    """A baseline at other lengths, from which `worth` is read."""

    def is_called(self, name: str) -> bool:
        return name == self.name or name in self.aliases


class Eval(Record):
    kind: Literal["text", "pairs", "choices"]
    digest: str
    """Of its content. Each run's scores are stored under it."""


class Study(Record):
    name: str
    command: Command = ""
    versions: dict[str, Any] = {}
    hardware: str = ""
    system: dict[str, Any] = {}
    spec: dict[str, Any] = {}
    baseline: str
    margin: Number
    match: Literal["params", "active", "non_embedding", "none"]
    equal: Literal["tokens", "flops", "time"]
    seeds: list[int] = Field(min_length=1)
    staged: bool = False
    tuned_key: str | None = None
    tuned_keys: list[str] = []
    factors: list[str] = []
    notes: list[str] = []
    evals: dict[str, Eval] = {}
    entries: list[Entry] = Field(min_length=1)

    def groups(self) -> list[list[Entry]]:
        """The entries that are compared with each other: those of one dataset, size and length."""
        groups: dict[tuple[str, str | None, float], list[Entry]] = {}
        for entry in self.entries:
            groups.setdefault((entry.data, entry.size, entry.length), []).append(entry)
        return list(groups.values())

    @model_validator(mode="after")
    def _comparisons_are_sound(self) -> Self:
        _require_distinct("seed", self.seeds)
        for group in self.groups():
            _require_distinct("variant", [entry.name for entry in group])
            if sum(entry.is_called(self.baseline) for entry in group) != 1:
                raise ValueError(f"{group[0].data!r} needs one variant called {self.baseline!r}")
            for entry in group:
                _require_distinct("run", list(entry.runs.values()))
                if any(cell.keys() != set(self.factors) for cell in entry.cells if cell):
                    raise ValueError(f"the cells of {entry.name!r} do not match the factors")
        return self


def _require_distinct(kind: str, values: list[Any]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"the {kind} {value!r} is listed twice")


def read_study(folder: Path) -> Study:
    path = folder / "study.json"
    return checked(Study, read_json(path, STUDY_FORMAT_VERSION), path)


@dataclass(frozen=True)
class Outcome:
    """What has become of an entry's runs so far."""

    entry: Entry
    scored: dict[int, Run]
    diverged: dict[int, Run]
    pending: list[int]
    trials: list[tuple[Trial, Run]]
    """The tuning runs that have finished."""
    measures: dict[int, Measures] = field(default_factory=dict)
    rungs: Sequence["Outcome"] = ()
    late_gain: Callable[[], float | None] = lambda: None
    """The nats that the second half of training gained, which is about what a doubling gains."""

    @classmethod
    def of(
        cls, entry: Entry, runs: Mapping[int, Run | None], trials: Iterable[tuple[Trial, Run]] = ()
    ) -> Self:
        return cls(
            entry,
            scored={seed: run for seed, run in runs.items() if run and run.scored},
            diverged={seed: run for seed, run in runs.items() if run and run.diverged},
            pending=[seed for seed, run in runs.items() if not run],
            trials=list(trials),
        )


def read_outcome(folder: Path, entry: Entry, seeds: list[int]) -> Outcome:
    @cache
    def finished(path: str | None) -> Run | None:
        return None if path is None else RunFolder(folder / path).finished()

    runs = {seed: finished(entry.runs.get(str(seed))) for seed in entry.seeds or seeds}
    _require_own_runs(folder, entry, {seed: run for seed, run in runs.items() if run})
    trials = ((trial, run) for trial in entry.tuning if (run := finished(trial.run)))
    outcome = Outcome.of(entry, runs, trials)
    paths = {seed: folder / entry.runs[str(seed)] for seed in outcome.scored}
    return replace(
        outcome,
        measures={seed: own for seed, path in paths.items() if (own := read_measures(path))},
        rungs=[read_outcome(folder, rung, seeds) for rung in entry.rungs],
        late_gain=partial(_late_gain, list(paths.values())[:3]),
    )


def _late_gain(runs: list[Path]) -> float | None:
    gains = []
    for run in runs:
        sampled, whole = read_curves(run, "curve_loss", "val_loss")
        curve = sampled or whole
        if curve and curve[0][0] <= curve[-1][0] / 2:
            steps, losses = zip(*curve, strict=True)
            gains.append(np.interp(steps[-1] / 2, steps, losses) - losses[-1])
    return fmean(gains) if gains and fmean(gains) > 0 else None


def _require_own_runs(folder: Path, entry: Entry, runs: dict[int, Run]) -> None:
    """A record from another study, or from another seed, would count as what it is not."""
    kinds = {seed: (run.data.fingerprint, run.params, run.steps) for seed, run in runs.items()}
    usual, first_seeds = mode(kinds.values()) if kinds else None, dict[str, int]()
    for seed, run in runs.items():
        twin = first_seeds.setdefault(run.model_dump_json(), seed)
        if kinds[seed] != usual:
            fault = (
                f"gives its data, parameters and steps as {kinds[seed]}, and the other seeds "
                f"have {usual}"
            )
        elif run.seed not in (None, seed + entry.seed_offset):
            fault = f"is the record of another seed ({run.seed})"
        elif twin != seed:
            fault = f"is a copy of the record of seed {twin}, or that is a copy of it"
        else:
            continue
        raise InputError(
            f"{folder / entry.runs[str(seed)] / 'run.json'} {fault}. Restore it from a copy, or "
            "move that run's folder away and repeat the `study` command."
        )
