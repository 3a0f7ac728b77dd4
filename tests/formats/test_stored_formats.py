"""Folders that the product wrote in each released format. They are never edited or made again.

To stay small, they lack what `report` draws, and the lab has only its present champion's runs.
"""

import json
import shutil
from pathlib import Path

import pytest

import ablatory


@pytest.fixture(params=["v1", "v2"])
def stored(request, tmp_path):
    return Path(shutil.copytree(Path(__file__).parent / request.param, tmp_path / "stored"))


def only(version):
    return pytest.mark.parametrize("stored", [version], indirect=True)


def losses(results):
    return {variant["name"]: variant["val_loss"][:2] for variant in results["variants"]}


def logs(folder):
    return {file.parent.name: file.read_bytes() for file in folder.glob("runs/*/train.log")}


def test_a_stored_run_scores_as_it_did_and_trains_on(stored):
    run, data = stored / "run", stored / "dataset"
    recorded = json.loads((run / "run.json").read_text())
    assert ablatory.evaluate(run, data)["loss"] == pytest.approx(recorded["val_loss"], abs=1e-5)
    ablatory.export(run, stored / "model.gguf")
    longer = ablatory.train(run / "config.yaml", data=data, out=run, overrides=["train.steps=6"])
    assert longer["resumed_at"] == [4] and longer["val_loss"] < recorded["val_loss"]


@only("v2")
def test_a_stored_run_is_lengthened_from_its_midway_checkpoint(stored):
    typed = ["model.layers=1", "model.width=8", "model.context=8", "system.dtype=float32"]
    options = {"data": stored / "dataset", "overrides": [*typed, "train.steps=8"]}
    assert ablatory.train("debug", out=stored / "run", **options)["resumed_at"] == [2]


@only("v1")
def test_a_stored_study_keeps_its_results_and_its_runs(stored):
    study = stored / "study"
    recorded = losses(json.loads((study / "results.json").read_text()))
    assert losses(ablatory.report(study)) == recorded
    options = {"data": stored / "dataset", "out": study, "overrides": ["seeds=3"]}
    assert losses(ablatory.study(stored / "study.yaml", **options)) == recorded
    assert len(list(study.glob("runs/*"))) == 6


@only("v2")
def test_a_stored_tuned_study_keeps_its_results_and_takes_another_seed(stored):
    def findings(results):
        return [[each["lr"], each["delta"], *(each["ci"] or [])] for each in results["variants"]]

    study, before = stored / "study", logs(stored / "study")
    recorded = json.loads((study / "results.json").read_text())
    options = {"data": stored / "dataset", "out": study}
    for results in (ablatory.report(study), ablatory.study(stored / "study.yaml", **options)):
        assert losses(results) == losses(recorded)
        assert findings(results) == [pytest.approx(each) for each in findings(recorded)]
    assert logs(study) == before
    more = ablatory.study(stored / "study.yaml", overrides=["seeds=3", "workers=1"], **options)
    assert [each["seeds"] for each in more["variants"]] == [[42, 43, 44]] * 2
    # A run that is not accepted would be trained again beside its folder.
    assert not [name for name in logs(study).keys() - before.keys() if "gated-seed-42" in name]


@only("v2")
def test_a_stored_lab_keeps_its_ledger_and_its_champions_runs(stored):
    lab, before = stored / "lab", logs(stored / "lab")
    (kept,) = json.loads((lab / "lab.json").read_text())["tries"]
    assert ablatory.lab_try(lab, ["optim.lr=0.03"]) == kept | {"runs": 0}
    slower = ablatory.lab_try(lab, ["optim.lr=1e-5", "workers=1"])
    assert (slower["number"], slower["verdict"]) == (2, "worse")
    assert all(name.startswith("challenger") for name in logs(lab).keys() - before.keys())
    ablatory.report(lab)
    assert "optim.lr=0.03" in (lab / "report.html").read_text("utf-8")


@pytest.mark.parametrize("file", ["dataset/dataset.json", "run/run.json", "study/study.json"])
def test_a_newer_format_is_refused(stored, file):
    content = json.loads((stored / file).read_text())
    (stored / file).write_text(json.dumps(content | {"format_version": 99}))
    with pytest.raises(ablatory.InputError, match="Upgrade ablatory"):
        ablatory.evaluate(stored / "run", stored / "dataset")
        ablatory.report(stored / file.partition("/")[0])


def test_a_run_of_the_old_modern_continues_by_its_own_command_as_it_would_have(tmp_path):
    here = Path(__file__).parent
    run = shutil.copytree(here / "v1-modern" / "run", tmp_path / "run")
    typed = ["model.width=16", "model.layers=1", "system.dtype=float32", "optim.decay_steps=12"]
    longer = ablatory.train(data=here / "v1/dataset", out=run, overrides=[*typed, "train.steps=12"])
    assert longer["resumed_at"] == [4]
    assert longer["val_loss"] == pytest.approx(3.148437, abs=1e-5)  # as version 0.1 ended
