"""The classes in `transformers` that compute our models exactly."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ablatory.config.schema import ModelConfig
from ablatory.interop.export.layouts import (
    NORMS,
    NORMS_AND_MATRICES,
    Switches,
    changes_needed,
    renamed,
    with_qkv_apart,
    with_zero_biases,
)
from ablatory.interop.gpt2_names import GPT2_NAMES, transpose_conv1d
from ablatory.interop.huggingface import ACTIVATION_NAMES, GPT2_SETTINGS
from ablatory.interop.stored import Weights

LLAMA_NAMES = {
    "token_embedding": "model.embed_tokens",
    "attention_norm": "model.layers.{}.input_layernorm",
    "attention.q": "model.layers.{}.self_attn.q_proj",
    "attention.k": "model.layers.{}.self_attn.k_proj",
    "attention.v": "model.layers.{}.self_attn.v_proj",
    "attention.q_norm": "model.layers.{}.self_attn.q_norm",
    "attention.k_norm": "model.layers.{}.self_attn.k_norm",
    "attention.out": "model.layers.{}.self_attn.o_proj",
    "ffn_norm": "model.layers.{}.post_attention_layernorm",
    "ffn.gate": "model.layers.{}.mlp.gate_proj",
    "ffn.up": "model.layers.{}.mlp.up_proj",
    "ffn.down": "model.layers.{}.mlp.down_proj",
    "final_norm": "model.norm",
    "head": "lm_head",
}


@dataclass(frozen=True)
class StockClass:
    name: str
    model_type: str
    switches: Switches
    settings: Callable[[ModelConfig], dict[str, Any]]
    names: Mapping[str, str]
    always_biased: tuple[str, ...] = ()

    def arrange(self, weights: Weights) -> Weights:
        weights = with_zero_biases(weights, self.always_biased)
        fused = "attention.qkv" in self.names
        return renamed(transpose_conv1d(weights) if fused else with_qkv_apart(weights), self.names)


def _gpt2(config: ModelConfig) -> dict[str, Any]:
    settings = {theirs: getattr(config, ours) for ours, (theirs, _) in GPT2_SETTINGS.items()}
    dropouts = dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), config.dropout)
    return settings | dropouts | {"activation_function": ACTIVATION_NAMES[config.activation]}


def _rotary(config: ModelConfig, **own: Any) -> dict[str, Any]:
    """What the classes with RoPE share. Keys are spelt so that `transformers` 4 and 5 read them."""
    return {
        "vocab_size": config.vocab_size,
        "hidden_size": config.width,
        "intermediate_size": config.hidden,
        "num_hidden_layers": config.layers,
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.kv_heads or config.heads,
        "max_position_embeddings": config.context,
        "hidden_act": ACTIVATION_NAMES[config.activation],
        "rope_theta": config.rope_base,
        "attention_dropout": config.dropout,
        "tie_word_embeddings": config.tie_embeddings,
        **own,
    }


def _starcoder2(config: ModelConfig) -> dict[str, Any]:
    return _rotary(config, norm_epsilon=config.norm_eps, use_bias=config.bias)


def _stablelm(config: ModelConfig) -> dict[str, Any]:
    return _rotary(config, layer_norm_eps=config.norm_eps, partial_rotary_factor=1.0)


def _qwen3(config: ModelConfig) -> dict[str, Any]:
    return _rotary(config, rms_norm_eps=config.norm_eps, head_dim=config.head_width)


def _llama(config: ModelConfig) -> dict[str, Any]:
    return _qwen3(config) | {"attention_bias": config.bias, "mlp_bias": config.bias}


STOCK_CLASSES = (
    StockClass(
        "GPT2LMHeadModel",
        "gpt2",
        {"norm": "layer", "positions": "learned", "ffn": "plain", "qk_norm": False},
        _gpt2,
        GPT2_NAMES,
        always_biased=NORMS_AND_MATRICES,
    ),
    StockClass(
        "Starcoder2ForCausalLM",
        "starcoder2",
        {"norm": "layer", "positions": "rope", "ffn": "plain", "qk_norm": False},
        _starcoder2,
        LLAMA_NAMES
        | {"ffn.up": "model.layers.{}.mlp.c_fc", "ffn.down": "model.layers.{}.mlp.c_proj"},
        always_biased=NORMS,
    ),
    StockClass(
        "StableLmForCausalLM",
        "stablelm",
        {"norm": "layer", "positions": "rope", "ffn": "gated", "qk_norm": False, "bias": False},
        _stablelm,
        LLAMA_NAMES,
        always_biased=NORMS,
    ),
    StockClass(
        "LlamaForCausalLM",
        "llama",
        {"norm": "rms", "positions": "rope", "ffn": "gated", "qk_norm": False},
        _llama,
        LLAMA_NAMES,
    ),
    StockClass(
        "Qwen3ForCausalLM",
        "qwen3",
        {"norm": "rms", "positions": "rope", "ffn": "gated", "qk_norm": True, "bias": False},
        _qwen3,
        LLAMA_NAMES,
    ),
    StockClass(
        "ArceeForCausalLM",
        "arcee",
        {"norm": "rms", "positions": "rope", "ffn": "plain", "qk_norm": False},
        _llama,
        LLAMA_NAMES,
    ),
    StockClass(
        "ApertusForCausalLM",
        "apertus",
        {"norm": "rms", "positions": "rope", "ffn": "plain", "qk_norm": True, "bias": False},
        # Left unset, this class would stretch the rotary frequencies.
        lambda config: _qwen3(config) | {"rope_scaling": {"rope_type": "default"}},
        LLAMA_NAMES
        | {
            "attention_norm": "model.layers.{}.attention_layernorm",
            "ffn_norm": "model.layers.{}.feedforward_layernorm",
        },
    ),
)


def stock_class_for(config: ModelConfig) -> StockClass | None:
    if config.activation not in ACTIVATION_NAMES:
        return None
    return next((cls for cls in STOCK_CLASSES if not changes_needed(config, cls.switches)), None)
