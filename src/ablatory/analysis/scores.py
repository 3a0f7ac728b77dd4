"""The number that a group's variants are compared by: nats per token, or bits per byte."""

import math
from statistics import fmean

import numpy as np

from ablatory.analysis.results import Metric
from ablatory.analysis.statistics import Score
from ablatory.errors import InputError
from ablatory.runs.records import BLOCKS, DocumentLoss, Run
from ablatory.runs.study_records import Outcome


def common_metric(outcomes: list[Outcome]) -> Metric:
    """Loss per token means something else under each tokenizer. Loss per byte does not."""
    tokenizers = {outcome.entry.tokenizer for outcome in outcomes}
    return "val_loss" if len(tokenizers) == 1 else "val_bits_per_byte"


def score(run: Run, metric: Metric) -> float:
    value: float | None = getattr(run, metric)
    if value is None:
        raise InputError(
            f"The variants use different tokenizers, and a run on {run.data.name} has no "
            "val_bits_per_byte to compare them by. Give every variant the same tokenizer, or "
            "prepare the data from its documents."
        )
    return value


def scores(outcome: Outcome, metric: Metric) -> dict[int, Score]:
    def by_block(run: Run) -> Score:
        blocks = [document_score(block, metric) for block in run.val_blocks]
        return np.array([score(run, metric), *blocks, *[None] * BLOCKS][: 1 + BLOCKS], dtype=float)

    return {seed: by_block(run) for seed, run in outcome.scored.items()}


def units_per_nat(outcomes: list[Outcome], metric: Metric) -> float:
    """The factor that turns nats per token into `metric`, by the first outcome that has a run."""
    for outcome in outcomes:
        if runs := outcome.scored.values():
            return fmean(score(run, metric) / run.val_loss if run.val_loss else 1.0 for run in runs)
    return 1.0


def document_score(document: DocumentLoss, metric: Metric) -> float | None:
    if document.loss is None or not document.tokens:
        return None
    if metric == "val_loss":
        return document.loss
    return (
        document.loss * document.tokens / document.bytes / math.log(2) if document.bytes else None
    )
