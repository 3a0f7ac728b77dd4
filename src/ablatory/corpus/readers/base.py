"""What every reader is given, how it gives up, and the limits it keeps to."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

MB = 2**20
MAX_UNPACKED_BYTES = 128 * MB  # of markup or of one record; War and Peace is 4 MB as HTML
MAX_EXPANSION = 200  # text compresses about 4 to 1
MAX_NESTING = 2000
TEXT_FIELDS = ("text",)
LOST = " (unreadable)"


class UnreadableError(Exception):
    """A file has to be skipped. The message is two sentences: the cause, then the remedy."""


@dataclass(frozen=True)
class ReadOptions:
    clean: bool = True
    password: str | None = field(default=None, repr=False)
    encoding: str | None = None
    text_fields: tuple[str, ...] = TEXT_FIELDS


@dataclass
class Reading:
    """One file being read, and what was learnt on the way."""

    path: Path
    options: ReadOptions
    encoding: str | None = None
    removed: Counter[str] = field(default_factory=Counter)

    def lose(self, what: str, amount: int = 1) -> None:
        """Count text that should have been read but could not be, which merits a warning."""
        self.removed[f"{what}{LOST}"] += amount


def broken(kind: str, detail: object) -> UnreadableError:
    return UnreadableError(
        f"damaged or truncated {kind} ({str(detail).strip().rstrip('.')[:200]}). "
        "Download or export it again."
    )


def too_large(what: str) -> UnreadableError:
    return UnreadableError(
        f"{what} is over the limit of {MAX_UNPACKED_BYTES // MB} MB. Split it into smaller ones."
    )


def check_expansion(unpacked: int, path: Path) -> None:
    """Stop a compressed stream that grows as no real text does."""
    if unpacked > MAX_UNPACKED_BYTES and unpacked > MAX_EXPANSION * path.stat().st_size:
        raise UnreadableError(
            f"it unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
            "If it really is text, unpack it first."
        )
