"""Drop documents and passages that occur earlier in the text, where the cleanest copies stand."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ablatory.corpus.fingerprints import FINGERPRINT, Fingerprints, Index, bucket_count
from ablatory.corpus.text import Integers, Spans, Text

PASSAGE_BYTES = 300  # about 50 words
_EDIT_BYTES = 200  # a gap this small in a repeated passage is an edit, not new text
_NEW_TEXT_BYTES = 4096  # a gap this large in a repeated document is new text, not noise
_EXAMPLE_BYTES = 2**15  # a shorter record is one example, which is kept or dropped whole
_MOST_COPIES = 3.5  # more records that are nearly the same were filled in from one template
_ENDING_BYTES = 120


@dataclass(frozen=True)
class Deduplicated:
    text: Text
    original: Integers  # for each document, the one that it repeats, or -1


def deduplicate(
    text: Text,
    digests: NDArray[np.uint64],
    is_record: NDArray[np.bool_],
    scratch: Path,
    advance: Callable[[float], None],
) -> Deduplicated:
    """`text` has one span per document, and `digests` a hash of each."""
    _, first, group = np.unique(digests, return_index=True, return_inverse=True)
    original = np.where(first[group] == np.arange(len(digests)), -1, first[group])
    text = text.without(text.spans.where(original >= 0))

    numbers, documents = text.grouped(text.documents)
    index = Index(text, scratch / "repeats", bucket_count(text), advance)
    repeats, earlier = _repeats(index, documents)
    examples = is_record[numbers] & (documents.sizes < _EXAMPLE_BYTES)
    copies = _near_copies(repeats, earlier, documents)
    copies = copies and _without_templates(copies, examples, text, documents)
    for copy, source in copies.items():
        original[numbers[copy]] = numbers[source]
    dropped = np.array(list(copies), np.int64)
    within = _document_at(repeats["start"], documents)
    elsewhere = ~np.isin(within, dropped) & ~examples[within]
    passages = _passages(text, repeats[elsewhere], earlier[elsewhere], documents)
    return Deduplicated(text.without(Spans.join([documents.where(dropped), passages])), original)


def _document_at(positions: Integers, documents: Spans) -> Integers:
    return documents.ends.searchsorted(positions, "right")


def _repeats(index: Index, documents: Spans) -> tuple[Fingerprints, Integers]:
    """The fingerprints that were seen before, in text order, and where each was first seen."""
    found, origins = [np.empty(0, FINGERPRINT)], [np.empty(0, np.int64)]
    for bucket in index:
        starts = bucket["start"]
        bucket = bucket[starts + bucket["size"] <= documents.ends[_document_at(starts, documents)]]
        if not len(bucket):
            continue
        bucket = bucket[bucket["hash"].argsort()]
        hashes, starts = bucket["hash"], bucket["start"]
        new = np.r_[True, hashes[1:] != hashes[:-1]]
        earliest = np.minimum.reduceat(starts, np.flatnonzero(new))[np.cumsum(new) - 1]
        repeated = starts >= earliest + bucket["size"] // 2
        found.append(bucket[repeated])
        origins.append(earliest[repeated])
    repeats = np.concatenate(found)
    order = np.lexsort((repeats["size"], repeats["start"]))
    return repeats[order], np.concatenate(origins)[order]


def _spans(repeats: Fingerprints) -> Spans:
    return Spans(repeats["start"], repeats["start"] + repeats["size"])


def _near_copies(repeats: Fingerprints, earlier: Integers, documents: Spans) -> dict[int, int]:
    """Documents that are mostly found in others and add little, each with its main source."""
    own, source = _document_at(repeats["start"], documents), _document_at(earlier, documents)
    foreign = source != own
    spans, own, source = _spans(repeats[foreign]), own[foreign], source[foreign]
    summed = np.bincount(own, spans.sizes, len(documents.starts))
    copies = {}
    for document in np.flatnonzero(summed >= documents.sizes / 2).tolist():
        rows = np.arange(*own.searchsorted([document, document + 1]))
        start, end = documents.starts[document], documents.ends[document]
        covered, size = spans.where(rows).merged(), end - start
        gaps = np.r_[covered.starts, end] - np.r_[start, covered.ends]
        new_text = gaps[gaps > min(max(size / 20, _EDIT_BYTES), _NEW_TEXT_BYTES)].sum()
        enough = 0.5 if size > _NEW_TEXT_BYTES else 0.7  # short records often share a template
        if covered.sizes.sum() >= enough * size and new_text <= size / 20:
            sources, counts = np.unique(source[rows], return_counts=True)
            copies[document] = int(sources[counts.argmax()])
    return copies


def _without_templates(
    copies: dict[int, int], examples: NDArray[np.bool_], text: Text, documents: Spans
) -> dict[int, int]:
    """Records behind one prompt are nearly the same, but they are many, or they end differently."""

    def ending(document: int) -> list[bytes]:
        end = int(documents.ends[document])
        start = max(end - _ENDING_BYTES, int(documents.starts[document]))
        return re.findall(rb"[\w\x80-\xff]+", text.read(start, end).lower())[-12:]

    sizes = documents.sizes
    times_copied = np.bincount([*copies.values()], sizes[[*copies]], len(sizes)) / sizes

    def is_filled_in(copy: int, source: int) -> bool:
        many = times_copied[source] > _MOST_COPIES
        return bool(many or (examples[source] and ending(copy) != ending(source)))

    return {
        copy: source
        for copy, source in copies.items()
        if not (examples[copy] and is_filled_in(copy, source))
    }


def _passages(text: Text, repeats: Fingerprints, earlier: Integers, documents: Spans) -> Spans:
    """Long stretches of repeats, widened or trimmed to whole lines or sentences."""
    if not len(repeats):
        return Spans.of([])
    starts, ends = _spans(repeats)
    reached = np.maximum.accumulate(ends)
    document = _document_at(starts, documents)
    gap = starts[1:] - reached[:-1]
    in_step = np.abs(np.diff(starts - earlier)) < _EDIT_BYTES / 4
    goes_on = ((gap <= 2) | ((gap < _EDIT_BYTES) & in_step)) & (np.diff(document) == 0)
    first = np.flatnonzero(np.r_[True, ~goes_on])
    runs = Spans(starts[first], np.maximum.reduceat(ends, first))
    long = runs.sizes >= PASSAGE_BYTES
    whole = []
    for (start, end), (lowest, highest) in zip(
        runs.where(long).pairs(), documents.where(document[first][long]).pairs(), strict=True
    ):
        reach = PASSAGE_BYTES // 2 - 1  # the ends of a passage may lie outside its fingerprints
        whole.append(
            (
                text.boundary(start, max(start - reach, lowest), start + reach),
                text.boundary(end, end - reach, min(end + reach, highest)),
            )
        )
    lines = _spans(repeats[repeats["paragraph"]])
    paragraphs = [(start, text.boundary(end, end, end + 1)) for start, end in lines.pairs()]
    return Spans.of(whole + paragraphs)
