"""The lab's real rules on simulated Muon training. Set ABLATORY_SIMULATIONS for more labs."""

import os
from statistics import fmean

from scipy import stats

from ablatory.studies.tuning import Trial

from .simulation import SimulatedLab, World

LABS = int(os.environ.get("ABLATORY_SIMULATIONS", "100")) // 8
TRIES = 50


def labs(data, count=LABS):
    return (SimulatedLab(World(data, "muon", number)) for number in range(count))


def test_tries_that_change_nothing_are_not_kept(shared_data):
    fooled, naive, runs = [], [], []
    for lab in labs(shared_data):
        kept, counts = zip(*(lab.attempt(0) for _ in range(TRIES)), strict=True)
        trial = Trial(0, (lab.world.best_rate,))
        first, *others = (lab.world.model()(trial).val_loss for _ in range(TRIES + 1))
        fooled.append(any(kept))
        naive.append(min(others) < first)
        runs.append(fmean(counts))
    print(f"Labs that keep any: {fmean(fooled):.1%}; by one run: {fmean(naive):.1%}.", fmean(runs))
    assert fmean(fooled) < 0.1 and fmean(naive) > 0.8


def test_real_gains_among_idle_tries_are_kept(shared_data):
    found = []
    for lab in labs(shared_data, max(1, LABS // 2)):
        gaps = lab.world.random.sample([-0.02] * 5 + [0] * (TRIES - 5), TRIES)
        found.append(sum(lab.attempt(gap)[0] and gap < 0 for gap in gaps))
    print(f"Real gains kept, of 5: {fmean(found):.2f}")
    assert fmean(found) >= 4


def test_a_clear_loser_takes_at_most_six_runs(shared_data):
    for lab in labs(shared_data, 8 * LABS):
        kept, runs = lab.attempt(0.2)
        assert not kept and runs <= 6


def test_a_gain_whose_best_rate_is_ten_times_off_is_not_dropped(shared_data):
    for optimizer in ("adamw", "muon"):
        for off in (0.1, 10):
            lab = SimulatedLab(World(shared_data, optimizer, 0))
            lab.world.copy = lambda gap, lab=lab, off=off: World.copy(lab.world, gap, off)
            assert lab.attempt(-0.05)[0]


def test_confirmations_cover_the_true_gain_however_many_there_are(shared_data):
    missed = []
    for lab in labs(shared_data, 8 * LABS):
        misses = []
        for earlier in range(3):
            lab.attempt(-0.02)
            low, high = lab.confirm(earlier).ci
            misses.append(not low <= lab.gain <= high)
        missed.append(any(misses))
    print(f"Labs in which any of three confirmations misses: {fmean(missed):.1%}")
    assert stats.binomtest(sum(missed), len(missed), 0.05, "greater").pvalue > 0.05
