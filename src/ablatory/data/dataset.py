"""A dataset folder, checked and opened for reading."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ablatory.data.info import read_info
from ablatory.data.nanogpt import read_vocabulary
from ablatory.data.tokenizer import Tokenizer
from ablatory.errors import InputError
from ablatory.files import damaged

INFO_NAME = "dataset.json"
SPLITS = ("train", "val")
_SCAN_BYTES = 2**22

Tokens = np.memmap[Any, np.dtype[Any]]


def dtype_for(vocab_size: int) -> str:
    return "uint16" if vocab_size <= 65_535 else "uint32"


def stored_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype(dtype).newbyteorder("<")


def fingerprint_tokens(folder: Path, dtype: str, vocab_size: int, tokenizer_id: str) -> str:
    """Hash both token files, checking on the way that a model could look up every id."""
    digest = hashlib.sha256(tokenizer_id.encode())
    for split in SPLITS:
        path = folder / f"{split}.bin"
        digest.update(f" {path.stat().st_size} ".encode())
        with path.open("rb") as file:
            while chunk := file.read(_SCAN_BYTES):
                digest.update(chunk)
                if (largest := np.frombuffer(chunk, stored_dtype(dtype)).max()) >= vocab_size:
                    raise damaged(path, f"it holds id {largest}, in a vocabulary of {vocab_size}")
    return digest.hexdigest()[:16]


def _map_tokens(path: Path, dtype: str, expected: int | None = None) -> Tokens:
    if not path.is_file():
        raise InputError(f"{path} is missing. Restore it, or prepare the dataset again.")
    size = path.stat().st_size
    count, leftover = divmod(size, stored_dtype(dtype).itemsize)
    if size == expected == 0 and path.stem == "val":  # nothing is held out; no map can be empty
        return np.empty(0, stored_dtype(dtype)).view(np.memmap)
    if leftover or not count:
        raise damaged(path, f"its {size:,} bytes are not a list of {dtype} ids")
    if expected is not None and count != expected:
        raise damaged(path, f"it holds {count:,} tokens, and {INFO_NAME} says {expected}")
    return np.memmap(path, stored_dtype(dtype), mode="r")


@dataclass(frozen=True, eq=False)
class Dataset:
    path: Path
    tokenizer: Tokenizer | None = field(repr=False)  # unknown for some nanoGPT folders
    train: Tokens = field(repr=False)
    val: Tokens = field(repr=False)
    info: dict[str, Any] = field(repr=False)

    @property
    def vocab_size(self) -> int:
        return int(self.info["vocab_size"])

    @property
    def fingerprint(self) -> str:
        return str(self.info["fingerprint"])

    @property
    def val_documents(self) -> list[tuple[str, int, int]]:
        """Each source file with the span of `val` that came from it."""
        return [
            (document["source"], *document["val_span"])
            for document in self.info["documents"]
            if document["val_span"]
        ]

    @staticmethod
    def is_dataset(path: str | Path) -> bool:
        """Whether `path` is meant as a dataset, damaged or not, rather than as documents."""
        folder = Path(path)
        if (folder / INFO_NAME).is_file() and (folder / "corpus.jsonl").is_file():
            return True
        return any((folder / f"{split}.bin").is_file() for split in SPLITS)

    @classmethod
    def open(cls, path: str | Path) -> "Dataset":
        folder = Path(path)
        if not cls.is_dataset(folder):
            raise InputError(
                f"{folder} is not a dataset. Make one with: ablatory prepare DOCS --out DIR"
            )
        if not (folder / INFO_NAME).exists():
            return cls._open_nanogpt(folder)
        info = read_info(folder / INFO_NAME)
        tokenizer = Tokenizer.load(folder / "tokenizer.json")
        dtype, vocab_size = info["dtype"], tokenizer.vocab_size
        if vocab_size != info["vocab_size"]:
            raise damaged(folder, f"tokenizer.json and {INFO_NAME} differ on the vocabulary")
        train, val = (
            _map_tokens(folder / f"{split}.bin", dtype, info[f"{split}_tokens"]) for split in SPLITS
        )
        found = fingerprint_tokens(folder, dtype, vocab_size, tokenizer.fingerprint)
        if found != info["fingerprint"]:
            raise damaged(folder, "its tokens or its tokenizer changed after it was prepared")
        return cls(folder, tokenizer, train, val, info)

    @classmethod
    def _open_nanogpt(cls, folder: Path) -> "Dataset":
        train, val = (_map_tokens(folder / f"{split}.bin", "uint16") for split in SPLITS)
        tokenizer, vocab_size = read_vocabulary(folder)
        # Whether GPT-2's tokenizer could be downloaded must not change the data's identity.
        tokenizer_id = tokenizer.fingerprint if tokenizer and tokenizer.kind == "char" else ""
        info = {
            "vocab_size": vocab_size,
            "dtype": "uint16",
            "train_tokens": len(train),
            "val_tokens": len(val),
            "fingerprint": fingerprint_tokens(folder, "uint16", vocab_size, tokenizer_id),
            "documents": [],
        }
        return cls(folder, tokenizer, train, val, info)
