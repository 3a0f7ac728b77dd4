"""Minimal pairs and multiple choice: does a model find the right answer the likeliest?"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ablatory.corpus.discover import Paths, Source, find_sources
from ablatory.corpus.documents import read_options
from ablatory.corpus.readers import records
from ablatory.corpus.readers.base import LOST, Reading, UnreadableError
from ablatory.corpus.readers.fields import text_fields
from ablatory.data.tokenizer import Tokenizer
from ablatory.errors import InputError
from ablatory.evaluation.scoring import Endings, Scorer

Kind = Literal["pairs", "choices"]
FIELDS: dict[Kind, tuple[str, ...]] = {
    "pairs": ("sentence_good", "sentence_bad"),
    "choices": ("context", "choices", "answer"),
}
_READERS = {
    "JSONL": records.jsonl_records,
    "CSV": records.csv_records,
    "Parquet": records.parquet_records,
}
_NOTES = re.compile(r"(readme|licen[cs]e)(\.md|\.txt|$)", re.IGNORECASE)
# Closing punctuation, and Thai, Chinese and Japanese, follow the context without a space.
_NEEDS_NO_SPACE = re.compile("[\\s.,;:!?)\\]}\u0e00-\u0e7f\u2e80-\u9fff\uff00-\uffef]")


@dataclass(frozen=True)
class Item:
    """A pair is two choices with no context, of which the first is right."""

    context: str
    choices: tuple[str, ...]
    answer: int
    source: str = ""

    def as_record(self, kind: Kind) -> dict[str, Any]:
        values = self.choices if kind == "pairs" else (self.context, self.choices, self.answer)
        return dict(zip(FIELDS[kind], values, strict=True))


def _records(source: Source, kind: Kind, encoding: str | None) -> Iterator[Any]:
    read = _READERS.get(source.format.name if source.format else "")
    if not read:
        raise UnreadableError("a task is a JSONL, CSV or Parquet file.")
    reading = Reading(source.path, read_options(False, None, encoding, FIELDS[kind]))
    yield from read(reading)
    for what in reading.removed:  # leaving records out would change the accuracy
        raise UnreadableError(f"it has {what.removesuffix(LOST)}. Mend or delete them.")


def _record_files(paths: Paths) -> list[Source]:
    """A task's folder may also hold a README or a licence."""
    sources = find_sources(paths)
    return [each for each in sources if each.format and not _NOTES.match(each.path.name)] or sources


def kind_of(paths: Paths, encoding: str | None = None) -> Kind | None:
    """By the fields of the first record. None stands for plain text."""
    source, *others = _record_files(paths)
    if not all(each.format and each.format.records for each in others):
        return None
    for kind, fields in FIELDS.items():
        with suppress(UnreadableError, OSError):
            first = next(_records(source, kind, encoding), None)
            if isinstance(first, dict) and text_fields(tuple(first), fields):
                return kind
    return None


def read_items(paths: Paths, kind: Kind, encoding: str | None = None) -> list[Item]:
    items: list[Item] = []
    for source in _record_files(paths):
        before = len(items)
        try:
            for record in _records(source, kind, encoding):
                items.append(_item(record, kind, source.name))
        except ValueError as error:
            number = len(items) - before + 1
            raise InputError(f"Record {number:,} of {source.name} {error}.") from None
        except UnreadableError as error:
            cause = str(error).partition("Name the right one")[0]
            raise InputError(f"Cannot read {source.name} as {kind}: {cause}".strip()) from None
        if len(items) == before:
            raise InputError(f"{source.name} has no records.")
    return items


def _item(record: Any, kind: Kind, source: str) -> Item:
    names = text_fields(tuple(record), FIELDS[kind]) if isinstance(record, dict) else ()
    if not names:
        raise ValueError(f"needs the fields {', '.join(FIELDS[kind])}")
    values = [record[name] for name in names]
    if kind == "pairs":
        return Item("", tuple(text.strip() for text in _texts(values)), 0, source)
    context, choices, answer = values
    if not isinstance(choices, list) or len(choices) < 2:
        raise ValueError("needs a list of two or more choices, as JSONL and Parquet can hold")
    if not isinstance(context, str | None):
        raise ValueError("has a context that is not text")
    index = re.fullmatch(r"\s*(\d+)(\.0)?\s*", str(answer))
    if not index or int(index[1]) >= len(choices):
        raise ValueError(
            f"has the answer {str(answer)[:40]!r}. Give an index from 0 to {len(choices) - 1}"
        )
    return Item(_as_typed(context or ""), _texts(choices), int(index[1]), source)


def _texts(values: list[Any]) -> tuple[str, ...]:
    if not all(isinstance(value, str | int | float) and str(value).strip() for value in values):
        raise ValueError("has a sentence or a choice that is empty, or is not text")
    return tuple(_as_typed(str(value)) for value in values)


def _as_typed(text: str) -> str:
    """Without what an editor may do unseen: take accents apart, or make a space unbreakable."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _joined(context: str, choice: str) -> tuple[str, str]:
    """One space between them, which goes with the choice, as it does in a tokenizer's words."""
    if context.endswith(" "):
        return context.rstrip(" "), " " + choice.lstrip(" ")
    is_glued = context[-1:].strip() and not _NEEDS_NO_SPACE.match(choice)
    return context, " " + choice if is_glued else choice


@dataclass(frozen=True)
class Marks:
    """A model's result on each item."""

    log_likelihoods: list[NDArray[np.float64]]  # of each choice
    loss: NDArray[np.float64]
    """Minus the log of the right choice's share of the likelihood of all choices."""
    correct: NDArray[np.float64]
    """1 or 0. Choices that tie for first place share the point."""


class Exam:
    """Items in one tokenizer's ids, ready for any number of models."""

    def __init__(self, items: Sequence[Item], tokenizer: Tokenizer, eot_id: int | None) -> None:
        pairs = [_joined(item.context, choice) for item in items for choice in item.choices]
        distinct = {pair: index for index, pair in enumerate(dict.fromkeys(pairs))}
        ids = {text: tokenizer.encode(text) for text in {text for p in distinct for text in p}}
        opening = [] if eot_id is None else [eot_id]
        self._endings = Endings([(opening + ids[start], ids[end]) for start, end in distinct])
        # [items, most choices], padded with a choice that has no likelihood.
        self._counts = np.array([len(item.choices) for item in items])
        self._places = np.full((len(items), self._counts.max()), len(distinct))
        filled = np.arange(self._counts.max()) < self._counts[:, None]
        self._places[filled] = [distinct[pair] for pair in pairs]
        self._answers = np.array([item.answer for item in items])

    def mark(self, scorer: Scorer, advance: Callable[[int], None] = lambda _: None) -> Marks:
        table = -np.append(scorer.score_endings(self._endings, advance), np.inf)[self._places]
        right = table[np.arange(len(table)), self._answers]
        first = table == table.max(axis=1, keepdims=True)
        return Marks(
            [row[:count] for row, count in zip(table, self._counts, strict=True)],
            np.logaddexp.reduce(table, axis=1) - right,
            (right == table.max(axis=1)) / first.sum(axis=1).clip(min=1),
        )

    @property
    def tokens(self) -> int:
        return self._endings.scored
