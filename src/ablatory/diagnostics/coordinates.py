"""The coordinate check: under muP, training moves each layer's output alike at every width."""

import math
from pathlib import Path
from statistics import linear_regression
from typing import Any

import torch
from torch import Tensor

from ablatory.config.schema import RunConfig
from ablatory.model.build import build_model
from ablatory.report.charts import COLOURS, Plot, Series
from ablatory.report.figures import write_picture
from ablatory.runtime.system import autocast, inference
from ablatory.training.feed import Feed
from ablatory.training.health import block_outputs, typical_size
from ablatory.training.step import GroupStep, Learner

STEPS = 10
HEAD_WIDTHS = (8, 16, 32, 64)
TOKENS_PER_STEP = 512
MOST_GROWTH = 0.25  # as a power of the width
MOST_SHRINKING = 0.6  # logits start out smaller by the square root of the width, and rightly


def _sizes(config: RunConfig, feed: Feed) -> dict[str, float]:
    learner = Learner(build_model(config.model, config.seed), config)
    step_once = GroupStep([learner])

    def batch(step: int) -> Tensor:
        return feed.batch_at(config.seed, step)[: config.train.batch]

    for step in range(STEPS):
        step_once(step, [batch(step)], [config.optim.lr])
    model = learner.model
    with inference(model, config.system), autocast(config.system), block_outputs(model) as sizes:
        logits = typical_size(model(batch(STEPS)[:, :-1]))
    return {f"block {n}": size for n, size in enumerate(sizes, 1)} | {"logits": logits}


def _at_width(config: RunConfig, width: int) -> RunConfig:
    model, rows = config.model, max(1, TOKENS_PER_STEP // config.model.context)
    hidden = max(1, model.hidden * width // model.width)
    return config.replace(
        model=model.replace(width=width, ffn_hidden=hidden, dropout=0.0),
        train=config.train.replace(batch=min(rows, config.train.batch)),
    )


def check_coordinates(config: RunConfig, feed: Feed, plot: Path) -> dict[str, Any]:
    widths = [config.model.heads * each for each in HEAD_WIDTHS]
    # Below its base width muP raises the matrices' rate, which needs a warm-up to be stable.
    rate = config.optim.lr * min(1, _at_width(config, widths[0]).model.widening)
    config = config.replace(optim=config.optim.replace(lr=rate))
    measured = [_sizes(_at_width(config, width), feed) for width in widths]
    sizes = {layer: [each[layer] for each in measured] for layer in measured[0]}
    powers = {layer: _power(widths, own) for layer, own in sizes.items()}
    worst = max(
        powers, key=lambda layer: max(powers[layer] - MOST_GROWTH, -powers[layer] - MOST_SHRINKING)
    )
    colours = list(COLOURS)[list(COLOURS).index("blue") :]
    shown = list(sizes)[::-1][:: -(-len(sizes) // len(colours))][::-1]
    series = [
        Series(layer, list(zip(widths, map(_log2, sizes[layer]), strict=True)), colour, "o")
        for layer, colour in zip(shown, colours, strict=False)
    ]
    write_picture(
        plot, Plot("width", f"log2 of the typical output after {STEPS} steps", series, log_x=True)
    )
    return {
        "name": "coordinates",
        "passed": -MOST_SHRINKING <= powers[worst] <= MOST_GROWTH,
        "value": powers[worst],
        "detail": f"the size of {worst} goes as the width to the power {powers[worst]:+.2f}, where "
        f"-{MOST_SHRINKING} to +{MOST_GROWTH} passes; the plot is {plot}",
        "widths": widths,
        "sizes": sizes,
        "plot": str(plot),
    }


def _log2(size: float) -> float:
    limits = torch.finfo(torch.float32)
    return math.log2(max(limits.tiny, size) if size < limits.max else limits.max)


def _power(widths: list[int], sizes: list[float]) -> float:
    if not all(map(math.isfinite, sizes)):
        return math.inf
    return linear_regression(list(map(_log2, widths)), list(map(_log2, sizes))).slope
