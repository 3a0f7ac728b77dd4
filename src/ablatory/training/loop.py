"""The one training loop: a group of models in lockstep. A single run is a group of one."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Any

import torch

from ablatory.config.schema import RunConfig
from ablatory.data.dataset import Dataset
from ablatory.optim.schedule import learning_rate
from ablatory.runtime.parallel import ALONE, World
from ablatory.runtime.system import process_settings
from ablatory.training.feed import Feed
from ablatory.training.log import Watcher
from ablatory.training.run import Run
from ablatory.training.step import GroupStep

CHECKPOINT_SECONDS = 120
CHECKPOINT_SHARE = 0.02
BUNCH_SECONDS = 0.1
# What members of a group may differ in. They must share the context.
PER_MEMBER_KEYS = ("data.", "model.", "optim.", "train.seed", "train.micro_batch", "train.loss")
Correction = Callable[[Run], RunConfig | None]


def train_group(
    members: Sequence[tuple[Path, RunConfig]],
    dataset: Dataset,
    stop: Event,
    watcher: Watcher,
    world: World = ALONE,
    standalone: bool = True,
    corrected: Correction | None = None,
) -> None:
    """Train each member in its folder, from its latest checkpoint if it has one.

    When `stop` is set, the members are saved and KeyboardInterrupt is raised. A study's runs are
    not `standalone`: only their last step counts, so they save neither a best checkpoint nor a
    final optimizer state. `corrected` may give a single run another length as it goes.
    """
    shared = members[0][1]
    with process_settings(shared.system), ExitStack() as stack:
        feed = Feed(dataset, shared)
        runs = [Run(path, config, feed, world, watcher, standalone) for path, config in members]
        for run in runs:
            stack.callback(run.log.close)
        sampled = set()
        while True:
            for run in [run for run in runs if run.ending()]:
                run.finish(run.ending() or "", with_sample=run.config.model not in sampled)
                sampled.add(run.config.model)
                runs.remove(run)
            if not runs:
                return
            # A kill between two members' saves leaves some behind. They catch up first.
            step = min(run.step for run in runs)
            until = min([run.step for run in runs if run.step > step] + [runs[0].config.steps])
            if _advance([run for run in runs if run.step == step], until, stop, corrected):
                for run in runs:
                    run.finish(run.ending() or "interrupted")
                raise KeyboardInterrupt


def _advance(runs: list[Run], until: int, stop: Event, corrected: Correction | None) -> bool:
    """Step until `until`, or until a member ends. Returns whether it was told to stop."""
    feed, world, train = runs[0].feed, runs[0].world, runs[0].config.train
    group_step = GroupStep([run.learner for run in runs])
    # Results are read in bunches: reading makes the host wait for a GPU, and writing each row at
    # once would be a tenth of a tiny model's step.
    on_cpu = feed.device.type == "cpu"
    periods = (train.log_every, runs[0].eval_every, train.checkpoint_every, runs[0].midway, until)
    pauses = [n for n in periods if n]
    results, started = [], time.perf_counter()
    next_save = math.inf if train.checkpoint_every else started + CHECKPOINT_SECONDS

    for step in range(runs[0].step, until):
        batches = [feed.batch_at(run.config.seed, step) for run in runs]
        rates = [learning_rate(run.config, step) for run in runs]
        results.append(group_step(step, batches, rates))

        now, named = time.perf_counter(), any(run.learner.has_named_losses for run in runs)
        awaited = on_cpu and (named or now > started + BUNCH_SECONDS)
        stopping, overdue, awaited = world.any(stop.is_set(), now > next_save, awaited)
        if not (stopping or overdue or awaited or any((step + 1) % every == 0 for every in pauses)):
            continue
        values = torch.stack(results, dim=1).tolist()  # [members, steps, 2]
        paused = time.perf_counter()
        for run, own in zip(runs, values, strict=True):
            run.record(_rows(run, own, (paused - started) / len(runs)), save=stopping or overdue)
        if stopping or any(run.ending() for run in runs):
            return stopping
        if corrected and (config := world.from_main(lambda: corrected(runs[0]))):
            runs[0].change_length(config)
            return False
        results, started = [], time.perf_counter()
        if overdue:  # the longer a save takes, the rarer it is
            next_save = started + max(CHECKPOINT_SECONDS, (started - paused) / CHECKPOINT_SHARE)
    return False


def _rows(run: Run, values: list[list[float]], seconds: float) -> list[dict[str, Any]]:
    return [
        {
            "step": run.step + index + 1,
            "loss": loss,
            "lr": learning_rate(run.config, run.step + index),
            "grad_norm": grad_norm,
            "seconds": round(run.progress.seconds + seconds * (index + 1) / len(values), 6),
        }
        for index, (loss, grad_norm) in enumerate(values)
    ]
