"""The architectures in llama.cpp that compute our models exactly. Each fixes its activation."""

from dataclasses import dataclass

from ablatory.config.schema import ModelConfig
from ablatory.errors import InputError
from ablatory.interop.export.layouts import (
    NORMS,
    NORMS_AND_MATRICES,
    Switches,
    changes_needed,
    renamed,
    with_qkv_apart,
    with_zero_biases,
)
from ablatory.interop.stored import Weights

GGUF_NAMES = {
    "token_embedding": "token_embd",
    "position_embedding": "position_embd",
    "attention_norm": "blk.{}.attn_norm",
    "attention.qkv": "blk.{}.attn_qkv",
    "attention.q": "blk.{}.attn_q",
    "attention.k": "blk.{}.attn_k",
    "attention.v": "blk.{}.attn_v",
    "attention.q_norm": "blk.{}.attn_q_norm",
    "attention.k_norm": "blk.{}.attn_k_norm",
    "attention.out": "blk.{}.attn_output",
    "ffn_norm": "blk.{}.ffn_norm",
    "ffn.gate": "blk.{}.ffn_gate",
    "ffn.up": "blk.{}.ffn_up",
    "ffn.down": "blk.{}.ffn_down",
    "final_norm": "output_norm",
    "head": "output",
}


@dataclass(frozen=True)
class Architecture:
    name: str
    switches: Switches
    always_biased: tuple[str, ...] = ()
    rotates_neighbours: bool = False
    """Its RoPE pairs x[2i] with x[2i + 1], where ours pairs x[i] with x[i + D/2]."""
    never_tied: bool = False

    def arrange(self, weights: Weights, config: ModelConfig) -> Weights:
        weights = with_zero_biases(weights, self.always_biased)
        if self.never_tied:
            weights.setdefault("head.weight", weights["token_embedding.weight"])
        if config.positions == "rope":
            weights = with_qkv_apart(weights)
        for name, tensor in weights.items():
            if self.rotates_neighbours and name.split(".")[-2] in ("q", "k"):
                halves = tensor.unflatten(0, (-1, 2, config.head_width // 2))
                weights[name] = halves.transpose(1, 2).flatten(0, 2)
        return renamed(weights, GGUF_NAMES)


def _switches(norm: str, positions: str, ffn: str, activation: str, **others: bool) -> Switches:
    chosen = {"norm": norm, "positions": positions, "ffn": ffn, "activation": activation}
    return chosen | {"qk_norm": False, **others}


ARCHITECTURES = (
    Architecture("gpt2", _switches("layer", "learned", "plain", "gelu"), NORMS_AND_MATRICES),
    Architecture("llama", _switches("rms", "rope", "gated", "silu"), rotates_neighbours=True),
    Architecture("qwen3", _switches("rms", "rope", "gated", "silu", qk_norm=True, bias=False)),
    Architecture(
        "arcee", _switches("rms", "rope", "plain", "relu2", bias=False), rotates_neighbours=True
    ),
    Architecture("starcoder2", _switches("layer", "rope", "plain", "gelu"), NORMS_AND_MATRICES),
    Architecture("nemotron", _switches("layer", "rope", "plain", "relu2"), NORMS, never_tied=True),
    Architecture(
        "stablelm", _switches("layer", "rope", "gated", "silu", bias=False), NORMS, never_tied=True
    ),
)


def architecture_for(config: ModelConfig) -> Architecture:
    ranked = sorted(ARCHITECTURES, key=lambda a: len(changes_needed(config, a.switches)))
    if not changes_needed(config, ranked[0].switches):
        return ranked[0]
    ways = [f"\n  {' '.join(changes_needed(config, a.switches))}  ({a.name})" for a in ranked[:3]]
    raise InputError(
        "llama.cpp has no architecture that computes this model exactly. Export it with "
        f"--format hf, or train it with one of these changes:{''.join(ways)}"
    )
