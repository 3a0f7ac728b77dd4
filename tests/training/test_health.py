import json

import pytest
import torch

import ablatory
from ablatory.model.build import build_model, model_with_weights
from ablatory.runs.folder import RunFolder
from ablatory.training.health import largest_logits

SETTINGS = ["train.steps=4", "train.log_every=4", "train.eval_tokens=512", "model.experts=4"]


def test_health_is_measured_and_changes_nothing(small_dataset, resolved, final_weights, tmp_path):
    for name, more in (
        ("plain", []),
        ("watched", ["train.log_health=true", "train.log_every=2"]),
        ("once", ["train.log_health=true"]),
    ):
        ablatory.train("debug", data=small_dataset, out=tmp_path / name, overrides=SETTINGS + more)
    torch.testing.assert_close(
        *(final_weights(tmp_path / n) for n in ("plain", "watched")), rtol=0, atol=0
    )

    health, config = RunFolder(tmp_path / "once").metrics()[-1]["health"], resolved(*SETTINGS)
    models = (
        build_model(config.model, config.seed),
        model_with_weights(config.model, final_weights(tmp_path / "once")),
    )
    old, new = (
        torch.nn.utils.parameters_to_vector(m.blocks[1].parameters()).detach() for m in models
    )
    assert health["update"][1] == pytest.approx(
        float((new - old).norm() / new.norm()) / 4, rel=1e-4
    )
    assert [len(values) for values in health.values()] == [2, 2, 2, 2]
    assert list(map(sum, health["expert_load"])) == pytest.approx([1, 1])
    ablatory.report(tmp_path / "watched")
    drawn = json.loads((tmp_path / "watched" / "figures" / ".drawn.json").read_text())
    assert {"activation", "update", "attention-logit", "expert-load"} <= drawn.keys()


@torch.no_grad()
def test_a_planted_attention_logit_is_found(resolved):
    model = build_model(resolved("model.layers=1").model, 0).eval()
    model.blocks[0].attention.qkv.weight.zero_()
    model.blocks[0].attention.qkv.bias.fill_(3)
    with largest_logits(model) as found:
        model(torch.zeros(1, 8, dtype=torch.long))
    assert found == pytest.approx([3 * 3 * 16 / 16**0.5])
