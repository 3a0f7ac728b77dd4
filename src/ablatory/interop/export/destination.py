"""An export appears whole or not at all, and never in place of someone's work."""

import filecmp
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ablatory.errors import InputError
from ablatory.files import atomic, read_json, remove, require_own_folder, sole_writer, writing

MARKER = "ablatory_version"  # a key of config.json


def check_destination(path: Path, format: str) -> None:
    """Refuse a path that holds anything but an earlier export in this format."""
    if format == "hf":
        require_own_folder(path, "config.json", "Hugging Face export")
        config = path / "config.json"
        if config.exists() and MARKER not in read_json(config):
            raise InputError(
                f"{path} holds a model that ablatory did not export, and was left as it is. "
                "Give --out a new or empty folder."
            )
    elif path.is_dir():
        raise InputError(f"{path} is a folder. Give --out a file, such as {path / 'model.gguf'}.")
    elif path.exists() and not (path.is_file() and _is_gguf_or_empty(path)):
        raise InputError(f"{path} is not a GGUF file, and was left as it is. Give another --out.")


def _is_gguf_or_empty(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"GGUF", b"")


@contextmanager
def destination(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path to write the file or folder to, and then put it in place."""
    with _workspace(path) as workspace:
        staged = workspace / "export"
        remove(staged)
        with atomic(staged) as scratch:
            yield scratch
        moves = {staged: path}
        if path.is_dir():  # it may be a git checkout, so only the export's own files are replaced
            moves = {file: path / file.name for file in sorted(staged.iterdir())}
        for new, old in moves.items():
            _require_no_loss(new, old, overwrite)
        for new, old in moves.items():
            new.replace(old)


@contextmanager
def _workspace(path: Path) -> Iterator[Path]:
    """One per destination, so two exports cannot mix, and what a killed one left is cleared."""
    folder = (path if path.is_dir() else path.parent) / f".{path.name}.partial"
    with writing(path), sole_writer(folder):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _require_no_loss(new: Path, old: Path, overwrite: bool) -> None:
    if overwrite or not old.exists() or not old.stat().st_size:
        return
    if not filecmp.cmp(new, old, shallow=False):
        raise InputError(
            f"{old} exists and differs from this export. Nothing was changed. "
            "Give another --out, or add --overwrite."
        )
