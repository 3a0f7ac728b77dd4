"""A dataset as a run sees it: training batches on the device, and the windows to score."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ablatory.config.schema import RunConfig
from ablatory.data.batches import (
    Indices,
    ScoringWindows,
    Span,
    Tokens,
    TrainingWindows,
    held_out_spans,
    set_aside_for_tuning,
)
from ablatory.data.dataset import Dataset
from ablatory.errors import InputError

RESIDENT_TOKENS = 2**27  # up to here, the whole split lives on a GPU
WINDOWS_AHEAD = 4096  # shuffling has a fixed cost per call, so it is done for many steps at once
LEAST_TRAINING_SAMPLE = 16_384
LEAST_CURVE_SAMPLE = 2048


def to_device(array: Indices, device: torch.device) -> Tensor:
    """From pinned memory, the copy is queued behind the GPU's work and the host runs on."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class Feed:
    def __init__(self, dataset: Dataset, config: RunConfig) -> None:
        self.dataset, self.config = dataset, config
        self.context, self.batch = config.model.context, config.train.batch
        self.tokens = np.asarray(dataset.train)
        holdout = config.train.holdout
        held_out = held_out_spans(len(dataset.val), config.train.held_out_part)
        self.spans = [(0, len(self.tokens))]
        if len(dataset.val):
            remedy = ", or hold nothing out with data.val_fraction=0" * (holdout == "val")
            self._require_a_window(held_out, "held-out tokens", remedy)
        elif len(self.tokens) <= self.context:
            raise InputError(
                f"Too little text: there are {len(self.tokens):,} training tokens, and one window "
                f"needs {self.context + 1:,}. Add documents or lower model.context."
            )
        if holdout != "val":
            self.spans, aside = set_aside_for_tuning(len(self.tokens), self.context)
            self._require_a_window(aside, "set aside for tuning", ", or set tune=none")
            held_out = aside if holdout == "tuning" else held_out
        stride = config.train.stride or self.context
        self.windows = TrainingWindows(self.spans, self.context, stride)
        source = self.tokens if holdout == "tuning" else np.asarray(dataset.val)
        limit = config.train.eval_tokens
        self.held_out = self._to_score(source, held_out, limit)
        sample = min(limit, max(LEAST_TRAINING_SAMPLE, len(self.held_out) * self.context // 6))
        self.training_sample = self._to_score(self.tokens, self.spans, sample)
        # Its size depends on the text alone, so that all of a study's curves score the same tokens.
        few = min(limit, max(LEAST_CURVE_SAMPLE, min(limit, sum(b - a for a, b in held_out)) // 32))
        self.curve_sample = self._to_score(source, held_out, few)
        self.tuning_sample = None
        if holdout == "both":
            self.tuning_sample = self._to_score(self.tokens, aside, sample)
        self._ahead: dict[int, tuple[int, Tensor]] = {}

    def _to_score(self, tokens: Tokens, spans: list[Span], limit: int) -> ScoringWindows:
        windows = ScoringWindows.over(tokens, spans, self.context, limit)
        return replace(windows, scored_from=self.config.train.scored_from)

    def _require_a_window(self, scored: list[Span], kind: str, remedy: str = "") -> None:
        train, held = (max(end - start for start, end in spans) for spans in (self.spans, scored))
        if min(train, held) <= self.context:
            raise InputError(
                f"Too little text: there are {train:,} training tokens and {held:,} {kind}, and "
                f"each needs at least {self.context + 1:,} (one window). Add documents or lower "
                f"model.context{remedy}."
            )

    @cached_property
    def device(self) -> torch.device:
        return torch.device(self.config.system.device)

    @cached_property
    def _resident(self) -> Tensor | None:
        if self.device.type == "cpu" or len(self.tokens) > RESIDENT_TOKENS:
            return None
        return torch.from_numpy(self.tokens.astype(np.int32)).to(self.device)

    @property
    def steps_per_evaluation(self) -> float:
        """Scoring a window costs about a third of training on it."""
        return (len(self.held_out) + len(self.training_sample)) / self.batch / 3

    def passes(self, steps: int) -> float:
        """How often each training token is seen, on average."""
        return steps * self.config.tokens_per_step / sum(end - start for start, end in self.spans)

    def batch_at(self, seed: int, step: int) -> Tensor:
        """[batch, context + 1] tokens: the inputs and, one place later, the targets."""
        steps = max(1, WINDOWS_AHEAD // self.batch)
        block, place = divmod(step, steps)
        if seed not in self._ahead or self._ahead[seed][0] != block:
            first = block * steps * self.batch
            starts = self.windows.starts(seed, first, first + steps * self.batch)
            where = torch.device("cpu") if self._resident is None else self.device
            self._ahead[seed] = block, to_device(starts, where).view(steps, self.batch, 1)
        own = self._ahead[seed][1][place]
        positions = own + torch.arange(self.context + 1, device=own.device)
        if self._resident is not None:
            return self._resident[positions].long()
        return to_device(self.tokens[positions.numpy()].astype(np.int64), self.device)
