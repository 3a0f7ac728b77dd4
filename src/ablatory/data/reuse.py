"""Whether a dataset folder already holds what `prepare` was asked for."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ablatory import __version__
from ablatory.console import say, warn
from ablatory.corpus.discover import Source
from ablatory.data.dataset import INFO_NAME, Dataset
from ablatory.errors import InputError

_FIRST_VERSION = "0.1.0"  # which did not name itself


def recipe(
    sources: list[Source],
    options: dict[str, Any],
    version: str = __version__,
    read_as: Mapping[str, str | None] | None = None,
) -> str:
    """A hash of everything that decides the result. Contents count; dates and places do not."""
    digest = hashlib.sha256(json.dumps([version, options]).encode())
    files = [(*file, one.format and one.format.name) for one in sources for file in one.files()]
    for name, path, format in sorted(files):
        format = (read_as or {}).get(name, format)
        digest.update(json.dumps([name, format]).encode())
        if format and os.path.isfile(path):  # noqa: PTH113 (never raises)
            with suppress(OSError), path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def reusable(
    out: Path, sources: list[Source], options: dict[str, Any], password: str | None
) -> Dataset | None:
    """Also what another version made of the same files: runs can continue only on those tokens."""
    if not (out / INFO_NAME).exists():
        return None
    with suppress(InputError):
        dataset = Dataset.open(out)
        documents, version = dataset.info["documents"], dataset.info.get("ablatory")
        read_as = {document["source"]: document["format"] for document in documents}
        same = dataset.info.get("recipe") == recipe(
            sources, options, version or _FIRST_VERSION, read_as
        )
        # Not even a hash of the password is stored, so any password may be a new one.
        may_unlock = password and any("--password" in (one["reason"] or "") for one in documents)
        if same and not may_unlock:
            whole = _corpus_is_whole(dataset)
            if version != __version__ and (whole or _is_part_of_results(out)):
                warn(
                    f"{out} was prepared by ablatory {version or _FIRST_VERSION} and is kept, so "
                    "that runs on it can continue. To read the documents anew, give a new --out."
                )
                return dataset
            if whole:
                return dataset
    say(f"Preparing {out} again: its files, the documents or the options have changed.")
    return None


def _is_part_of_results(out: Path) -> bool:
    return any((up / mark).exists() for up in out.parents[:2] for mark in (".run", ".study"))


def _corpus_is_whole(dataset: Dataset) -> bool:
    try:
        with (dataset.path / "corpus.jsonl").open("rb") as rows:
            size = sum(
                len(json.loads(row)["text"].encode()) if row[-1:] == b"\n" else 0 for row in rows
            )
        return bool(size == dataset.info["train_bytes"] + dataset.info["val_bytes"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False
