"""An FFN, attention or norm that takes its input alone."""

import pytest

import ablatory
from ablatory import InputError
from ablatory.config.schema import ModelConfig
from ablatory.model.build import build_model

OWN_PARTS = """
import torch
from torch import nn

class Same(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)
    def forward(self, x):
        return self.down(self.up(x).relu())

class Renamed(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))
        nn.init.constant_(self.net[0].bias, 0.5)

class Peeks(Same):
    def reset_parameters(self):
        nn.init.zeros_(self.down.weight)
    def forward(self, x):
        return super().forward(x.roll(-1, 1))

class Shared(Same):
    def __init__(self, width, hidden):
        super().__init__(width, hidden)
        self.again = self.up
        print("built")

class Float32Only(Same):
    def forward(self, x):
        return torch.lerp(super().forward(x), x, self.down.bias)

class Lists(Same):
    def __init__(self, width, hidden):
        super().__init__(width, hidden)
        self.known, self.experts = [self.up], {"a": [nn.Linear(width, width)]}

class Bare(Same):
    def __init__(self, width, hidden):
        super().__init__(width, hidden)
        self.gain = torch.ones(width, requires_grad=True)

class Scaled(Same):
    def __init__(self, width, hidden):
        super().__init__(width, hidden)
        self.gain = nn.Parameter(torch.ones(width)) * 0.5

class Projects(Same):
    def __init__(self, width, hidden):
        super().__init__(width, hidden)
        self.fixed = torch.randn(width)

class Turns(Same):
    def __init__(self, width, hidden):
        super().__init__(width, hidden)
        self.turn = torch.polar(torch.ones(width), torch.arange(width).float())
        self.register_buffer("fixed", torch.randn(width))
        self.up = nn.utils.spectral_norm(self.up)
    def forward(self, x):
        return super().forward((x * self.turn).imag + self.fixed)

class Slips(Same):
    def forward(self, x):
        return F.relu(x)

class Narrows(Same):
    def forward(self, x):
        return self.up(x)

class RunningMean(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.out = nn.Linear(width, width)
    def forward(self, x):
        return self.out(x.cumsum(1) / torch.arange(1, x.shape[1] + 1, device=x.device)[:, None])

class Squash(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))
    def forward(self, x):
        return self.gain * x.tanh()
"""


def test_own_modules_get_the_built_in_start_unless_they_chose_one(tmp_path):
    (tmp_path / "own.py").write_text(OWN_PARTS)
    config = ModelConfig(layers=8, vocab_size=9, ffn=f"{tmp_path / 'own.py'}:Renamed")
    up, _, down = build_model(config, 0).blocks[0].ffn.net
    assert [up.weight.std().item(), down.weight.std().item()] == pytest.approx([0.02, 0.005], 0.05)
    assert (up.bias == 0.5).all() and (down.bias == 0).all()


def test_own_parts(train, tmp_path, capsys):
    (tmp_path / "own.py").write_text(OWN_PARTS)
    relu = train({"model.activation": "relu"})["val_loss"]
    assert train({"model.ffn": "own.py:Same"})["val_loss"] == relu
    assert train({"model.ffn": "own.py:Shared"})["val_loss"] == relu
    assert (
        train({"model.attention": "own.py:RunningMean", "model.norm": "own.py:Squash"})["val_loss"]
        != relu
    )
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Peeks", "not causal"),
        ("Narrows", "same shape"),
        ("Float32Only", "system.dtype=float32"),
        ("Lists", "self.experts would never be trained"),
        ("Bare", "self.gain would never be trained"),
        ("Scaled", "self.gain would never be trained"),
        ("Projects", "a checkpoint would lose"),
        ("Slips", r"'F' is not defined, in line \d+ of \w+\.py\.$"),
        ("Absent", "defines no"),
    ],
)
def test_train_and_check_refuse_unsound_parts(train, small_dataset, tmp_path, name, message):
    (tmp_path / "own.py").write_text(OWN_PARTS)
    settings = {"model.ffn": f"own.py:{name}", "system.dtype": "bfloat16"}
    with pytest.raises(InputError, match=message):
        train(settings)
    if name == "Peeks":
        assert not ablatory.check("debug", data=small_dataset, overrides=settings)["passed"]
        return
    with pytest.raises(InputError, match=message):
        ablatory.check("debug", data=small_dataset, overrides=settings)


def test_a_users_tensors_and_hooks_survive_loading(small_dataset, tmp_path):
    (tmp_path / "own.py").write_text(OWN_PARTS)
    settings = [f"model.ffn={tmp_path / 'own.py'}:Turns", "system.dtype=float32"]
    run = ablatory.train("debug", data=small_dataset, out=tmp_path / "run", overrides=settings)
    scored = ablatory.evaluate(tmp_path / "run", small_dataset, trust_code=True)
    assert scored["loss"] == pytest.approx(run["best_val_loss"], abs=1e-4)
