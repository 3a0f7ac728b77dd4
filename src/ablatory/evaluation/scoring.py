"""How well a model predicts tokens."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ablatory.data.batches import IGNORE, Indices, ScoringWindows, Span, Tokens
from ablatory.data.tokenizer import Tokenizer
from ablatory.errors import InputError
from ablatory.model.interface import Model
from ablatory.runtime.hardware import is_out_of_memory
from ablatory.runtime.options import NOT_A_NUMBER, require_count
from ablatory.runtime.parallel import ALONE, World

TOKENS_PER_PASS = 4096
GPU_VALUES_PER_PASS = 2**24  # tokens × hidden size; smaller passes would leave a GPU waiting


@dataclass(frozen=True, repr=False)
class Score:
    """Totals over the scored tokens, so that the scores of several texts add up."""

    nats: float = 0.0
    tokens: int = 0
    bytes: int = 0

    @classmethod
    def of(cls, losses: NDArray[np.float32], sizes: Indices) -> "Score":
        return cls(float(losses.sum(dtype=np.float64)), len(losses), int(sizes.sum()))

    def __add__(self, other: "Score") -> "Score":
        return Score(self.nats + other.nats, self.tokens + other.tokens, self.bytes + other.bytes)

    @property
    def loss(self) -> float:
        """Mean next-token cross-entropy, in nats."""
        return self.nats / self.tokens if self.tokens else math.nan

    @property
    def perplexity(self) -> float:
        return math.inf if self.loss > 709 else math.exp(self.loss)

    @property
    def bits_per_byte(self) -> float:
        """Unlike the loss, this compares models that have different tokenizers."""
        return self.nats / math.log(2) / self.bytes if self.bytes else math.nan

    def as_dict(self) -> dict[str, Any]:
        names = ("loss", "perplexity", "bits_per_byte", "tokens", "bytes")
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        return (
            f"Score(loss={self.loss:.4f}, perplexity={self.perplexity:.2f}, "
            f"bits_per_byte={self.bits_per_byte:.4f}, tokens={self.tokens})"
        )


class Endings:
    """Sequences of which only the end is scored, such as an answer after its question."""

    def __init__(self, sequences: Sequence[tuple[list[int], list[int]]]) -> None:
        """Each is its given start and its ending. A very first token cannot be scored."""
        self.tokens = np.fromiter(chain.from_iterable(chain.from_iterable(sequences)), np.int64)
        given, own = np.array([(len(start), len(end)) for start, end in sequences]).T
        self.ends = (given + own).cumsum()
        self.starts = self.ends - given - own
        self.firsts = self.starts + given.clip(min=1)
        self.scored = int((self.ends - self.firsts).clip(min=0).sum())

    def windows(self, context: int) -> Iterator[tuple[ScoringWindows, Indices]]:
        """Windows of one length at a time, which need no padding, and the targets each skips.

        What does not fit in the context is scored half a context at a time.
        """
        start, first, last = self.starts, self.firsts, self.ends
        while (left := first < last).any():
            start, first, last = start[left], first[left], last[left]
            end = np.minimum(last, np.maximum(start + context + 1, first + -(-context // 2)))
            begin = np.maximum(start, end - 1 - context)
            for length in np.unique(end - begin - 1).tolist():
                own = end - begin - 1 == length
                windows = ScoringWindows(self.tokens, length, begin[own], end[own], False)
                yield windows, (first - begin - 1)[own]
            first = end


class Scorer:
    """The one scorer: of held-out text in training, and of any text afterwards."""

    def __init__(self, model: Model, tokenizer: Tokenizer | None, world: World = ALONE) -> None:
        """The caller chooses the model's mode and precision. `world` shares out each pass."""
        self.model, self.world, config = model, world, model.config
        sizes = tokenizer.token_bytes() if tokenizer else np.zeros(0, np.int64)
        self._token_bytes = np.pad(sizes, (0, max(0, (config.vocab_size or 0) - len(sizes))))
        on_cpu = model.device.type == "cpu"
        self._tokens_per_pass = TOKENS_PER_PASS if on_cpu else GPU_VALUES_PER_PASS // config.hidden

    def score(
        self,
        tokens: Tokens,
        spans: Sequence[Span] = (),
        advance: Callable[[int], None] = lambda _: None,
        stride: int | None = None,
    ) -> tuple[Score, list[Score]]:
        """Every token after the first exactly once, in windows that start `stride` apart.

        Where windows overlap, a token is scored in the one that sees most of the text before it.
        """
        stride = self.model.config.context if stride is None else stride
        require_count("--stride", stride, most=self.model.config.context)
        context = max(1, min(self.model.config.context, len(tokens) - 1))
        overlap = max(context - stride, 0)
        starts = np.arange(0, len(tokens) - 1 - overlap, context - overlap)
        windows = ScoringWindows(tokens, context, starts, np.full_like(starts, len(tokens)), False)
        total, shares = self.score_windows(windows, spans, advance, overlap)
        if not math.isfinite(total.nats):
            raise InputError(NOT_A_NUMBER)
        return total, shares

    def score_windows(
        self,
        windows: ScoringWindows,
        spans: Sequence[Span] = (),
        advance: Callable[[int], None] = lambda _: None,
        overlap: int = 0,
    ) -> tuple[Score, list[Score]]:
        """The total, and each span's share of it. `advance` hears of each pass's token count."""
        total, shares = Score(), [Score()] * len(spans)
        edges = np.array(spans, dtype=np.int64).reshape(-1, 2)
        for positions, losses in self.token_losses(windows, overlap * (windows.starts > 0)):
            sizes = self._token_bytes[windows.tokens[positions]]
            total += Score.of(losses, sizes)
            cuts = positions.searchsorted(edges)
            for span in np.flatnonzero(cuts[:, 1] > cuts[:, 0]):
                inside = slice(*cuts[span])
                shares[span] += Score.of(losses[inside], sizes[inside])
            advance(len(positions))
        return total, shares

    def score_endings(
        self, endings: Endings, advance: Callable[[int], None] = lambda _: None
    ) -> NDArray[np.float64]:
        """The nats of each."""
        nats = np.zeros(len(endings.ends))
        for windows, skipped in endings.windows(self.model.config.context):
            for positions, losses in self.token_losses(windows, skipped):
                np.add.at(nats, endings.ends.searchsorted(positions, side="right"), losses)
                advance(len(positions))
        return nats

    def token_losses(
        self, windows: ScoringWindows, skipped: Indices | int = 0
    ) -> Iterator[tuple[Indices, NDArray[np.float32]]]:
        """Yield the positions of each pass's targets, and their losses.

        So many targets are `skipped` at the start of each window.
        """
        first, skipped = 0, np.broadcast_to(skipped, len(windows))
        while first < len(windows):
            size = max(1, self._tokens_per_pass // windows.context)
            rows = slice(first, first + size * self.world.size)
            inputs, targets = windows.read(rows)
            targets[np.arange(windows.context) < skipped[rows, None]] = IGNORE
            try:
                losses = self._pass(inputs, targets)
            except (RuntimeError, MemoryError) as error:  # a CUDA graph holds the step's memory
                if size == 1 or self.world.size > 1 or not is_out_of_memory(error):
                    raise
                self._tokens_per_pass //= 2
                continue
            row, column = np.nonzero(targets != IGNORE)
            yield windows.starts[rows][row] + column + 1, losses[row, column]
            first = rows.stop

    @torch.no_grad()
    def _pass(self, inputs: Indices, targets: Indices) -> NDArray[np.float32]:
        world, device = self.world, self.model.device
        own = world.own_rows(*(torch.tensor(ids, device=device) for ids in (inputs, targets)))
        own_losses = self.model.token_losses(*own)
        losses = own_losses.new_zeros(world.size, *own_losses.shape)
        losses[world.rank] = own_losses
        return world.sum(losses).flatten(0, 1).cpu().numpy()
