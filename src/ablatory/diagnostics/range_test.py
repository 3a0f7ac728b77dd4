"""The learning-rate range test: one short run in which the rate grows exponentially."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ablatory.config.schema import RunConfig
from ablatory.errors import AblatoryError
from ablatory.report.charts import Plot, Series
from ablatory.report.figures import write_picture
from ablatory.training.display import RunDisplay, live_display
from ablatory.training.feed import Feed
from ablatory.training.starting import starting_model
from ablatory.training.step import GroupStep, Learner

RATES = np.geomspace(1e-6, 1.0, 120)
SMOOTHED_STEPS = 7
FLAT_SHARE = 0.15  # of the whole fall
BROKEN = 1.2  # times the first loss


def _first_pause(rates: NDArray[Any], smoothed: NDArray[Any]) -> float:
    """Where the steepest fall ends. The loss may fall once more, at rates that train badly."""
    falls = smoothed[:-SMOOTHED_STEPS] - smoothed[SMOOTHED_STEPS:]
    steepest = int(falls.argmax()) if len(falls) else 0
    pauses = (at for at in range(steepest, len(falls)) if falls[at] < FLAT_SHARE * falls[steepest])
    return float(rates[next(pauses, -1)])


def range_test(config: RunConfig, feed: Feed, plot: Path) -> dict[str, Any]:
    group_step = GroupStep([Learner(starting_model(config), config)])
    losses: list[float] = []
    with live_display(RunDisplay) as display:
        display.expect(len(RATES))
        for step, rate in enumerate(RATES.tolist()):
            loss = float(group_step(step, [feed.batch_at(config.seed, step)], [rate])[0, 0])
            if not loss <= BROKEN * max(losses[:SMOOTHED_STEPS] or [loss]) + 0.1:
                break
            losses.append(loss)
            display.advance(1, f"lr {rate:.1e} | loss {loss:.3f}")
    if len(losses) < SMOOTHED_STEPS:
        raise AblatoryError(
            "The loss broke at the lowest rates. Run `ablatory check` on this model."
        )
    smoothed = np.convolve(losses, np.ones(SMOOTHED_STEPS) / SMOOTHED_STEPS, "valid")
    rates = RATES[SMOOTHED_STEPS // 2 :][: len(smoothed)]
    # From scratch, the loss then stays flat far into rates that train badly, so the start of that
    # stretch is the guide. A trained model's loss is flat from the first, and only its end tells.
    flat = rates[smoothed <= smoothed.min() + FLAT_SHARE * (smoothed[0] - smoothed.min())]
    first = min(flat[0], _first_pause(rates, smoothed))
    suggested = float(f"{flat[-1] / 10 if config.train.init_from else first:.1e}")
    marker = [(suggested, min(losses)), (suggested, max(losses))]
    series = [
        Series("batches", list(zip(RATES.tolist(), losses, strict=False)), "faint"),
        Series("smoothed", list(zip(rates.tolist(), smoothed.tolist(), strict=True))),
        Series(f"suggested: {suggested:g}", marker, "orange", line="--"),
    ]
    write_picture(plot, Plot("learning rate", "loss, nats", series, log_x=True))
    return {
        "suggested_lr": suggested,
        "plot": str(plot),
        "lr": RATES[: len(losses)].tolist(),
        "loss": losses,
    }
