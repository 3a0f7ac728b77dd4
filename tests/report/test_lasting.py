"""Worth, trends and advice, on losses whose answers are known."""

import json
import math

import pytest

from ablatory.report.writing import write_report

LONG = {"steps": 240, "run": {"tokens_seen": 240 * 2048}}
NOISE = [0.0, 0.0004, -0.0003, 0.0002, -0.0003]


def losses(level, noise=0):
    return [level + seed / 100 + noise * each for seed, each in enumerate(NOISE)]


def with_rungs(make_study, curve, rival, multiples=(0.5, 2)):
    """The fixture writes the rungs' runs as variants', and they are then moved to the baseline."""
    speed = {"speed": {"tokens_per_second": 1000}}
    entries = [
        {"name": "base", "losses": losses(curve(1)), **speed},
        {"name": "new", "losses": losses(rival, 1), "speed": {"tokens_per_second": 800}},
        *({"name": "base", "losses": losses(curve(m)), "steps": int(60 * m)} for m in multiples),
    ]
    folder = make_study(entries)
    study = json.loads((folder / "study.json").read_text())
    base, new, *rungs = study["entries"]
    study["entries"] = [base | {"rungs": rungs}, new]
    (folder / "study.json").write_text(json.dumps(study))
    results = write_report(folder)
    return results, next(each["worth"] for each in results["variants"] if each["name"] == "new")


def power_law(multiple):
    return 2 + multiple**-0.4


@pytest.mark.parametrize("planted", [0.7, 1.5, 1.9])
def test_a_length_between_the_rungs_is_worth_itself(make_study, planted):
    results, worth = with_rungs(make_study, power_law, power_law(planted))
    assert worth["tokens"] == pytest.approx(planted, rel=0.01)
    assert 0.95 * planted < worth["ci"][0] < planted < worth["ci"][1] < 1.05 * planted
    assert worth["seconds"] == pytest.approx(0.8 * worth["tokens"])
    assert f"the baseline needs {worth['tokens']:.2f}× [" in results["answer"]


def test_no_worth_is_read_past_the_baselines_runs(make_study):
    results, worth = with_rungs(
        make_study, lambda m: 3 + 0.1 * math.log2(m / 1.5) ** 2, 2.9, (0.5, 2, 4)
    )
    assert worth["tokens"] is None
    assert "stops improving on this text at 2× its length" in results["answer"]
    _, worth = with_rungs(make_study, power_law, power_law(6))
    assert (worth["tokens"], worth["lies_past"]) == (None, "longest")


def rung(gap, noise=1, **setting):
    return [
        {"name": "base", "losses": losses(3.0), **setting},
        {"name": "new", "losses": losses(3.0 + gap, noise), **setting},
    ]


@pytest.mark.parametrize(
    ("later", "noise", "words"),
    [
        (-0.05, 2, "The gain of new fades with longer training"),
        (-0.4, 2, "The gain of new grows with longer training"),
        (-0.23, 2, "The gain of new holds with longer training"),
        (0.1, 2, "The gap of new reverses with longer training"),
        (-0.2, 200, "It is unclear whether the gain of new grows, holds or fades"),
    ],
)
def test_the_answer_says_what_length_does_to_a_gain(make_study, later, noise, words):
    entries = rung(-0.24) + rung(later, noise, length=4, **LONG)
    results = write_report(make_study(entries))
    assert words in results["answer"]
    assert f"-0.2400 at 1× length and {later:+.4f} at 4× length" in results["answer"]


def test_sizes_that_differ_in_length_are_never_pooled_into_a_size_trend(make_study):
    short = rung(-0.2, size="small") + rung(-0.2, 2, size="big", params=400_000)
    results = write_report(
        make_study(short + rung(-0.05, 3, size="big-long", params=400_000, **LONG))
    )
    assert {t["axis"]: t["direction"] for t in results["trends"]} == {
        "size": "holds",
        "length": "fades",
    }
    assert {tuple(each["sizes"]) for each in results["size_trends"]} == {("small", "big")}

    both = write_report(make_study(short[:2] + rung(-0.05, 3, size="big", params=400_000, **LONG)))
    assert "fades as size and training length change together" in both["answer"]


def test_a_forecast_needs_three_sizes(make_study):
    gaps = {100_000: -0.2, 200_000: -0.17, 400_000: -0.15}
    entries = [e for n, gap in gaps.items() for e in rung(gap, n / 1e5, size=str(n), params=n)]
    assert write_report(make_study(entries[:4]))["trends"][0]["forecast"] is None
    forecast = write_report(make_study(entries))["trends"][0]["forecast"]
    assert (forecast["params"], forecast["delta"]) == (800_000, pytest.approx(-0.1233, abs=1e-3))
    assert forecast["ci"][0] < -0.15 < -0.135 < forecast["ci"][1] < 0


def test_a_slightly_slower_and_far_better_variant_saves_time(make_study):
    entries = rung(-0.78)
    for entry, speed in zip(entries, (1070, 1000), strict=True):
        entry["speed"] = {"tokens_per_second": speed}
    advice = {row["situation"]: row["use"] for row in write_report(make_study(entries))["advice"]}
    assert advice["Short of time"] == "new"


def test_the_caution_on_size_goes_by_the_count_that_was_matched(make_study):
    entries = rung(-0.1, matched_params=90_000)
    entries[1]["params"] = 185_000
    assert not any(
        "counts differ" in c for c in write_report(make_study(entries, match="active"))["cautions"]
    )
    entries[1]["matched_params"] = 99_000
    cautions = write_report(make_study(entries, match="active"))["cautions"]
    assert any(c.startswith("Active parameter counts differ by up to 10%") for c in cautions)


def test_raising_a_fixed_number_of_seeds_is_explained(make_study):
    for first, expected in ((3, True), (5, False)):
        looks = [{"seeds": first, "share": 0.8}, {"seeds": first + 2, "share": 0.1}]
        cautions = write_report(make_study(rung(-0.1, looks=looks)))["cautions"]
        assert any("raised after a first look" in each for each in cautions) == expected
