"""Folders that the product wrote in each released format. They are never edited or made again."""

import json
import shutil
from pathlib import Path

import pytest

import ablatory


@pytest.fixture(params=["v1"])
def stored(request, tmp_path):
    return Path(shutil.copytree(Path(__file__).parent / request.param, tmp_path / "stored"))


def test_a_stored_run_scores_as_it_did_and_trains_on(stored):
    run, data = stored / "run", stored / "dataset"
    recorded = json.loads((run / "run.json").read_text())
    assert ablatory.evaluate(run, data)["loss"] == pytest.approx(recorded["val_loss"], abs=1e-5)
    ablatory.export(run, stored / "model.gguf")
    longer = ablatory.train(run / "config.yaml", data=data, out=run, overrides=["train.steps=6"])
    assert longer["resumed_at"] == [4] and longer["val_loss"] < recorded["val_loss"]


def test_a_stored_study_keeps_its_results_and_its_runs(stored):
    def losses(results):
        return {variant["name"]: variant["val_loss"][:2] for variant in results["variants"]}

    study = stored / "study"
    recorded = losses(json.loads((study / "results.json").read_text()))
    assert losses(ablatory.report(study)) == recorded
    options = {"data": stored / "dataset", "out": study, "overrides": ["seeds=3"]}
    assert losses(ablatory.study(stored / "study.yaml", **options)) == recorded
    assert len(list(study.glob("runs/*"))) == 6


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
