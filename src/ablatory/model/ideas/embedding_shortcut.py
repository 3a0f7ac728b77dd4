"""An embedding shortcut: before each block, x becomes a·x + b·x₀, with learned a and b.

x₀ is the normalised embedding. From KellerJordan/modded-nanogpt; a and b start as in nanochat.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ablatory.model.context import Context

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


class EmbeddingShortcut(nn.Module):
    def setup(self, config: ModelConfig, layer: int) -> None:
        self.shortcut = nn.Parameter(torch.tensor([1.0, 0.1]))

    def forward(self, x: Tensor, context: Context) -> Tensor:
        if "unit embedding" not in context.shared:
            first = context.embedding
            scale = (first.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
            context.shared["unit embedding"] = first * scale.to(first.dtype)
        a, b = self.shortcut.to(x.dtype).unbind()
        output: Tensor = super().forward(a * x + b * context.shared["unit embedding"], context)
        return output
