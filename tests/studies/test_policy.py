"""The real policy on simulated training. Set ABLATORY_SIMULATIONS for more studies."""

import math
import os
from statistics import fmean, median

import pytest
from scipy import stats

from ablatory.config.axes import Axis, axis_for
from ablatory.studies.tuning import Search

from .simulation import World

STUDIES = int(os.environ.get("ABLATORY_SIMULATIONS", "100"))
both_optimizers = pytest.mark.parametrize("optimizer", ["adamw", "muon"])


@pytest.fixture
def simulate(shared_data, request):
    def run(optimizer, gaps=(0,), off=1, replay=False, **options):
        found = []
        for number in range(STUDIES):
            world = World(shared_data, optimizer, number, replay)
            contest = world.study(
                [world.copy(), *(world.copy(gap, off) for gap in gaps)], **options
            )
            found.append((contest, contest.comparisons(), world.runs / (1 + len(gaps))))
        last = [comparisons[-1] for _, comparisons, _ in found]
        figures = {
            "verdict": fmean(
                any(c.verdict in ("better", "worse") for c in cs) for _, cs, _ in found
            ),
            "worse": fmean(each.verdict == "worse" for each in last),
            "missed": fmean(not each.ci[0] <= gaps[-1] <= each.ci[1] for each in last),
            "reach": median((each.ci[1] - each.ci[0]) / 2 for each in last),
            "runs": fmean(runs for *_, runs in found),
            "first look": fmean(contest.looked_at == 3 for contest, *_ in found),
        }
        print(request.node.name, {name: round(value, 4) for name, value in figures.items()})
        return figures

    return run


def is_at_most_5_percent(share):
    return stats.binomtest(round(share * STUDIES), STUDIES, 0.05, "greater").pvalue > 0.02


@both_optimizers
@pytest.mark.parametrize(("seeds", "copies"), [("auto", 1), ("auto", 3), (5, 1)])
def test_copies_with_offset_grids_rarely_get_a_verdict(simulate, optimizer, seeds, copies):
    figures = simulate(optimizer, [0] * copies, seeds=seeds)
    assert is_at_most_5_percent(figures["verdict"]) and is_at_most_5_percent(figures["missed"])


@both_optimizers
def test_five_seeds_give_a_narrow_interval_from_few_runs(simulate, optimizer):
    figures = simulate(optimizer, seeds=5, replay=True)
    assert figures["reach"] <= 0.01 and figures["runs"] <= 15
    assert is_at_most_5_percent(figures["verdict"])


@both_optimizers
def test_a_small_gap_is_found(simulate, optimizer):
    figures = simulate(optimizer, [0.03])
    assert figures["worse"] >= 0.9 and is_at_most_5_percent(figures["missed"])


def test_a_large_gap_is_decided_at_the_first_look(simulate):
    figures = simulate("muon", [0.2])
    assert figures["worse"] == 1 and figures["first look"] >= 0.99


@both_optimizers
@pytest.mark.parametrize("off", [0.1, 10])
def test_a_start_ten_times_off_costs_runs_and_not_the_verdict(simulate, optimizer, off):
    assert is_at_most_5_percent(simulate(optimizer, off=off)["verdict"])


def test_adding_seeds_after_unclear_keeps_the_error_in_bounds(shared_data):
    false = 0
    for number in range(STUDIES):
        world, looks = World(shared_data, "adamw", number), None
        models = [world.copy(), world.copy()]
        for seeds, most in ((4, 4), (6, 6), ("auto", 10), ("auto", 18)):
            contest = world.study(models, seeds, most, looks)
            looks = contest.looks
            if (verdict := contest.comparisons()[0].verdict) != "unclear":
                break
        false += verdict in ("better", "worse")
    print("false verdicts after adding seeds:", false / STUDIES)
    assert is_at_most_5_percent(false / STUDIES)


def test_the_recommended_rate_is_near_the_best_and_below_the_cliff(shared_data):
    worlds = (World(shared_data, "adamw", number) for number in range(STUDIES))
    searches = (world.study([world.model()], 5).contenders[0].search for world in worlds)
    rates = [search.recommended()["optim.lr"] for search in searches]
    assert min(rates) > 0.0035 and max(rates) < 0.0065  # at 0.007 a third of the seeds fall


def settled(axes, loss):
    search = Search(axes, lambda trial: loss(*trial.values))
    assert not list(search.settle([1, 2, 3]))
    return search


def test_two_keys_that_depend_on_each_other_are_tuned_together():
    def loss(rate, decay):
        return 0.02 * math.log2(rate / 0.02) ** 2 + 0.01 * math.log2(rate * decay / 0.004) ** 2

    axes = [axis_for("optim.lr", [1e-3, 2e-3]), axis_for("optim.weight_decay", [0.01])]
    rate, decay = settled(axes, loss).recommended().values()
    assert 0.014 < rate < 0.028 and 0.12 < decay < 0.35


@pytest.mark.parametrize(
    ("key", "starts", "loss", "lowest", "highest"),
    [
        ("model.dropout", [0, 0.1], lambda value: value, 0, 0),
        ("model.dropout", [0, 0.1], lambda value: abs(value - 0.6), 0.5, 0.7),
        ("optim.muon_momentum", [0.9], lambda value: abs(value - 0.99), 0.98, 0.995),
        ("optim.warmup_steps", [10, 20], lambda value: abs(value - 100) + value % 1, 65, 140),
        ("optim.lr", [1, 2, 4], lambda value: math.inf if value > 0.06 else -value, 0.03, 0.06),
    ],
)
def test_each_kind_of_key_is_searched_on_its_own_scale(key, starts, loss, lowest, highest):
    assert lowest <= settled([axis_for(key, starts)], loss).recommended()[key] <= highest


@pytest.mark.parametrize("loss", [lambda value: -value, lambda _: math.inf])
def test_a_search_without_an_optimum_ends(loss):
    search = settled([Axis("optim.lr", [1, 2])], loss)
    assert search.at_edge and len(search.trials) < 40


def test_rounds_are_wide_enough_to_fill_lockstep_groups(shared_data):
    """Eight variants, as in the `ffn` preset, in groups of eight."""
    world, done, rounds = World(shared_data, "adamw", 0), set(), []
    models = [world.copy() for _ in range(8)]
    contest = world.contest([lambda t, m=m: m(t) if (m, t) in done else None for m in models])
    for wanted in contest.wanted():
        rounds.append(len(wanted))
        done |= {(models[contest.contenders.index(each)], trial) for each, trial in wanted}
    print("rounds:", rounds)
    assert sum(rounds) / (8 * sum(-(-size // 8) for size in rounds)) > 0.7
