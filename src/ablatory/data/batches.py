"""Which tokens a step trains on, and which an evaluation scores.

A batch is a pure function of the dataset, the seed and the step. Exact resume, paired seeds and
independence from the number of processes all follow from that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Tokens = NDArray[Any]
Span = tuple[int, int]

IGNORE = -1  # as in model/kernels/loss.py, which exports ship and so cannot import this
TUNING_SHARE = 0.08
TUNING_BLOCKS = 32
HALVED_BLOCKS = 16


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser: a hash that is the same on every machine and NumPy version."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def shuffle(indices: Indices, size: int, keys: NDArray[np.uint64]) -> Indices:
    """Where a permutation of range(size) sends `indices`, without storing the permutation.

    A Feistel network permutes the next power of four; results past `size` go round again.
    """
    half = np.uint64(max(1, ((size - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    result = indices.astype(np.uint64)
    pending = np.arange(len(result))
    while len(pending):
        left, right = result[pending] >> half, result[pending] & mask
        for turn in range(6):
            noise = _mix(keys[pending] + (right << np.uint64(3)) + np.uint64(turn))
            left, right = right, left ^ (noise & mask)
        result[pending] = (left << half) | right
        pending = pending[result[pending] >= size]
    return result.astype(np.int64)


class TrainingWindows:
    """Windows of context + 1 tokens, `stride` apart, that each lie inside one span."""

    def __init__(self, spans: Sequence[Span], context: int, stride: int) -> None:
        usable = np.array([span for span in spans if span[1] - span[0] > context], dtype=np.int64)
        self.stride = stride
        self._first, ends = usable.reshape(-1, 2).T
        self._last = ends - context - 1
        self._counts = (self._last - self._first) // stride + 1
        self._ends = self._counts.cumsum()

    def __len__(self) -> int:
        return int(self._counts.sum())

    def starts(self, seed: int, begin: int, end: int) -> Indices:
        """The windows that a run with this seed sees in places `begin` to `end`.

        Each epoch has its own order, and its own phase so that it cuts the text in new places.
        """
        epoch, place = np.divmod(np.arange(begin, end), len(self))
        keys = _mix(_mix(np.array([seed + 1], dtype=np.uint64)) + epoch.astype(np.uint64))
        window = shuffle(place, len(self), keys)
        phase = (keys % np.uint64(self.stride)).astype(np.int64) * (epoch > 0)
        span = np.searchsorted(self._ends, window, side="right")
        within = window - (self._ends - self._counts)[span]
        starts: Indices = self._first[span] + within * self.stride + phase
        return starts.clip(max=self._last[span])


def set_aside_for_tuning(tokens: int, context: int) -> tuple[list[Span], list[Span]]:
    """Cut the training split into spans to train on and evenly spread spans to score."""
    blocks = int(np.clip(tokens * TUNING_SHARE // (8 * context), 1, TUNING_BLOCKS))
    edges = [tokens * block // blocks for block in range(blocks + 1)]
    length = int(tokens * TUNING_SHARE / blocks)
    kept = [(start, end - length) for start, end in pairwise(edges)]
    return kept, [(end - length, end) for end in edges[1:]]


def held_out_spans(tokens: int, part: str) -> list[Span]:
    """All of the held-out split, or one of two halves that take turns along it."""
    if part == "all":
        return [(0, tokens)]
    edges = [tokens * block // HALVED_BLOCKS for block in range(HALVED_BLOCKS + 1)]
    return list(pairwise(edges))[part == "sealed" :: 2]


@dataclass(frozen=True)
class ScoringWindows:
    """Consecutive windows in which every token after a span's first is a target exactly once."""

    tokens: Tokens
    context: int
    starts: Indices
    ends: Indices  # of the span that each window lies in
    sampled: bool
    scored_from: int = 0  # the lowest id that counts as a target

    @classmethod
    def over(
        cls, tokens: Tokens, spans: Sequence[Span], context: int, limit: int | None = None
    ) -> "ScoringWindows":
        """Past `limit` tokens, an evenly spaced sample of the windows stands for them all."""
        first, ends = np.array(spans, dtype=np.int64).T
        counts = -(-np.maximum(ends - first - 1, 0) // context)
        total = int(counts.sum())
        wanted = total if limit is None else min(total, -(-limit // context))
        window = np.arange(wanted) * total // max(wanted, 1)
        span = np.searchsorted(counts.cumsum(), window, side="right")
        starts = first[span] + (window - (counts.cumsum() - counts)[span]) * context
        return cls(tokens, context, starts, ends[span], sampled=wanted < total)

    def __len__(self) -> int:
        return len(self.starts)

    def read(self, rows: slice) -> tuple[Indices, Indices]:
        """Inputs and targets, each [rows, context]. Targets past a span's end are IGNORE."""
        positions = self.starts[rows, None] + np.arange(self.context + 1)
        inside = positions < self.ends[rows, None]
        ids = self.tokens[positions * inside].astype(np.int64)
        return ids[:, :-1], np.where(inside & (ids >= self.scored_from), ids, IGNORE)[:, 1:]
