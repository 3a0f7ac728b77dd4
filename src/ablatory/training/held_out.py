"""Held-out and training loss, measured in the same way: fixed windows, and no dropout."""

from itertools import pairwise
from typing import Any

import numpy as np

from ablatory.evaluation.scoring import Score, Scorer
from ablatory.runs.records import BLOCKS
from ablatory.runtime.system import autocast, inference
from ablatory.training.feed import Feed
from ablatory.training.step import Learner

NOT_EVALUATED = dict.fromkeys(["train_loss", "val_loss", "val_perplexity", "val_bits_per_byte"])


def _record(score: Score) -> dict[str, Any]:
    loss = score.loss if score.tokens else None
    return {"loss": loss, "tokens": score.tokens, "bytes": score.bytes}


def curve_loss(learner: Learner, feed: Feed) -> float:
    """The held-out loss of a sample that is small enough to score often."""
    system = learner.config.system
    with inference(learner.model, system), autocast(system):
        return Scorer(learner.model, None, learner.world).score_windows(feed.curve_sample)[0].loss


def evaluate(learner: Learner, feed: Feed) -> dict[str, Any]:
    dataset, system = feed.dataset, learner.config.system
    if not len(feed.held_out):
        with inference(learner.model, system), autocast(system):
            scores = Scorer(learner.model, None, learner.world).score_windows(feed.training_sample)
        return NOT_EVALUATED | {"train_loss": scores[0].loss, "val_sampled": False}
    documents, blocks = {}, []
    if feed.config.train.holdout != "tuning":
        documents = {source: (start, end) for source, start, end in dataset.val_documents}
        blocks = list(pairwise(np.linspace(0, len(dataset.val), BLOCKS + 1).astype(int)))
    scorer = Scorer(learner.model, dataset.tokenizer, learner.world)
    with inference(learner.model, system), autocast(system):
        total, shares = scorer.score_windows(feed.held_out, [*documents.values(), *blocks])
        training = scorer.score_windows(feed.training_sample)[0]
        tuning = scorer.score_windows(feed.tuning_sample)[0] if feed.tuning_sample else None
    by_source = zip(documents, shares, strict=False)
    return {
        "train_loss": training.loss,
        "val_loss": total.loss,
        "val_perplexity": min(total.perplexity, 1e304),  # JSON has no infinity
        "val_bits_per_byte": total.bits_per_byte if total.bytes else None,
        "val_sampled": feed.held_out.sampled,
        "val_documents": {source: _record(own) for source, own in by_source if own.tokens},
        "val_blocks": [_record(own) for own in shares[len(documents) :]],
        "tuning_loss": tuning.loss if tuning else None,
    }
