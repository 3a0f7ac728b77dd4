"""Each preset, shrunk, and the losses that version 0.1 gave it. They are never made again."""

import json
from pathlib import Path

import pytest

import ablatory
from ablatory.runs.folder import RunFolder

HERE = Path(__file__).parent
CURVES = json.loads((HERE / "reference_curves.json").read_text())


@pytest.mark.parametrize("preset", CURVES)
def test_training_computes_what_it_did(preset, tmp_path):
    stored = CURVES[preset]
    (tmp_path / "run.yaml").write_text(json.dumps(stored["settings"]))
    run = ablatory.train(tmp_path / "run.yaml", data=HERE / "v1" / "dataset", out=tmp_path / "run")
    losses = [row["loss"] for row in RunFolder(tmp_path / "run").metrics()]
    assert losses == pytest.approx(stored["loss"], abs=2e-4)
    assert run["val_loss"] == pytest.approx(stored["val_loss"], abs=2e-4)
