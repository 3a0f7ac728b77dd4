"""The steps for adding a switch, in docs/architecture.md. Skipping any of them fails a test."""

import pytest

from ablatory import InputError
from ablatory.config.identity import LATER_KEYS, run_id
from ablatory.config.loading import load_settings, to_config
from ablatory.config.schema import RUN_KEYS, ModelConfig, RunConfig
from ablatory.inference.generation import agrees_with_cache
from ablatory.interop.export.gguf_architectures import architecture_for
from ablatory.interop.export.stock_classes import stock_class_for
from ablatory.model.build import build_model
from ablatory.model.cost import cost_of
from ablatory.model.measure import measure
from ablatory.training import arithmetic
from ablatory.training.effects import idle_keys
from ablatory.training.soundness import LEAK_TOLERANCE, future_leak

# Each key of `model` and `optim`, with values to try. A key that only names code has none.
SWITCHES = {
    "model.layers": [1],
    "model.heads": [2],
    "model.width": [16],
    "model.context": [16],
    "model.vocab_size": [50],
    "model.ffn": ["plain", "gated"],
    "model.activation": ["relu2"],
    "model.ffn_hidden": [24],
    "model.attention": ["conv", "deltanet"],
    "model.norm": ["layer", "rms"],
    "model.norm_eps": [0.1],
    "model.positions": ["learned", "rope", "alibi", "none"],
    "model.rope_base": [10],
    "model.qk_norm": [False, True],
    "model.bias": [False, True],
    "model.tie_embeddings": [True],
    "model.dropout": [0.1],
    "model.init": ["gpt2", "zero_out"],
    "model.block": ["post", "sandwich", "parallel"],
    "model.scaling": ["mup"],
    "model.base_width": [16],
    "model.output": [],
    "model.module": [],
    "model.kv_heads": [2],
    "model.window": [5, 32],
    "model.full_every": [2],
    "model.attention_every": [2],
    "model.experts": [3],
    "model.active_experts": [1],
    "model.loops": [2],
    "model.value_residual": [True],
    "model.value_embeddings": [True],
    "model.embedding_shortcut": [True],
    "model.unet": [True],
    "model.head_gate": [True],
    "model.canon": [True],
    "model.bigrams": [50],
    "model.logit_cap": [2],
    "model.z_loss": [0.1],
    "optim.name": ["adamw", "muon"],
    "optim.lr": [0.01],
    "optim.min_lr": [0],
    "optim.schedule": ["constant"],
    "optim.warmup_steps": [2],
    "optim.hold": [0.5],
    "optim.decay_steps": [8],
    "optim.betas": [(0.5, 0.5)],
    "optim.weight_decay": [0],
    "optim.clip": [0],
    "optim.muon_lr_scale": [1],
    "optim.muon_momentum": [0.5],
    "optim.embedding_lr_scale": [1],
    "optim.embedding_weight_decay": [5],
    "optim.reference_batch": [8],
    "optim.average": [0.5],
}
BASES = {"gpt2": {"optim.schedule": "constant"}, "modern": {}}


def test_every_key_is_tried():
    assert set(SWITCHES) == {key for key in RUN_KEYS if key.startswith(("model.", "optim."))}


def test_a_new_key_is_off_by_default_and_leaves_earlier_ids_alone():
    assert run_id(RunConfig(), "") == "b0fc78ca01bf"  # as in version 0.1
    assert LATER_KEYS.items() <= RunConfig().settings().items()


@pytest.mark.parametrize("preset", BASES)
def test_every_switch_acts_or_is_known_not_to_and_keeps_the_model_sound(preset):
    settings = {k: v for k, v in load_settings(preset).items() if v != "auto"} | BASES[preset]
    base = arithmetic._shrunken(to_config(settings)).settings()
    before = arithmetic._compute(to_config(base))
    for key, value in [(k, v) for k in SWITCHES for v in SWITCHES[k] if v != base[k]]:
        config = to_config(base | {key: value})
        if config.model.ideas and preset == "gpt2":
            continue  # own_code/test_ideas.py tries them on this base, many at a time
        is_same = arithmetic.agree(arithmetic._compute(config), before)
        assert is_same == (key in idle_keys(config)), key
        if key.startswith("model."):
            cost, model = cost_of(config.model), build_model(config.model, 0).eval()
            assert cost.params == sum(p.numel() for p in model.parameters()), key
            assert (cost.active_params, cost.flops_per_token) == measure(model), key
            assert future_leak(config.model) <= LEAK_TOLERANCE, key
            for parameter in model.parameters():
                parameter.detach().normal_(0, 0.3)
            assert agrees_with_cache(model), key


def test_exports_refuse_a_switch_that_they_do_not_list(monkeypatch):
    class Later(ModelConfig):
        later: bool = False

    monkeypatch.setitem(LATER_KEYS, "model.later", False)
    assert stock_class_for(Later()) and architecture_for(Later())
    assert stock_class_for(Later(later=True)) is None
    with pytest.raises(InputError, match=r"model\.later=false"):
        architecture_for(Later(later=True))
