"""Text to ids and back. Every kind of tokenizer is stored as a standard tokenizer.json."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import decoders, models, pre_tokenizers, trainers

from ablatory.data.hub import hub_file
from ablatory.errors import InputError
from ablatory.files import write_text

END_OF_TEXT = "<|endoftext|>"
SMALLEST_BPE = 256 + 1  # every byte, and end-of-text
_OTHER_END_NAMES = ("<|end_of_text|>", "</s>", "<eos>", "[SEP]")
_MOST_UNUSED_IDS = 2**20
_BYTE_FALLBACK = re.compile(r"<0x[0-9A-F]{2}>")
# GPT-2's split cuts a word at every combining mark, such as each vowel sign of Hindi. This one does
# not. It is Qwen 3.5's, since llama.cpp knows splits only by name.
_WORDS_WITH_MARKS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SURROGATE = re.compile("[\ud800-\udfff]")


class Tokenizer:
    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # "<|endoftext|>" in a document is only text
        if isinstance(backend.model, models.BPE):
            backend.model.dropout = None
        self.backend = backend

    @classmethod
    def load(cls, path: str | Path) -> "Tokenizer":
        """Read a tokenizer.json, or the one in a folder."""
        file = Path(path)
        if file.is_dir():
            file /= "tokenizer.json"
        if not file.is_file():
            raise InputError(f"{file} is missing. Give the path of a tokenizer.json.")
        try:
            tokenizer = cls.from_json(file.read_text(encoding="utf-8-sig"))
            if tokenizer.vocab_size > len(tokenizer._vocabulary) + _MOST_UNUSED_IDS:
                raise ValueError(f"its id {tokenizer.vocab_size - 1:,} is far beyond the others")
            return tokenizer
        except Exception as error:  # the library raises nothing narrower
            raise InputError(
                f"{file} is not a valid tokenizer.json ({error}). Restore it, or give another."
            ) from None

    @classmethod
    def from_json(cls, text: str) -> "Tokenizer":
        return cls(tokenizers.Tokenizer.from_str(text))

    @classmethod
    def gpt2(cls) -> "Tokenizer":
        """GPT-2's tokenizer, downloaded once into the Hugging Face cache."""
        with suppress(InputError):
            if path := hub_file("openai-community/gpt2", "tokenizer.json"):
                return cls.load(path)
        raise InputError(
            "GPT-2's tokenizer could not be downloaded. "
            "Connect to the internet, or give the path of its tokenizer.json."
        )

    @classmethod
    def from_characters(cls, characters: Iterable[str], end_of_text: bool = False) -> "Tokenizer":
        """One id per character, in the order given."""
        vocabulary = {character: index for index, character in enumerate(characters)}
        backend = tokenizers.Tokenizer(models.BPE(vocabulary, []))
        backend.decoder = decoders.Fuse()
        if end_of_text:
            backend.add_special_tokens([END_OF_TEXT])
        return cls(backend)

    @classmethod
    def train_bpe(cls, texts: Iterable[str], vocab_size: int, marks: bool = False) -> "Tokenizer":
        """Byte-level BPE. It has fewer ids if the text runs out of pairs."""
        backend = tokenizers.Tokenizer(models.BPE())
        backend.pre_tokenizer = _split(marks)
        backend.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=vocab_size,
            special_tokens=[END_OF_TEXT],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        backend.train_from_iterator(texts, trainer)
        return cls(backend)

    def to_json(self) -> str:
        return str(self.backend.to_str())

    def save(self, path: str | Path) -> None:
        write_text(Path(path), self.to_json())

    def __reduce__(self) -> tuple[Any, ...]:
        # The library's own pickle forgets `encode_special_tokens`.
        return Tokenizer.from_json, (self.to_json(),)

    def encode(self, text: str) -> list[int]:
        if self.kind == "char":
            return list(self.encode_characters(text).tolist())
        if _SURROGATE.search(text):
            raise InputError("The text is not valid Unicode. Save or type it as UTF-8.")
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: list[str]) -> list[list[int]]:
        """The library's ids for each text, on every core."""
        try:
            encodings = self.backend.encode_batch_fast(texts, add_special_tokens=False)
        except Exception as error:  # the library raises nothing narrower
            raise InputError(
                f"The tokenizer cannot encode the text ({error}). Use another, such as bpe."
            ) from None
        return [encoding.ids for encoding in encodings]

    def encode_characters(self, text: str) -> NDArray[np.int32]:
        """A character tokenizer's ids. The library would drop unknown characters silently."""
        points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        ids: NDArray[np.int32] = self._id_of_code_point.take(points, mode="clip")
        if (ids < 0).any():
            lacking = [repr(chr(point)) for point in np.unique(points[ids < 0])]
            more = f" and {len(lacking) - 20} more" if len(lacking) > 20 else ""
            raise InputError(
                f"This character tokenizer lacks {', '.join(lacking[:20])}{more}. "
                "Remove them from the text, or use a BPE tokenizer."
            )
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        return str(self.backend.decode([int(index) for index in ids], skip_special_tokens=False))

    @cached_property
    def vocab_size(self) -> int:
        return max(self._vocabulary.values(), default=-1) + 1

    @cached_property
    def eot_id(self) -> int | None:
        special = {token["content"]: token["id"] for token in self._added if token["special"]}
        names = (END_OF_TEXT, *_OTHER_END_NAMES)
        return next((int(special[name]) for name in names if name in special), None)

    @cached_property
    def kind(self) -> Literal["bpe", "char", "other"]:
        """ "bpe" is byte-level BPE with one of the two splits, and nothing else."""
        model, split = self._spec["model"], self._spec["pre_tokenizer"]
        if model["type"] != "BPE" or self._spec["normalizer"]:
            return "other"
        if split is None:
            added = {token["content"] for token in self._added if token["special"]}
            single = all(len(token) == 1 for token in self._vocabulary.keys() - added)
            return "char" if single else "other"
        known = self.keeps_marks or _is_split(split, marks=False)
        return "bpe" if known else "other"

    @cached_property
    def keeps_marks(self) -> bool:
        return _is_split(self._spec["pre_tokenizer"], marks=True)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tokenizers that give the same ids, however their files were written."""
        rules = [
            self._vocabulary,
            {key: value for key, value in self._spec["model"].items() if key != "vocab"},
            self._spec["model"]["vocab"] if self._spec["model"]["type"] == "Unigram" else None,
            self._spec["normalizer"],
            self._spec["pre_tokenizer"],
        ]
        canonical = json.dumps([_settings_in_effect(rule) for rule in rules], sort_keys=True)
        return hashlib.sha256(canonical.encode()).hexdigest()[:16]

    def token_bytes(self) -> NDArray[np.int64]:
        """How many bytes of UTF-8 text each id stands for; 0 for special tokens."""
        byte_level = '"ByteLevel"' in json.dumps(self._spec["pre_tokenizer"])
        lengths = np.zeros(self.vocab_size, np.int64)
        for token, index in self._vocabulary.items():
            if byte_level:
                lengths[index] = len(token)
            elif self.kind == "char":
                lengths[index] = len(token.encode())
            elif _BYTE_FALLBACK.fullmatch(token):
                lengths[index] = 1
            else:  # decoders treat a text's first token specially, so measure a second one
                once, twice = self.decode([index]), self.decode([index, index])
                lengths[index] = len(twice.encode()) - len(once.encode())
        for added in self._added:
            lengths[added["id"]] = 0 if added["special"] else len(added["content"].encode())
        return lengths

    @cached_property
    def _spec(self) -> dict[str, Any]:
        return dict(json.loads(self.to_json()))

    @property
    def _added(self) -> list[dict[str, Any]]:
        return list(self._spec["added_tokens"])

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        return dict(self.backend.get_vocab(with_added_tokens=True))

    @cached_property
    def _id_of_code_point(self) -> NDArray[np.int32]:
        """-1 for unknown characters, and as the last entry for all that lie beyond."""
        ids = {ord(token): index for token, index in self._vocabulary.items() if len(token) == 1}
        table = np.full(max(ids, default=0) + 2, -1, np.int32)
        table[list(ids)] = list(ids.values())
        return table


def _split(marks: bool) -> pre_tokenizers.PreTokenizer:
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not marks)
    if not marks:
        return as_bytes
    words = pre_tokenizers.Split(tokenizers.Regex(_WORDS_WITH_MARKS), "isolated")
    return pre_tokenizers.Sequence([words, as_bytes])


def _is_split(rule: Any, marks: bool) -> bool:
    def steps(rule: Any) -> list[Any]:
        return [_settings_in_effect(step) for step in (rule or {}).get("pretokenizers", [rule])]

    return steps(rule) == steps(json.loads(_split(marks).__getstate__()))


def _settings_in_effect(rule: Any) -> Any:
    """Drop what cannot change an id: settings that are off, and the reporting of offsets."""
    if not isinstance(rule, dict) or "type" not in rule:
        return rule
    return {key: value for key, value in rule.items() if value and key != "trim_offsets"}
