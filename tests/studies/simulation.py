"""Training replaced by curves fitted to 240 real runs, for the real policy to work on."""

import csv
import math
import random
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import numpy as np

from ablatory.analysis.looks import Looks
from ablatory.config.axes import Axis
from ablatory.runs.records import Run, RunData
from ablatory.runs.study_records import Entry
from ablatory.studies.lab import rules
from ablatory.studies.policy import Contender, Contest

BEST_RATE = {"adamw": 0.005, "muon": 0.014}
FELL = 0.08  # nats behind the best seed at that rate
TEXT_NOISE = 0.002  # drawn separately for the tuning text and for the held-out text
DATA = RunData(name="", fingerprint="", tokenizer="", train_tokens=1, val_tokens=1)
ENTRY = Entry(name="", data="", params=1, steps=1, tokenizer="", runs={})
RUN = Run.model_construct(status="completed", data=DATA)


@dataclass
class Curve:
    """By octave of the rate: the mean loss, the noise of a run, and its chance of falling."""

    octaves: np.ndarray
    mean: np.ndarray
    noise: np.ndarray
    risk: np.ndarray
    seed_noise: float
    fallen: list[float]
    by_seed: np.ndarray  # the real losses, [rate, seed]


@cache
def fitted(file, optimizer):
    with file.open() as rows:
        runs = [row for row in csv.DictReader(rows) if row["optimizer"] == optimizer]
    rates = sorted({float(run["lr"]) for run in runs})
    losses = np.array([[float(r["val_loss"]) for r in runs if float(r["lr"]) == x] for x in rates])
    fell = losses > losses.min(axis=1, keepdims=True) + FELL
    sound = np.ma.array(losses, mask=fell)
    mean = sound.mean(axis=1).data
    luck = (losses - mean[:, None])[~fell.any(axis=1)].mean(axis=0)
    noise = (sound - mean[:, None] - luck).std(axis=1, ddof=1).filled(0.02)
    octaves, risk, far = np.log2(rates), fell.mean(axis=1), 12
    slopes = np.diff(mean) / np.diff(octaves)
    return Curve(
        np.r_[octaves[0] - far, octaves, octaves[-1] + 0.25, octaves[-1] + far],
        np.r_[mean[0] - far * slopes[0], mean, mean[-1] + np.array([0.25, far]) * slopes[-1]],
        np.r_[noise[0], noise, noise[-1], noise[-1]],
        np.r_[0, risk, [risk[-1] > 0] * 2],
        luck.std(ddof=1),
        losses[fell].tolist(),
        losses,
    )


class World:
    """One study's luck.

    Variants share only a seed's average luck, and every run has noise of its own. With `replay`,
    a seed follows the curve of one of the real seeds, which all variants share.
    """

    def __init__(self, data, optimizer, number, replay=False):
        self.curve, self.best_rate = (
            fitted(data / "rate-curves.csv", optimizer),
            BEST_RATE[optimizer],
        )
        self.random, self.replay = random.Random(number), replay
        self.first_seed = self.random.randrange(10**6)
        self.normal = cache(lambda *key: self.random.gauss())
        self.real_seeds = self.random.sample(range(12), 12)
        self.runs = 0

    def model(self, gap=0.0, units=1.0):
        """What training gives for a trial. The true rate is its first value times `units`."""
        curve = self.curve

        @cache
        def result(trial):
            self.runs += 1
            octave = math.log2(trial.values[0] * units)
            mean, noise, risk = (
                np.interp(octave, curve.octaves, y) for y in (curve.mean, curve.noise, curve.risk)
            )
            loss = mean + curve.seed_noise * self.normal(trial.seed) + noise * self.random.gauss()
            if self.random.random() < risk:
                loss = max(loss, self.random.choice(curve.fallen))
            if self.replay and curve.octaves[1] <= octave <= curve.octaves[-3]:
                real = curve.by_seed[:, self.real_seeds[trial.seed % 12]]
                loss = np.interp(octave, curve.octaves[1:-2], real)
            tuning, held_out = (gap + self.random.gauss(loss, TEXT_NOISE) for _ in range(2))
            return RUN.model_copy(update={"tuning_loss": tuning, "val_loss": held_out})

        return result

    def axes(self):
        return [Axis("optim.lr", [self.best_rate * factor for factor in (0.5, 1, 2)])]

    def copy(self, gap=0.0, off=1.0):
        """The model, with its grid offset at random, and its best rate `off` times the start."""
        return self.model(gap, 2 ** self.random.uniform(-0.5, 0.5) / off)

    def contest(self, models, seeds="auto", most=12, looks=None, offset=0, tuned=True):
        staged = seeds == "auto"
        count = most if staged else seeds
        return Contest(
            [Contender(ENTRY, self.axes() * tuned, model) for model in models],
            range(self.first_seed + offset, self.first_seed + offset + count),
            staged,
            0.005,
            (looks or Looks()).extended(count, staged),
        )

    def study(self, *arguments, **options):
        contest = self.contest(*arguments, **options)
        assert not list(contest.wanted())  # every result is there at once
        return contest


class SimulatedLab:
    """The lab's rules on simulated models. A try is a true gap from the champion."""

    def __init__(self, world):
        self.world, self.kept, self.judged, self.gain = world, 0, 0, 0.0
        self.champion = world.model()
        rules.settle_champion(self._arena([self.champion]), kept=0)

    def _arena(self, models, **options):
        def finish(work):
            assert not list(work)

        return SimpleNamespace(
            contest=lambda offset: self.world.contest(models, offset=offset, **options),
            finish=finish,
        )

    def attempt(self, gap):
        """Whether it was kept, and the runs that it took."""
        challenger, before = self.world.copy(self.gain + gap), self.world.runs
        ruling = rules.rule_on(self._arena([self.champion, challenger]), self.kept, self.judged)
        self.judged += ruling.judged
        if ruling.keep:
            self.champion, self.kept, self.gain = challenger, self.kept + 1, self.gain + gap
            rules.settle_champion(self._arena([self.champion]), self.kept)
        return ruling.keep, self.world.runs - before

    def confirm(self, earlier):
        """Each side at one rate, as the real one has them: here, the curve's best."""
        models = [self.world.model(gap) for gap in (0, self.gain)]
        fixed = [lambda t, m=m: m(t._replace(values=(self.world.best_rate,))) for m in models]
        return rules.confirm(self._arena(fixed, seeds=rules.CONFIRMING_SEEDS, tuned=False), earlier)
