"""Which setting switches each idea on, and where it joins. Earlier lines wrap later ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ablatory.model.combining import IDEAS, Idea
from ablatory.model.gpt import GPT
from ablatory.model.ideas.alibi import ALiBi
from ablatory.model.ideas.bigrams import Bigrams
from ablatory.model.ideas.blocks import Parallel, PostNorm, Sandwich
from ablatory.model.ideas.canon import Canon
from ablatory.model.ideas.deltanet import DeltaNet
from ablatory.model.ideas.embedding_shortcut import EmbeddingShortcut
from ablatory.model.ideas.experts import Experts
from ablatory.model.ideas.grouped_queries import FewerKeys, SharedKeys
from ablatory.model.ideas.head_gate import HeadGate
from ablatory.model.ideas.logit_cap import LogitCap
from ablatory.model.ideas.loops import Loops
from ablatory.model.ideas.short_conv import ShortConv
from ablatory.model.ideas.unet import UNet
from ablatory.model.ideas.value_embeddings import ValueEmbeddings
from ablatory.model.ideas.value_residual import ValueResidual
from ablatory.model.ideas.window import Window
from ablatory.model.ideas.z_loss import ZLoss
from ablatory.model.layers import Attention

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig

__all__ = ["IDEAS"]

When = Callable[[Any, int], object]


def _is_nth(layer: int, every: int | None) -> bool:
    return bool(every and (layer + 1) % every == 0)


def _attends(config: ModelConfig, layer: int) -> bool:
    return config.attention != "causal" and _is_nth(layer, config.attention_every)


def _is_windowed(config: ModelConfig, layer: int) -> bool:
    is_short = (config.window or config.context) < config.context
    return is_short and not _is_nth(layer, config.full_every)


def _is_grouped(config: ModelConfig, layer: int) -> bool:
    return config.kv_heads not in (None, config.heads)


def _has_value_table(config: ModelConfig, layer: int) -> bool:
    """Every other layer that attends, counting back from the last."""
    every = (config.attention != "causal" and config.attention_every) or 1
    return config.value_embeddings and (config.layers // every - layer // every) % 2 == 1


def _named(part: str, name: str, cls: type) -> Idea:
    return Idea(part, part, cls, "instead", lambda config, _: getattr(config, part) == name)


def _in_attention(key: str, cls: type, place: Any, when: When | None = None) -> Idea:
    return Idea(key, "attention", cls, place, when, needs=Attention)


IDEAS += [
    Idea("bigrams", "module", Bigrams, "around", needs=GPT),
    Idea("loops", "module", Loops, "around", lambda c, _: c.loops > 1, needs=GPT),
    _named("block", "post", PostNorm),
    _named("block", "sandwich", Sandwich),
    _named("block", "parallel", Parallel),
    Idea("unet", "block", UNet, "around", lambda c, _: c.unet and c.layers > 1),
    Idea("embedding_shortcut", "block", EmbeddingShortcut, "around"),
    Idea("attention_every", "attention", Attention, "instead", _attends),
    _named("attention", "conv", ShortConv),
    _named("attention", "deltanet", DeltaNet),
    Idea("canon", "attention", Canon, "around"),
    _in_attention("head_gate", HeadGate, "around"),
    _in_attention("value_residual", ValueResidual, "around"),
    _in_attention("value_embeddings", ValueEmbeddings, "around", _has_value_table),
    _in_attention("kv_heads", SharedKeys, "around", _is_grouped),
    _in_attention("kv_heads", FewerKeys, "inside", _is_grouped),
    _in_attention("window", Window, "inside", _is_windowed),
    _in_attention("positions", ALiBi, "inside", lambda c, _: c.positions == "alibi"),
    Idea("experts", "ffn", Experts, "instead", lambda c, _: c.experts > 1),
    Idea("canon", "ffn", Canon, "around"),
    Idea("z_loss", "output", ZLoss, "around"),
    Idea("logit_cap", "output", LogitCap, "around"),
]
