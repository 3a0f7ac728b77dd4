"""The text of documents, without making a dataset of them."""

import codecs
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ablatory.console import warn
from ablatory.corpus.discover import Paths, Source, find_sources
from ablatory.corpus.extraction import Batch, Extract
from ablatory.corpus.gather import gather
from ablatory.corpus.readers.base import LOST, TEXT_FIELDS, ReadOptions
from ablatory.errors import InputError

_MOST_NAMED = 10

TextField = str | Sequence[str] | None


def read_documents(
    paths: Paths,
    *,
    clean: bool,
    password: str | None = None,
    encoding: str | None = None,
    text_field: TextField = None,
) -> Iterator[tuple[str, str]]:
    """Yield (source, text) for each file, or for each record of JSONL, CSV and Parquet.

    Without `clean`, a text file's text is as it is, line ends included; only a byte-order mark
    goes. Unreadable files are skipped with a warning, and InputError is raised if all are.
    """
    options = read_options(clean, password, encoding, text_field)
    sources = find_sources(paths)
    with tempfile.TemporaryDirectory(prefix="ablatory-") as scratch:
        extracts = gather(sources, options, Path(scratch), lambda _: None)
        report_problems(files := list(zip(sources, extracts, strict=True)))
        for source, extract in files:
            parts = (part for batch in extract.batches for part in _parts(batch))
            if source.format and source.format.records:
                yield from ((source.name, part) for part in parts)
            elif extract.batches:
                yield source.name, "".join(parts)


def _parts(batch: Batch) -> Iterator[str]:
    with batch.spool.open("rb") as spool:
        spool.seek(batch.offset)
        for size in batch.sizes:
            yield spool.read(size).decode()


def read_options(
    clean: bool, password: str | None, encoding: str | None, text_field: TextField
) -> ReadOptions:
    if encoding is not None:
        try:
            "".encode(encoding)  # also refuses codecs, such as "zip", that are not for text
            encoding = codecs.lookup(encoding).name
        except (LookupError, ValueError):
            raise InputError(
                f"{encoding!r} is not a text encoding. Give --encoding a name such as cp1251."
            ) from None
    fields = (text_field,) if isinstance(text_field, str) else tuple(text_field or TEXT_FIELDS)
    return ReadOptions(clean, password or None, encoding, fields)


def report_problems(files: list[tuple[Source, Extract]]) -> None:
    """Warn of what could not be read, or refuse to go on if that is everything."""
    lines = []
    for source, extract in sorted(files, key=lambda file: not file[0].format):  # pictures last
        if extract.problem:
            lines.append(f"Skipped {source.name}: {extract.problem}")
        lost = ((what, amount) for what, amount in extract.removed.items() if what.endswith(LOST))
        lines += [
            f"Part of {source.name} is left out: {amount:,} {what.removesuffix(LOST)}."
            for what, amount in lost
            if amount
        ]
    if len(lines) > _MOST_NAMED:
        lines[_MOST_NAMED:] = [
            f"{len(lines) - _MOST_NAMED:,} more files were skipped, wholly or in part."
        ]
    if all(extract.problem for _, extract in files):
        raise InputError("\n  ".join(["No document has usable text.", *lines]))
    for line in lines:
        warn(line)
