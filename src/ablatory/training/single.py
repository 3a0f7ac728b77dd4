"""`train`: one run, started or continued, in one process or under torchrun."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ablatory.config.code import store_code
from ablatory.config.identity import LATER_KEYS, defining_settings
from ablatory.config.loading import Overrides, to_config
from ablatory.config.schema import RunConfig
from ablatory.config.times import parse_budget
from ablatory.console import say, warn
from ablatory.data.dataset import Dataset
from ablatory.errors import AblatoryError, InputError
from ablatory.files import output_folder, user_path
from ablatory.model.cost import cost_of
from ablatory.runs.checkpoints import find_checkpoint, go_back, open_checkpoint
from ablatory.runs.folder import RunFolder
from ablatory.runtime.auto import choose_system, describe_system, keep_choices
from ablatory.runtime.devices import device_for
from ablatory.runtime.interrupts import stop_requests
from ablatory.runtime.parallel import joined_world
from ablatory.training.arithmetic import require_unchanged
from ablatory.training.budget import Budget, with_length
from ablatory.training.display import RunDisplay, live_display
from ablatory.training.effects import explain_idle_keys, require_effective
from ablatory.training.loop import train_group
from ablatory.training.request import Data, Request, open_data
from ablatory.training.resolve import explain_sizing, resolve, with_optimizer_chosen_anew
from ablatory.training.run import divergence_advice
from ablatory.training.soundness import require_sound_parts


def train(
    config: str | Path | None = None,
    *,
    data: Data,
    out: str | Path,
    overrides: Overrides = None,
    budget: str | float | None = None,
) -> dict[str, Any]:
    """Train one model from a preset or YAML file, or continue it. Returns `run.json`.

    `budget` is the time for the whole call: seconds, or text such as "2m".
    """
    request, folder = Request.of(config, overrides), RunFolder(user_path(out))
    seconds = parse_budget(budget) if isinstance(budget, str) else budget
    timed = None if seconds is None else Budget(seconds, request)
    wanted_device = request.draft().system.device
    with joined_world(wanted_device) as world, ExitStack() as stack:
        dataset = None

        def plan() -> tuple[RunConfig | None, Path]:
            nonlocal dataset
            stack.enter_context(output_folder(folder.path, "run"))
            resolved, dataset = _plan(request, data, folder, world.size, timed)
            return resolved, dataset.path

        resolved, data_path = world.from_main(plan)
        if resolved:
            if not world.is_main:  # whose plan has checked its own GPU alone
                device_for(resolved.replace(system=resolved.system.replace(device=wanted_device)))
            dataset = dataset or Dataset.open(data_path)
            with stop_requests() as stop, live_display(RunDisplay) as display:
                display.expect(resolved.steps)
                members, corrected = [(folder.path, resolved)], timed.corrected if timed else None
                train_group(members, dataset, stop, display, world, corrected=corrected)
        summary = world.from_main(folder.summary)
    if summary["train_loss"] is None:
        raise AblatoryError(divergence_advice(folder.path, summary["step"]))
    return summary


def _plan(
    request: Request, data: Data, folder: RunFolder, processes: int, budget: Budget | None
) -> tuple[RunConfig | None, Dataset]:
    """The configuration to train with, or None when the run is already finished."""
    # The checkpoint's own copy says what its weights were trained with. config.yaml may be edited.
    checkpoint = find_checkpoint(folder.path, "latest")
    earlier = checkpoint.config() if checkpoint else None
    if (
        not earlier
        and folder.exists()
        and folder.summary()["step"]
        and folder.summary()["status"] != "diverged"
    ):
        raise InputError(
            f"{folder.path} holds a run whose checkpoints/index.json is missing, so it cannot "
            "continue. Restore its checkpoints, or give a new --out."
        )
    request, dataset = open_data(request, data, folder.path / "data", folder if earlier else None)
    if earlier:
        folder.require_same_data(dataset.fingerprint, dataset.tokenizer)
    is_from_0_1 = bool(checkpoint and checkpoint.state()["format_version"] == 1)
    if earlier and budget:  # it goes on to the length that it was given
        request = with_length(request, earlier.steps)
    if earlier and is_from_0_1:  # whose decay keeps its first length
        kept = {"optim.decay_steps": earlier.optim.decay_steps}
        request = replace(request, settings=kept | request.settings)
    if budget and not earlier:
        config = budget.plan(request, dataset, processes)
    else:
        config = resolve(request, dataset, earlier)
    if earlier:
        config = keep_choices(config, earlier.system)
        if config.train.micro_batch == "auto":
            config = config.replace(
                train=config.train.replace(micro_batch=earlier.train.micro_batch)
            )
    config = choose_system(config, processes=processes)
    if earlier:
        _require_same_settings(folder, earlier, config, is_from_0_1)
        step, status = (folder.summary()[key] for key in ("step", "status"))
        if folder.finished() and (step == config.steps or status != "completed"):
            say(f"{folder.path} is already finished ({status.replace('_', ' ')}).")
            return None, dataset
    require_sound_parts(config)
    require_effective(request.chosen, [config])
    if earlier and config.steps > earlier.steps and config.optim.schedule != "constant":
        _lengthen(folder, earlier, config)
    if earlier and config.optim.decay_steps != earlier.optim.decay_steps:
        config = with_optimizer_chosen_anew(request, config, dataset)
    explain_idle_keys(config)
    explain_sizing(request, config, dataset)
    passes = config.steps * config.tokens_per_step / len(dataset.train)
    say(
        f"Training {cost_of(config.model).params:,} parameters for {config.steps:,} steps of "
        f"{config.tokens_per_step:,} tokens: {passes:.2f} passes over the training text."
    )
    say(f"Using {describe_system(config.system)}, micro-batch {config.train.micro_batch}.")
    # The run trains from its own copy of a user's code, which later edits cannot reach.
    return to_config(config.settings() | store_code(config, folder.path)), dataset


def _lengthen(folder: RunFolder, earlier: RunConfig, config: RunConfig) -> None:
    """Steps at a low rate teach little, so they are taken again, unless fewer are being added."""
    if config.optim.decay_steps == earlier.optim.decay_steps:
        if config.steps > (config.optim.decay_steps or 0):
            warn(
                f"Decay ends at step {config.optim.decay_steps:,}, as first planned. Later steps "
                f"run at optim.min_lr={config.optim.min_lr:g}."
            )
        return
    say(f"The rate now follows the schedule of a run of {config.steps:,} steps.")
    latest, midway = open_checkpoint(folder.path, "latest"), open_checkpoint(folder.path, "midway")
    step = midway.state()["step"]
    if 0 < latest.state()["step"] - step <= config.steps - earlier.steps:
        require_unchanged(midway.state()["progress"].get("probe"), config, folder.path)
        for checkpoint in (latest, midway):
            checkpoint.verify("model")
            checkpoint.verify("optimizer")
        kept = " and ".join(str(path) for path in go_back(folder.path, midway))
        say(f"Going back to step {step:,}, where it was still high. The model so far is in {kept}.")


def _require_same_settings(
    folder: RunFolder, earlier: RunConfig, config: RunConfig, is_from_0_1: bool
) -> None:
    before, now = (LATER_KEYS | defining_settings(c, not is_from_0_1) for c in (earlier, config))
    if config.steps > earlier.steps:
        before["train.steps"] = config.steps
        if (earlier.optim.decay_steps, config.optim.decay_steps) == (earlier.steps, config.steps):
            before["optim.decay_steps"] = config.steps
            if min(config.optim.warmup_steps, earlier.steps // 3) == earlier.optim.warmup_steps:
                before["optim.warmup_steps"] = config.optim.warmup_steps  # it had been shortened
    changed = [
        f"{key} ({before.get(key, 'unset')} before, {now.get(key, 'unset')} now)"
        for key in before | now
        if before.get(key) != now.get(key)
    ]
    if changed:
        raise InputError(
            f"{folder.path} holds a run with other settings: {', '.join(changed)}. Only "
            "train.steps may be raised. Repeat the earlier settings, or give a new --out."
        )
