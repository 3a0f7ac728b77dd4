"""The learning rate: warm-up, hold, decay."""

import math

from ablatory.config.schema import RunConfig
from ablatory.optim.own import own_function


def learning_rate(config: RunConfig, step: int) -> float:
    """The rate of the update that follows `step` earlier ones."""
    optim = config.optim
    assert optim.decay_steps and optim.min_lr is not None, "the configuration is not resolved"
    scale = math.sqrt(config.train.batch / (optim.reference_batch or config.train.batch))
    if ":" in optim.schedule:
        last, multiple = optim.decay_steps - 1, own_function(config, "optim.schedule")
        return scale * optim.lr * float(multiple(min(step, last), optim.decay_steps))
    if step < optim.warmup_steps:
        return scale * optim.lr * (step + 1) / (optim.warmup_steps + 1)
    if optim.schedule == "constant":
        return scale * optim.lr
    progress = (step - optim.warmup_steps) / (optim.decay_steps - optim.warmup_steps)
    decayed = min(1.0, max(0.0, (progress - optim.hold) / (1 - optim.hold)))
    height = (1 + math.cos(math.pi * decayed)) / 2 if optim.schedule == "cosine" else 1 - decayed
    return scale * (optim.min_lr + height * (optim.lr - optim.min_lr))
