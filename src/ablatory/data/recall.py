"""Associative recall, generated: keys with their values, and then each key again with its answer.

After Arora et al. 2023, "Zoology" (arXiv:2312.04927). An episode fills one window. An answer is its
value under an id of its own, from `FIRST_ANSWER` up, which is how the answers alone are scored.
"""

import pickle
from itertools import count
from pathlib import Path

import numpy as np

from ablatory.data.batches import Tokens, set_aside_for_tuning
from ablatory.data.dataset import stored_dtype
from ablatory.errors import InputError
from ablatory.files import atomic

SYMBOLS = 64  # keys, and as many values and answers; 0 fills the gaps
FIRST_ANSWER = 1 + 2 * SYMBOLS
HELD_OUT_EPISODES = 512
FEWEST_EPISODES = 128_000  # so many that most studies of one size share their data, and their runs
MOST_TOKENS = 2**28
_AT_ONCE = 16_000


def episodes(number: int, pairs: int, context: int, random: np.random.Generator) -> Tokens:
    """[number, context]. Each key is asked once, at a random place after the list."""

    def distinct(among: int) -> Tokens:
        return random.random((number, among), np.float32).argsort(axis=1)[:, :pairs]

    keys, values = (
        1 + distinct(SYMBOLS),
        1 + SYMBOLS + random.integers(SYMBOLS, size=(number, pairs)),
    )
    slots = np.zeros((number, context // 2, 2), stored_dtype("uint16"))
    slots[:, :pairs] = np.stack([keys, values], axis=2)
    asked = pairs + distinct(context // 2 - pairs)
    slots[np.arange(number)[:, None], asked] = np.stack([keys, values + SYMBOLS], axis=2)
    return slots.reshape(number, context)


def write_recall(folder: Path, pairs: int, context: int, needed: int) -> Path:
    """A dataset inside `folder`, on which `needed` windows are trained without repeating one."""
    if context % 2 or not pairs <= min(SYMBOLS, context // 4):
        raise InputError(
            f"{pairs} pairs need an even model.context of {4 * pairs} or more, and there can be "
            f"{SYMBOLS} at most."
        )
    number = next(n for n in (FEWEST_EPISODES << k for k in count()) if 0.9 * n >= needed)
    # Windows must start where episodes do, also beside the text that is set aside for tuning.
    while np.any(np.array(set_aside_for_tuning(number * context, context)) % context):
        number += 800
    if number * context > MOST_TOKENS:
        raise InputError(f"Recall is limited to {MOST_TOKENS:,} tokens. Train for fewer steps.")
    path = folder / f"recall-{context}-{number}" / f"{pairs} pair{'s' * (pairs > 1)}"
    if not (path / "meta.pkl").exists():
        path.mkdir(parents=True, exist_ok=True)
        for seed, (split, size) in enumerate((("train", number), ("val", HELD_OUT_EPISODES))):
            random = np.random.default_rng([seed, pairs])
            with atomic(path / f"{split}.bin") as scratch, scratch.open("wb") as file:
                for start in range(0, size, _AT_ONCE):
                    file.write(
                        episodes(min(_AT_ONCE, size - start), pairs, context, random).tobytes()
                    )
        with atomic(path / "meta.pkl") as scratch:  # nanoGPT's format, which needs no tokenizer
            scratch.write_bytes(pickle.dumps({"vocab_size": FIRST_ANSWER + SYMBOLS}))
    return path
