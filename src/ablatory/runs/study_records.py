"""`study.json`, and what has become of the runs that it names."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from statistics import mode
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ablatory.errors import InputError
from ablatory.files import checked, read_json
from ablatory.runs.folder import RunFolder
from ablatory.runs.records import FINISHED, Command, Number, Record, Run, Whole

STUDY_FORMAT_VERSION = 1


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
    run: RunPath


class Entry(Record):
    """One distinct model, on one dataset, at one size."""

    name: str
    aliases: list[str] = []
    data: str
    size: str | None = None
    params: Annotated[Whole, Field(gt=0)]
    ffn_hidden: Whole | None = None
    flops_per_token: Number | None = None
    steps: Whole
    settings: dict[str, Any] = {}
    cells: list[dict[str, Any]] = []
    tokenizer: str | None
    lr: Number | None = None
    tuning: list[Trial] = []
    tuned_value: float | None = None
    tuning_at_edge: bool = False
    runs: dict[str, RunPath]
    speed: Speed | None = None

    def is_called(self, name: str) -> bool:
        return name == self.name or name in self.aliases


class Study(Record):
    name: str
    command: Command = ""
    versions: dict[str, Any] = {}
    hardware: str = ""
    system: dict[str, Any] = {}
    spec: dict[str, Any] = {}
    baseline: str
    margin: Number
    match: Literal["params", "none"]
    equal: Literal["tokens", "flops", "time"]
    seeds: list[int] = Field(min_length=1)
    tuned_key: str | None = None
    factors: list[str] = []
    notes: list[str] = []
    entries: list[Entry] = Field(min_length=1)

    def groups(self) -> list[list[Entry]]:
        """The entries that are compared with each other: those of one dataset and size."""
        groups: dict[tuple[str, str | None], list[Entry]] = {}
        for entry in self.entries:
            groups.setdefault((entry.data, entry.size), []).append(entry)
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
    trials: list[tuple[float, Run]]
    """The finished tuning runs, each with the value that it tried."""


def read_outcome(folder: Path, entry: Entry, seeds: list[int]) -> Outcome:
    def finished(path: str | None) -> Run | None:
        if path is None or not RunFolder(folder / path).exists():
            return None
        run = RunFolder(folder / path).record()
        return run if run.status in FINISHED else None

    runs = {seed: run for seed in seeds if (run := finished(entry.runs.get(str(seed))))}
    # A run from another study would be paired with runs that it has nothing in common with.
    kinds = {seed: (run.data.fingerprint, run.params, run.steps) for seed, run in runs.items()}
    usual = mode(kinds.values()) if kinds else None
    for seed, kind in kinds.items():
        if kind != usual:
            raise InputError(
                f"{folder / entry.runs[str(seed)] / 'run.json'} gives its data, parameters and "
                f"steps as {kind}, and the other seeds have {usual}. Restore it from a copy, or "
                "move that run's folder away and repeat the `study` command."
            )
    return Outcome(
        entry,
        scored={seed: run for seed, run in runs.items() if run.scored},
        diverged={seed: run for seed, run in runs.items() if run.diverged},
        pending=[seed for seed in seeds if seed not in runs],
        trials=[(trial.value, run) for trial in entry.tuning if (run := finished(trial.run))],
    )
