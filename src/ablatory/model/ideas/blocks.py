"""Other places for a block's norms, and its two branches side by side."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from ablatory.model.context import Context
from ablatory.model.gpt import Block, make_part

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


class PostNorm(Block):
    """The stream is normalised after each sum. Vaswani et al. 2017 (arXiv:1706.03762)."""

    def forward(self, x: Tensor, context: Context) -> Tensor:
        x = self.attention_norm(x + self.dropout(self.attention(x, context)))
        output: Tensor = self.ffn_norm(x + self.dropout(self.ffn(x, context)))
        return output


class Sandwich(Block):
    """Each branch's output is normalised too. Gemma 2 (arXiv:2408.00118)."""

    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__(config, layer)
        self.attention_output_norm = make_part("norm", config, layer)
        self.ffn_output_norm = make_part("norm", config, layer)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        attended = self.attention(self.attention_norm(x), context)
        x = x + self.dropout(self.attention_output_norm(attended))
        output: Tensor = x + self.dropout(self.ffn_output_norm(self.ffn(self.ffn_norm(x), context)))
        return output


class Parallel(Block):
    """Both branches read one normalised input. GPT-J, and PaLM (arXiv:2204.02311)."""

    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__(config, layer)
        del self.ffn_norm

    def forward(self, x: Tensor, context: Context) -> Tensor:
        normalised = self.attention_norm(x)
        x = x + self.dropout(self.attention(normalised, context))
        output: Tensor = x + self.dropout(self.ffn(normalised, context))
        return output
