import pytest
import torch

import ablatory
from ablatory.diagnostics import coordinates
from ablatory.model.build import build_model
from ablatory.optim.optimizer import Optimizer
from ablatory.runtime.parallel import ALONE
from ablatory.training.feed import Feed

OWN = """
from torch import nn

class Mine(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.a, self.b = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x):
        return self.b(self.a(x).relu())
"""
MUP = ["model.scaling=mup", "model.base_width=8"]


def rates(config):
    optimizer = Optimizer(build_model(config.model, 0), config, ALONE)
    return {name: scale for (scale, _), names in optimizer.adam_groups.items() for name in names}


def test_rates_and_initial_values_go_by_role_in_a_users_module_too(resolved, tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    own = f"model.ffn={tmp_path / 'mine.py'}:Mine"
    standard, mup = (dict(build_model(resolved(own, *k).model, 0).state_dict()) for k in ([], MUP))
    scales = rates(resolved(own, *MUP))
    for name, rate, size in [
        ("token_embedding.weight", 1, 1),
        ("blocks.0.ffn.a.weight", 1 / 4, 1 / 2),
        ("blocks.0.ffn_norm.weight", 1, 1),
        ("head.weight", 1 / 4, 1 / 4),
    ]:
        assert scales[name] == rate
        torch.testing.assert_close(mup[name], standard[name] * size)


def test_a_tied_model_scales_its_last_gain_and_not_its_embedding(resolved):
    scales = rates(resolved("model.tie_embeddings=true", "optim.name=muon", *MUP))
    assert {name for name in scales if scales[name] != 1} == {
        "final_norm.weight",
        "final_norm.bias",
    }


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_the_coordinate_check_passes_with_mup_alone(
    resolved, small_dataset, optimizer, monkeypatch
):

    monkeypatch.setattr(coordinates, "write_picture", lambda *_: None)
    monkeypatch.setattr(coordinates, "TOKENS_PER_STEP", 64)
    for scaling in ("mup", "standard"):
        config = resolved(f"model.scaling={scaling}", f"optim.name={optimizer}", "model.layers=1")
        result = coordinates.check_coordinates(config, Feed(small_dataset, config), None)
        assert result["passed"] == (scaling == "mup"), result["detail"]


@pytest.mark.slow
def test_check_plots_the_coordinates_of_a_mup_model(small_dataset, tmp_path):
    result = ablatory.check(
        "debug", data=small_dataset, overrides=["model.scaling=mup"], out=tmp_path
    )
    assert result["passed"]
    assert "<svg" in (tmp_path / "coordinates.svg").read_text()
