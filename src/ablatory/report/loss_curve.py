"""A run's loss curves. Training draws them too, so this imports nothing heavy until it draws."""

from pathlib import Path

from ablatory.report.charts import Plot, Series, heights
from ablatory.report.figures import write_picture
from ablatory.runs.curves import read_curves
from ablatory.runs.folder import RunFolder


def loss_chart(folder: Path) -> Plot:
    run = RunFolder(folder)
    keys = ("loss", "train_loss", "val_loss", "curve_loss")
    batches, training, held_out, on_the_way = read_curves(folder, *keys)
    sampled = on_the_way or (run.exists() and run.record().val_sampled)
    series = [
        Series("batches", batches, "faint"),
        Series("training", training, "orange", line="--"),
        Series("held-out (sampled)" if sampled else "held-out", on_the_way or held_out, mark="o"),
    ]
    return Plot("step", "loss, nats", series, y_covers=heights(series, skip=0.03))


def write_loss_curve(run_folder: Path) -> None:
    """Draw `loss.svg` from the metrics so far."""
    write_picture(run_folder / "loss.svg", loss_chart(run_folder))
