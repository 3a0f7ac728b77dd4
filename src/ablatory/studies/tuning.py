"""Tuning one variant anew on every seed, so that the luck of tuning shows in the seeds' spread.

Each seed has its own grid of settings, shifted by a fraction of a step. It trains the points of
that grid around the centre, and the best of them on the tuning text is its result. The centre is
the average of the seeds' best points, so every run helps to place the others.

The methods that train are generators. They yield the trials that they are waiting for, again and
again until those have finished.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from statistics import fmean, median_low
from typing import NamedTuple

from ablatory.config.axes import Axis

SCOUTING_STRIDE = 2  # steps
FURTHEST = 26  # steps from the starting values: over a thousand times a rate
PROBE_STRIDE = 4  # steps: a third of a rate
PROBES = 3  # below both the centre and the middle starting value
GLANCES = (-11, -7, 7)  # steps: a twentieth, a seventh and seven times a rate
CLIFF = 0.03  # nats lost in one step up of a rate
CAUTION = 0.2  # steps; too high a rate costs more than too low a one
LEAN = 0.4  # steps towards the better neighbour
# Multiples of these spread the seeds' shifts evenly, and differently for each key.
SHIFTS = ((5**0.5 - 1) / 2, 2**0.5 - 1, 3**0.5 - 1)

Point = tuple[int, ...]  # whole steps along each axis of one seed's grid


class Trial(NamedTuple):
    seed: int
    values: tuple[float, ...] = ()


class Search:
    def __init__(self, axes: Sequence[Axis], loss_of: Callable[[Trial], float | None]) -> None:
        """`loss_of` gives None until a trial has finished, and infinity if it diverged."""
        self.axes, self.loss_of = axes, loss_of
        self.losses: dict[int, dict[Point, float]] = defaultdict(dict)
        self.trials: dict[Trial, None] = {}  # all that were asked for, in order
        self.chosen: dict[int, Trial] = {}
        self.centre: list[float] = []
        self.at_edge = False
        self._starts = [sorted(map(axis.position, axis.starts)) for axis in axes]
        self._restarts: set[Point] = set()
        self._rates = [index for index, axis in enumerate(axes) if axis.kind == "rate"]

    def settle(self, seeds: Sequence[int]) -> Iterator[list[Trial]]:
        """Choose a trial for each seed. The centre moves until that needs no further run."""
        if not self.axes:
            self.chosen = {seed: Trial(seed) for seed in seeds}
            yield from self._train((seed, ()) for seed in seeds)
            return
        if not self.centre:
            yield from self._scout(seeds[0], self._starting_points(seeds[0]))
        yield from self._surround(seeds)
        while True:
            known = len(self.trials)
            self.centre = self._average_best(seeds)
            yield from self._surround(seeds)
            if len(self.trials) == known:
                break
        self.chosen = {
            seed: self._trial(seed, self._best(seed, self._around(seed))) for seed in seeds
        }

    def glance(self, seed: int, to_beat: float) -> Iterator[list[Trial]]:
        """Try the starting values and, if none beats that loss, rates far to either side."""
        starts = self._starting_points(seed)
        yield from self._train((seed, point) for point in starts)
        if self._rates and min(self.losses[seed].values()) > to_beat:
            far = (self._moved(starts[0], self._rates, steps) for steps in GLANCES)
            yield from self._train((seed, point) for point in far)

    def best_if_hopeless(self, seed: int, to_beat: float) -> Trial | None:
        """After a glance. There is hope while the loss still falls steeply at either end."""
        best, (lowest, *others) = self._best(seed), sorted(self.losses[seed].values())
        at_an_end = best in (min(self.losses[seed]), max(self.losses[seed]))
        if lowest <= to_beat or (at_an_end and others and others[0] > lowest + CLIFF):
            return None
        return self._trial(seed, best)

    def safest_losses(self) -> list[float]:
        """On each seed, just below the centre. At a true optimum these are steady."""
        return [self.losses[seed][self._below(seed, self.centre)] for seed in self.chosen]

    def look_lower(self) -> Iterator[list[Trial]]:
        """Past its cliff a rate's loss is flat, and a dip in that plateau passes for an optimum."""
        seeds = list(self.chosen)
        while self._rates:
            here = self._below(seeds[0], self.centre)
            climbed = max(here[index] - median_low(self._starts[index]) for index in self._rates)
            count = PROBES + max(0, int(climbed // PROBE_STRIDE))
            probes = [self._moved(here, self._rates, -PROBE_STRIDE * (n + 1)) for n in range(count)]
            probes = [point for point in probes if self._is_allowed(seeds[0], point)]
            yield from self._train((seeds[0], point) for point in probes)
            worst = max(self.losses[seed][point] for seed in seeds for point in self._around(seed))
            better = [point for point in probes if self.losses[seeds[0]][point] < worst]
            if not better or (start := self._best(seeds[0], better)) in self._restarts:
                return
            self._restarts.add(start)
            self.losses.clear()  # a lucky run on the plateau must not draw the search back
            yield from self._scout(seeds[0], [start])
            yield from self.settle(seeds)

    def recommended(self) -> dict[str, float]:
        """The centre, with its rates a full step below any at which a seed fell off a cliff."""
        centre = list(self.centre)
        for index, seed in product(self._rates, self.chosen):
            for point, loss in self.losses[seed].items():
                lower = self.losses[seed].get(self._moved(point, [index], -1), math.inf)
                if loss > lower + CLIFF and point in self._around(seed):
                    centre[index] = min(centre[index], self._position(seed, point)[index] - 1)
        return {axis.key: axis.value(at) for axis, at in zip(self.axes, centre, strict=False)}

    def _scout(self, seed: int, points: list[Point]) -> Iterator[list[Trial]]:
        """On one seed, stride downhill until the best point has a worse one on every side."""
        while True:
            yield from self._train((seed, point) for point in points)
            best, losses = self._best(seed), self.losses[seed]
            sides = [
                [self._neighbour(seed, best, index, sign) for sign in (-1, 1)]
                for index in range(len(self.axes))
            ]
            missing = [point for pair in sides for point in pair if point not in losses]
            points = [point for point in missing if self._is_allowed(seed, point)]
            if not points:
                break
        self.at_edge = bool(missing)
        self.centre = [
            at + (LEAN if losses.get(above, math.inf) < losses.get(below, math.inf) else -LEAN)
            for at, (below, above) in zip(self._position(seed, best), sides, strict=True)
        ]

    def _starting_points(self, seed: int) -> list[Point]:
        """Each key's starting values, with the other keys at their middle ones."""
        middle = list(map(median_low, self._starts))
        points = [
            [*middle[:index], start, *middle[index + 1 :]]
            for index, starts in enumerate(self._starts)
            for start in starts
        ]
        return [self._below(seed, [at + 0.5 for at in point]) for point in [middle, *points]]

    def _neighbour(self, seed: int, point: Point, index: int, sign: int) -> Point:
        """A stride away, unless a point about as near has been tried."""
        near = (self._moved(point, [index], sign * n) for n in range(1, SCOUTING_STRIDE + 2))
        tried = (other for other in near if other in self.losses[seed])
        return next(tried, self._moved(point, [index], sign * SCOUTING_STRIDE))

    def _surround(self, seeds: Sequence[int]) -> Iterator[list[Trial]]:
        for _ in ("the cell", "below its cliff"):
            yield from self._train(
                [(seed, point) for seed in seeds for point in self._around(seed)]
            )

    def _around(self, seed: int) -> list[Point]:
        """The corners of the grid's cell that holds the centre, and a step down from a cliff."""
        low = self._below(seed, self.centre)
        points, losses = list(product(*((at, at + 1) for at in low))), self.losses[seed]
        if all(point in losses for point in points):
            best = self._best(seed, points)
            for index in self._rates:
                higher = (
                    losses.get(self._moved(best, [index], 1), 0) if best[index] == low[index] else 0
                )
                if higher >= losses[best] + CLIFF:
                    points.append(self._moved(best, [index], -1))
        return points

    def _average_best(self, seeds: Sequence[int]) -> list[float]:
        bests = [self._position(seed, self._best(seed, self._allowed(seed))) for seed in seeds]
        columns = enumerate(zip(*bests, strict=True))
        return [fmean(column) - CAUTION * (index in self._rates) for index, column in columns]

    def _allowed(self, seed: int) -> list[Point]:
        return [point for point in self.losses[seed] if self._is_allowed(seed, point)]

    def _best(self, seed: int, points: Iterable[Point] = ()) -> Point:
        """Of equals, the first tried; where all diverged, the lowest."""
        losses = self.losses[seed]
        points = list(points or losses)
        best = min(points, key=losses.__getitem__)
        return best if losses[best] < math.inf else min(points)

    def _train(self, wanted: Iterable[tuple[int, Point]]) -> Iterator[list[Trial]]:
        trials = {(seed, point): self._trial(seed, point) for seed, point in wanted}
        waiting = list(dict.fromkeys(trials.values()))
        self.trials |= dict.fromkeys(waiting)
        while waiting := [trial for trial in waiting if self.loss_of(trial) is None]:
            yield waiting
        for (seed, point), trial in trials.items():
            self.losses[seed][point] = self.loss_of(trial) or 0.0

    def _is_allowed(self, seed: int, point: Point) -> bool:
        return all(
            starts[0] - FURTHEST <= at <= starts[-1] + FURTHEST
            for at, starts in zip(self._position(seed, point), self._starts, strict=True)
        )

    def _trial(self, seed: int, point: Point) -> Trial:
        return Trial(seed, tuple(map(Axis.value, self.axes, self._position(seed, point))))

    @staticmethod
    def _position(seed: int, point: Point) -> list[float]:
        return [steps + seed * shift % 1 for steps, shift in zip(point, SHIFTS, strict=False)]

    @staticmethod
    def _below(seed: int, position: Sequence[float]) -> Point:
        return tuple(math.floor(at - seed * s % 1) for at, s in zip(position, SHIFTS, strict=False))

    @staticmethod
    def _moved(point: Point, axes: Sequence[int], steps: int) -> Point:
        return tuple(at + steps * (index in axes) for index, at in enumerate(point))
