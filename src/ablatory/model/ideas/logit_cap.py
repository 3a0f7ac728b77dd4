"""A soft cap: each logit becomes c · tanh(logit / c), which stays between -c and c.

Gemma 2 (arXiv:2408.00118), whose c is 30. nanochat uses 15.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor, nn

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


class LogitCap(nn.Module):
    def setup(self, config: ModelConfig, layer: int) -> None:
        assert config.logit_cap
        self.logit_cap = config.logit_cap

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = super().forward(x)
        return self.logit_cap * (logits * (1 / self.logit_cap)).tanh_()
