"""What a dataset.json must hold."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ablatory.errors import InputError
from ablatory.files import checked, damaged, read_json

FORMAT_VERSION = 1


class _Document(BaseModel):
    source: str
    status: str
    reason: str | None
    format: str | None
    encoding: str | None
    removed: dict[str, int]
    train_tokens: int
    val_tokens: int
    val_span: Annotated[list[int], Field(min_length=2, max_length=2)] | None


class _Overlap(BaseModel):
    found: float
    remaining: float


class _Info(BaseModel):
    """The keys that are read back."""

    fingerprint: str
    vocab_size: int
    dtype: Literal["uint16", "uint32"]
    train_tokens: int
    val_tokens: int
    bytes_per_token: float
    overlap: _Overlap
    documents: list[_Document]


def read_info(path: Path) -> dict[str, Any]:
    info = read_json(path, FORMAT_VERSION)
    if info.get("incomplete"):
        raise InputError(f"Preparing {path.parent} was interrupted. Run the same command again.")
    stored = checked(_Info, info, path, strict=True)
    for start, end in filter(None, (document.val_span for document in stored.documents)):
        if not 0 <= start <= end <= stored.val_tokens:
            raise damaged(path, "a val_span in its documents lies outside val.bin")
    return info
