"""Where in the held-out text a model's loss lies, and what it is past the model's context."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from ablatory.data.batches import IGNORE, Indices, ScoringWindows, Span, Tokens
from ablatory.evaluation.scoring import Scorer
from ablatory.model.interface import Model
from ablatory.runs.measures import Measures, Parts, Totals, parts
from ablatory.runs.records import BLOCKS

COUNTED_TOKENS = 2**24  # of the training text, to tell common tokens from rare ones
LEAST_BEYOND = 16_384  # tokens in the long windows, which otherwise cover a quarter of the text

Mask = NDArray[np.bool_]


def all_losses(
    scorer: Scorer, windows: ScoringWindows, skipped: int = 0
) -> tuple[Indices, NDArray[np.float32]]:
    """Each target's place in the text, and its loss, window by window."""
    places, losses = zip(*scorer.token_losses(windows, skipped), strict=True)
    return np.concatenate(places), np.concatenate(losses)


def blocks_of(places: Indices, tokens: Tokens) -> Indices:
    return places * BLOCKS // len(tokens)


class Breakdown:
    """The held-out targets, sorted into parts once for all the models that share their windows."""

    def __init__(self, windows: ScoringWindows, training_tokens: Tokens) -> None:
        self.windows = windows
        inputs, targets = windows.read(slice(None))
        scored = targets != IGNORE
        self.masks = {
            "position": _by_position(np.nonzero(scored)[1], windows.context),
            "frequency": _by_frequency(targets[scored], training_tokens),
            "recall": _by_recall(_repeats(inputs, targets)[scored]),
        }

    def measure(self, scorer: Scorer) -> Measures:
        places, losses = all_losses(scorer, self.windows)
        blocks = blocks_of(places, self.windows.tokens)
        return {
            kind: parts({label: Totals.of(losses[m], blocks[m]) for label, m in masks.items()})
            for kind, masks in self.masks.items()
        }


def _by_position(columns: Indices, context: int) -> dict[str, Mask]:
    """By how many tokens the model has seen: up to an eighth of its context, a quarter, a half."""
    edges = sorted({0, context // 8, context // 4, context // 2, context})
    return {
        f"{low + 1}-{high}" if high > low + 1 else str(high): (low <= columns) & (columns < high)
        for low, high in pairwise(edges)
    }


def _by_frequency(targets: Indices, training_tokens: Tokens) -> dict[str, Mask]:
    """Three classes of tokens, each of which makes up a third of the training text."""
    sample = training_tokens[:: -(-len(training_tokens) // COUNTED_TOKENS)]
    counts = np.bincount(sample, minlength=targets.max() + 1)
    order = np.argsort(-counts, kind="stable")
    third = np.empty_like(order)
    third[order] = (3 * (counts[order].cumsum() - counts[order]) // len(sample)).clip(max=2)
    return {label: third[targets] == n for n, label in enumerate(("common", "middling", "rare"))}


def _repeats(inputs: Indices, targets: Indices) -> Mask:
    """Whether a target completes a pair of tokens that came earlier in its window."""
    pairs = inputs << 32 | targets.clip(min=0)
    order = np.argsort(pairs, axis=1, kind="stable")
    in_order = np.take_along_axis(pairs, order, axis=1)
    repeats = np.zeros(pairs.shape, bool)
    np.put_along_axis(repeats, order[:, 1:], in_order[:, 1:] == in_order[:, :-1], axis=1)
    return repeats


def _by_recall(repeats: Mask) -> dict[str, Mask]:
    return {"recalled": repeats, "other": ~repeats}


@torch.no_grad()
def reads_beyond_context(model: Model) -> bool:
    """Ask this on the CPU: on a GPU, an index past a table's end would end the process."""
    tokens = torch.zeros(1, 2 * model.config.context, dtype=torch.long)
    try:
        model.token_losses(tokens, tokens)
    except Exception:  # a table of positions is too short, or a user's model objects in its own way
        return False
    return True


def beyond_context(scorer: Scorer, held_out: ScoringWindows, spans: Sequence[Span]) -> Parts:
    """The second halves of windows of twice the context, and the same tokens read as usual."""
    tokens, context = held_out.tokens, held_out.context
    limit = max(LEAST_BEYOND, len(held_out) * context // 4)
    long = ScoringWindows.over(tokens, spans, 2 * context, limit)
    usual = replace(long, context=context, starts=long.starts + context)
    found = {}
    for label, windows, skipped in (("beyond", long, context), ("within", usual, 0)):
        places, losses = all_losses(scorer, windows, skipped)
        found[label] = Totals.of(losses, blocks_of(places, tokens))
    return parts(found)
