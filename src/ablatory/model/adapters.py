"""How a user's own class is constructed and called. It needs torch alone, so exports ship it."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING

from torch import Tensor, nn

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig

SIGNATURES = {"ffn": ("width", "hidden"), "attention": ("width", "heads"), "norm": ("width",)}


class CustomAttention(nn.Module):
    """Lets an ordinary module, which takes [B, T, C] alone, stand where attention does."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor, rotary: Tensor | None, cache: object) -> Tensor:
        output: Tensor = self.module(x)
        return output


def attributes(module: nn.Module) -> list[tuple[nn.Module, str, object]]:
    """Each with its owner and name. Hooks, as `weight_norm` has, look after their own."""
    owners = [each for each in module.modules() if not each._forward_pre_hooks]
    return [(owner, name, value) for owner in owners for name, value in vars(owner).items()]


def construct(part: str, cls: type[nn.Module], config: ModelConfig) -> nn.Module:
    arguments = [getattr(config, size) for size in SIGNATURES[part]]
    extra = {"config": config} if "config" in inspect.signature(cls).parameters else {}
    module = cls(*arguments, **extra)
    for owner, name, value in attributes(module):
        if isinstance(value, Tensor) and not value.requires_grad:  # or it would stay on the CPU
            delattr(owner, name)
            owner.register_buffer(name, value, persistent=False)
    return CustomAttention(module) if part == "attention" else module
