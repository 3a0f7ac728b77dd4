"""The whole way from files to a training text and a held-out text, with an account of each file."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ablatory.corpus.discover import Source
from ablatory.corpus.documents import report_problems
from ablatory.corpus.duplicates import deduplicate
from ablatory.corpus.extraction import Extract
from ablatory.corpus.gather import Advance, gather
from ablatory.corpus.overlap import Overlap
from ablatory.corpus.readers.base import MB, ReadOptions
from ablatory.corpus.split import hold_out_blocks, hold_out_documents, hold_out_tails
from ablatory.corpus.text import Integers, Spans, Text

Stage = Callable[[str], Advance]  # starts the named step


@dataclass(frozen=True)
class Corpus:
    train: Text
    val: Text
    files: list[dict[str, Any]]  # the entries of dataset.json's "documents", cleanest first
    file_of_document: Integers
    overlap: dict[str, float]  # shares of the held-out text that were found in training
    retry: bool  # a file was skipped for a reason that may pass
    holds_out: bool = True

    def write_jsonl(self, path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            for document, split, data in self._rows():
                source = self.files[self.file_of_document[document]]["source"]
                row = json.dumps({"source": source, "text": data.decode(), "split": split})
                file.write(row + "\n")

    def _rows(self) -> Iterator[tuple[int, str, bytes]]:
        spans = Spans.join([self.train.spans, self.val.spans])
        documents = np.concatenate([self.train.documents, self.val.documents])
        with self.train.path.open("rb") as file:
            for index in spans.starts.argsort():
                split = "train" if index < len(self.train.documents) else "val"
                start, end = int(spans.starts[index]), int(spans.ends[index])
                if end - start <= 8 * MB:
                    file.seek(start)
                    yield documents[index], split, file.read(end - start)
                    continue
                long = Text(self.train.path, Spans.of([(start, end)]), documents[[index]])
                for window in long.windows(8 * MB):
                    yield documents[index], split, long.read(*window)


def build_corpus(
    sources: list[Source],
    options: ReadOptions,
    split: str,
    fraction: float,
    scratch: Path,
    stage: Stage,
) -> Corpus:
    extracts = gather(sources, options, scratch, stage("Reading"))
    report_problems(files := list(zip(sources, extracts, strict=True)))
    files.sort(key=_cleanest_first)
    read, digests, file_of_document = _concatenate(files, scratch / "text")

    text, original = read, np.full(len(digests), -1)
    if options.clean:
        records = np.array([bool(source.format and source.format.records) for source, _ in files])
        distinct = deduplicate(
            read, digests, records[file_of_document], scratch, stage("Finding duplicates")
        )
        text, original = distinct.text, distinct.original

    if not fraction:
        held_out = Spans.of([])
    elif split == "tail":
        held_out = hold_out_tails(text, file_of_document, fraction)
    else:
        choose = hold_out_blocks if split == "blocks" else hold_out_documents
        held_out = choose(text, digests, fraction)
    train, chosen = text.without(held_out), text.select(held_out)

    overlap = Overlap(train, scratch, stage("Checking the held-out text"))
    shared = overlap.find(chosen)
    found = float(shared.sizes.sum() / max(chosen.size, 1))
    val = overlap.remove(chosen, shared) if options.clean else chosen

    entries = [_entry(*file) for file in files]
    _account(entries, file_of_document, original, read, text, train, val)
    shares = {"found": found, "remaining": 0.0 if options.clean else found}
    retry = any(extract.retry for _, extract in files)
    return Corpus(train, val, entries, file_of_document, shares, retry, holds_out=fraction > 0)


def _cleanest_first(file: tuple[Source, Extract]) -> tuple[int, int, int, bytes]:
    """Of two copies the earlier is kept, and so the order is also free of the files' names."""
    source, extract = file
    rank = source.format.rank if source.format else 0
    return extract.damage, rank, -extract.size, extract.digest


def _concatenate(
    files: list[tuple[Source, Extract]], path: Path
) -> tuple[Text, NDArray[np.uint64], Integers]:
    """All the documents in one file, with each one's hash and the number of its file."""
    sizes, digests, counts = [], [], []
    with path.open("wb") as joined:
        for source, extract in files:
            for batch in extract.batches:
                with batch.spool.open("rb") as spool:
                    spool.seek(batch.offset)
                    joined.write(spool.read(sum(batch.sizes)))
            if source.format and source.format.records:
                sizes += [np.array(batch.sizes, np.int64) for batch in extract.batches]
                digests += [bytes(batch.digests) for batch in extract.batches]
                counts.append(sum(len(batch.sizes) for batch in extract.batches))
            elif extract.batches:
                sizes.append(np.array([extract.size]))
                digests.append(extract.digest)
                counts.append(1)
            else:
                counts.append(0)
    for spool_path in {batch.spool for _, extract in files for batch in extract.batches}:
        spool_path.unlink()
    bounds = np.r_[0, np.cumsum(np.concatenate(sizes))]
    text = Text(path, Spans(bounds[:-1], bounds[1:]), np.arange(len(bounds) - 1))
    return text, np.frombuffer(b"".join(digests), "<u8"), np.repeat(np.arange(len(files)), counts)


def _entry(source: Source, extract: Extract) -> dict[str, Any]:
    return {
        "source": source.name,
        "status": "skipped" if extract.problem else "kept",
        "reason": extract.problem,
        "format": source.format.name if source.format else None,
        "encoding": extract.encoding,
        "removed": dict(sorted((+extract.removed).items())),
    }


def _account(
    entries: list[dict[str, Any]], file_of_document: Integers, original: Integers, *texts: Text
) -> None:
    """Add to each entry what became of its text, given that text at each step."""

    def per_file(documents: Integers, amounts: Integers | None = None) -> list[int]:
        totals = np.bincount(file_of_document[documents], amounts, len(entries))
        return list(totals.astype(np.int64).tolist())

    copies = np.flatnonzero(original >= 0)
    read, distinct, train, val = (per_file(text.documents, text.spans.sizes) for text in texts)
    copy_count, copy_bytes = per_file(copies), per_file(copies, texts[0].spans.sizes[copies])
    for file, entry in enumerate(entries):
        entry |= {"train_bytes": train[file], "val_bytes": val[file]}
        if read[file] and not distinct[file]:
            document = original[file_of_document.searchsorted(file)]
            while document >= 0 and original[document] >= 0:
                document = original[document]
            other = entries[file_of_document[document]]["source"] if document >= 0 else "others"
            entry |= {"status": "duplicate", "reason": f"duplicate of {other}"}
            continue
        removed = {
            "duplicate records": copy_count[file],
            "bytes of repeated passages": read[file] - distinct[file] - copy_bytes[file],
            "held-out bytes that occur in training": distinct[file] - train[file] - val[file],
        }
        entry["removed"] |= {what: amount for what, amount in removed.items() if amount}
