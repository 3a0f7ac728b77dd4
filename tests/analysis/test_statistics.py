import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ablatory.analysis.looks import Looks
from ablatory.analysis.sizes import fit_power_law
from ablatory.analysis.statistics import (
    behind_the_best,
    compare,
    holm,
    paired_differences,
)

MARGIN = 0.005


def by_seed(*values):
    return dict(enumerate(values))


def simulate(rng, means, seeds=5, noise=0.01):
    """Losses that share their seed's luck, which is what pairing removes."""
    luck = [rng.gauss(0, 0.05) for _ in range(seeds)]
    return [by_seed(*(mean + shift + rng.gauss(0, noise) for shift in luck)) for mean in means]


def verdicts(losses):
    baseline, *rivals = losses
    differences = [paired_differences(rival, baseline) for rival in rivals]
    return [comparison.verdict for comparison in compare(differences, MARGIN)]


@pytest.mark.parametrize("seeds", [2, 3, 5, 40])
def test_interval_and_p_agree_with_scipy(seeds):
    baseline, rival = simulate(random.Random(seeds), [4.0, 3.99], seeds)
    [ours] = compare([paired_differences(rival, baseline)], MARGIN)
    theirs = stats.ttest_rel(list(rival.values()), list(baseline.values()))
    assert ours.p == pytest.approx(theirs.pvalue, rel=1e-9)
    assert ours.ci == pytest.approx(list(theirs.confidence_interval()), rel=1e-9)


def test_holm_on_a_worked_example():
    assert holm([0.04, 0.01, 0.03, 0.005], 4) == pytest.approx([0.06, 0.03, 0.06, 0.02])
    assert holm([0.01, 0.6], 3) == pytest.approx([0.03, 1.0])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_rejects_what_the_step_down_procedure_rejects(p_values):
    rejected = []
    for position, p in enumerate(sorted(p_values)):
        if p * (len(p_values) - position) >= 0.05:
            break
        rejected.append(p)
    adjusted = holm(p_values, len(p_values))
    assert sorted(p for p, new in zip(p_values, adjusted, strict=True) if new < 0.05) == rejected


@pytest.mark.parametrize(
    ("differences", "verdict"),
    [
        ((-0.020, -0.022, -0.019), "better"),
        ((0.020, 0.022, 0.019), "worse"),
        ((0.001, -0.001, 0.0), "same"),
        ((-0.0020, -0.0021, -0.0019), "same"),  # real, and too small to matter
        ((0.03, -0.03, 0.01), "unclear"),
        ((0.0, 0.0, 0.0), "same"),
    ],
)
def test_verdicts(differences, verdict):
    assert compare([by_seed(*differences)], MARGIN)[0].verdict == verdict


@pytest.mark.parametrize("differences", [(), (-1.0,), (-0.5, -0.5), (4.1 - 4.0, 3.1 - 3.0, 0.1)])
def test_without_a_measure_of_noise_there_is_no_verdict(differences):
    [result] = compare([by_seed(*differences)], MARGIN)
    assert (result.verdict, result.ci, result.p) == ("unclear", None, None)
    assert result.reason


def test_a_gap_that_passes_alone_can_fail_among_many():
    modest, noise = by_seed(-0.03, -0.01, -0.02, -0.04), by_seed(0.02, -0.02, 0.01, -0.01)
    assert compare([modest], MARGIN)[0].verdict == "better"
    crowded = compare([modest, *[noise] * 6], MARGIN)[0]
    assert crowded.verdict == "unclear"
    assert crowded.ci[1] < 0


@pytest.mark.parametrize(("variants", "seeds"), [(2, 2), (2, 5), (8, 3), (8, 5)])
def test_equal_models_get_a_false_verdict_in_at_most_5_percent_of_studies(variants, seeds):
    rng, studies = random.Random(0), 1500
    false = sum(
        bool({"better", "worse"} & set(verdicts(simulate(rng, [4.0] * variants, seeds))))
        for _ in range(studies)
    )
    assert stats.binomtest(false, studies, 0.05, alternative="greater").pvalue > 0.01
    assert false > 0.02 * studies, "a test that never fires would also pass the line above"


def test_a_planted_handicap_is_found():
    rng = random.Random(0)
    found = [verdicts(simulate(rng, [4.0] * 7 + [4.06]))[-1] for _ in range(300)]
    assert found.count("worse") > 0.95 * len(found)


def winner_stands_alone(losses):
    best, *others = sorted(losses, key=lambda each: sum(each.values()))
    return all(behind_the_best(best, others, MARGIN))


@pytest.mark.parametrize("means", [[4.0, 4.0], [4.0] * 6, [4.0, 4.0, 5.0, 5.0]])
def test_a_winner_is_rarely_claimed_over_its_equal(means):
    rng, studies = random.Random(1), 1000
    false = sum(winner_stands_alone(simulate(rng, means)) for _ in range(studies))
    assert stats.binomtest(false, studies, 0.05, alternative="greater").pvalue > 0.01


def test_a_clear_winner_stands_alone():
    assert winner_stands_alone(simulate(random.Random(0), [4.1, 4.0, 4.1, 4.12]))


@pytest.mark.parametrize("gap", [0.0, 0.012, 0.03])
def test_the_seeds_needed_settle_about_four_studies_in_five(gap):
    rng, spread = random.Random(0), 0.02
    seeds = compare([by_seed(gap - spread, gap, gap + spread)], MARGIN)[0].seeds_needed
    settled = [
        compare([by_seed(*(rng.gauss(gap, spread) for _ in range(seeds)))], MARGIN)[0].verdict
        != "unclear"
        for _ in range(400)
    ]
    assert 0.72 < sum(settled) / len(settled) < 0.92


def test_no_number_of_seeds_shows_equality_without_a_margin():
    assert compare([by_seed(-0.01, 0.0, 0.01)], margin=0.0)[0].seeds_needed is None


@pytest.mark.parametrize("text_luck", [0, 0.03])
def test_the_interval_covers_the_luck_of_the_held_out_text(text_luck):
    rng, studies, missed, errors = np.random.default_rng(0), 400, 0, []
    for _ in range(studies):
        blocks = rng.normal(0, text_luck, 32) + rng.normal(0, 0.02, (8, 32))
        [result] = compare([by_seed(*np.c_[blocks.mean(axis=1), blocks])], MARGIN)
        missed += not result.ci[0] < 0 < result.ci[1]
        errors.append(result.text_error)
    assert stats.binomtest(missed, studies, 0.05, alternative="greater").pvalue > 0.01
    assert np.mean(errors) == pytest.approx(text_luck / 32**0.5, abs=5e-4)


@given(st.lists(st.tuples(st.integers(1, 1000), st.booleans()), max_size=6))
def test_no_history_of_raised_limits_spends_more_than_the_whole(attempts):
    looks = Looks()
    for seeds, staged in attempts:
        before, looks = looks, looks.extended(seeds, staged)
        assert before.shares.items() <= looks.shares.items()
    assert sum(looks.shares.values()) < 1 and all(share > 0 for share in looks.shares.values())


def test_power_law_agrees_with_scipy():
    params, losses = [500_000, 2_000_000, 5_000_000, 15_000_000], [4.7, 4.33, 4.17, 3.93]
    ours = fit_power_law(params, losses)
    theirs = stats.linregress([*map(math.log, params)], [*map(math.log, losses)])
    reach = stats.t.ppf(0.975, 2) * theirs.stderr
    assert ours.scale == pytest.approx(math.exp(theirs.intercept))
    assert ours.exponent_ci == pytest.approx([-theirs.slope - reach, -theirs.slope + reach])


@pytest.mark.parametrize(
    ("params", "losses", "reason"),
    [
        ([1, 100], [5.0, 4.0], "fewer than 3"),
        ([10, 12, 14], [5.0, 4.9, 4.8], "span"),
        ([1, 10, 100], [5.0, 4.0, 4.2], "does not fall"),
        ([1, 10, 100], [5.0, 4.0, 3.99], "not on a power law"),
    ],
)
def test_no_fit_where_the_points_do_not_support_one(params, losses, reason):
    assert reason in fit_power_law(params, losses)


def test_the_texts_luck_never_makes_a_test_bolder():
    rng = np.random.default_rng(0)
    for seeds in [2, 3, 5] * 20:
        blocks = rng.normal(0.02, 0.01, 32) + rng.normal(0, 0.002, (seeds, 32))
        [ours] = compare([by_seed(*np.c_[blocks.mean(axis=1), blocks])], MARGIN)
        plain = stats.ttest_1samp(blocks.mean(axis=1), 0)
        assert ours.p >= plain.pvalue and ours.ci[0] <= plain.confidence_interval().low
        assert (ours.p < 0.05) == (ours.ci[0] > 0)
