"""What there is to say about one run."""

from ablatory.console import counted
from ablatory.runs.records import Run

NOTABLE_RISE = 0.005
NOTABLE_GAP = 0.2  # of the held-out loss
SEVERAL_PASSES = 2


def run_answer(run: Run) -> str:
    if run.diverged:
        return f"The run diverged at step {run.step:,} of {run.steps:,}. Try a lower learning rate."
    progress = {
        "completed": f"after {counted(run.step, 'step')}",
        "stopped_early": f"when it stopped early, at step {run.step:,} of {run.steps:,}",
    }.get(run.status, f"so far, at step {run.step:,} of {run.steps:,}")
    if run.val_loss is None:
        return f"There is no held-out loss {progress}."
    subject = "Sampled held-out loss" if run.val_sampled else "Held-out loss"
    return f"{subject} is {run.val_loss:.4f} nats {progress}."


def run_cautions(run: Run, training_losses: list[tuple[float, float]]) -> list[str]:
    """`training_losses` are the evaluations on training text, each with its step."""
    found = []
    if not (run.scored or run.diverged):
        found.append("The run is unfinished. If it has stopped, the same command continues it.")
    best, last = run.best_val_loss, run.val_loss
    if best is not None and run.best_step and (last is None or last > best + NOTABLE_RISE):
        lowest = f"was lowest at step {run.best_step:,} ({best:.4f} nats)"
        since = [loss for step, loss in training_losses if step >= run.best_step]
        if last is not None and since and since[-1] < since[0]:
            found.append(
                f"The run overfitted: held-out loss {lowest} and then rose, while training loss "
                "kept falling. More text, dropout or fewer steps would help."
            )
        else:
            found.append(f"Held-out loss {lowest}.")
    elif last and run.passes > SEVERAL_PASSES:
        gap = last - (last if run.train_loss is None else run.train_loss)
        if gap > NOTABLE_GAP * last:
            found.append(
                f"The run shows overfitting: after {run.passes:.0f} passes over the text, training "
                f"loss is {gap:.2f} nats below held-out loss. More text or "
                "dropout would help."
            )
    return found
