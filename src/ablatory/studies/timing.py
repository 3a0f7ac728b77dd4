"""How long a study will take, and how long its runs may be: equal FLOPs, equal time, a budget."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ablatory.config.identity import run_id
from ablatory.config.schema import RunConfig
from ablatory.console import duration, say
from ablatory.errors import InputError
from ablatory.model.cost import cost_of
from ablatory.studies.entries import Entry
from ablatory.studies.jobs import Executor
from ablatory.studies.survey import Layout, measure_costs, measure_speeds

SECONDS_PER_RUN = 0.5  # building, saving and sampling
SECONDS_TO_START = 5
SECONDS_TO_COMPILE = 20
OVERHEAD = 1.15  # evaluation, and cores that share a memory bus
FEWEST_STEPS = 20
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)\s*(s|m|h|d)(?:ec|econd|in|inute|r|our|ay)?s?\s*"


def parse_budget(text: str) -> float:
    text = text.strip().lower()
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    if not re.fullmatch(f"(?:{_PART})+", text) or not seconds:
        raise InputError(f"--budget {text} is not a time. Give one such as 90s, 20m or 1h30m.")
    return seconds


class Timing:
    """What depends on a measurement is stored, or every new attempt would plan other runs."""

    def __init__(
        self, entries: Sequence[Entry], layout: Layout, executor: Executor, earlier: dict[str, Any]
    ) -> None:
        self.entries, self.layout, self.executor = entries, layout, executor
        self.speeds: dict[str, dict[str, float]] = dict(earlier.get("speeds", {}))
        self.decisions: dict[str, float] = dict(earlier.get("decisions", {}))
        self._rough: dict[str, float] = {}

    def _key(self, entry: Entry) -> str:
        config = entry.config
        step = [config.train.batch, config.train.micro_batch, config.optim.name, config.system]
        return run_id(RunConfig(model=config.model), repr([*step, self.layout.hardware]))

    def speed(self, entry: Entry) -> dict[str, float] | None:
        return self.speeds.get(self._key(entry))

    def measure(self) -> None:
        configs = {self._key(entry): entry.config for entry in self.entries}
        if configs.keys() - self.speeds.keys():  # all again, since only taking turns is fair
            say("Measuring each variant's speed and memory alone.")
            costs = self.executor.call(measure_costs, list(configs.values()))
            self.speeds |= dict(zip(configs, costs, strict=True))

    def _tokens_per_second(self, entry: Entry) -> float:
        """Until all are measured, a quick look at the baselines is scaled by FLOPs."""
        if speed := self.speed(entry):
            return speed["tokens_per_second"]
        if not self._rough:
            baselines = {self._key(e): e.config for e in self.entries if not e.baseline}
            rates = self.executor.call(measure_speeds, list(baselines.values()), 1)
            self._rough = dict(zip(baselines, rates, strict=True))
        baseline = entry.baseline or entry
        return self._rough[self._key(baseline)] * _flops(baseline) / _flops(entry)

    def estimate(self, runs_left: Sequence[int]) -> float:
        """Seconds for so many more runs of each entry."""
        left = [(entry, runs) for entry, runs in zip(self.entries, runs_left, strict=True) if runs]
        if not left:
            return 0.0
        total = sum(runs * self._run_seconds(entry) for entry, runs in left)
        longest = max(self._run_seconds(entry) for entry, _ in left)
        compiling = SECONDS_TO_COMPILE * len(left) * bool(self.layout.system.compile)
        return SECONDS_TO_START + compiling + max(total / self.layout.workers, longest)

    def _run_seconds(self, entry: Entry) -> float:
        config = entry.config
        last_evaluation = min(len(entry.dataset.val), config.train.eval_tokens) / 2
        tokens = config.steps * config.tokens_per_step * OVERHEAD + last_evaluation
        return SECONDS_PER_RUN + tokens / self._tokens_per_second(entry)

    def _decided(self, entry: Entry, question: str, decide: Callable[[], float]) -> float:
        key = run_id(entry.config, f"{entry.dataset.fingerprint} {question}")
        if key not in self.decisions:
            self.measure()
            self.decisions[key] = decide()
        return self.decisions[key]

    def equalise(self, equal: str) -> None:
        """Entries come with equal tokens. Turn that into equal FLOPs or equal time."""
        for entry in self.entries:
            if equal == "tokens" or not entry.baseline or entry.sets_own_length:
                continue
            share = _flops(entry.baseline) / _flops(entry)
            if equal == "time":
                question = f"speed against {self._key(entry.baseline)}"
                share = self._decided(entry, question, partial(self._relative_speed, entry))
            entry.fix({"train.steps": max(1, round(entry.config.steps * share))})

    def _relative_speed(self, entry: Entry) -> float:
        return self._tokens_per_second(entry) / self._tokens_per_second(entry.baseline or entry)

    def fit_to(self, seconds: float, runs_each: int) -> str | None:
        """Shorten every run alike, and say how. Seeds and tuning stay, for fairness."""
        lengths = [entry.config.steps for entry in self.entries]

        def shorten(share: float) -> None:
            for entry, steps in zip(self.entries, lengths, strict=True):
                entry.fix({"train.steps": max(1, round(steps * share))})

        def fitting_share() -> float:
            share, least = 1.0, FEWEST_STEPS / min(lengths)
            while (estimate := self.estimate([runs_each] * len(lengths))) > seconds:
                if share <= least:
                    raise InputError(
                        f"Even at {self.entries[0].config.steps} steps a run, this study takes "
                        f"about {duration(estimate)}. Raise --budget, or set fewer seeds or "
                        "tune=none."
                    )
                shorten(share := max(share * min(0.97, seconds / estimate), least))
            return share

        shorten(share := self._decided(self.entries[0], f"share in {seconds}", fitting_share))
        if share == 1:
            return None
        return (
            f"To fit {duration(seconds)}, runs were shortened from {lengths[0]:,} to "
            f"{self.entries[0].config.steps:,} steps."
        )


def _flops(entry: Entry) -> int:
    return cost_of(entry.config.model).flops_per_token
