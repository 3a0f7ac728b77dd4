"""Which of the model's settings a user's code really uses, found by watching it being built."""

import math
from functools import lru_cache
from typing import Any

from ablatory.config.identity import code_digests
from ablatory.config.schema import ModelConfig
from ablatory.model.cost import examine
from ablatory.model.gpt import GPT
from ablatory.model.interface import Model
from ablatory.model.layers import Attention
from ablatory.model.measure import trial_tokens
from ablatory.model.roles import has_own_tables

_READ: set[str] = set()


class _Watched(ModelConfig):
    def __getattribute__(self, name: str) -> Any:
        _READ.add(name)
        return super().__getattribute__(name)


def unused_keys(config: ModelConfig) -> set[str]:
    """For a model with a user's parts. It includes the keys of other sections that act on it."""
    return _unused(config, code_digests(config.custom_parts))


@lru_cache(maxsize=1024)
def _unused(config: ModelConfig, digests: tuple[str, ...]) -> set[str]:
    watched = _Watched.model_construct(**vars(config))
    _READ.clear()
    return examine(watched, lambda model: _look(model, config))


def _look(model: Model, config: ModelConfig) -> set[str]:
    at_construction, modules = set(_READ), list(model.modules())
    gpts = [each for each in modules if isinstance(each, GPT)]
    # A GPT makes the rotary table whether or not a part uses it. Spoiling it tells which.
    for gpt in gpts:
        gpt.config = _Watched.model_construct(**vars(config.replace(rope_base=math.nan)))
    logits = model(trial_tokens(model))
    unread = ModelConfig.model_fields.keys() - _READ - {"options", "vocab_size", "context"}
    if "__dict__" in at_construction:  # they were copied as a whole, so any may be in use
        unread = set()
    if gpts and "rope_base" not in at_construction and logits.isfinite().all():
        unread |= {"rope_base", "positions"} if config.positions == "rope" else set()
    absent = {
        "model.init": not gpts,
        "system.attention": not any(isinstance(each, Attention) for each in modules),
        "optim.embedding_lr_scale": not has_own_tables(model),
    }
    return {f"model.{key}" for key in unread - {"init"}} | {key for key in absent if absent[key]}
