"""What the layers share in one forward pass, and what generation keeps between passes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


def rotary_table(positions: Tensor, config: ModelConfig) -> Tensor:
    """The factors that `Context.rotate` needs, as [2, T, D]."""
    exponents = torch.arange(0, config.head_width, 2, device=positions.device) / config.head_width
    angles = positions[:, None] * config.rope_base**-exponents
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)])


class Cache:
    """Every pass asks for its slots in the same order, so a block that runs twice has two."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.start = self.end = self.asked = 0
        self.slots: list[dict[Any, Any]] = []

    def begin(self, time: int) -> int:
        """Start a pass over `time` new tokens. Returns the position of the first."""
        self.start, self.end, self.asked = self.end, self.end + time, 0
        return self.start

    def slot(self) -> dict[Any, Any]:
        if self.asked == len(self.slots):
            self.slots.append({})
        self.asked += 1
        return self.slots[self.asked - 1]

    def extend(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        slot, wholes = self.slot(), []
        for index, new in enumerate(tensors):
            if not self.start:
                slot[index] = new.new_empty(*new.shape[:-2], self.capacity, new.shape[-1])
            slot[index][..., self.start : self.end, :] = new
            wholes.append(slot[index][..., : self.end, :])
        return tuple(wholes)


@dataclass
class Context:
    tokens: Tensor  # [B, T]
    positions: Tensor  # [T]; with a cache they do not start at 0
    embedding: Tensor  # [B, T, C], the first block's input
    rotary: Tensor | None
    cache: Cache | None = None
    shared: dict[Any, Any] = field(default_factory=dict)  # whatever earlier layers left

    def rotate(self, x: Tensor) -> Tensor:
        """RoPE, if the model has it: turn each pair (x[i], x[i + D/2]) of [..., T, D]."""
        if self.rotary is None:
            return x
        cos, sin = self.rotary.to(x.dtype)
        return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), sin)

    def with_past(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Each [..., T, D], after its values for the tokens that generation has already read."""
        return tensors if self.cache is None else self.cache.extend(*tensors)

    def memory(self) -> dict[Any, Any]:
        """For a recurrent state: what this call's caller left here in generation's last pass."""
        return {} if self.cache is None else self.cache.slot()
