"""One decoder-only GPT, with switches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ablatory.model.head import OutputLayer
from ablatory.model.kernels.pointwise import working_dtype
from ablatory.model.layers import FFN, Attention, Dropout, KVCache, make_norm, rotary_table

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


@dataclass(frozen=True)
class Parts:
    """What a block is built from. A user's own modules replace these."""

    attention: Callable[[ModelConfig], nn.Module] = Attention
    ffn: Callable[[ModelConfig], nn.Module] = FFN
    norm: Callable[[ModelConfig], nn.Module] = make_norm


class Block(nn.Module):
    def __init__(self, config: ModelConfig, parts: Parts) -> None:
        super().__init__()
        self.attention_norm = parts.norm(config)
        self.attention = parts.attention(config)
        self.ffn_norm = parts.norm(config)
        self.ffn = parts.ffn(config)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, rotary: Tensor | None, cache: KVCache | None) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), rotary, cache))
        output: Tensor = x + self.dropout(self.ffn(self.ffn_norm(x)))
        return output


class GPT(nn.Module):
    def __init__(self, config: ModelConfig, parts: Parts | None = None) -> None:
        super().__init__()
        assert config.vocab_size, "the vocabulary comes from the data"
        parts = parts or Parts()
        self.config = config
        self.token_embedding = nn.Embedding(config.vocab_size, config.width)
        learned = config.positions == "learned"
        self.position_embedding = nn.Embedding(config.context, config.width) if learned else None
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(Block(config, parts) for _ in range(config.layers))
        self.final_norm = parts.norm(config)
        self.head = OutputLayer(config.width, config.vocab_size)
        if config.tie_embeddings:
            self.head.weight = self.token_embedding.weight

    def features(self, tokens: Tensor, caches: list[KVCache] | None = None) -> Tensor:
        """Tokens [B, T] to the output layer's input [B, T, C]. `caches` has one per layer."""
        start = caches[0].length if caches else 0
        positions = torch.arange(start, start + tokens.shape[1], device=tokens.device)
        x: Tensor = self.token_embedding(tokens)
        rotary = None
        if self.position_embedding is None:
            rotary = rotary_table(positions, self.config)
        else:
            x = x + self.position_embedding(positions)
        # A float32 residual stream would cost more in memory traffic than the products do. A deep
        # model's stream can outgrow float16, though.
        if working_dtype(x) == torch.bfloat16:
            x = x.bfloat16()
        x = self.dropout(x)
        for layer, block in enumerate(self.blocks):
            x = block(x, rotary, caches[layer] if caches else None)
        features: Tensor = self.final_norm(x)
        return features

    def forward(self, tokens: Tensor, targets: Tensor | None = None) -> Tensor:
        """Logits [B, T, vocabulary] or, given targets, the summed loss. Target -1 is ignored."""
        x = self.features(tokens)
        output: Tensor = self.head(x) if targets is None else self.head.summed_loss(x, targets)
        return output

    def token_losses(self, tokens: Tensor, targets: Tensor) -> Tensor:
        """The loss of each target [B, T], for scoring."""
        return self.head.token_losses(self.features(tokens), targets)
