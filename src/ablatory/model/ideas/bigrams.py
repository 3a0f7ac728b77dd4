"""Hashed bigrams: a token's embedding gains a row that its predecessor helps to choose.

From KellerJordan/modded-nanogpt. Pairs are too many for a row each, so they share rows by a hash.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ablatory.model.context import Context
from ablatory.model.gpt import GPT

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig

MULTIPLIER = 2_654_435_761  # Knuth's, which scatters neighbouring numbers
PRIME = 2**31 - 1


class BigramTable(nn.Embedding):
    # Most pairs occur once, so a row that lasted until the next pass would know the answer.
    weight_decay_scale = 6.0

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)


class Bigrams(GPT):
    def setup(self, config: ModelConfig, layer: int) -> None:
        self.bigram_table = BigramTable(config.bigrams, config.width)

    def run_blocks(self, x: Tensor, context: Context) -> Tensor:
        tokens, memory = context.tokens, context.memory()
        before = memory.get("last token", torch.full_like(tokens[:, :1], -1))
        memory["last token"] = tokens[:, -1:]
        previous = torch.cat([before, tokens[:, :-1]], 1)
        rows = (previous * MULTIPLIER % PRIME + tokens) % self.bigram_table.num_embeddings
        return super().run_blocks(x + self.bigram_table(rows).to(x.dtype), context)
