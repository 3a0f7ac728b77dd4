"""The decoding loop, in token ids."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ablatory.config.schema import ModelConfig
from ablatory.model.gpt import GPT
from ablatory.model.kernels.lean import lean
from ablatory.model.layers import KVCache

NUMBERS_PER_BATCH = 2**28  # 1 GB in float32


def samples_per_batch(config: ModelConfig, length: int) -> int:
    """As many as fit in a bounded memory: keys and values, activations, and logits."""
    per_token = 2 * config.layers * config.width + 3 * config.hidden
    per_sample = min(length, config.context) * per_token + 8 * (config.vocab_size or 0)
    return max(1, NUMBERS_PER_BATCH // per_sample)


@torch.inference_mode()
def continue_tokens(
    model: GPT,
    prompt: list[int],
    choose: Callable[[Tensor], list[int]],
    tokens: int,
    samples: int,
    stride: int,
    cached: bool,
) -> Iterator[list[int]]:
    """Yield the next id of every sample, `tokens` times. `choose` maps logits [B, V] to ids.

    Positions count from the window's start, so moving the window spoils the cache. A full window
    therefore jumps `stride` tokens, and is read again only that often.
    """
    context, device = model.config.context, model.head.weight.device
    model = lean(model)
    window = [prompt[-context:] for _ in range(samples)]
    caches: list[KVCache] | None = None
    for remaining in range(tokens, 0, -1):
        if len(window[0]) > context:
            window, caches = [row[stride:] for row in window], None
        unread = [row[-1:] for row in window] if caches else window
        if cached and not caches:
            caches = [KVCache(min(context, len(window[0]) + remaining)) for _ in model.blocks]
        features = model.features(torch.tensor(unread, device=device), caches)
        chosen = choose(model.head(features[:, -1]))
        for row, token in zip(window, chosen, strict=True):
            row.append(token)
        yield chosen
