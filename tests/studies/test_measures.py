import json
import pickle
import re
import shutil

import numpy as np
import pytest
import yaml

import ablatory
from ablatory import InputError
from ablatory.analysis.families import compare_together
from ablatory.analysis.looks import Looks
from ablatory.config.study import Study
from ablatory.runs.records import Run
from ablatory.studies.local import LocalExecutor
from ablatory.studies.plan import make_plan
from ablatory.studies.progress import Progress

PAIRS = [
    {"sentence_good": f"The {noun} is returned.", "sentence_bad": f"The {noun} returned is."}
    for noun in ("value", "file", "list", "object", "string", "module")
]
STUDY = {
    "base": "debug",
    "set": {"train.steps": 8, "train.eval_tokens": 1024, "model.layers": 1},
    "variants": {"learned": {}, "rope": {"model.positions": "rope"}},
    "match": "none",
    "seeds": 2,
    "tune": "none",
    "workers": 1,
}


@pytest.fixture(scope="module", autouse=True)
def brief():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ablatory.studies.survey.ROUND_SECONDS", 0.002)
        patch.setattr("ablatory.training.run.SAMPLE_TOKENS", 2)
        patch.setattr("ablatory.evaluation.breakdown.LEAST_BEYOND", 512)
        patch.setattr("ablatory.report.figures._draw", lambda *_: ["<svg></svg>"])
        yield


@pytest.fixture(scope="module")
def finished(small_dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("measures") / "out"
    return out, ablatory.study(STUDY, data=small_dataset, out=out)


def named(results):
    return {each["name"]: each for each in results["variants"]}


def test_the_parts_of_each_breakdown_add_up_to_the_gap(finished):
    rope = named(finished[1])["rope"]
    assert list(rope["breakdown"]) == ["position", "frequency", "recall"]
    assert [row["label"] for row in rope["breakdown"]["position"]] == [
        "1-4",
        "5-8",
        "9-16",
        "17-32",
    ]
    for rows in rope["breakdown"].values():
        tokens = [row["tokens"] for row in rows]
        assert sum(tokens) == 1024
        for key in ("mean", "delta"):
            whole = np.average([row[key] for row in rows], weights=tokens)
            assert whole == pytest.approx(rope[key], abs=1e-5)


def test_only_a_model_without_a_table_of_positions_reads_past_its_context(finished):
    learned, rope = map(named(finished[1]).get, ("learned", "rope"))
    assert learned["beyond_context"] is None
    assert rope["beyond_context"]["delta"] is None
    assert len(rope["beyond_context"]["rise"]["differences"]) == 2


def test_evals_are_added_without_training_and_scored_once(
    finished, small_dataset, tmp_path, monkeypatch
):
    out = shutil.copytree(finished[0], tmp_path / "out")
    pairs, text = tmp_path / "secret-pairs.jsonl", tmp_path / "more.txt"
    pairs.write_text("\n".join(map(json.dumps, PAIRS)))
    text.write_text("A function returns a value to the code that called it. " * 5)
    monkeypatch.setattr("ablatory.studies.jobs.train_group", None)
    typed = [f"evals.grammar={pairs}", f"evals.more={text}"]
    rope = named(ablatory.study(STUDY, data=small_dataset, out=out, overrides=typed))["rope"]

    runs = list(out.glob("runs/rope*"))
    marks = [ablatory.evaluate(run, pairs, checkpoint="latest") for run in runs]
    losses = [ablatory.evaluate(run, text, checkpoint="latest", clean=True)["loss"] for run in runs]
    grammar = rope["evals"]["grammar"]
    assert grammar["mean"] == pytest.approx(np.mean([each["loss"] for each in marks]), rel=1e-4)
    assert grammar["accuracy"]["mean"] == pytest.approx(np.mean([m["accuracy"] for m in marks]))
    assert rope["evals"]["more"]["mean"] == pytest.approx(np.mean(losses), rel=1e-5)
    assert grammar["ci"][0] < grammar["delta"] < grammar["ci"][1]

    assert "secret" not in (out / "study.yaml").read_text()
    pairs.write_text("\n".join(map(json.dumps, PAIRS[:3])))
    with monkeypatch.context() as patch:
        patch.setattr("ablatory.studies.measuring._measure_all", None)
        again = ablatory.study(out / "study.yaml", data=small_dataset, out=out)
    assert named(again)["rope"]["evals"] == rope["evals"]
    edited = ablatory.study(STUDY, data=small_dataset, out=out, overrides=typed)
    assert named(edited)["rope"]["evals"]["grammar"]["mean"] != grammar["mean"]


def test_an_eval_that_was_trained_on_is_named(documents, small_dataset, tmp_path, capsys):
    evals = {"seen": str(documents / "part-1.txt"), "unseen": str(small_dataset.path)}
    ablatory.study(STUDY | {"evals": evals}, data=small_dataset, out=tmp_path, plan=True)
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if "memorising" in line]
    assert "evals.seen" in warning and int(re.search(r"(\d+)%", warning)[1]) > 60


def test_a_faulty_eval_is_refused_before_training(small_dataset, tmp_path):
    with pytest.raises(InputError, match=r"does not exist.*In evals\.x"):
        ablatory.study(STUDY | {"evals": {"x": "absent"}}, data=small_dataset, out=tmp_path / "out")
    assert not list(tmp_path.glob("out/runs/*"))


def test_nine_figures_without_an_effect_are_all_covered_in_95_of_100_studies():
    random, looks, misses = np.random.default_rng(0), Looks({5: 1.0}), 0
    for _ in range(300):
        nulls = [dict(enumerate(random.normal(size=5))) for _ in range(9)]
        misses += any(c.ci[0] > 0 or c.ci[1] < 0 for c in compare_together(nulls, [0] * 9, looks))
    assert 5 <= misses <= 25  # uncorrected intervals would miss in about 110


def test_a_length_stretches_the_whole_schedule_and_keeps_the_usual_runs(
    finished, small_dataset, tmp_path
):
    out = shutil.copytree(finished[0], tmp_path / "out")
    results = ablatory.study(
        STUDY | {"lengths": [2, 1], "worth": True}, data=small_dataset, out=out
    )
    assert {(each["length"], each["steps"]) for each in results["variants"]} == {(1, 8), (2, 16)}
    configs = [yaml.safe_load(file.read_text()) for file in out.glob("runs/*/config.yaml")]
    assert all(each["optim"]["decay_steps"] == each["train"]["steps"] for each in configs)
    # What `worth` needs at twice the length is what `lengths` has trained.
    assert [each["train"]["steps"] for each in configs].count(16) == 4
    assert all(bool(v["worth"]) == (v["name"] == "rope") for v in results["variants"])
    assert [trend["axis"] for trend in results["trends"]] == ["length"]


def test_under_mup_a_wider_model_starts_its_tuning_from_the_narrower(small_dataset, tmp_path):

    def tuned(scaling):
        """Each size's runs and rate, where the loss is a bowl around a rate of 0.05."""
        sizes = {str(width): {"model.width": width} for width in (32, 16)}
        spec = STUDY | {"variants": {"a": {}}, "sizes": sizes, "seeds": 3, "tune": "auto"}
        study = Study(spec, [f"model.scaling={scaling}"])
        progress = Progress(
            make_plan(study, [small_dataset], tmp_path, LocalExecutor(1), {}), tmp_path, {}
        )
        for (trainee,) in progress.trainees:
            trainee.result = lambda trial: Run.model_construct(
                status="completed", val_loss=3 + 0.02 * np.log2(trial.values[0] / 0.05) ** 2
            )
        assert not progress.pending()
        return [
            (len(t.search.trials), t.search.recommended()["optim.lr"]) for (t,) in progress.trainees
        ]

    (wide_runs, wide_rate), (narrow_runs, _) = tuned("mup")
    assert wide_runs <= 8 < narrow_runs == tuned("standard")[0][0]
    assert wide_rate == pytest.approx(0.05, rel=0.2)


@pytest.mark.slow
def test_a_short_window_loses_late_and_on_recall_and_a_model_ties_with_itself(tmp_path):
    """In this text, each phrase of five random tokens comes twelve times in a row."""
    random, data = np.random.default_rng(0), tmp_path / "data"
    data.mkdir()
    for split, phrases in (("train", 1500), ("val", 150)):
        ids = np.tile(random.integers(64, size=(phrases, 5), dtype="<u2"), 12)
        ids.tofile(data / f"{split}.bin")
    (data / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": 64}))
    settings = {"train.steps": 160, "train.batch": 16, "model.layers": 1, "model.width": 32}
    settings |= {"model.context": 32, "model.heads": 2, "optim.lr": 1e-2}
    variants = {"full": {}, "window": {"model.window": 4}, "again": {"train.seed_offset": 1000}}
    spec = STUDY | {"base": "modern", "set": settings, "variants": variants, "seeds": 5}
    results = ablatory.study(spec, data=data, out=tmp_path / "out")

    window, again = (
        {row["label"]: row for rows in named(results)[name]["breakdown"].values() for row in rows}
        for name in ("window", "again")
    )
    assert window["17-32"]["verdict"] == window["recalled"]["verdict"] == "worse"
    assert window["1-4"]["verdict"] != "worse" != window["other"]["verdict"]
    assert not {row["verdict"] for row in again.values()} & {"better", "worse"}
    (finding,) = results["groups"][0]["findings"]
    assert finding.startswith("The gap of window is uneven")
    assert "on recalled tokens and" in finding
