"""A corpus's text as a file of token ids."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path

import numpy as np

from ablatory.corpus.text import Integers, Text
from ablatory.corpus.workers import WorkerLostError, Workers, core_count, map_in_threads
from ablatory.data.dataset import dtype_for, stored_dtype
from ablatory.data.tokenizer import Tokenizer
from ablatory.errors import AblatoryError

WORKERS_FROM_BYTES = 2**22  # per core
_WINDOW_BYTES = 2**19
_CACHE_BYTES = 2**25
_BYTES_PER_ENTRY = 150
_SAMPLE_CHARACTERS = 2**16
_MOST_NEW = 0.55

# Both splits cut where whitespace follows anything else, and never look across. But one of them
# joins line ends to the punctuation before them, so only other whitespace is a safe place to cut.
_SPACE = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_SPACED = f"[{_SPACE}]*+[^{_SPACE}]*+"
_REST_OF_WORD = f"{_SPACED}(?:(?=[\r\n])(?<![a-z]){_SPACED})*+"
_WORD = re.compile(f"(?s)(?=.){_REST_OF_WORD}")
_PIECE = re.compile(f"(?s).{{1,2048}}{_REST_OF_WORD}")
_WORD_END = re.compile(rb"(?:[!-~]|[\xc3-\xe0][\x80-\xbf]+)(?= )|[a-z](?=[\r\n])")


class Encoder:
    """Gives the tokenizer's own ids.

    With `remember`, it asks about each distinct word only once. That is several times faster once
    most words are known, but runs in Python on one core, so it is for the workers of a large job.
    """

    def __init__(self, tokenizer: Tokenizer, remember: bool) -> None:
        self._tokenizer, self._remember = tokenizer, remember
        self.dtype = stored_dtype(dtype_for(tokenizer.vocab_size))
        added = tokenizer.backend.get_added_tokens_decoder().values()
        self._cuts_at_words = tokenizer.kind == "bpe" and all(token.special for token in added)
        self._words: dict[str, bytes] = {}
        self._cached_bytes = 0

    def encode(self, texts: list[str]) -> list[bytes]:
        """Each text's ids, as they are stored."""
        if self._tokenizer.kind == "char":
            ids = map(self._tokenizer.encode_characters, texts)
            return [one.astype(self.dtype).tobytes() for one in ids]
        if not self._cuts_at_words:
            return self._ask_tokenizer(texts)
        if not (self._remember and self._words_recur(texts)):
            pieces = [_PIECE.findall(text) for text in texts]  # so that the library uses every core
            encoded = iter(self._ask_tokenizer(list(chain.from_iterable(pieces))))
            return [b"".join(islice(encoded, len(one))) for one in pieces]
        if self._cached_bytes > _CACHE_BYTES:
            self._words, self._cached_bytes = {}, 0
        words = [_WORD.findall(text) for text in texts]
        new = list(set(chain.from_iterable(words)).difference(self._words))
        self._words.update(zip(new, self._ask_tokenizer(new), strict=True))
        self._cached_bytes += _BYTES_PER_ENTRY * len(new) + 4 * sum(map(len, new))
        return [b"".join(map(self._words.__getitem__, one)) for one in words]

    def _ask_tokenizer(self, texts: list[str]) -> list[bytes]:
        ids = self._tokenizer.encode_batch(texts)
        stored = np.fromiter(chain.from_iterable(ids), self.dtype).tobytes()
        ends = accumulate((len(one) * self.dtype.itemsize for one in ids), initial=0)
        return [stored[start:end] for start, end in pairwise(ends)]

    def _words_recur(self, texts: list[str]) -> bool:
        """Not in Chinese, where a "word" is a paragraph, nor in tables of numbers."""
        sample = "".join(texts)[:_SAMPLE_CHARACTERS]
        new = set(_WORD.findall(sample)).difference(self._words)
        return sum(map(len, new)) < _MOST_NEW * len(sample)


def write_tokens(
    text: Text, tokenizer: Tokenizer, path: Path, advance: Callable[[float], None]
) -> tuple[Integers, Integers]:
    """Write the documents with end-of-text between them; return them and their token counts."""
    encoder = Encoder(tokenizer, remember=False)
    large = tokenizer.kind == "bpe" and text.size >= WORKERS_FROM_BYTES * core_count()
    definition = tokenizer.to_json() if large else ""
    eot_id = tokenizer.eot_id
    separator = np.array([] if eot_id is None else [eot_id], encoder.dtype).tobytes()
    numbers, _ = text.grouped(text.documents)
    counts = np.zeros(len(numbers), np.int64)
    with Workers() as workers, path.open("wb") as file:

        def encode(window: Text) -> list[tuple[int, bytes]]:
            if not large:
                return _encode(window, encoder)
            try:
                return workers.call(_encode_in_worker, window, definition)
            except WorkerLostError as fate:
                raise AblatoryError(f"The tokenizer {fate}. Free some memory and retry.") from None

        current = 0
        for done, pieces in enumerate(map_in_threads(encode, _windows(text)), 1):
            for document, ids in pieces:
                if document != numbers[current]:
                    counts[current] += file.write(separator)
                    current += 1
                counts[current] += file.write(ids)
            advance(min(done * _WINDOW_BYTES / text.size, 1))
    return numbers, counts // encoder.dtype.itemsize


def _windows(text: Text) -> Iterator[Text]:
    """Slices that end at the end of a word, so that cutting there changes no token."""
    start = 0
    while start < text.size:
        end = start + _WINDOW_BYTES
        word_end = _WORD_END.search(text.read(end, end + 2**16)) if end < text.size else None
        end = end + word_end.end() if word_end else text.boundary(end, end - 256, end)
        yield text.slice(start, end)
        start = end


def _encode(window: Text, encoder: Encoder) -> list[tuple[int, bytes]]:
    data = window.read(0, window.size)
    numbers, documents = window.grouped(window.documents)
    texts = [data[start:end].decode() for start, end in documents.pairs()]
    return list(zip(numbers.tolist(), encoder.encode(texts), strict=True))


def _encode_in_worker(window: Text, definition: str) -> list[tuple[int, bytes]]:
    return _encode(window, _encoder_for(definition))


@lru_cache(1)
def _encoder_for(definition: str) -> Encoder:
    """A worker keeps its encoder, and the words that it knows, from one window to the next."""
    return Encoder(Tokenizer.from_json(definition), remember=True)
