"""Which settings a model with ideas or a user's code really uses, found by watching it."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from inspect import isfunction
from typing import Any, Self

from ablatory.config.identity import code_digests
from ablatory.config.schema import IDEA_KEYS, ModelConfig
from ablatory.model.combining import IDEAS
from ablatory.model.context import Context
from ablatory.model.cost import examine
from ablatory.model.gpt import GPT
from ablatory.model.interface import Model
from ablatory.model.layers import Attention
from ablatory.model.measure import trial_tokens
from ablatory.model.roles import has_own_tables

TABLE_KEYS = ("optim.embedding_lr_scale", "optim.embedding_weight_decay")
_READ: set[str] = set()
_ACT_FROM_OUTSIDE = {"options", "vocab_size", "context", "scaling", "base_width"}


class _Watched(ModelConfig):
    def __getattribute__(self, name: str) -> Any:
        _READ.add(name)
        return super().__getattribute__(name)

    @property
    def custom_parts(self) -> dict[str, re.Match[str]]:
        """Looking for a user's files is no use of a part."""
        return ModelConfig.model_construct(**super().__getattribute__("__dict__")).custom_parts

    def replace(self, **changes: Any) -> Self:
        return self.model_construct(**super().__getattribute__("__dict__") | changes)


def unused_keys(config: ModelConfig) -> set[str]:
    """For a model that is not plain. It includes the keys of other sections that act on it."""
    return _unused(config, code_digests(config.custom_parts))


@lru_cache(maxsize=1024)
def _unused(config: ModelConfig, digests: tuple[str, ...]) -> set[str]:
    watched = _Watched.model_construct(**vars(config))
    _READ.clear()
    with _watching_ideas(config) as acts:
        unused = examine(config, lambda model: _look(model, config), built_from=watched)
    unused -= {f"model.{key}" for key in IDEA_KEYS if key not in config.ideas}  # off, as they say
    unused -= {f"model.{key}" for key in acts if acts[key]}
    return unused | {f"model.{key}" for key in acts if not acts[key]}


@contextmanager
def _watching_ideas(config: ModelConfig) -> Iterator[dict[str, bool]]:
    """Afterwards, whether each idea acted: a user's class may skip a step that it overrides.

    One that found no part to join is left out, since a user's code may read its key instead.
    """
    acts: dict[str, bool] = {}
    if not config.ideas:
        yield acts
        return
    from unittest.mock import patch

    layers = range(config.layers)
    ideas = [idea for idea in IDEAS if any(idea.is_on(config, layer) for layer in layers)]
    with ExitStack() as stack:
        spies = {
            cls: [
                stack.enter_context(patch.object(cls, name, autospec=True, side_effect=method))
                for name, method in list(vars(cls).items())
                if isfunction(method)
            ]
            for cls in {idea.cls for idea in ideas}
        }
        yield acts
        for idea in ideas:
            calls = [spy.called for spy in spies[idea.cls]]
            if any(calls) or idea.key == "positions":  # which GPT reads in any case
                is_whole = idea.place == "instead" or all(calls)
                acts[idea.key] = acts.get(idea.key, True) and is_whole
    # No part reads these two, and yet they hold.
    if acts.get("window") and (config.full_every or config.layers + 1) <= config.layers:
        acts["full_every"] = True
    if config.kv_heads == config.heads:
        acts["kv_heads"] = True


def _look(model: Model, config: ModelConfig) -> set[str]:
    at_construction, modules = set(_READ), list(model.modules())
    gpts = [each for each in modules if isinstance(each, GPT)]
    model(trial_tokens(model))
    unread = ModelConfig.model_fields.keys() - _READ - _ACT_FROM_OUTSIDE
    if "__dict__" in at_construction:  # they were copied as a whole, so any may be in use
        unread = set()
    has_table = bool(gpts) and config.positions == "rope"
    if has_table and "rope_base" not in at_construction and not _rotates(model, gpts):
        unread |= {"rope_base", "positions"}
    absent = {
        "model.init": not gpts,
        "system.attention": not any(isinstance(each, Attention) for each in modules),
        **dict.fromkeys(TABLE_KEYS, not has_own_tables(model)),
    }
    return {f"model.{key}" for key in unread - {"init"}} | {key for key in absent if absent[key]}


def _rotates(model: Model, gpts: list[GPT]) -> bool:
    """A GPT makes the rotary table whether or not a part uses it."""
    used: set[str] = set()

    class Noting(Context):
        def __getattribute__(self, name: str) -> Any:
            used.add(name)
            return super().__getattribute__(name)

    def run_blocks(own: Any, x: Any, context: Context) -> Any:
        return own(x, Noting(**vars(context)))

    for gpt in gpts:
        gpt.run_blocks = partial(run_blocks, gpt.run_blocks)  # type: ignore[method-assign]
    model(trial_tokens(model))
    return "rotary" in used or any(type(gpt).features is not GPT.features for gpt in gpts)
