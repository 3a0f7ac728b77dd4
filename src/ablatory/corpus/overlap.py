"""Held-out text that also occurs in training: measure it, and take it out of the held-out set."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ablatory.corpus.fingerprints import Index, bucket_count
from ablatory.corpus.text import Spans, Text

_REACH = 200  # bytes to look for the end of a line or sentence
_FEW_WORDS = 60  # bytes
_STOP = re.compile(rb"\n|[.!?] ")


class Overlap:
    def __init__(self, train: Text, scratch: Path, advance: Callable[[float], None]) -> None:
        self._buckets = bucket_count(train)
        self._scratch = scratch
        self._train = Index(train, scratch / "train", self._buckets, advance)

    def find(self, val: Text) -> Spans:
        """Includes part of every passage of 31 words or more that the two have in common."""
        shared = []
        held_out = Index(val, self._scratch / "val", self._buckets, lambda _: None)
        for seen, bucket in zip(self._train, held_out, strict=True):
            if len(hashes := np.sort(seen["hash"])):
                found = hashes.take(hashes.searchsorted(bucket["hash"]), mode="clip")
                bucket = bucket[found == bucket["hash"]]
                shared.append(Spans(bucket["start"], bucket["start"] + bucket["size"]))
        return Spans.join(shared).merged()

    def remove(self, val: Text, shared: Spans) -> Text:
        # A cut makes neighbours of what was apart, which may be a passage of its own.
        while len(shared.starts):
            val = val.without(Spans.of([_rounded(val, *span) for span in shared.pairs()]))
            shared = self.find(val)
        return val


def _rounded(val: Text, start: int, end: int) -> tuple[int, int]:
    """To whole lines or sentences. The question after a shared prompt may start as others do."""
    words = min(_FEW_WORDS, (end - start) // 3)
    around = val.read(end - words, end + _REACH)
    stops = [end - words + stop.end() for stop in _STOP.finditer(around)]
    before = [stop for stop in stops if stop <= end + 2]
    end = before[-1] if before else min(stops, default=val.boundary(end, end, end + _REACH))
    return val.boundary(start, start - _REACH, start), end
