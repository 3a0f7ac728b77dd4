"""What every exporter does: match our switches to an architecture, and rearrange the weights."""

import re
from collections.abc import Mapping
from typing import Any

from ablatory.config.identity import LATER_KEYS
from ablatory.config.schema import ModelConfig
from ablatory.interop.stored import Weights

Switches = Mapping[str, Any]

# What every exporter writes as it is, or what does not act on trained weights.
WRITTEN = {"layers", "heads", "width", "context", "ffn_hidden", "vocab_size", "activation", "bias"}
WRITTEN |= {"norm_eps", "rope_base", "tie_embeddings", "dropout", "init", "options", "z_loss"}
NORMS = ("_norm",)
NORMS_AND_MATRICES = (*NORMS, "qkv", "out", "up", "down")
_NAME = re.compile(r"(?:blocks\.(?P<layer>\d+)\.)?(?P<part>.+)\.(?P<kind>weight|bias)")


def changes_needed(config: ModelConfig, switches: Switches) -> list[str]:
    """The settings that would give the model these switches, as a user would type them.

    A key that the exporters do not list must be off, so that a new switch is never dropped.
    """
    unlisted = [key for key in type(config).model_fields if key not in (*WRITTEN, *switches)]
    off = {"model.attention": "causal", **LATER_KEYS}
    needed = {key: off.get(f"model.{key}", "?") for key in unlisted} | dict(switches)
    if switches.get("positions") == "rope" or config.kv_heads == config.heads:
        del needed["kv_heads"]  # every architecture with RoPE has grouped queries
    return [
        f"model.{key}={str(value).lower()}"
        for key, value in needed.items()
        if getattr(config, key) != value
    ]


def renamed(weights: Weights, names: Mapping[str, str]) -> Weights:
    """`names` maps each part to the other tool's name, with {} for the layer."""
    result = {}
    for name, tensor in weights.items():
        match = _NAME.fullmatch(name)
        assert match, name
        result[f"{names[match['part']].format(match['layer'])}.{match['kind']}"] = tensor
    return result


def with_zero_biases(weights: Weights, parts: tuple[str, ...]) -> Weights:
    """For architectures in which the parts with these endings always have a bias."""
    zeros = {
        f"{part}.bias": tensor.new_zeros(len(tensor))
        for name, tensor in weights.items()
        if (part := name.removesuffix(".weight")).endswith(parts)
    }
    return zeros | weights


def with_qkv_apart(weights: Weights) -> Weights:
    result = {}
    for name, tensor in weights.items():
        if ".qkv." in name:
            width = weights[name.replace(".bias", ".weight")].shape[1]
            sizes = [width, *[(len(tensor) - width) // 2] * 2]
            for part, rows in zip("qkv", tensor.split_with_sizes(sizes), strict=True):
                result[name.replace("qkv", part)] = rows
        else:
            result[name] = tensor
    return result
