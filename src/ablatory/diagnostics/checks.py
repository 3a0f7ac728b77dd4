"""Three things that any sound language model does, checked before time is spent on it."""

import math
from typing import Any

from ablatory.config.schema import RunConfig
from ablatory.runtime.system import autocast, inference
from ablatory.training.feed import Feed
from ablatory.training.soundness import LEAK_TOLERANCE, future_leak, try_own_code
from ablatory.training.starting import starting_model
from ablatory.training.step import GroupStep, Learner

INITIAL_LOSS_TOLERANCE = 0.1  # as a share of ln(vocabulary)
OVERFITTED_LOSS = 0.1  # as a share of ln(vocabulary), too
OVERFITTED_SHARE = 0.95  # of tokens, for a model whose logits are capped and so cannot be sure
OVERFIT_STEPS = 500


def run_checks(config: RunConfig, feed: Feed) -> list[dict[str, Any]]:
    try_own_code(config)
    leak = future_leak(config.model)
    uniform = math.log(config.model.vocab_size or 1)
    batch = feed.batch_at(config.seed, 0)[: max(1, 256 // config.model.context)]
    # Dropout and decay exist to prevent what the second check asks for.
    config = config.replace(
        model=config.model.replace(dropout=0.0),
        optim=config.optim.replace(weight_decay=0.0),
        train=config.train.replace(batch=len(batch), scored_from=0),
    )
    learner = Learner(starting_model(config), config)
    group_step = GroupStep([learner])
    losses: list[float] = []
    for step in range(OVERFIT_STEPS):
        rate = config.optim.lr * min(1, (step + 1) / 10)
        # Measured apart, since the loss that is trained on may hold more than cross-entropy.
        with inference(learner.model, config.system), autocast(config.system):
            losses.append(float(learner.model.token_losses(batch[:, :-1], batch[:, 1:]).mean()))
        group_step(step, [batch], [rate])
        if not losses[-1] >= OVERFITTED_LOSS * uniform:
            break
    with inference(learner.model, config.system), autocast(config.system):
        recalled = float((learner.model(batch[:, :-1]).argmax(-1) == batch[:, 1:]).float().mean())
    gap = losses[0] - uniform
    pretrained = bool(config.train.init_from)  # then lower is as it should be
    return [
        {
            "name": "initial loss",
            "passed": (gap if pretrained else abs(gap)) <= INITIAL_LOSS_TOLERANCE * uniform,
            "value": losses[0],
            "detail": f"{losses[0]:.3f}, and ln(vocabulary) is {uniform:.3f}",
        },
        {
            "name": "overfits one batch",
            "passed": losses[-1] < OVERFITTED_LOSS * uniform or recalled >= OVERFITTED_SHARE,
            "value": losses[-1],
            "detail": f"loss {losses[-1]:.3f} and {recalled:.0%} of tokens right after "
            f"{len(losses)} steps; the target is a loss of {OVERFITTED_LOSS * uniform:.3f}, "
            f"or {OVERFITTED_SHARE:.0%} right",
        },
        {
            "name": "causal",
            "passed": leak <= LEAK_TOLERANCE,
            "value": leak,
            "detail": f"later tokens move earlier logits by {leak:.1g}",
        },
    ]
