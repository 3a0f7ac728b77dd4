"""How well a model predicts tokens."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ablatory.data.batches import IGNORE, Indices, ScoringWindows, Span, Tokens
from ablatory.data.tokenizer import Tokenizer
from ablatory.errors import InputError
from ablatory.model.gpt import GPT
from ablatory.model.kernels.lean import lean
from ablatory.runtime.options import NOT_A_NUMBER, require_count

TOKENS_PER_BATCH = 2048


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


class Scorer:
    """Scores every token after the first exactly once, in windows that start `stride` apart.

    Where windows overlap, a token is scored in the one that sees most of the text before it.
    """

    def __init__(self, model: GPT, tokenizer: Tokenizer | None, stride: int | None = None) -> None:
        self.model = model
        self._features = lean(model).features
        self.stride = model.config.context if stride is None else stride
        require_count("--stride", self.stride, most=model.config.context)
        sizes = tokenizer.token_bytes() if tokenizer else np.zeros(0, np.int64)
        self._token_bytes = np.pad(sizes, (0, max(0, model.head.out_features - len(sizes))))

    def score(
        self,
        tokens: Tokens,
        spans: Sequence[Span] = (),
        advance: Callable[[int], None] = lambda _: None,
    ) -> tuple[Score, list[Score]]:
        """The total, and each span's share of it. `advance` hears of each batch's token count."""
        total, shares = Score(), [Score()] * len(spans)
        edges = np.array(spans, dtype=np.int64).reshape(-1, 2)
        for positions, losses in self._losses(tokens):
            if not np.isfinite(losses).all():
                raise InputError(NOT_A_NUMBER)
            sizes = self._token_bytes[tokens[positions]]
            total += Score.of(losses, sizes)
            cuts = positions.searchsorted(edges)
            for span in np.flatnonzero(cuts[:, 1] > cuts[:, 0]):
                inside = slice(*cuts[span])
                shares[span] += Score.of(losses[inside], sizes[inside])
            advance(len(positions))
        return total, shares

    @torch.inference_mode()
    def _losses(self, tokens: Tokens) -> Iterator[tuple[Indices, NDArray[np.float32]]]:
        """Yield the positions of a batch's targets, and their losses."""
        if len(tokens) < 2:
            return
        model, device = self.model, self.model.head.weight.device
        context = min(model.config.context, len(tokens) - 1)
        overlap = max(context - self.stride, 0)
        starts = np.arange(0, len(tokens) - 1 - overlap, context - overlap)
        windows = ScoringWindows(tokens, context, starts, np.full_like(starts, len(tokens)), False)
        batch = max(1, TOKENS_PER_BATCH // context)
        for first in range(0, len(windows), batch):
            rows = slice(first, first + batch)
            inputs, targets = windows.read(rows)
            targets[starts[rows] > 0, :overlap] = IGNORE
            row, column = np.nonzero(targets != IGNORE)
            features = self._features(torch.tensor(inputs, device=device))
            wanted = torch.tensor(targets[row, column], device=device)
            losses = model.head.token_losses(features[row, column], wanted)
            yield starts[rows][row] + column + 1, losses.cpu().numpy()
