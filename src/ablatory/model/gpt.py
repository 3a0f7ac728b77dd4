"""One decoder-only GPT, with switches. Any of its parts can be a user's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ablatory.model.adapters import OWN_CLASSES, adapted, construct
from ablatory.model.combining import with_ideas
from ablatory.model.context import Cache, Context, rotary_table
from ablatory.model.head import OutputLayer, is_plain
from ablatory.model.interface import Model, OwnModel
from ablatory.model.kernels.pointwise import working_dtype
from ablatory.model.layers import FFN, Attention, Dropout, make_norm

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


class Block(nn.Module):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        self.attention_norm = make_part("norm", config, layer)
        self.attention = make_part("attention", config, layer)
        self.ffn_norm = make_part("norm", config, layer)
        self.ffn = make_part("ffn", config, layer)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), context))
        output: Tensor = x + self.dropout(self.ffn(self.ffn_norm(x), context))
        return output


class GPT(Model):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        assert config.vocab_size, "the vocabulary comes from the data"
        self.config = config
        self.token_embedding = nn.Embedding(config.vocab_size, config.width)
        learned = config.positions == "learned"
        self.position_embedding = nn.Embedding(config.context, config.width) if learned else None
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(make_part("block", config, n) for n in range(config.layers))
        self.final_norm = make_part("norm", config, config.layers)
        self.head = make_part("output", config)
        if config.tie_embeddings:
            self.head.weight = self.token_embedding.weight

    def features(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        """Tokens [B, T] to the output layer's input [B, T, C]."""
        start = cache.begin(tokens.shape[1]) if cache else 0
        positions = torch.arange(start, start + tokens.shape[1], device=tokens.device)
        x: Tensor = self.token_embedding(tokens)
        if self.position_embedding is not None:
            x = x + self.position_embedding(positions)
        rotary = rotary_table(positions, self.config) if self.config.positions == "rope" else None
        # A float32 residual stream would cost more in memory traffic than the products do. A deep
        # model's stream can outgrow float16, though.
        if not x.is_meta and working_dtype(x) == torch.bfloat16:
            x = x.bfloat16()
        x = self.dropout(x)
        x = self.run_blocks(x, Context(tokens, positions, x, rotary, cache))
        features: Tensor = self.final_norm(x)
        return features

    def run_blocks(self, x: Tensor, context: Context) -> Tensor:
        for block in self.blocks:
            x = block(x, context)
        return x

    def logits(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(tokens))
        return logits

    # The rest are faster ways to what `Model` would compute from `logits`.

    def summed_loss(self, tokens: Tensor, targets: Tensor) -> Tensor:
        if not is_plain(self.head):
            return super().summed_loss(tokens, targets)
        return self.head.summed_loss(self.features(tokens), targets)

    def token_losses(self, tokens: Tensor, targets: Tensor) -> Tensor:
        if not is_plain(self.head):
            return super().token_losses(tokens, targets)
        first = int((targets >= 0).any(0).int().argmax())  # overlapping windows score their ends
        losses = self.head.token_losses(self.features(tokens)[:, first:], targets[:, first:])
        return nn.functional.pad(losses, (first, 0))

    def next_logits(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        x = self.features(tokens, cache)
        logits: Tensor = self.head(x[:, -1]) if is_plain(self.head) else self.head(x)[:, -1]
        return logits


BUILT_IN: dict[str, Callable[..., nn.Module]] = {
    "module": GPT,
    "block": Block,
    "attention": Attention,
    "ffn": FFN,
    "norm": make_norm,
    "output": OutputLayer,
}


def make_part(part: str, config: ModelConfig, layer: int | None = None) -> nn.Module:
    """The block, attention, ffn, norm or output that the settings name, with their ideas."""
    return with_ideas(part, config, layer or 0, lambda: make_named_part(part, config, layer))


def make_named_part(part: str, config: ModelConfig, layer: int | None) -> nn.Module:
    """The plain built-in part, or a user's."""
    place = {} if layer is None else {"layer": layer}
    if ":" not in (name := getattr(config, part)):
        return construct(part, BUILT_IN[part], config, place)
    return adapted(part, construct(part, OWN_CLASSES[name], config, config.options | place))


def make_model(config: ModelConfig) -> Model:
    """A subclass of GPT keeps its shortcuts, unless they would skip what it has overridden."""
    model = make_part("module", config)
    if isinstance(model, GPT) and (type(model).forward, type(model).logits) == (
        GPT.forward,
        GPT.logits,
    ):
        return model
    return OwnModel(model, config)
