"""What a study folder is found to say."""

import json
import math

import pytest
from scipy import stats

from ablatory.report.writing import write_report

BASE = [4.00, 4.05, 3.97, 4.02, 3.99]
JITTER = [0.002, -0.001, 0.0, 0.001, -0.002]


def shifted(gap, turn=0, scale=1):
    """The baseline's losses plus `gap` on average. Each `turn` has other noise."""
    jitter = JITTER[turn:] + JITTER[:turn]
    return [loss + gap + scale * noise for loss, noise in zip(BASE, jitter, strict=True)]


def named(results):
    return {variant["name"]: variant for variant in results["variants"]}


def test_stored_results_agree_with_scipy_on_their_own_losses(make_study):
    folder = make_study({"base": BASE, "good": shifted(-0.03), "bad": shifted(0.01, 1)})
    results = write_report(folder)
    assert results == json.loads((folder / "results.json").read_text())
    good, base, bad = results["variants"]
    for variant, holm_factor in ((good, 2), (bad, 1)):
        expected = stats.ttest_rel(variant["val_loss"], base["val_loss"])
        assert variant["ci"] == pytest.approx(list(expected.confidence_interval()))
        assert variant["p"] == pytest.approx(holm_factor * expected.pvalue)
    assert [each["verdict"] for each in (good, base, bad)] == ["better", "baseline", "worse"]
    assert (results["best"], results["sample"]["text"]) == ("good", " of corn, by 1-0")
    assert results["answer"].startswith("good beats base by 0.0300 nats")
    assert results["answer"].endswith("ahead of every other variant.")


@pytest.mark.parametrize(
    ("rivals", "words"),
    [
        ({"a": shifted(-0.031), "b": shifted(-0.03, 2)}, "but cannot be told from b."),
        ({"a": shifted(-0.01, scale=20)}, "No clear winner: a has the lowest"),
        ({"a": shifted(0.001)}, "No difference that matters: a is within 0.005 nats"),
        ({"a": shifted(0.05)}, "Keep base: a is worse, by 0.0500 nats."),
        ({"lucky": shifted(-0.05, scale=90), "a": shifted(-0.02)}, "a beats base by 0.0200 nats"),
        ({"a": ["diverged"] * 5}, "Only base has a result"),
        ({}, "base has a held-out loss of 4.0060 nats. It is the study's only model: add"),
    ],
)
def test_the_answer_claims_no_more_than_the_verdicts(make_study, rivals, words):
    assert words in write_report(make_study({"base": BASE} | rivals))["answer"]


def test_one_seed_gives_no_verdict_and_no_advice(make_study):
    results = write_report(make_study({"base": [4.0], "other": [3.0]}))
    other = named(results)["other"]
    assert (other["verdict"], other["delta"], other["ci"], other["p"]) == (
        "unclear",
        -1,
        None,
        None,
    )
    assert "one seed" in other["reason"]
    assert "no verdict" in results["answer"]
    assert results["advice"] == []


def test_the_baseline_is_found_by_its_alias(make_study):
    entries = [
        {"name": "other", "losses": shifted(0.1)},
        {"name": "swiglu", "aliases": ["reglu-silu"], "losses": BASE},
    ]
    variants = named(write_report(make_study(entries, baseline="reglu-silu")))
    assert (variants["swiglu"]["verdict"], variants["other"]["verdict"]) == ("baseline", "worse")


def test_an_unfinished_study_pairs_the_seeds_that_both_sides_finished(make_study):
    # Seed 1 is unlucky for everyone, so the plain mean of "partial" is above the baseline's.
    partial = [3.99, 4.039, None, "running", None]
    results = write_report(make_study({"base": BASE, "partial": partial, "idle": [None] * 5}))
    first, _, idle = results["variants"]
    assert (first["name"], first["seeds"], first["pending_seeds"]) == ("partial", [0, 1], [2, 3, 4])
    assert first["delta"] == pytest.approx(-0.0105)
    assert first["p"] == pytest.approx(2 * first["p_unadjusted"])  # "idle" already counts
    assert (idle["rank"], idle["delta"], idle["verdict"]) == (None, None, "unclear")
    assert results["answer"].startswith("Unfinished, with 7 of 15 runs done.")


def test_a_study_that_has_not_started_has_a_report(make_study):
    results = write_report(make_study({"base": [None] * 2, "other": [None] * 2}))
    assert (results["best"], results["sample"], results["complete"]) == (None, None, False)
    assert results["answer"] == "No run to compare has finished yet."


def test_surviving_runs_cannot_flatter_a_variant(make_study):
    fragile, hopeless = [*shifted(-0.5)[:4], "diverged"], [*shifted(0.5)[:4], "diverged"]
    folder = make_study({"base": BASE, "fragile": fragile, "hopeless": hopeless, "b": shifted(0.1)})
    results = write_report(folder)
    variants = named(results)
    assert list(variants) == ["base", "b", "fragile", "hopeless"]
    assert (variants["fragile"]["verdict"], variants["hopeless"]["verdict"]) == ("unclear", "worse")
    assert variants["fragile"]["diverged_seeds"] == [4]
    assert results["groups"][0]["tied_with_best"] == []
    assert {row["use"] for row in results["advice"]} == {"base"}
    assert "that never diverged" in results["answer"]
    for name in ("results.md", "report.html"):
        assert "1 of 5 diverged" in (folder / name).read_text()


def test_surviving_runs_cannot_flatter_the_baseline(make_study):
    losses = {"base": [*BASE[:4], "diverged"], "high": shifted(0.1), "low": shifted(-0.1)}
    verdicts = [
        (each["name"], each["verdict"]) for each in write_report(make_study(losses))["variants"]
    ]
    assert verdicts == [("low", "better"), ("high", "unclear"), ("base", "baseline")]


def test_a_completed_run_without_a_finite_loss_counts_as_diverged(make_study):
    entries = [{"name": "base", "losses": BASE, "run": {"val_loss": None}}]
    assert write_report(make_study(entries))["runs"] == {"finished": 0, "diverged": 5, "pending": 0}


def test_different_tokenizers_are_compared_in_bits_per_byte(make_study):
    by_character = [{"name": "char", "tokenizer": "char", "losses": [1.5, 1.52, 1.49, 1.5, 1.51]}]
    folder = make_study([{"name": "bpe", "losses": BASE}, *by_character])
    for path in folder.glob("runs/1-*/run.json"):
        run = json.loads(path.read_text())
        path.write_text(json.dumps(run | {"val_bits_per_byte": run["val_loss"] / math.log(2)}))
    results = write_report(folder)
    char = named(results)["char"]
    assert (char["metric"], char["verdict"]) == ("val_bits_per_byte", "worse")
    assert char["delta"] == pytest.approx((1.504 - 4.006 / 3) / math.log(2))
    assert results["groups"][0]["margin"] == pytest.approx(0.005 / 3 / math.log(2))


def test_losses_on_different_held_out_text_are_not_compared(make_study):
    data = {
        "name": "books",
        "fingerprint": "x",
        "tokenizer": "bpe",
        "train_tokens": 9,
        "val_tokens": 9,
    }
    tail = {"name": "tail", "losses": shifted(-1), "run": {"data": data}}
    results = write_report(make_study([{"name": "base", "losses": BASE}, tail]))
    assert results["best"] == "base"
    assert "other held-out text" in named(results)["tail"]["reason"]
    assert named(results)["tail"]["delta"] is None


def test_a_gap_that_comes_from_one_document_is_shown_as_such(make_study):
    def entry(name, losses, by_document):
        documents = {
            source: {"loss": loss, "tokens": 10, "bytes": 30}
            for source, loss in by_document.items()
        }
        return {"name": name, "losses": losses, "run": {"val_documents": documents}}

    base = entry("base", BASE, {"a": 4.0, "b": 4.0, "c": 4.0})
    other = entry("other", shifted(-0.1), {"a": 3.5, "b": 4.1, "c": 4.1})
    gaps = named(write_report(make_study([base, other])))["other"]["documents"]
    assert (gaps["count"], gaps["lower"], gaps["higher"]) == (3, 1, 2)
    assert gaps["best"] == {"source": "a", "delta": -0.5}


def grid(gaps):
    return [
        {
            "name": f"{ffn}-{act}",
            "cells": [{"ffn": ffn, "act": act}],
            "losses": shifted(gap, turn, 0.2),
        }
        for turn, ((ffn, act), gap) in enumerate(gaps.items())
    ]


CELLS = [("plain", "gelu"), ("plain", "relu"), ("gated", "gelu"), ("gated", "relu")]


@pytest.mark.parametrize(
    ("gaps", "effects", "matters"),
    [
        ((0, 0, -0.04, -0.04), (-0.04, 0, 0), ["yes", "no", "no"]),
        ((0, 0.02, 0.02, 0), (0, 0, -0.04), ["no", "no", "yes"]),
    ],
)
def test_a_grid_recovers_planted_effects(make_study, gaps, effects, matters):
    folder = make_study(grid(dict(zip(CELLS, gaps, strict=True))), factors=["ffn", "act"])
    found = write_report(folder)["groups"][0]["effects"]
    assert [each["factors"] for each in found] == [["ffn"], ["act"], ["ffn", "act"]]
    assert [each["contrasts"][0]["delta"] for each in found] == pytest.approx(effects, abs=1e-9)
    assert [each["matters"] for each in found] == matters


def test_cells_that_are_one_model_share_its_runs_in_the_effects(make_study):
    entries = grid(dict(zip(CELLS[:3], (0, 0.02, -0.04), strict=True)))
    entries[2]["cells"].append({"ffn": "gated", "act": "relu"})
    found = write_report(make_study(entries, factors=["ffn", "act"]))["groups"][0]["effects"]
    assert [each["contrasts"][0]["delta"] for each in found] == pytest.approx([-0.05, 0.01, -0.02])


def test_divergence_or_a_missing_cell_leaves_a_grid_without_findings(make_study):
    entries = grid(dict(zip(CELLS, (0, 0, -0.04, -0.04), strict=True)))
    entries[3]["losses"][0] = "diverged"
    found = write_report(make_study(entries, factors=["ffn", "act"]))["groups"][0]["effects"]
    assert [each["matters"] for each in found] == ["unclear"] * 3
    assert not write_report(make_study(entries[:3], factors=["ffn", "act"]))["groups"][0]["effects"]


def test_sizes_and_datasets_are_compared_apart_and_then_traced(make_study):
    entries = [
        {
            "name": name,
            "data": data,
            "size": f"x{2**doublings}",
            "params": 10**5 * 2**doublings,
            "losses": [
                loss * 2 ** (-0.05 * doublings) + (gap * (doublings + 1) + noise if gap else 0)
                for loss, noise in zip(BASE, JITTER[doublings:] + JITTER[:doublings], strict=True)
            ],
        }
        for data, slope in (("prose", -0.02), ("code", 0.02))
        for doublings in (0, 1, 3)
        for name, gap in (("base", 0), ("new", slope))
    ]
    results = write_report(make_study(entries))
    assert results["answer"] == (
        "new beats base in 3 of 6 settings of dataset and size, by 0.0200 to 0.0800 nats; "
        "new is worse in 3."
        " With the model's size, the gap of new grows in 2 of 2 cases."
        " The gain of new holds on 1 of 2 texts, and reverses on code."
    )
    trends = {(each["data"], each["name"]): each for each in results["size_trends"]}
    assert trends["prose", "base"]["fit"]["exponent"] == pytest.approx(0.05)
    for data, delta, verdict in (("prose", -0.02, "better"), ("code", 0.02, "worse")):
        slope = trends[data, "new"]["gap_per_doubling"]
        assert (slope["delta"], slope["verdict"]) == (pytest.approx(delta), verdict)


def test_advice_follows_the_measurements_and_ignores_small_savings(make_study):
    def entry(name, losses, speed, memory, params):
        measured = {"tokens_per_second": speed, "peak_memory_bytes": memory}
        return {"name": name, "losses": losses, "speed": measured, "params": params}

    entries = [
        entry("base", BASE, 1500, 98, 100_000),
        entry("good", shifted(-0.05), 1000, 100, 114_000),
    ]
    results = write_report(make_study(entries))
    assert {row["situation"]: row["use"] for row in results["advice"]} == {
        "Quality first": "good",
        "Short of time": "base",
        "Short of memory": "good",
        "Smallest model": "base",
    }
    assert named(results)["base"]["tokens_per_second"] == 1500
    assert any("differ by up to 14%" in caution for caution in results["cautions"])


def test_a_lower_loss_that_may_be_noise_is_no_reason_to_switch(make_study):
    results = write_report(make_study({"base": BASE, "lucky": shifted(-0.01, scale=20)}))
    assert (results["best"], results["advice"][0]["use"]) == ("lucky", "base")


def test_tuning_curves_keep_diverged_trials_and_warn_of_an_edge(make_study):
    trials = {4e-3: "diverged", 1e-3: 4.2, 2e-3: 4.3}
    entry = {"name": "base", "losses": BASE, "trials": trials, "tuning_at_edge": True}
    results = write_report(make_study([entry]))
    assert [point["loss"] for point in results["variants"][0]["tuning"]] == [4.2, 4.3, None]
    assert any("edge of the range" in caution for caution in results["cautions"])


@pytest.mark.parametrize(("settings", "warned"), [({}, False), ({"model.context": 32}, True)])
def test_losses_from_different_samples_come_with_a_warning(make_study, settings, warned):
    sampled = {"losses": BASE, "run": {"val_sampled": True}}
    entries = [{"name": "base"} | sampled, {"name": "other", "settings": settings} | sampled]
    assert ("another sample" in str(write_report(make_study(entries))["cautions"])) == warned


def test_a_lone_finding_among_many_settings_comes_with_a_warning(make_study):
    entries = [
        {"name": name, "data": data, "losses": losses}
        for data, gap in (("a", -0.05), ("b", 0), ("c", 0))
        for name, losses in (("base", BASE), ("new", shifted(gap)))
    ]
    assert "may be chance" in str(write_report(make_study(entries))["cautions"])


def test_no_more_seeds_are_asked_for_than_a_study_takes(make_study):
    other = named(write_report(make_study({"base": BASE, "a": shifted(0, scale=60)})))["a"]
    assert (other["verdict"], other["seeds_needed"]) == ("unclear", None)
    assert other["reason"] == "1,000 seeds would not settle it; choose by cost"


@pytest.mark.parametrize(
    ("rivals", "ending"),
    [
        ({"a": shifted(-0.01, scale=20)}, "and size. a has the lowest loss in all of them."),
        ({}, "so nothing is compared."),
    ],
)
def test_several_settings_without_a_winner_still_have_an_answer(make_study, rivals, ending):
    entries = [
        {"name": name, "data": data, "losses": losses}
        for data in ("prose", "code")
        for name, losses in ({"base": BASE} | rivals).items()
    ]
    assert write_report(make_study(entries))["answer"].endswith(ending)


def test_a_small_steady_win_does_not_headline_over_a_large_one(make_study):
    entries = [
        {"name": name, "data": data, "losses": losses}
        for data, noise in (("prose", 1), ("code", 1), ("verse", 60))
        for name, losses in (
            ("base", BASE),
            ("steady", shifted(-0.02)),
            ("large", shifted(-0.1, turn=1, scale=noise)),
        )
    ]
    assert write_report(make_study(entries))["answer"].startswith(
        "large is among the best in 3 of 3 settings of dataset and size, and beats base in 2"
    )


def test_seeds_that_lie_far_apart_are_pointed_out(make_study):
    variants = {"base": BASE, "calm": shifted(0.01)}
    assert write_report(make_study(variants))["cautions"] == []
    (caution,) = write_report(make_study(variants | {"wild": [*BASE[:4], 4.5]}))["cautions"]
    assert caution.startswith("The seeds of wild lie")


@pytest.mark.parametrize("losses", [[4.0, 4.9, 4.0, 5.1, 4.8], [3.3, 4.4, 3.5, 4.3, 3.6]])
def test_noise_earns_no_top_place(make_study, losses):
    results = write_report(make_study({"base": BASE, "wild": losses}))
    assert (results["best"], results["groups"][0]["tied_with_best"]) == ("base", [])
    assert "cannot be told" not in results["answer"]


def test_an_unsteady_baseline_is_not_advised(make_study):
    results = write_report(make_study({"base": [4.0, 4.9, 4.0, 5.1, 4.1], "calm": BASE}))
    assert results["best"] == results["advice"][0]["use"] == "calm"
