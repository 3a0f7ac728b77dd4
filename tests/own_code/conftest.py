import itertools
import shutil
import textwrap
from pathlib import Path

import pytest

import ablatory

BRIEF = {"train.steps": 6, "train.eval_tokens": 256, "system.dtype": "float32"}
BRIEF |= {"system.device": "cpu", "system.kernels": "plain"}


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ablatory.training.run.SAMPLE_TOKENS", 2)


@pytest.fixture
def write():
    """Write a user's file, with the usual imports."""

    def write(name, code):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        imports = "import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"
        imports += "from ablatory.model import *\n"
        Path(name).write_text(imports + textwrap.dedent(code))

    return write


@pytest.fixture
def train(small_dataset):
    numbers = itertools.count()

    def train(settings=None, out=None, preset="debug"):
        out = out or f"run-{next(numbers)}"
        overrides = BRIEF | (settings or {})
        return ablatory.train(preset, data=small_dataset, out=out, overrides=overrides)

    return train
