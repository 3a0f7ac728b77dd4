"""Documents in, a dataset folder out."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ablatory import __version__
from ablatory.console import progress_bar
from ablatory.corpus.build import Corpus, Stage, build_corpus
from ablatory.corpus.discover import Paths, find_sources
from ablatory.corpus.documents import TextField, read_options
from ablatory.corpus.gather import Advance
from ablatory.corpus.split import SPLITS
from ablatory.data import vocabulary
from ablatory.data.dataset import INFO_NAME, Dataset, dtype_for, fingerprint_tokens
from ablatory.data.encoding import write_tokens
from ablatory.data.info import FORMAT_VERSION
from ablatory.data.reuse import recipe, reusable
from ablatory.data.tokenizer import SMALLEST_BPE, Tokenizer
from ablatory.errors import InputError
from ablatory.files import (
    read_json,
    remove,
    require_own_folder,
    sole_writer,
    user_path,
    write_json,
)

LARGEST_VOCABULARY = 2**20
_FEWEST_TOKENS = 2  # one to read and one to predict
_FILES = ("tokenizer.json", "corpus.jsonl", "train.bin", "val.bin")


def prepare(
    docs: Paths,
    out: str | Path,
    *,
    tokenizer: str | Path | Tokenizer = "bpe",
    vocab_size: int = 4096,
    val_fraction: float = 0.1,
    split: str = "blocks",
    raw: bool = False,
    password: str | None = None,
    encoding: str | None = None,
    text_field: TextField = None,
    accept: Callable[[str, Tokenizer | None], None] | None = None,
) -> Dataset:
    """Read, clean, de-duplicate, split and tokenize `docs` into the folder `out`.

    `docs` is one or many files, folders or glob patterns. `tokenizer` is "bpe", "char", "gpt2",
    the path of a tokenizer.json, or a Tokenizer. If `out` was made from the same files with the
    same options it is only opened; if from others, it is replaced once the new one is complete.
    `text_field` is the field or fields to read from each record.
    `accept` sees the new fingerprint and tokenizer first, and can raise to keep the old dataset.
    """
    out = user_path(out)
    _check_options(tokenizer, vocab_size, val_fraction, split)
    reading = read_options(not raw, password, encoding, text_field)
    _require_dataset_folder(out)
    sources = find_sources(docs, exclude=out)
    given = _given_tokenizer(tokenizer)
    options = {
        "tokenizer": given.fingerprint if given else tokenizer,
        "vocab_size": vocab_size if tokenizer == "bpe" else None,
        "val_fraction": val_fraction,
        "split": split,
        "raw": raw,
        "encoding": reading.encoding,
        "text_field": fields[0] if len(fields := reading.text_fields) == 1 else list(fields),
    }
    if finished := reusable(out, sources, options, password):
        return finished

    made = {"ablatory": __version__, "options": options, "recipe": recipe(sources, options)}
    with _workspace(out) as scratch, _stages() as stage:
        corpus = build_corpus(sources, reading, split, val_fraction, scratch, stage)
        _require_enough(corpus.train.size, corpus.val.size, "bytes", corpus)
        if given:
            vocabulary.warn_if_lossy(given, corpus.train)
        elif tokenizer == "char":
            given = vocabulary.collect_characters(corpus)
        else:
            stage("Training the tokenizer")
            given = vocabulary.train_bpe(corpus.train, vocab_size)
        info = _write_files(corpus, given, scratch, stage)
        if accept:
            accept(info["fingerprint"], given)
        _publish(scratch, out, info | made | ({"recipe": None} if corpus.retry else {}))
    return Dataset.open(out)


def resolve_data(data: Paths, cache: Path, **prepare_options: Any) -> Dataset:
    """Open `data` if it is a dataset; otherwise it is documents, to be prepared into `cache`."""
    if isinstance(data, str | Path) and Dataset.is_dataset(folder := user_path(data)):
        return Dataset.open(folder)
    return prepare(data, cache, **prepare_options)


def _check_options(tokenizer: object, vocab_size: int, val_fraction: float, split: str) -> None:
    if split not in SPLITS:
        raise InputError(f"--split is {split!r}. Use one of: {', '.join(SPLITS)}.")
    if not 0 <= val_fraction < 1:
        raise InputError(f"--val-fraction is {val_fraction}. Give a share between 0 and 1.")
    if tokenizer == "bpe" and not SMALLEST_BPE <= vocab_size <= LARGEST_VOCABULARY:
        raise InputError(
            f"--vocab-size is {vocab_size}. Give {SMALLEST_BPE} (every byte and end-of-text) "
            f"to {LARGEST_VOCABULARY:,}, or use --tokenizer char."
        )


def _given_tokenizer(choice: str | Path | Tokenizer) -> Tokenizer | None:
    if isinstance(choice, Tokenizer):
        return choice
    if choice in ("bpe", "char"):
        return None
    if choice == "gpt2":
        return Tokenizer.gpt2()
    if not (path := user_path(choice)).exists():
        raise InputError(
            f"--tokenizer is {str(choice)!r}. Use bpe, char, gpt2 or the path of a tokenizer.json."
        )
    return Tokenizer.load(path)


def _require_dataset_folder(out: Path) -> None:
    require_own_folder(out, INFO_NAME, "dataset")
    if not (out / INFO_NAME).exists():
        return
    try:
        keys = set(read_json(out / INFO_NAME))
    except InputError:
        if all((out / name).exists() for name in _FILES):
            return  # ours, but damaged
        keys = set()
    if not keys >= {"format_version", "recipe"}:
        raise InputError(
            f"{out} holds another program's {INFO_NAME}, and was left as it is. "
            "Give --out a new or empty folder."
        )
    read_json(out / INFO_NAME, FORMAT_VERSION)  # refuses a later version's dataset


@contextmanager
def _workspace(out: Path) -> Iterator[Path]:
    """A scratch folder inside `out`, which is on the disk that the user chose."""
    existed = out.exists()
    scratch = out / ".work.partial"
    with sole_writer(out):
        remove(scratch)
        scratch.mkdir()
        try:
            yield scratch
        except BaseException:
            with suppress(OSError):
                remove(scratch if existed or (out / INFO_NAME).exists() else out)
            raise
        remove(scratch)


@contextmanager
def _stages() -> Iterator[Stage]:
    with progress_bar() as bar:
        task = bar.add_task("")

        def stage(name: str) -> Advance:
            bar.reset(task, total=1, description=name)
            return lambda done: bar.update(task, completed=done)

        yield stage


def _require_enough(train: int, val: int, unit: str, corpus: Corpus) -> None:
    if (min(train, val) if corpus.holds_out else train) >= _FEWEST_TOKENS:
        return
    repeats = corpus.overlap["found"] > corpus.overlap["remaining"]
    cause = " All the held-out text also occurs in training, which --raw allows." if repeats else ""
    raise InputError(
        f"Too little text: {train:,} {unit} to train on and {val:,} to hold out.{cause} "
        "Add documents, or change --val-fraction."
    )


def _write_files(
    corpus: Corpus, tokenizer: Tokenizer, folder: Path, stage: Stage
) -> dict[str, Any]:
    """Write all but dataset.json, and return what that should hold."""
    tokenizer.save(folder / "tokenizer.json")
    tokens = {}
    for split, text in (("train", corpus.train), ("val", corpus.val)):
        advance = stage(f"Encoding {split}.bin")
        documents, counts = write_tokens(text, tokenizer, folder / f"{split}.bin", advance)
        per_file = np.bincount(corpus.file_of_document[documents], counts, len(corpus.files))
        tokens[split] = per_file.astype(np.int64).tolist()
    train_tokens, val_tokens = sum(tokens["train"]), sum(tokens["val"])
    _require_enough(train_tokens, val_tokens, "tokens", corpus)
    stage("Writing corpus.jsonl")
    corpus.write_jsonl(folder / "corpus.jsonl")

    entries, start = [], 0
    for entry, train, val in zip(corpus.files, tokens["train"], tokens["val"], strict=True):
        span = [start, start := start + val] if val else None
        entries.append(entry | {"train_tokens": train, "val_tokens": val, "val_span": span})
    dtype = dtype_for(tokenizer.vocab_size)
    return {
        "format_version": FORMAT_VERSION,
        "fingerprint": fingerprint_tokens(
            folder, dtype, tokenizer.vocab_size, tokenizer.fingerprint
        ),
        "tokenizer": tokenizer.kind,
        "vocab_size": tokenizer.vocab_size,
        "dtype": dtype,
        "train_tokens": train_tokens,
        "val_tokens": val_tokens,
        "train_bytes": corpus.train.size,
        "val_bytes": corpus.val.size,
        "bytes_per_token": (corpus.train.size + corpus.val.size) / (train_tokens + val_tokens),
        "overlap": corpus.overlap,
        "documents": sorted(entries, key=lambda entry: entry["source"]),
    }


def _publish(scratch: Path, out: Path, info: dict[str, Any]) -> None:
    """While the files are moved, the folder says that it is incomplete."""
    for name in _FILES:
        with (scratch / name).open("r+b") as file:
            os.fsync(file.fileno())
    write_json(
        out / INFO_NAME, {"format_version": FORMAT_VERSION, "recipe": None, "incomplete": True}
    )
    for name in _FILES:
        (scratch / name).replace(out / name)
    write_json(out / INFO_NAME, info)
