"""From a study's variants to its entries: one per distinct model, dataset and size."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from ablatory.config.code import freeze_code
from ablatory.config.identity import run_id
from ablatory.config.loading import Settings, merge
from ablatory.config.schema import RunConfig
from ablatory.config.study import Study
from ablatory.data.dataset import Dataset
from ablatory.errors import InputError
from ablatory.model.cost import cost_of
from ablatory.studies.matching import matched_hidden
from ablatory.training.request import Data, Request, open_data
from ablatory.training.resolve import resolve
from ablatory.training.sizing import SIZED_KEYS
from ablatory.training.starting import weights_fingerprint

_LENGTH_KEYS = {"train.steps", "train.epochs"}


@dataclass
class Entry:
    name: str
    own_settings: Settings
    data: str
    size: str | None
    dataset: Dataset
    inputs: str  # the fingerprints of the dataset and of any starting weights
    request: Request
    baseline: "Entry | None" = None  # None for the baseline itself
    aliases: list[str] = field(default_factory=list)
    cells: list[Settings] = field(default_factory=list)  # the settings of it and of each alias

    def __post_init__(self) -> None:
        self.config = self.resolved()

    def resolved(self, changes: Settings | None = None) -> RunConfig:
        settings = merge(self.request.settings, changes or {})
        return resolve(replace(self.request, settings=settings), self.dataset)

    def fix(self, changes: Settings) -> None:
        self.request = replace(self.request, settings=merge(self.request.settings, changes))
        self.config = self.resolved()

    def run_id(self, config: RunConfig) -> str:
        """Starting weights count by their content, wherever they lie."""
        return run_id(config.replace(train=config.train.replace(init_from=None)), self.inputs)

    @property
    def sets_own_length(self) -> bool:
        return bool(self.own_settings.keys() & _LENGTH_KEYS)

    @property
    def batch_shape(self) -> tuple[object, ...]:
        return self.data, self.size, self.config.train.batch, self.config.model.context

    @property
    def label(self) -> str:
        return f"{self.name}, {self.size}" if self.size else self.name


@contextmanager
def _blamed_on(variant: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} (In the variant {variant}.)") from None


def variant_requests(study: Study) -> dict[tuple[str | None, str], Request]:
    """Every size and variant, checked before any document is read."""
    sizes: dict[str | None, Settings] = {**study.config.sizes} or {None: {}}  # type: ignore[dict-item]
    requests = {}
    for size, sized in sizes.items():
        for name, own in study.variants.items():
            settings = merge(study.shared, sized, own, study.overrides)
            requests[size, name] = Request(settings, {*own, *sized, *study.typed})
            with _blamed_on(name):
                requests[size, name].draft()
    return requests


def _data_labels(data: Sequence[Data]) -> list[str]:
    paths = [item.path if isinstance(item, Dataset) else Path(item) for item in data]
    names = [path.resolve().name for path in paths]
    return [
        f"{name}-{names[: index + 1].count(name)}" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]


def make_entries(study: Study, data: Sequence[Data], folder: Path) -> list[Entry]:
    requests = variant_requests(study)
    opened: dict[str, Dataset] = {}
    weights = cache(weights_fingerprint)
    entries: list[Entry] = []
    for label, source in zip(_data_labels(data), data, strict=True):
        for size in dict.fromkeys(size for size, _ in requests):
            distinct: dict[str, Entry] = {}
            baseline = None
            for name in sorted(study.variants, key=lambda name: name != study.baseline):
                request, draft = requests[size, name], requests[size, name].draft()
                recipe = json.dumps([label, draft.data.model_dump(), draft.train.init_from])
                if recipe not in opened or draft.train.init_from:
                    place = folder / "data" / hashlib.sha256(recipe.encode()).hexdigest()[:12]
                    request, opened[recipe] = open_data(request, source, place)
                own, dataset, start = study.variants[name], opened[recipe], draft.train.init_from
                inputs = dataset.fingerprint + (weights(start) if start else "")
                with _blamed_on(name):
                    entry = Entry(name, own, label, size, dataset, inputs, request, baseline)
                    _make_comparable(entry, study, folder)
                baseline = baseline or entry
                first = distinct.setdefault(entry.run_id(entry.config), entry)
                first.cells.append(own)
                if first is not entry:
                    first.aliases.append(name)
            entries += distinct.values()
    return entries


def _make_comparable(entry: Entry, study: Study, folder: Path) -> None:
    """The baseline's size and tokens for every variant, and a user's code frozen for the study."""
    reference = (entry.baseline or entry).config
    chosen = reference.settings()
    settings = entry.request.settings
    entry.fix({key: chosen[key] for key in SIZED_KEYS if settings.get(key) == "auto"})
    if entry.baseline:
        adjustable = "model.ffn_hidden" not in entry.own_settings and not reference.train.init_from
        if study.config.match == "params" and adjustable:
            target = cost_of(reference.model).params
            entry.fix({"model.ffn_hidden": matched_hidden(entry.name, entry.config.model, target)})
        if not entry.sets_own_length:
            tokens = reference.steps * reference.tokens_per_step
            entry.fix({"train.steps": max(1, round(tokens / entry.config.tokens_per_step))})
    # Epochs would come out shorter in tuning runs, which set some text aside.
    entry.fix({"train.steps": entry.config.steps})
    entry.fix(freeze_code(entry.config, folder / "code"))
