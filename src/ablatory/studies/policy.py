"""Which runs come next: seeds in stages, for the comparisons that are still undecided.

The policy remembers nothing that the finished runs do not tell it. Started again, it walks through
the same steps at once, and arrives where it was.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from ablatory.analysis.looks import Looks, stages_up_to
from ablatory.analysis.ranking import against_baseline, can_be_decided
from ablatory.analysis.results import Comparison
from ablatory.config.axes import Axis
from ablatory.runs.records import Run
from ablatory.runs.study_records import Entry, Outcome
from ablatory.studies.tuning import Search, Trial

FAR = 0.1  # nats behind, or between seeds, at which a variant may be stuck past its cliff

Item = TypeVar("Item")


def together(works: Iterable[Iterator[list[Item]]]) -> Iterator[list[Item]]:
    """What any of them is waiting for, until none is."""
    works = list(works)
    while waiting := [item for work in works for item in next(work, [])]:
        yield waiting


class Contender:
    """A variant as the policy sees it. `result` gives a trial's run once that has finished."""

    def __init__(
        self, entry: Entry, axes: Sequence[Axis], result: Callable[[Trial], Run | None]
    ) -> None:
        self.entry, self.result = entry, result
        self.search = Search(axes, self._tuning_loss)
        self.seeds: Sequence[int] = []  # of the stage that it has reached

    def _tuning_loss(self, trial: Trial) -> float | None:
        run = self.result(trial)
        if run is None:
            return None
        return math.inf if run.diverged else run.tuning_loss or run.val_loss

    def outcome(self) -> Outcome:
        return Outcome.of(self.entry, {s: self.result(t) for s, t in self.search.chosen.items()})

    def settle(self) -> Iterator[list["Wanted"]]:
        """Tuning goes stage by stage even to a fixed number, so that later seeds start well."""
        stages = stages_up_to(len(self.seeds)) if self.search.axes else [len(self.seeds)]
        for stage in stages:
            if stage > len(self.search.chosen):
                yield from self.claimed(self.search.settle(self.seeds[:stage]))

    def claimed(self, work: Iterator[list[Trial]]) -> Iterator[list["Wanted"]]:
        return ([(self, trial) for trial in trials] for trials in work)


Wanted = tuple[Contender, Trial]


def tune(contenders: Sequence[Contender]) -> Iterator[list[Wanted]]:
    """Settle each one. One that is then far behind, or unsteady, also tries much lower rates."""
    yield from together(each.settle() for each in contenders)
    losses = [each.search.safest_losses() for each in contenders]
    best = min(map(fmean, losses))
    yield from together(
        each.claimed(each.search.look_lower())
        for each, own in zip(contenders, losses, strict=True)
        if not max(own) - min(best, *own) <= FAR
    )


@dataclass
class Contest:
    """The variants of one dataset and size, with the baseline first."""

    contenders: list[Contender]
    seeds: Sequence[int]  # as many as there may be
    staged: bool
    margin: float
    looks: Looks
    affords: Callable[[list[int]], bool] = lambda _: True  # so many seeds for each contender
    is_moot: Callable[[Comparison], bool] = lambda _: False  # undecided, and not worth more seeds
    family: int | None = None  # the tests that share the 5%, if not just this contest's
    looked_at: int = 0  # seeds
    is_over: bool = False

    def __post_init__(self) -> None:
        earlier = [stage for stage in self.looks.shares if stage < len(self.seeds)]
        self.stages = [*earlier * self.staged, len(self.seeds)]
        for contender in self.contenders:
            contender.seeds = self.seeds[: self.stages[0]]

    def wanted(self) -> Iterator[list[Wanted]]:
        """Yields the trials that can be trained now, until the comparison is over."""
        while True:
            yield from tune(self.contenders)
            self.looked_at = len(self.contenders[0].seeds)
            counts = self._next_counts()
            if counts == [len(each.seeds) for each in self.contenders] or not self.affords(counts):
                self.is_over = True
                return
            for contender, count in zip(self.contenders, counts, strict=True):
                contender.seeds = self.seeds[:count]

    def comparisons(self) -> list[Comparison]:
        outcomes = [contender.outcome() for contender in self.contenders]
        return against_baseline(outcomes, self.margin, self.looks, self.family)

    def _next_counts(self) -> list[int]:
        baseline, *rivals = self.contenders
        counts = []
        for rival, comparison in zip(rivals, self.comparisons(), strict=True):
            count = len(rival.seeds)
            is_open = comparison.verdict == "unclear" and not self.is_moot(comparison)
            if is_open and can_be_decided(rival.outcome(), baseline.outcome()):
                count = next((stage for stage in self.stages if stage > count), count)
            counts.append(count)
        return [max([len(baseline.seeds), *counts]), *counts]
