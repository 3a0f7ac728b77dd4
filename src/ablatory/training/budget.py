"""`train --budget`: a size and a length that fill a given time on this machine."""

import math
import time
from dataclasses import replace

from ablatory.config.schema import RunConfig
from ablatory.console import say
from ablatory.data.dataset import Dataset
from ablatory.errors import InputError
from ablatory.model.cost import cost_of
from ablatory.runtime.auto import choose_by_rule
from ablatory.runtime.system import process_settings
from ablatory.training.feed import Feed
from ablatory.training.request import Request
from ablatory.training.resolve import resolve
from ablatory.training.run import Run
from ablatory.training.sizing import MOST_PASSES
from ablatory.training.soundness import require_sound_parts
from ablatory.training.speed import seconds_per_call, trial_step

LENGTH_KEYS = ("train.steps", "train.epochs", "optim.decay_steps")
TRIAL_TOKENS = 2048  # in a step on a CPU, where more are no faster
TRIAL_SECONDS = 0.3
SECONDS_TO_END = 1.0  # the last checkpoint, a sample and a picture
CHECKS = 20  # of the pace, in a run
TOLERANCE = 0.03  # of the budget


def with_length(request: Request, steps: int) -> Request:
    settings = {k: v for k, v in request.settings.items() if k not in LENGTH_KEYS}
    return replace(request, settings=settings | {"train.steps": steps})


class Budget:
    """A brief trial gives a first length. The run's own pace then corrects it."""

    def __init__(self, seconds: float, request: Request) -> None:
        self.seconds, self.deadline = seconds, time.monotonic() + seconds
        self.most_steps: float = math.inf
        self._planned: tuple[Request, Dataset, float] | None = None
        self._checked: tuple[float, int, float] | None = None  # the time, the step and its seconds
        if given := [key for key in LENGTH_KEYS if key in request.chosen]:
            raise InputError(f"--budget sets the run's length, and so does {given[0]}. Give one.")

    def _left(self) -> float:
        return self.deadline - time.monotonic() - SECONDS_TO_END

    def plan(self, request: Request, dataset: Dataset, processes: int) -> RunConfig:
        rate = _flops_per_second(resolve(request, dataset)) * processes
        flops = rate * max(0, self._left())
        sized = resolve(request, dataset, flops=flops)
        steps = flops / cost_of(sized.model).flops_per_token / sized.tokens_per_step
        if steps < 1:
            raise InputError(
                "The time that is left of --budget is too short for one step of this model. Raise "
                "it, or lower train.batch."
            )
        if request.settings.get("train.steps") == "auto":  # further passes would only overfit
            passes = Feed(dataset, sized).passes(1)
            self.most_steps = max(sized.steps, math.ceil(2 * MOST_PASSES / passes))
        config = resolve(
            with_length(request, int(min(steps, self.most_steps))), dataset, flops=flops
        )
        if steps > self.most_steps:
            say("The text is too short to fill the budget, so the run will probably end early.")
        self._planned = request, dataset, flops
        return config

    def corrected(self, run: Run) -> RunConfig | None:
        """The run with another length, if at its recent pace it would miss the time."""
        now, config = time.monotonic(), run.config
        earlier = self._checked
        if not self._planned or (earlier and now < earlier[0] + self.seconds / CHECKS):
            return None
        self._checked = now, run.step, run.progress.seconds
        if not earlier:  # the first steps include warm-up and compilation
            return None
        pace = (run.progress.seconds - earlier[2]) / (run.step - earlier[1])
        evaluation = run.feed.steps_per_evaluation
        slowed = 1 + evaluation / run.eval_every
        more = (self._left() / pace - evaluation / 2) / slowed
        steps = int(min(run.step + max(1, more), self.most_steps))
        if abs(steps - config.steps) * pace < TOLERANCE * self.seconds:
            return None
        request, dataset, flops = self._planned
        new = resolve(with_length(request, steps), dataset, flops=flops)
        timing = {key: getattr(new.optim, key) for key in ("decay_steps", "warmup_steps")}
        train = config.train.replace(steps=steps, eval_every=new.train.eval_every)
        return config.replace(optim=config.optim.replace(**timing), train=train)


def _flops_per_second(config: RunConfig) -> float:
    config = choose_by_rule(config, runs=0)
    require_sound_parts(config)
    batch = int(config.train.micro_batch)
    if config.system.device == "cpu":
        batch = min(batch, math.ceil(TRIAL_TOKENS / config.model.context))
    trial = config.replace(
        train=config.train.replace(batch=batch, micro_batch=batch),
        system=config.system.replace(compile=False),
    )
    with process_settings(trial.system):
        seconds = seconds_per_call(trial_step(trial), trial.system.device, TRIAL_SECONDS)
    return cost_of(trial.model).flops_per_token * trial.tokens_per_step / seconds
