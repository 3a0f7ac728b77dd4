"""How a part is constructed and called. It needs torch alone, so exports ship it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig

SIZES = {
    "ffn": ("width", "hidden"),
    "attention": ("width", "heads"),
    "norm": ("width",),
    "output": ("width", "vocab_size"),
}
OWN_CLASSES: dict[str, type[nn.Module]] = {}  # by `file.py:Class`, filled before a model is built


@cache
def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """A constructor that takes **keywords is taken to pass them on to its base class."""
    found: dict[str, inspect.Parameter] = {}
    for each in function.__mro__[:-1] if isinstance(function, type) else [function]:
        parameters = inspect.signature(each).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        found |= {p.name: p for p in named if p.name not in found}
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return found


def keywords(
    function: Callable[..., Any], offered: Mapping[str, Any], given: int
) -> dict[str, Any]:
    """What is on offer and has a parameter of its name, after the `given` first ones."""
    return {
        name: offered[name] for name in list(parameters_of(function))[given:] if name in offered
    }


def leading_arguments(part: str, cls: Callable[..., Any]) -> tuple[str, ...]:
    starts_with_config = next(iter(parameters_of(cls)), None) == "config"
    return ("config",) if starts_with_config else SIZES.get(part, ("config",))


def construct(
    part: str, cls: Callable[..., nn.Module], config: ModelConfig, offered: dict[str, Any]
) -> nn.Module:
    names = leading_arguments(part, cls)
    arguments = [config if name == "config" else getattr(config, name) for name in names]
    return cls(*arguments, **keywords(cls, offered | {"config": config}, len(arguments)))


def adapted(part: str, module: nn.Module) -> nn.Module:
    """A user's module, made to move with the model and to be called as built-in ones are."""
    for owner, name, value in attributes(module):
        if isinstance(value, Tensor) and not value.requires_grad and name != "aux_loss":
            delattr(owner, name)
            owner.register_buffer(name, value, persistent=False)  # or it would stay on the CPU
    if part not in ("block", "attention", "ffn") or _takes_context(module):
        return module
    if part == "attention":
        return PlainAttention(module)
    cls: type = type(module)
    module.__class__ = _ignoring_context(cls)  # a wrapper would rename its weights
    return module


def attributes(module: nn.Module) -> list[tuple[nn.Module, str, object]]:
    """Each with its owner and name. Hooks, as `weight_norm` has, look after their own."""
    owners = [each for each in module.modules() if not each._forward_pre_hooks]
    return [(owner, name, value) for owner in owners for name, value in vars(owner).items()]


def _takes_context(module: nn.Module) -> bool:
    """An optional second argument may be a mask, so it counts only if its type says so."""
    _, _, second, *_ = [*parameters_of(type(module).forward).values(), None, None, None]
    return second is not None and (
        second.default is second.empty or "Context" in str(second.annotation)
    )


class PlainAttention(nn.Module):
    """Lets an ordinary module, which takes [B, T, C] alone, stand where attention does."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor, context: object) -> Tensor:
        output: Tensor = self.module(x)
        return output


@cache
def _ignoring_context(cls: type[nn.Module]) -> type[nn.Module]:
    def forward(self: nn.Module, x: Tensor, context: object = None) -> Any:
        return cls.forward(self, x)

    return type(cls.__name__, (cls,), {"forward": forward, "__module__": cls.__module__})
