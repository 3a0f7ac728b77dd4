"""What the user asked for: settings, data, and perhaps a model to start from."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ablatory.config.code import read_code
from ablatory.config.loading import (
    Overrides,
    Settings,
    chosen_keys,
    flatten,
    load_settings,
    merge,
    own_keys,
    parse_overrides,
    to_config,
)
from ablatory.config.schema import RunConfig
from ablatory.data.dataset import Dataset
from ablatory.data.prepare import resolve_data
from ablatory.errors import InputError
from ablatory.files import user_path
from ablatory.interop.sources import open_model
from ablatory.runs.checkpoints import find_checkpoint
from ablatory.runs.folder import RunFolder
from ablatory.training.log import require_tensorboard
from ablatory.training.sizing import SIZED_KEYS
from ablatory.training.starting import with_architecture

Data = str | Path | Dataset


@dataclass(frozen=True)
class Request:
    """Settings, and which of them the user gave directly rather than through a preset."""

    settings: Settings
    typed: Collection[str] = ()
    chosen: Collection[str] = ()  # those of them that must have an effect

    @classmethod
    def of(cls, source: str | Path | None, overrides: Overrides) -> "Request":
        typed = flatten(parse_overrides(overrides))
        default = "finetune" if typed.get("train.init_from") else "modern"
        source = source or default
        settings = merge(load_settings(source), typed)
        chosen = {key for key in (*chosen_keys(source), *typed) if settings.get(key) is not None}
        return cls(settings, {*own_keys(source), *typed}, chosen)

    @property
    def open_keys(self) -> list[str]:
        """Those that are left to be chosen from the corpus."""
        return [k for k, v in self.settings.items() if k in SIZED_KEYS and v == "auto"]

    def draft(self) -> RunConfig:
        """The configuration as far as it is known without data. Mistakes surface here, early."""
        unsized = {"model.heads": 1, "model.kv_heads": None}  # checked once the sizes are chosen
        known = self.settings | dict.fromkeys(self.open_keys)
        config = to_config(known | unsized if self._is_sized else known)
        for match in config.user_code.values():
            if match["file"]:
                read_code(match["file"])
        if config.train.tensorboard:
            require_tensorboard()
        return config

    @property
    def _is_sized(self) -> bool:
        return "auto" in (self.settings.get("model.width"), self.settings.get("model.heads"))


def open_data(
    request: Request, data: Data, cache: Path, resumed: RunFolder | None = None
) -> tuple[Request, Dataset]:
    """The dataset, and the request with the starting model's architecture filled in."""
    draft = request.draft()
    options: dict[str, Any] = draft.data.model_dump(exclude_none=True)
    tokenizer, source = None, None
    checkpoint = find_checkpoint(resumed.path, "latest") if resumed else None
    if resumed:  # changed documents must not replace the dataset that the run needs
        options["accept"] = resumed.require_same_data
    if checkpoint and checkpoint.config().train.init_from == (draft.train.init_from or ""):
        source, tokenizer = checkpoint.config().model, checkpoint.tokenizer()  # it may be gone
    elif draft.train.init_from:
        stored = open_model(draft.train.init_from, trust_code=True)  # runs no code
        source, tokenizer = stored.config, stored.tokenizer
    if source:
        settings = with_architecture(request.settings, source, request.typed)
        request = replace(request, settings=settings)
    if tokenizer and "data.tokenizer" not in request.typed:
        options["tokenizer"] = tokenizer
        options.pop("vocab_size", None)

    if not isinstance(data, Dataset) and any(
        (user_path(data) / kind).exists() for kind in (".run", ".study")
    ):
        raise InputError(f"{data} holds a run or a study. Give --data documents or a dataset.")
    dataset = data if isinstance(data, Dataset) else resolve_data(data, cache, **options)
    if dataset.path != user_path(cache):
        _require_prepared_as_asked(dataset, draft, request.typed)
    if source:
        theirs = dataset.tokenizer
        differs = tokenizer and theirs and tokenizer.fingerprint != theirs.fingerprint
        if differs or dataset.vocab_size > (source.vocab_size or 0):
            raise InputError(
                f"The data's tokenizer ({dataset.vocab_size:,} ids) is not the tokenizer of "
                f"{draft.train.init_from} ({source.vocab_size:,} ids). Give --data the documents "
                "themselves, and the model's own tokenizer will be used."
            )
    return request, dataset


def prepared_otherwise(dataset: Dataset, config: RunConfig) -> Settings:
    """The `data` settings that a dataset does not follow."""
    made, differing = dataset.info.get("options", {}), {}
    for key, asked in config.data.model_dump(exclude_none=True).items():
        found = made.get(key, asked)
        # A given tokenizer is recorded by its fingerprint, and not by its name.
        both_given = key == "tokenizer" and not {asked, found} & {"bpe", "char"}
        if found != asked and not both_given:
            differing[f"data.{key}"] = asked
    return differing


def _require_prepared_as_asked(dataset: Dataset, draft: RunConfig, typed: Collection[str]) -> None:
    for key, asked in prepared_otherwise(dataset, draft).items():
        if key in typed:
            raise InputError(
                f"{key}={asked} applies to documents, and {dataset.path} is a dataset that was "
                "prepared otherwise. Give --data the documents, or leave the key out."
            )
