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


def construct(part: str, cls: type[nn.Module], config: ModelConfig) -> nn.Module:
    arguments = [getattr(config, size) for size in SIGNATURES[part]]
    extra = {"config": config} if "config" in inspect.signature(cls).parameters else {}
    module = cls(*arguments, **extra)
    for each in module.modules():  # a tensor kept as a plain attribute would stay on the CPU
        for name, value in list(vars(each).items()):
            if isinstance(value, Tensor) and not value.requires_grad:
                delattr(each, name)
                each.register_buffer(name, value, persistent=False)
    return CustomAttention(module) if part == "attention" else module
