"""`lab.json`: a lab's rules, its champion and its ledger."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from ablatory.files import checked, read_json
from ablatory.runs.records import Record, Whole

LAB_FORMAT_VERSION = 1


class Finding(Record):
    """A difference in held-out loss, in nats. Below zero is a gain."""

    verdict: Literal["better", "worse", "same", "unclear"] = "unclear"
    delta: float | None = None
    ci: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    seeds: Whole = 0
    runs: Whole = 0
    """How many runs it trained."""


class Try(Finding):
    number: Whole
    name: str
    changes: dict[str, Any]
    decision: Literal["keep", "discard"]
    reason: str
    judged: bool = False
    """Whether it passed the screen, and was judged on fresh seeds."""
    identity: str | None = None
    """Of the champion and the challenger. A try that failed has none, and can be repeated."""


class Confirmation(Finding):
    after_try: Whole
    kept: Whole


class Model(Record):
    settings: dict[str, Any]
    """Run settings with the matched size and the tuned values. Code is relative to the lab."""
    idle: list[str]
    """The keys of `settings` that have no effect on this model, and may have on a later one."""
    tune: dict[str, list[int | float]]
    sources: dict[str, str]
    """The user's own files, of which `settings` names copies."""
    params: Whole


class Lab(Record):
    format_version: int = LAB_FORMAT_VERSION
    asked: str
    """A digest of what `lab start` was given."""
    rules: dict[str, Any]
    """Study keys, such as `equal` and `margin`."""
    data: str
    data_name: str
    fingerprint: str
    start: Model
    champion: Model
    tries: list[Try] = []
    confirmations: list[Confirmation] = []

    @property
    def kept(self) -> int:
        return sum(each.decision == "keep" for each in self.tries)


def read_lab(folder: Path) -> Lab:
    return checked(Lab, read_json(folder / "lab.json", LAB_FORMAT_VERSION), folder / "lab.json")
