"""A model with its tokenizer: text in, text or a score out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from torch import Tensor

from ablatory.data.tokenizer import Tokenizer
from ablatory.errors import InputError
from ablatory.evaluation.scoring import Score, Scorer
from ablatory.inference.generation import continue_tokens, samples_per_batch, supports_cache
from ablatory.inference.sampling import Sampler
from ablatory.inference.streaming import TextStream
from ablatory.interop.sources import open_model
from ablatory.model.interface import Model
from ablatory.model.kernels.lean import lean
from ablatory.runs.checkpoints import Which
from ablatory.runtime.options import require_count, require_placement

MOST_SAMPLES = 100_000
OnText = Callable[[int, str], None] | None


@dataclass
class Sample:
    """A continuation, without its prompt."""

    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    ended: bool = False
    """Whether it stopped at end-of-text, which is left out of the text and the ids."""


class _Draft:
    """A sample being written. With its own random numbers, it does not depend on the others."""

    def __init__(
        self, index: int, tokenizer: Tokenizer, prompt: list[int], seed: int | None, on_text: OnText
    ) -> None:
        self.sample = Sample()
        self.random = Random(None if seed is None else f"{seed} {index}").random
        self._index, self._on_text = index, on_text
        self._stream = TextStream(tokenizer, prompt)

    def add(self, token: int, end: int | None) -> None:
        self.sample.ended |= token == end
        if not self.sample.ended:
            self.sample.token_ids.append(token)
            self._show(self._stream.push(token))

    def flush(self) -> None:
        self._show(self._stream.held_text())

    def _show(self, text: str) -> None:
        self.sample.text += text
        if self._on_text and text:
            self._on_text(self._index, text)


class LanguageModel:
    def __init__(self, model: Model, tokenizer: Tokenizer) -> None:
        """`model` is not copied, and is put in evaluation mode."""
        self.model = model.eval()
        self.tokenizer = tokenizer

    @cached_property
    def _supports_cache(self) -> bool:
        return supports_cache(self.model)

    def generate(self, prompt: str = "", tokens: int = 200, **options: Any) -> str:
        """The text that follows the prompt. The options are those of `sample`."""
        return self.sample(prompt, tokens, samples=1, **options)[0].text

    def sample(
        self,
        prompt: str = "",
        tokens: int = 200,
        *,
        temperature: float = 0.8,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
        samples: int = 1,
        stop: bool = True,
        stride: int | None = None,
        cache: bool = True,
        on_text: OnText = None,
    ) -> list[Sample]:
        """Continue the prompt `samples` times, by at most `tokens` tokens each.

        Temperature 0 is greedy. `stop` ends a sample at end-of-text. A full window moves on by
        `stride` tokens, a quarter of the context by default. `on_text` is given a sample's index
        and each new piece of its text.
        """
        sampler, config = Sampler(temperature, top_k, top_p), self.model.config
        stride = max(1, config.context // 4) if stride is None else stride
        require_count("--tokens", tokens, least=0)
        require_count("--samples", samples, most=MOST_SAMPLES)
        require_count("--stride", stride, most=config.context)
        ids = self.tokenizer.encode(prompt) or self._opening()
        drafts = [_Draft(index, self.tokenizer, ids, seed, on_text) for index in range(samples)]
        end = self.tokenizer.eot_id if stop else None
        cached = cache and self._supports_cache

        def finish(batch: list[_Draft]) -> None:
            def choose(logits: Tensor) -> list[int]:
                unpadded = logits[:, : self.tokenizer.vocab_size]
                return sampler.choose(unpadded, [draft.random() for draft in batch])

            for step in continue_tokens(
                self.model, ids, choose, tokens, len(batch), stride, cached
            ):
                for draft, token in zip(batch, step, strict=True):
                    draft.add(token, end)
                if all(draft.sample.ended for draft in batch):
                    break
            for draft in batch:
                draft.flush()

        size = samples_per_batch(config, len(ids) + tokens)
        for first in range(0, samples, size):
            finish(drafts[first : first + size])
        return [draft.sample for draft in drafts]

    def score(self, text: str, stride: int | None = None) -> Score:
        """Loss, perplexity and bits per byte of every token after the first.

        Windows are consecutive, or overlap when `stride` is below the context.
        """
        ids = np.array(self.tokenizer.encode(text), dtype=np.int64)
        if len(ids) < 2:
            raise InputError(f"Scoring needs two tokens or more, and the text has {len(ids)}.")
        return Scorer(lean(self.model), self.tokenizer).score(ids, stride=stride)[0]

    def _opening(self) -> list[int]:
        """What an empty prompt stands for: the start of a document or, failing that, of a line."""
        end = self.tokenizer.eot_id
        if end is not None and end < (self.model.config.vocab_size or 0):
            return [end]
        return [self.tokenizer.backend.token_to_id("\n") or 0]


def load(
    source: str | Path,
    *,
    checkpoint: Which = "best",
    device: str = "auto",
    dtype: str = "float32",
    tokenizer: str | Path | None = None,
    trust_code: bool = False,
) -> LanguageModel:
    """Load a run folder, a `gpt2*` name, a Hugging Face GPT-2 or a nanoGPT `.pt` file.

    `tokenizer` is for a model that comes without one. `trust_code` lets a run's own modules run.
    """
    require_placement(device, dtype)
    stored = open_model(source, checkpoint, trust_code, tokenizer)
    vocabulary = stored.require_tokenizer()
    return LanguageModel(stored.build_on(device, dtype), vocabulary)
