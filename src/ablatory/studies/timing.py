"""How long a study will take, and how long its runs may be: equal FLOPs, equal time, a budget."""

from collections.abc import Callable, Sequence
from typing import Any

from ablatory.config.identity import run_id
from ablatory.config.schema import RunConfig
from ablatory.console import duration, say
from ablatory.errors import InputError
from ablatory.model.cost import cost_of
from ablatory.studies.entries import Entry, Group, with_rungs
from ablatory.studies.jobs import Executor
from ablatory.studies.survey import Layout, measure_costs, measure_speeds

SECONDS_PER_RUN = 0.5  # building, saving and sampling
SECONDS_TO_START = 5
SECONDS_TO_COMPILE = 20
OVERHEAD = 1.15  # evaluation, and cores that share a memory bus
FEWEST_STEPS = 20


def expected_runs(entry: Entry, seeds: int) -> int:
    """Tuning trains the corners of a cell on each seed, scouts on the first, and repeats a few."""
    keys = len(entry.axes)
    return round(2**keys * seeds * 1.15) + 2 * keys if keys else seeds


class Timing:
    """What depends on a measurement is stored, or every new attempt would plan other runs."""

    def __init__(
        self, groups: Sequence[Group], layout: Layout, executor: Executor, earlier: dict[str, Any]
    ) -> None:
        self.layout, self.executor = layout, executor
        self.speeds: dict[str, dict[str, float]] = dict(earlier.get("speeds", {}))
        self.decisions: dict[str, float] = dict(earlier.get("decisions", {}))
        self._configs = {self._key(entry): entry.config for group in groups for entry in group}
        self._baselines = {self._key(entry): group[0] for group in groups for entry in group}
        self._rough: dict[str, float] = {}

    def _key(self, entry: Entry) -> str:
        config = entry.config
        step = [config.train.batch, config.train.micro_batch, config.optim.name, config.system]
        return run_id(RunConfig(model=config.model), repr([*step, self.layout.hardware]))

    def speed(self, entry: Entry) -> dict[str, float] | None:
        return self.speeds.get(self._key(entry))

    def measure(self) -> None:
        if self._configs.keys() - self.speeds.keys():  # all again, since only taking turns is fair
            say("Measuring each variant's speed and memory alone.")
            costs = self.executor.call(measure_costs, list(self._configs.values()))
            self.speeds |= dict(zip(self._configs, costs, strict=True))

    def tokens_per_second(self, entry: Entry) -> float:
        """Until all are measured, a quick look at the baselines is scaled by FLOPs."""
        if speed := self.speed(entry):
            return speed["tokens_per_second"]
        if not self._rough:
            baselines = {self._key(each): each.config for each in self._baselines.values()}
            rates = self.executor.call(measure_speeds, list(baselines.values()), 1)
            self._rough = dict(zip(baselines, rates, strict=True))
        baseline = self._baselines[self._key(entry)]
        return self._rough[self._key(baseline)] * _flops(baseline) / _flops(entry)

    def work(self, runs: Sequence[tuple[Entry, int]]) -> float:
        """Seconds for so many runs of each entry, once all has started."""
        left = [(self._run_seconds(entry), count) for entry, count in runs if count]
        total = sum(seconds * count for seconds, count in left) / self.layout.workers
        return max([total, *(seconds for seconds, _ in left)])

    def start_up(self, entries: Sequence[Entry]) -> float:
        compiling = SECONDS_TO_COMPILE * len(entries) * bool(self.layout.system.compile)
        return SECONDS_TO_START + compiling if entries else 0

    def estimate(self, runs: Sequence[tuple[Entry, int]]) -> float:
        return self.start_up([entry for entry, count in runs if count]) + self.work(runs)

    def _run_seconds(self, entry: Entry) -> float:
        config = entry.config
        last_evaluation = min(len(entry.dataset.val), config.train.eval_tokens) / 2
        tokens = config.steps * config.tokens_per_step * OVERHEAD + last_evaluation
        return SECONDS_PER_RUN + tokens / self.tokens_per_second(entry)

    def _decided(self, entry: Entry, question: str, decide: Callable[[], float]) -> float:
        key = entry.run_id(question)
        if key not in self.decisions:
            self.measure()
            self.decisions[key] = decide()
        return self.decisions[key]

    def equalised(self, group: Group, equal: str) -> Group:
        """Entries come with equal tokens. Turn that into equal FLOPs or equal time."""
        baseline, *rivals = group

        def share(entry: Entry) -> float:
            if equal == "tokens" or entry.sets_own_length:
                return 1
            if equal == "flops":
                return _flops(baseline) / _flops(entry)
            return self._decided(
                entry,
                f"speed against {self._key(baseline)}",
                lambda: self.tokens_per_second(entry) / self.tokens_per_second(baseline),
            )

        return [baseline, *(_scaled(entry, share(entry)) for entry in rivals)]

    def fitted(
        self, groups: list[Group], seconds: float, seeds: int
    ) -> tuple[list[Group], list[str]]:
        """Every run shortened alike, so that `seeds` fit, and a note that says so."""
        entries = [entry for group in groups for entry in group]

        def estimate(share: float) -> float:
            scaled = (each for entry in entries for each in with_rungs(_scaled(entry, share)))
            return self.estimate([(entry, expected_runs(entry, seeds)) for entry in scaled])

        def fitting_share() -> float:
            share, least = 1.0, FEWEST_STEPS / min(entry.config.steps for entry in entries)
            while (needed := estimate(share)) > seconds:
                if share <= least:
                    raise InputError(
                        f"Even at {_scaled(entries[0], share).config.steps} steps a run, this "
                        f"study takes about {duration(needed)}. Raise --budget, or set fewer "
                        "seeds or tune=none."
                    )
                share = max(share * min(0.97, seconds / needed), least)
            return share

        share = self._decided(entries[0], f"share in {seconds}", fitting_share)
        self.measure()  # whether more seeds fit must not rest on a rough look
        fitted = [[_scaled(entry, share) for entry in group] for group in groups]
        note = (
            f"To fit {duration(seconds)}, runs were shortened from {entries[0].config.steps:,} to "
            f"{fitted[0][0].config.steps:,} steps."
        )
        return fitted, [note] * (share < 1)


def _scaled(entry: Entry, share: float) -> Entry:
    return entry.changed({"train.steps": max(1, round(entry.config.steps * share))})


def _flops(entry: Entry) -> int:
    return cost_of(entry.config.model).flops_per_token
