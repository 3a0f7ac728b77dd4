"""Checkpoints: safetensors and JSON, written aside and then named in an index.

checkpoints/index.json      which folders are the latest, the best, and the one from midway
checkpoints/step-000120/    model.safetensors, optimizer.safetensors, state.json,
                            config.yaml, tokenizer.json
"""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Literal, get_args

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ablatory.config.schema import RunConfig
from ablatory.data.tokenizer import Tokenizer
from ablatory.errors import AblatoryError, InputError
from ablatory.files import atomic, damaged, read_json, remove, write_json
from ablatory.runs.folder import FORMAT_VERSION, read_config, write_config

Which = Literal["best", "latest", "midway"]
_NAME = re.compile(r"step-\d+")
# A checkpoint, whole or half written. A copy under another name is the user's.
_OWN = re.compile(rf"{_NAME.pattern}|\.{_NAME.pattern}\.partial")


@dataclass(frozen=True)
class Checkpoint:
    """A folder that holds all that a model needs, wherever it is moved."""

    path: Path

    def state(self) -> dict[str, Any]:
        return read_json(self.path / "state.json", FORMAT_VERSION)

    def config(self) -> RunConfig:
        self.state()  # refuses a newer format first
        return read_config(self.path)

    def tokenizer(self) -> Tokenizer | None:
        file = self.path / "tokenizer.json"
        if not file.exists():
            return None
        tokenizer = Tokenizer.load(file)
        if self.state().get("tokenizer_digest") not in (None, _digest(file)):
            raise damaged(file, "the weights beside it were trained with another tokenizer")
        return tokenizer

    def verify(self, kind: Literal["model", "optimizer"] = "model") -> None:
        """Refuse tensors that have changed on disk. Version 0.1 stored no checksums."""
        file, checksums = self.path / f"{kind}.safetensors", self.state().get("checksums")
        if not file.is_file():
            raise damaged(file, "it is missing")
        if isinstance(checksums, dict) and checksums.get(kind) != _checksum(file):
            raise damaged(file, "its checksum is not the one in state.json")

    def tensors(self, kind: Literal["model", "optimizer"]) -> dict[str, Tensor]:
        self.verify(kind)
        file = self.path / f"{kind}.safetensors"
        try:
            # Copied, so that the file can be replaced while the tensors live.
            return {name: tensor.clone() for name, tensor in load_file(file).items()}
        except (SafetensorError, FileNotFoundError) as error:
            raise damaged(file, error) from None


def _checksum(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _digest(file: Path) -> str:
    """Of a JSON file's content, so that neither its layout nor a library's version matters."""
    return hashlib.sha256(json.dumps(read_json(file), sort_keys=True).encode()).hexdigest()[:16]


def checkpoint_name(step: int) -> str:
    return f"step-{step:06d}"


def _index(run: Path) -> dict[str, str]:
    file = run / "checkpoints" / "index.json"
    if not file.exists():
        return {}
    index = read_json(file, FORMAT_VERSION)
    names = {key: str(name) for key, name in index.items() if key in get_args(Which)}
    if "latest" not in names or not all(map(_NAME.fullmatch, names.values())):
        raise damaged(file, "it names no checkpoint")
    return names


def find_checkpoint(run: Path, which: Which) -> Checkpoint | None:
    """Where there is no such checkpoint yet, the latest stands in."""
    index = _index(run)
    return Checkpoint(run / "checkpoints" / index.get(which, index["latest"])) if index else None


def open_checkpoint(path: Path, which: Which = "best") -> Checkpoint:
    """The checkpoint at `path`, or the one that the run folder at `path` names."""
    if (path / "state.json").exists():
        return Checkpoint(path)
    if checkpoint := find_checkpoint(path, which):
        return checkpoint
    raise InputError(f"{path} holds no checkpoint. Let the run train until it has saved one.")


def go_back(run: Path, checkpoint: Checkpoint) -> list[Path]:
    """Make `checkpoint` the latest. Later ones are set aside for the user, and returned."""
    folder, index, step = run / "checkpoints", _index(run), checkpoint.state()["step"]
    later = sorted({name for name in index.values() if int(name.split("-")[1]) > step})
    copies = []
    for name in later:
        free = (folder / f"earlier{f'-{n}' * (n > 1)}-{name}" for n in count(1))
        copies.append(next(path for path in free if not path.exists()))
        with atomic(copies[-1]) as scratch:
            shutil.copytree(folder / name, scratch)
    index = {role: name for role, name in index.items() if name not in later}
    index["latest"] = checkpoint.path.name
    write_json(folder / "index.json", {"format_version": FORMAT_VERSION, **index})
    return copies


def has_best(run: Path) -> bool:
    return "best" in _index(run)


def save_checkpoint(
    run: Path,
    config: RunConfig,
    tokenizer: Tokenizer | None,
    tensors: Mapping[str, dict[str, Tensor]],
    state: dict[str, Any],
    is_best: bool,
    is_midway: bool = False,
) -> None:
    """A kill or a full disk at any point leaves the index naming whole checkpoints."""
    folder, name = run / "checkpoints", checkpoint_name(state["step"])
    folder.mkdir(exist_ok=True)
    index = _index(run)
    if name not in index.values():
        remove(folder / name)
        with atomic(folder / name) as scratch:
            scratch.mkdir()
            for kind, group in tensors.items():
                try:
                    save_file(group, scratch / f"{kind}.safetensors")
                except SafetensorError as error:
                    raise AblatoryError(
                        f"Could not save a checkpoint in {folder} ({error}). Earlier ones are "
                        "intact. Free some space, and the run can continue."
                    ) from None
            checksums = {kind: _checksum(scratch / f"{kind}.safetensors") for kind in tensors}
            state = state | {"checksums": checksums}
            if tokenizer:
                tokenizer.save(scratch / "tokenizer.json")
                state = state | {"tokenizer_digest": _digest(scratch / "tokenizer.json")}
            write_json(scratch / "state.json", {"format_version": FORMAT_VERSION, **state})
            for kind in tensors:  # safetensors lets only the owner read its files
                shutil.copymode(scratch / "state.json", scratch / f"{kind}.safetensors")
            write_config(scratch, config)
    roles = {"latest": True, "best": is_best, "midway": is_midway}
    index |= {role: name for role, holds in roles.items() if holds}
    write_json(folder / "index.json", {"format_version": FORMAT_VERSION, **index})
    for old in folder.iterdir():
        if _OWN.fullmatch(old.name) and old.name not in index.values():
            remove(old)
