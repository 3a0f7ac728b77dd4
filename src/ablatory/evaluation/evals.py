"""A study's `evals`: further texts and tasks, read once and scored for many models."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Literal

import numpy as np

from ablatory.corpus.documents import read_documents
from ablatory.data.batches import ScoringWindows
from ablatory.data.dataset import Dataset
from ablatory.data.tokenizer import Tokenizer
from ablatory.errors import InputError
from ablatory.evaluation.breakdown import all_losses, blocks_of
from ablatory.evaluation.scoring import Scorer
from ablatory.evaluation.tasks import Exam, Item, kind_of, read_items
from ablatory.runs.measures import Parts, Totals, parts
from ablatory.runs.records import BLOCKS

MOST_CHARACTERS = 20_000_000
PASSAGES, PASSAGE = 32, 200  # characters
MOST_SEARCHED_TOKENS = 2**25

Scoring = Callable[[Scorer], Parts]


@dataclass(frozen=True)
class Eval:
    kind: Literal["text", "pairs", "choices"]
    texts: list[str]
    items: list[Item]

    @classmethod
    def read(cls, path: str, clean: bool) -> "Eval":
        """A task, the held-out split of a dataset, or documents."""
        if Dataset.is_dataset(path):
            found = _held_out_texts(Dataset.open(path))
        elif kind := kind_of(path):
            return cls(kind, [], read_items(path, kind))
        else:
            found = (text for _, text in read_documents(path, clean=clean))
        texts, size = [], 0
        for text in found:
            if (size := size + len(text)) > MOST_CHARACTERS:
                raise InputError(f"It has over {MOST_CHARACTERS:,} characters. Give a part of it.")
            texts.append(text)
        return cls("text", texts, [])

    @cached_property
    def jsonl(self) -> str:
        """A file that reads as the same eval."""
        if self.kind == "text":
            return "".join(json.dumps({"text": text}) + "\n" for text in self.texts)
        return "".join(json.dumps(item.as_record(self.kind)) + "\n" for item in self.items)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.jsonl.encode()).hexdigest()[:12]

    def share_found_in(self, dataset: Dataset) -> float:
        """The share of a few evenly spread passages that the training split has word for word."""
        text = "\n".join(self.texts)
        if not (text and dataset.tokenizer):
            return 0
        train = dataset.train[:MOST_SEARCHED_TOKENS]
        searched, step = train.tobytes(), max(PASSAGE, len(text) // PASSAGES)
        found = [
            # The tokens at a passage's ends depend on where it was cut.
            np.array(ids[4:-4], train.dtype).tobytes() in searched
            for start in range(0, len(text) - PASSAGE, step)
            if len(ids := dataset.tokenizer.encode(text[start : start + PASSAGE])) > 24
        ]
        return sum(found) / max(len(found), 1)

    def prepared(self, tokenizer: Tokenizer, rows: int, context: int, limit: int) -> Scoring:
        """For models with so many `rows` of ids. Past `limit` tokens, a text is sampled."""
        if self.items:
            eot_id = tokenizer.eot_id
            exam = Exam(self.items, tokenizer, None if eot_id is None or eot_id >= rows else eot_id)
            return partial(_score_task, exam)
        ids = [tokenizer.encode(text) for text in self.texts]
        spans = list(pairwise(np.cumsum([0, *map(len, ids)]).tolist()))
        if max(map(len, ids), default=0) < 2:
            raise InputError("There is nothing to score: a text needs two tokens or more.")
        tokens = np.fromiter(chain.from_iterable(ids), np.int64)
        return partial(_score_text, ScoringWindows.over(tokens, spans, context, limit), tokenizer)


def _held_out_texts(dataset: Dataset) -> Iterator[str]:
    if (tokenizer := dataset.tokenizer) is None:
        raise InputError(f"{dataset.path} has no tokenizer to give its text. Give documents.")
    tokens = dataset.val[: MOST_CHARACTERS + 1]
    ends = np.flatnonzero(tokens == tokenizer.eot_id).tolist()
    for start, end in pairwise([-1, *ends, len(tokens)]):
        if end > start + 1:
            yield tokenizer.decode(tokens[start + 1 : end].tolist())


def _score_task(exam: Exam, scorer: Scorer) -> Parts:
    marks = exam.mark(scorer)
    blocks = np.arange(len(marks.loss)) % BLOCKS  # in turns, since a file may be sorted by topic
    return parts(
        {"loss": Totals.of(marks.loss, blocks), "accuracy": Totals.of(marks.correct, blocks)}
    )


def _score_text(windows: ScoringWindows, tokenizer: Tokenizer, scorer: Scorer) -> Parts:
    places, losses = all_losses(scorer, windows)
    blocks, sizes = blocks_of(places, windows.tokens), tokenizer.token_bytes()
    bits = Totals.of(losses / math.log(2), blocks, sizes[windows.tokens[places]])
    return parts({"loss": Totals.of(losses, blocks), "bits_per_byte": bits})
