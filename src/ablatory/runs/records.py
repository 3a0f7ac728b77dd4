"""`study.json` and `run.json`, checked as they are read so that damage cannot become a number."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from statistics import mode
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from ablatory.errors import InputError
from ablatory.files import damaged, read_json
from ablatory.privacy import command_without_folders
from ablatory.runs.folder import FINISHED, RunFolder

STUDY_FORMAT_VERSION = 1


def _inside_the_study(path: str) -> str:
    parsed = PureWindowsPath(path)  # splits at either kind of slash
    if parsed.anchor or ".." in parsed.parts:
        raise ValueError("should be a folder inside the study")
    return path


Number = Annotated[float, Field(ge=0, le=1e40)]
Whole = Annotated[int, Field(ge=0, le=10**30)]
Command = Annotated[str, AfterValidator(command_without_folders)]
RunPath = Annotated[str, AfterValidator(_inside_the_study)]


class Record(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False, defer_build=True)


class Sample(Record):
    prompt: str
    text: str


class DocumentLoss(Record):
    loss: Number | None
    tokens: Whole
    bytes: Whole


class RunData(Record):
    name: str
    fingerprint: str
    tokenizer: str | None
    train_tokens: Whole
    val_tokens: Whole


class Run(Record):
    status: Literal["running", "interrupted", "completed", "stopped_early", "diverged"]
    step: Whole
    steps: Whole
    params: Whole
    tokens_seen: Whole
    passes: Number
    train_loss: Number | None
    val_loss: Number | None
    val_bits_per_byte: Number | None = None
    best_val_loss: Number | None = None
    best_step: Whole | None = None
    val_sampled: bool = False
    val_documents: dict[str, DocumentLoss] = {}
    seconds: Number
    tokens_per_second: Number | None = None
    resumed_at: list[int] = []
    data: RunData
    versions: dict[str, Any] = {}
    hardware: str = ""
    command: Command = ""
    sample: Sample | None = None

    @property
    def diverged(self) -> bool:
        # JSON has no NaN, so a last evaluation that was not finite is stored as null.
        return self.status == "diverged" or (self.status in FINISHED and self.val_loss is None)

    @property
    def scored(self) -> bool:
        return self.status in FINISHED and not self.diverged

    @model_validator(mode="after")
    def _complete_means_complete(self) -> Self:
        if self.status == "completed" and self.step < self.steps:
            raise ValueError(f"it is marked completed at step {self.step} of {self.steps}")
        return self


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


RecordT = TypeVar("RecordT", bound=Record)


def _checked(kind: type[RecordT], content: dict[str, Any], path: Path) -> RecordT:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        cause = first["msg"].removeprefix("Value error, ")
        raise damaged(path, f"{where}: {cause}" if where else cause) from None


def read_study(folder: Path) -> Study:
    path = folder / "study.json"
    return _checked(Study, read_json(path, STUDY_FORMAT_VERSION), path)


def read_run(folder: Path) -> Run:
    return _checked(Run, RunFolder(folder).summary(), folder / "run.json")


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
        run = read_run(folder / path)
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
