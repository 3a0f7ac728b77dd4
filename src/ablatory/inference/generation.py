"""The decoding loop, in token ids."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ablatory.config.schema import ModelConfig
from ablatory.model.context import Cache
from ablatory.model.gpt import GPT
from ablatory.model.interface import Model
from ablatory.model.kernels.lean import lean
from ablatory.model.measure import trial_tokens

NUMBERS_PER_BATCH = 2**28  # 1 GB in float32


def samples_per_batch(config: ModelConfig, length: int) -> int:
    """As many as fit in a bounded memory: keys and values, activations, and logits."""
    per_token = 2 * config.layers * config.loops * config.width + 3 * config.hidden
    per_sample = min(length, config.context) * per_token + 8 * (config.vocab_size or 0)
    return max(1, NUMBERS_PER_BATCH // per_sample)


def supports_cache(model: Model) -> bool:
    """A user's part may mix positions in ways that the cache does not hold, so it is tried."""
    return isinstance(model, GPT) and (not model.config.custom_parts or agrees_with_cache(model))


@torch.inference_mode()
def agrees_with_cache(model: Model) -> bool:
    """At the start of a window and at its end."""
    tolerance = 1e-4 if next(model.parameters()).dtype == torch.float32 else 0.02
    for tokens in (trial_tokens(model)[:, :4], trial_tokens(model)):
        cache, length = Cache(tokens.shape[1]), tokens.shape[1]
        pieces = tokens.tensor_split(list(range(max(1, length - 3), length)), 1)
        try:
            found = torch.stack([model.next_logits(piece, cache) for piece in pieces], 1)
            expected = model(tokens)[:, -len(pieces) :]
        except Exception:
            return False
        if not (found - expected).abs().max() <= tolerance * expected.std():
            return False
    return True


@torch.inference_mode()
def continue_tokens(
    model: Model,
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
    context, device = model.config.context, model.device
    model = lean(model)
    window = [prompt[-context:] for _ in range(samples)]
    cache: Cache | None = None
    for remaining in range(tokens, 0, -1):
        if len(window[0]) > context:
            window, cache = [row[stride:] for row in window], None
        unread = [row[-1:] for row in window] if cache else window
        if cached and not cache:
            cache = Cache(min(context, len(window[0]) + remaining))
        chosen = choose(model.next_logits(torch.tensor(unread, device=device), cache))
        for row, token in zip(window, chosen, strict=True):
            row.append(token)
        yield chosen
