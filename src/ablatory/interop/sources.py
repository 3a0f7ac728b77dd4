"""From what a user calls MODEL to the stored model that it names."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from ablatory.config.code import read_code
from ablatory.data.hub import hub_file
from ablatory.data.nanogpt import read_meta
from ablatory.data.tokenizer import Tokenizer
from ablatory.errors import InputError
from ablatory.files import user_path
from ablatory.interop.huggingface import open_huggingface
from ablatory.interop.nanogpt import open_nanogpt
from ablatory.interop.stored import StoredModel
from ablatory.runs.checkpoints import Which, open_checkpoint

SHORT_NAMES = {
    name: f"openai-community/{name}" for name in ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl")
} | {"distilgpt2": "distilbert/distilgpt2"}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.pt)", re.ASCII)
_RUN_FILES = ("checkpoints", "state.json", "run.json")
_KINDS = (
    "a run folder, a gpt2* name, a Hugging Face GPT-2 folder or hub name, or a nanoGPT .pt file"
)


def open_model(
    source: str | Path,
    checkpoint: Which = "best",
    trust_code: bool = False,
    tokenizer: str | Path | None = None,
) -> StoredModel:
    """Read a model's configuration and tokenizer. Its weights are read when they are asked for.

    `tokenizer` is for a model that comes without one.
    """
    if checkpoint not in ("best", "latest"):
        raise InputError(f"--checkpoint is best or latest, not {checkpoint}.")
    model = _open(source, checkpoint, trust_code)
    if tokenizer is not None:
        given = _read_tokenizer(tokenizer)
        if model.tokenizer and model.tokenizer.fingerprint != given.fingerprint:
            raise InputError(
                f"{model.name} has its own tokenizer, and {tokenizer} is another. "
                "Leave --tokenizer out."
            )
        model = replace(model, tokenizer=given)
    _check_tokenizer_fits(model, must_be_equal=tokenizer is not None)
    return model


def _open(source: str | Path, checkpoint: Which, trust_code: bool) -> StoredModel:
    path = user_path(source)
    if path.is_file():
        if path.suffix == ".gguf":
            raise InputError(f"{source} is for llama.cpp. Give the run it was exported from.")
        return open_nanogpt(path)
    if any((path / name).exists() for name in _RUN_FILES):
        return _open_run(path, checkpoint, trust_code)
    if (path / "config.json").is_file():
        find = lambda name: file if (file := path / name).is_file() else None  # noqa: E731
        return open_huggingface(path.resolve().name, find)
    if (path / "ckpt.pt").is_file():
        return open_nanogpt(path / "ckpt.pt")
    repository = SHORT_NAMES.get(str(source), str(source))
    # A mistyped local path is not sent to the hub.
    if _HUB_NAME.fullmatch(repository) and (repository != str(source) or not path.parent.exists()):
        return open_huggingface(repository, partial(hub_file, repository))
    if (path / "runs").is_dir():
        raise InputError(f"{source} holds many runs. Give one of the folders in {path / 'runs'}.")
    problem = "holds no model" if path.exists() else "does not exist"
    raise InputError(f"{source} {problem}. Give {_KINDS}.")


def _open_run(path: Path, which: Which, trust_code: bool) -> StoredModel:
    checkpoint = open_checkpoint(path, which)
    run = checkpoint.config()
    if run.model.custom_parts and not trust_code:
        files = sorted(
            {file for match in run.model.custom_parts.values() for file in _files(match)}
        )
        raise InputError(
            f"This model is built by Python code that came with it: {', '.join(files)}. Read it, "
            "then add --trust-code (trust_code=True in Python) to let it run."
        )
    weights = partial(checkpoint.tensors, "model")
    name = path.resolve().name
    return StoredModel(name, run.model, checkpoint.tokenizer(), weights, run, checkpoint.state())


def _files(match: re.Match[str]) -> list[str]:
    if not match["file"]:
        return [match[0]]
    return [str(Path(match["file"]).parent / name) for name in read_code(match["file"]).files]


def _read_tokenizer(source: str | Path) -> Tokenizer:
    if source == "gpt2":
        return Tokenizer.gpt2()
    path = user_path(source)
    meta = path / "meta.pkl" if path.is_dir() else path
    if meta.suffix != ".pkl" or not meta.is_file():
        return Tokenizer.load(path)
    if tokenizer := read_meta(meta)[0]:
        return tokenizer
    raise InputError(f"{meta} lists no characters. Give --tokenizer a tokenizer.json, or gpt2.")


def _check_tokenizer_fits(model: StoredModel, must_be_equal: bool) -> None:
    """A model may have spare rows, and a tokenizer spare special tokens, which text never uses."""
    tokenizer, rows = model.tokenizer, model.config.vocab_size or 0
    if tokenizer is None or tokenizer.vocab_size == rows:
        return
    if rows < tokenizer.vocab_size:
        fits = not tokenizer.token_bytes()[rows:].any()
    else:  # a given tokenizer is believed only if the spare rows look like padding
        fits = not must_be_equal or (rows % 64 == 0 and rows - tokenizer.vocab_size < 128)
    if not fits:
        raise InputError(
            f"{model.name} has {rows:,} token ids and the tokenizer has {tokenizer.vocab_size:,}. "
            "Use the tokenizer that the model was trained with."
        )
