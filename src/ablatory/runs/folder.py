"""A run folder's records: its configuration, summary and metrics."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from ablatory.config.code import store_code
from ablatory.config.loading import flatten, to_config
from ablatory.config.schema import RunConfig
from ablatory.config.yaml_files import read_yaml
from ablatory.errors import InputError
from ablatory.files import (
    checked,
    damaged,
    read_json,
    to_json,
    write_json,
    write_text,
    writing,
)
from ablatory.runs.records import FINISHED, Run

if TYPE_CHECKING:
    from ablatory.data.tokenizer import Tokenizer

FORMAT_VERSION = 2
HISTORY = ("resumed_at", "steps_raised")


def write_config(folder: Path, config: RunConfig) -> None:
    """Write `config.yaml`, and a copy of any user's code beside it so that the folder can move."""
    content = config.model_dump(mode="json", exclude_none=True)
    for key, copy in store_code(config, folder).items():
        section, name = key.split(".")
        content[section][name] = Path(copy).relative_to(folder.absolute()).as_posix()
    write_text(folder / "config.yaml", yaml.safe_dump(content, sort_keys=False))


def read_config(folder: Path) -> RunConfig:
    path = folder / "config.yaml"
    try:
        config = to_config(flatten(read_yaml(path), folder))
    except InputError as error:
        raise damaged(path, str(error).rstrip(".")) from None
    if not (config.train.steps and config.model.vocab_size):
        raise damaged(path, "it lacks train.steps or model.vocab_size")
    return config


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    def config(self) -> RunConfig:
        return read_config(self.path)

    def summary(self) -> dict[str, Any]:
        if not self.exists() and (self.path / "checkpoints").is_dir():
            # All that resuming needs is in the checkpoint, and it writes run.json anew.
            return {"status": "interrupted", "step": None, "steps": self.config().steps}
        summary = read_json(self.path / "run.json", FORMAT_VERSION)
        checked(Run, summary, self.path / "run.json")
        return summary

    def record(self) -> Run:
        file = self.path / "run.json"
        return checked(Run, read_json(file, FORMAT_VERSION), file)

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_json(self.path / "run.json", {"format_version": FORMAT_VERSION, **summary})

    def finished(self) -> Run | None:
        """The run's record, if it has ended."""
        record = self.record() if self.exists() else None
        return record if record and record.status in FINISHED else None

    def require_same_data(self, fingerprint: str, tokenizer: "Tokenizer | None") -> None:
        if not self.exists():
            self._require_same_tokenizer(tokenizer)
            return
        before, own = self.summary()["data"], self.path / "data"
        if before["fingerprint"] != fingerprint:
            same = tokenizer and tokenizer.fingerprint == before.get("tokenizer")
            raise InputError(
                f"{self.path} was trained on other data{'' if same else ', from another tokenizer'}"
                f" (fingerprint {before['fingerprint']}, now {fingerprint}). Give "
                f"{f'--data {own}' if own.is_dir() else 'the same --data'}, or a new --out."
            )

    def _require_same_tokenizer(self, tokenizer: "Tokenizer | None") -> None:
        """Without run.json, the tokenizer is all that is known of the run's data."""
        file = self.path / "tokenizer.json"
        if (
            tokenizer
            and file.exists()
            and tokenizer.load(file).fingerprint != tokenizer.fingerprint
        ):
            raise InputError(
                f"{self.path} was trained on other data, from another tokenizer. Give the same "
                "--data, or a new --out."
            )

    def metrics(self) -> list[dict[str, Any]]:
        path = self.path / "metrics.jsonl"
        # What follows the last line end is a row that a kill cut short.
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        try:
            rows = [json.loads(line) for line in lines if line.strip()]
            return [row for row in rows if row["step"] > 0]
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(path, error) from None

    def append_metrics(self, rows: Iterable[dict[str, Any]]) -> None:
        path = self.path / "metrics.jsonl"
        with writing(path), path.open("a", encoding="utf-8", newline="") as file:
            file.write(_lines(rows))

    def drop_metrics_after(self, step: int) -> None:
        kept = (row for row in self.metrics() if row["step"] <= step)
        write_text(self.path / "metrics.jsonl", _lines(kept))


def _lines(rows: Iterable[dict[str, Any]]) -> str:
    return "".join(to_json(row, indent=None) + "\n" for row in rows)
