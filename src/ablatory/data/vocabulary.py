"""Make the tokenizer that a corpus is encoded with."""

import random
import unicodedata
from collections import Counter
from collections.abc import Iterator

from ablatory.console import warn
from ablatory.corpus.build import Corpus
from ablatory.corpus.text import Text
from ablatory.data.tokenizer import Tokenizer

SAMPLE_BYTES = 2**24
_SAMPLE_BYTES_PER_ID = 512  # a large vocabulary needs more text, up to:
_LARGEST_SAMPLE = 2**26
_DISTINCT_BYTES = 2**21  # of distinct words in the sample
_DISTINCT_BYTES_PER_ID = 256
_PIECE_BYTES = 2**14
_FEWEST_MARKS = 0.002  # of all characters; in Hindi they are a third
_LONGEST_WORD = 256  # training time is quadratic in it


def train_bpe(train: Text, vocab_size: int) -> Tokenizer:
    """Learns from the training split alone."""
    sample = list(_even_sample(train, vocab_size))
    tokenizer = Tokenizer.train_bpe(sample, vocab_size, marks=_is_written_with_marks(sample))
    if tokenizer.vocab_size < vocab_size:
        warn(
            f"The training text has only enough for {tokenizer.vocab_size:,} of the "
            f"{vocab_size:,} ids that were asked for."
        )
    return tokenizer


def _even_sample(text: Text, vocab_size: int) -> Iterator[str]:
    """Training takes memory for each distinct word, so text whose words are all new gives less."""
    budget = min(max(SAMPLE_BYTES, _SAMPLE_BYTES_PER_ID * vocab_size), _LARGEST_SAMPLE)
    starts = list(range(0, text.size, max(_PIECE_BYTES, text.size * _PIECE_BYTES // budget)))
    random.Random(0).shuffle(starts)
    words, room = set[bytes](), max(_DISTINCT_BYTES, _DISTINCT_BYTES_PER_ID * vocab_size)
    for start in starts:
        data = text.read(start, start + _PIECE_BYTES)
        piece = data.decode(errors="ignore")
        if spaced := piece.count(" ") > len(piece) // 20:
            yield piece
        else:
            yield from (
                piece[at : at + _LONGEST_WORD] for at in range(0, len(piece), _LONGEST_WORD)
            )
        words |= (new := set(data.split()) - words)
        room -= sum(map(len, new)) * (1 if spaced else 2)  # long words hold more distinct pairs
        if room < 0:
            return


def _is_written_with_marks(sample: list[str]) -> bool:
    characters = Counter("".join(piece[::16] for piece in sample))
    marks = (count for one, count in characters.items() if unicodedata.category(one)[0] == "M")
    return sum(marks) > _FEWEST_MARKS * characters.total()


def collect_characters(corpus: Corpus) -> Tokenizer:
    """The alphabet has to cover both splits. One document needs no end-of-text."""
    characters: set[str] = set()
    for text in (corpus.train, corpus.val):
        for window in text.windows(2**22):
            characters.update(text.read(*window).decode())
    texts = [text for text in (corpus.train, corpus.val) if text.size]
    ends = [end for text in texts for end in text.documents[[0, -1]]]
    return Tokenizer.from_characters(sorted(characters), end_of_text=len(set(ends)) > 1)


def warn_if_lossy(tokenizer: Tokenizer, text: Text) -> None:
    sample = text.read(0, _PIECE_BYTES).decode(errors="ignore")
    if tokenizer.kind == "other" and tokenizer.decode(tokenizer.encode(sample)) != sample:
        warn(
            "This tokenizer does not decode to the text that it was given, so bits per byte "
            "cannot be compared with another tokenizer's."
        )
