"""Files that are whole or absent, and output folders that have one owner and one writer."""

import errno
import hashlib
import json
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ablatory.errors import InputError

if TYPE_CHECKING:
    from pydantic import BaseModel

Schema = TypeVar("Schema", bound="BaseModel")

LOCK_NAME = ".lock"
_PARTIAL = ".partial"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # with more to choose from, real books are misread
_CLUTTER = {LOCK_NAME, ".DS_Store", "Thumbs.db", "desktop.ini"}
_REMEDIES = {
    "run.json": "delete that one file and repeat the `train` or `study` command, which rebuilds it "
    "from the last checkpoint",
    "study.json": "delete that one file and repeat the `study` command. Finished runs are used "
    "again, unless --budget or equal=time now gives them another length",
    "measures.json": "delete that one file and repeat the `study` command, which scores it again",
    "metrics.jsonl": "delete that one file, which loses only the run's curves",
}


def user_path(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on a name such as "~x")


def cache_file(kind: str, key: object) -> Path:
    """Where this machine keeps what it has found out about `key`."""
    caches = user_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    folder = user_path(os.environ.get("ABLATORY_CACHE") or caches / "ablatory") / kind
    return folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]}.json"


def guess_encoding(sample: bytes) -> str | None:
    from charset_normalizer import from_bytes

    matches = from_bytes(sample, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    # Not `best()`, which takes valid UTF-8 with a few symbols in it for Windows-1252.
    found = max(matches, key=lambda match: match.multi_byte_usage, default=None)
    return found.encoding.replace("_", "-") if found else None


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _flush_names(folder: Path) -> None:
    """Make a rename survive a power cut, on the systems that can open a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in a system error. A full disk names no file, and a scratch file is no help."""
    try:
        yield
    except OSError as error:
        if _PARTIAL in str(error.filename) or (error.errno in _NO_ROOM and not error.filename):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


@contextmanager
def atomic(path: Path, shared: bool = False) -> Iterator[Path]:
    """Yield a scratch path for a file or a new folder, and move it to `path` on success.

    A sole writer always uses one scratch path, and so clears what a killed one left there.
    Each writer of a `shared` file has its own, and the last to finish wins.
    """
    writer = f".{os.urandom(4).hex()}" if shared else ""
    scratch = path.with_name(f".{path.name}{writer}{_PARTIAL}")
    with writing(path):
        remove(scratch)
        try:
            yield scratch
            if path.parent.name.endswith(_PARTIAL):  # flushed later, with the folder that it is in
                scratch.replace(path)
                return
            for file in scratch.rglob("*") if scratch.is_dir() else [scratch]:
                if file.is_file():
                    with file.open("r+b") as written:
                        os.fsync(written.fileno())
            scratch.replace(path)
            _flush_names(path.parent)
        finally:
            remove(scratch)


def write_text(path: Path, text: str) -> None:
    with atomic(path, shared=True) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def _finite(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return value


def to_json(value: Any, indent: int | None = 2) -> str:
    """Strict JSON: NaN and infinity, which other parsers reject, become null."""
    return json.dumps(_finite(value), indent=indent)


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value) + "\n")


def read_json(path: Path, newest_format: int | None = None) -> dict[str, Any]:
    """Read a stored JSON object, refusing a `format_version` above `newest_format`."""
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Check the path, or restore the file.") from None
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
    if not isinstance(value, dict):
        raise damaged(path, "it holds no JSON object")
    if newest_format is not None:
        version = value.get("format_version")
        if not isinstance(version, int):
            raise damaged(path, "it has no format_version")
        if version > newest_format:
            raise InputError(
                f"{path} has format version {version}, and this ablatory reads up to "
                f"{newest_format}. Upgrade ablatory."
            )
    return value


def checked(schema: type[Schema], content: Any, path: Path, strict: bool | None = None) -> Schema:
    """What was read from `path`, checked so that damage cannot become a number."""
    from pydantic import ValidationError

    try:
        return schema.model_validate(content, strict=strict)
    except ValidationError as error:
        first = error.errors()[0]
        where, cause = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        raise damaged(path, f"{where}: {cause}" if where else cause) from None


def damaged(path: Path, cause: object) -> InputError:
    remedy = _REMEDIES.get(path.name, "make it again")
    return InputError(f"{path} is damaged ({cause}). Restore it from a copy, or {remedy}.")


def require_own_folder(folder: Path, marker: str, kind: str) -> None:
    """Refuse an output folder unless it is new, empty, or holds the file that marks a `kind`."""
    if not folder.exists() or (folder / marker).is_file():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a new or empty folder.")
    others = sorted(
        entry.name
        for entry in folder.iterdir()
        if entry.name not in _CLUTTER and not entry.name.endswith(_PARTIAL)
    )
    if others:
        raise InputError(
            f"{folder} holds something other than a {kind} ({others[0]}), and was left as it is. "
            "Give --out a new or empty folder."
        )


@contextmanager
def sole_writer(folder: Path, wait_seconds: float = 0) -> Iterator[None]:
    """Create and lock a folder. The system frees the lock if the process dies."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK_NAME)
    try:
        lock.acquire(timeout=wait_seconds)
    except Timeout:
        raise InputError(
            f"Another process is writing to {folder}. Wait for it, or give another --out."
        ) from None
    try:
        with writing(folder):
            yield
    finally:
        lock.release()


@contextmanager
def output_folder(folder: Path, kind: str, wait_seconds: float = 0) -> Iterator[None]:
    """Claim a folder for a run or a study, whose `KIND.json` may be written much later."""
    claim = folder / f".{kind}"
    if not claim.is_file():
        require_own_folder(folder, f"{kind}.json", kind)
    is_new = not folder.exists()
    with sole_writer(folder, wait_seconds):
        claim.touch()
        try:
            yield
        except InputError:
            if is_new and all(path.name[0] == "." for path in folder.rglob("*") if path.is_file()):
                shutil.rmtree(folder, ignore_errors=True)
            raise
