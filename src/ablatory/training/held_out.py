"""Held-out and training loss, measured in the same way: fixed windows, and no dropout."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from ablatory.data.batches import IGNORE, Indices, ScoringWindows
from ablatory.runtime.hardware import is_out_of_memory
from ablatory.runtime.system import autocast, inference
from ablatory.training.feed import Feed, to_device
from ablatory.training.step import Learner

BLOCKS = 32  # equal stretches of the held-out text, from which a study tells the text's own luck
TOKENS_PER_PASS = 4096
GPU_VALUES_PER_PASS = 2**24  # tokens × hidden size; smaller passes would leave a GPU waiting


def _losses(learner: Learner, windows: ScoringWindows) -> tuple[Any, Indices]:
    """The loss and the id of every target, each as [windows, context]."""
    on_cpu, hidden = learner.optimizer.device.type == "cpu", learner.config.model.hidden
    # Nothing is kept for a backward pass, so a small micro-batch is no limit here.
    tokens = TOKENS_PER_PASS if on_cpu else GPU_VALUES_PER_PASS // hidden
    rows = max(learner.micro_batch, tokens // windows.context)
    while True:
        try:
            return _losses_in_passes(learner, windows, rows)
        except (RuntimeError, MemoryError) as error:  # a CUDA graph holds on to the step's memory
            if rows == 1 or learner.world.size > 1 or not is_out_of_memory(error):
                raise
        rows //= 2


def _losses_in_passes(learner: Learner, windows: ScoringWindows, rows: int) -> tuple[Any, Indices]:
    model, system, world = learner.model, learner.config.system, learner.world
    device = learner.optimizer.device
    losses = torch.zeros(len(windows) + world.size, windows.context, device=device)
    ids = []
    with inference(model, system), autocast(system):
        for start in range(0, len(windows), rows * world.size):
            inputs, targets = windows.read(slice(start, start + rows * world.size))
            ids.append(targets)
            own = world.own_rows(to_device(inputs, device), to_device(targets, device))
            own_losses = model.token_losses(*own)
            losses[start + world.rank * len(own_losses) :][: len(own_losses)] = own_losses
    return world.sum(losses)[: len(windows)].cpu().double().numpy(), np.concatenate(ids)


def _mean_loss(learner: Learner, windows: ScoringWindows) -> float:
    losses, targets = _losses(learner, windows)
    return float(losses[targets != IGNORE].mean())


def evaluate(learner: Learner, feed: Feed) -> dict[str, Any]:
    losses, targets = _losses(learner, feed.held_out)
    scored = targets != IGNORE
    losses, targets = losses[scored], targets[scored]
    tokenizer = feed.dataset.tokenizer
    sizes = tokenizer.token_bytes()[targets] if tokenizer else np.zeros_like(targets)
    positions = (feed.held_out.starts[:, None] + 1 + np.arange(feed.context))[scored]

    def share(start: int, end: int) -> dict[str, Any]:
        own = slice(*np.searchsorted(positions, (start, end)))
        tokens = len(losses[own])
        loss = float(losses[own].mean()) if tokens else None
        return {"loss": loss, "tokens": tokens, "bytes": int(sizes[own].sum())}

    documents, blocks = {}, []
    if feed.config.train.holdout != "tuning":
        documents = {source: share(*span) for source, *span in feed.dataset.val_documents}
        edges = np.linspace(0, len(feed.dataset.val), BLOCKS + 1).astype(int)
        blocks = [share(*span) for span in pairwise(edges)]

    loss, size = float(losses.mean()), int(sizes.sum())
    return {
        "train_loss": _mean_loss(learner, feed.training_sample),
        "val_loss": loss,
        "val_perplexity": math.exp(min(loss, 700)),
        "val_bits_per_byte": float(losses.sum()) / math.log(2) / size if size else None,
        "val_sampled": feed.held_out.sampled,
        "val_documents": {source: own for source, own in documents.items() if own["tokens"]},
        "val_blocks": blocks,
        "tuning_loss": _mean_loss(learner, feed.tuning_sample) if feed.tuning_sample else None,
    }
