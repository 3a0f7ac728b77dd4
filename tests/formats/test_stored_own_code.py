"""A run with a user's FFN and attention, as version 0.1 wrote it. The numbers are 0.1's, too."""

import shutil
from pathlib import Path

import pytest

import ablatory
from ablatory.config.identity import run_id
from ablatory.runs.folder import RunFolder
from ablatory.training.arithmetic import made_by_this_code

HERE = Path(__file__).parent
DATA = HERE / "v1" / "dataset"


def test_it_opens_samples_and_resumes_as_it_did(tmp_path):
    run = Path(shutil.copytree(HERE / "v1-own-code" / "run", tmp_path / "run"))
    folder = RunFolder(run)
    assert run_id(folder.config(), "") == "a9ca3fff82ef"
    assert made_by_this_code(folder.record(), folder.config())
    sample = ablatory.sample(run, trust_code=True, seed=0, tokens=12, device="cpu")
    assert sample["token_ids"] == [11, 26, 29, 5, 14, 10, 6, 22, 26, 1, 30, 23]
    ablatory.report(run)
    for out in (tmp_path / "anew", run):
        longer = ablatory.train(
            run / "config.yaml", data=DATA, out=out, overrides=["train.steps=6"]
        )
        assert longer["val_loss"] == pytest.approx(3.457796, abs=1e-5)
    assert longer["resumed_at"] == [4]
