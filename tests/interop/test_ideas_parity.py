"""Each built-in idea that `transformers` also has gives the same logits there."""

import pytest
import torch
import transformers

from ablatory.interop.export.layouts import renamed, with_qkv_apart
from ablatory.interop.export.stock_classes import LLAMA_NAMES, stock_class_for
from ablatory.model import Context
from ablatory.model.build import weights_of

from .models import random_model, relative_error

IDS = torch.randint(300, (2, 45), generator=torch.Generator().manual_seed(0))
SIZES = {"context": 64, "heads": 4, "bias": False}
QWEN = SIZES | {"norm": "rms", "positions": "rope", "ffn": "gated", "activation": "silu"}
QWEN |= {"qk_norm": True, "kv_heads": 2}
LAYER = "model.layers.{}."


def theirs(name, weights, **settings):
    config = getattr(transformers, f"{name}Config")(**settings, attn_implementation="eager")
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.load_state_dict(weights)
    return model


def shared_settings():
    config = random_model(**QWEN).config
    return stock_class_for(config).settings(config) | {"pad_token_id": None}


def in_llamas_names(weights, **others):
    names = {ours: LAYER + name for ours, name in others.items()}
    return renamed(with_qkv_apart(weights), LLAMA_NAMES | names)


def assert_same(ours, other):
    assert relative_error(ours(IDS), other(IDS, use_cache=False).logits) < 1e-4


@pytest.mark.parametrize("window", [5, 20])
def test_grouped_queries_and_windows_by_layer_match_qwen3(window):
    ours = random_model(**QWEN, window=window, full_every=2)
    windows = {"use_sliding_window": True, "sliding_window": window}
    windows["layer_types"] = ["sliding_attention", "full_attention"]
    assert_same(
        ours, theirs("Qwen3", in_llamas_names(weights_of(ours)), **shared_settings() | windows)
    )


def test_parallel_blocks_match_stablelm():
    switches = QWEN | {"norm": "layer", "qk_norm": False}
    stock = stock_class_for(config := random_model(**switches).config)
    ours = random_model(**switches, block="parallel")
    settings = stock.settings(config) | {"use_parallel_residual": True}
    assert_same(ours, theirs("StableLm", stock.arrange(weights_of(ours)), **settings))


def test_sandwich_norms_and_the_cap_match_gemma2():
    ours = random_model(**QWEN | {"qk_norm": False}, block="sandwich", logit_cap=2)
    weights = {k: v - 1 if "norm" in k else v for k, v in weights_of(ours).items()}
    weights["token_embedding.weight"] = weights["token_embedding.weight"] / 32**0.5
    weights = in_llamas_names(
        weights,
        attention_output_norm="post_attention_layernorm",
        ffn_norm="pre_feedforward_layernorm",
        ffn_output_norm="post_feedforward_layernorm",
    )
    own = {"hidden_activation": "silu", "query_pre_attn_scalar": 8}
    own |= {"final_logit_softcapping": 2.0, "attn_logit_softcapping": None}
    assert_same(ours, theirs("Gemma2", weights, **shared_settings() | own))


def test_post_norm_matches_the_first_gpt():
    ours = random_model(context=64, block="post", ffn_hidden=128)
    stock = stock_class_for(ours.config.replace(block="pre"))
    weights = {
        name.removeprefix("transformer.")
        .replace("wte", "tokens_embed")
        .replace("wpe", "positions_embed"): tensor
        for name, tensor in stock.arrange(weights_of(ours)).items()
        if "ln_f" not in name and "lm_head" not in name
    }
    sizes = {"vocab_size": 300, "n_positions": 64, "n_embd": 32, "n_layer": 2, "n_head": 2}
    other = transformers.OpenAIGPTModel(transformers.OpenAIGPTConfig(**sizes)).eval()
    other.load_state_dict(weights)
    for block in other.h:  # its `gelu` is the exact one
        block.mlp.act = torch.nn.GELU("tanh")
    expected = ours.head(ours.final_norm(other(IDS).last_hidden_state))
    assert relative_error(ours(IDS), expected) < 1e-4


@pytest.mark.parametrize("heads", [4, 6])
def test_alibi_matches_mpt(heads):
    sizes = SIZES | {"heads": heads, "width": 24, "ffn_hidden": 96}
    ours = random_model(**sizes, positions="alibi", activation="gelu_exact")
    inner = {"attention_norm": "norm_1", "attention.qkv": "attn.Wqkv", "ffn_norm": "norm_2"}
    inner |= {
        "attention.out": "attn.out_proj",
        "ffn.up": "ffn.up_proj",
        "ffn.down": "ffn.down_proj",
    }
    names = {part: f"transformer.blocks.{{}}.{name}" for part, name in inner.items()}
    names |= {"token_embedding": "transformer.wte", "final_norm": "transformer.norm_f"}
    settings = {"d_model": 24, "n_heads": heads, "n_layers": 2, "vocab_size": 300}
    weights = renamed(weights_of(ours), names | {"head": "lm_head"})
    assert_same(ours, theirs("Mpt", weights, **settings, tie_word_embeddings=False))


@pytest.mark.parametrize("active", [1, 2])
def test_experts_match_qwen3_moe(active):
    ours = random_model(**QWEN, experts=4, active_experts=active)
    dense = {k: v for k, v in weights_of(ours).items() if ".experts." not in k}
    weights = in_llamas_names(dense, **{"ffn.router": "mlp.gate"})
    for layer, block in enumerate(ours.blocks):
        ffns, name = block.ffn.experts, LAYER.format(layer) + "mlp.experts."
        inputs = [torch.cat([ffn.gate.weight, ffn.up.weight]) for ffn in ffns]
        weights[name + "gate_up_proj"] = torch.stack(inputs)
        weights[name + "down_proj"] = torch.stack([ffn.down.weight for ffn in ffns])
    own = {"num_experts": 4, "num_experts_per_tok": active, "norm_topk_prob": active > 1}
    assert_same(
        ours, theirs("Qwen3Moe", weights, **shared_settings(), **own, moe_intermediate_size=48)
    )


def test_a_hybrid_of_convolution_and_attention_matches_lfm2():
    ours = random_model(**QWEN, attention="conv", attention_every=2)
    names = {"attention.inputs": "conv.in_proj", "attention.filter": "conv.conv"}
    names |= {"attention.q_norm": "self_attn.q_layernorm", "attention_norm": "operator_norm"}
    names |= {"attention.k_norm": "self_attn.k_layernorm", "attention.out": "self_attn.out_proj"}
    names |= {"ffn.gate": "feed_forward.w1", "ffn.up": "feed_forward.w3", "ffn_norm": "ffn_norm"}
    weights = in_llamas_names(weights_of(ours), **names, **{"ffn.down": "feed_forward.w2"})
    weights["model.embedding_norm.weight"] = weights.pop("model.norm.weight")
    first = LAYER.format(0)
    weights[first + "conv.out_proj.weight"] = weights.pop(first + "self_attn.out_proj.weight")
    own = {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}
    assert_same(ours, theirs("Lfm2", weights, **shared_settings(), **own))


def test_deltanet_matches_qwen3_next_across_chunks():
    from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextGatedDeltaNet

    ours = random_model(**SIZES, attention="deltanet").blocks[0].attention
    ours.log_fading.detach().sub_(3)  # or nothing would reach the next chunk
    heads = dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 4)
    heads |= dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 8)
    config = transformers.Qwen3NextConfig(hidden_size=32, rms_norm_eps=1e-5, **heads)
    other = Qwen3NextGatedDeltaNet(config, 0)

    def by_head(weight, parts):
        return weight.unflatten(0, (parts, 4, -1)).transpose(0, 1).flatten(0, 2)

    other.load_state_dict(
        {
            "in_proj_qkvz.weight": by_head(torch.cat([ours.qkv.weight, ours.gate.weight]), 4),
            "in_proj_ba.weight": by_head(ours.rates.weight, 2),
            "conv1d.weight": ours.filter.weight,
            "A_log": ours.log_fading,
            "dt_bias": ours.fading_bias,
            "norm.weight": ours.norm.weight,
            "out_proj.weight": ours.out.weight,
        }
    )
    x = torch.randn(2, 100, 32, generator=torch.Generator().manual_seed(0))
    assert relative_error(ours(x, Context(None, None, x, None)), other(x)) < 1e-4
