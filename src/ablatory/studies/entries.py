"""From a study's variants to its entries: one per distinct model, dataset and size."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from ablatory.config.axes import Axis
from ablatory.config.identity import run_id
from ablatory.config.loading import Settings, merge
from ablatory.config.schema import RunConfig
from ablatory.config.study import Study
from ablatory.data.dataset import Dataset
from ablatory.errors import InputError
from ablatory.model.cost import cost_of
from ablatory.training.request import Data, Request, open_data
from ablatory.training.resolve import resolve
from ablatory.training.starting import weights_fingerprint

_LENGTH_KEYS = {"train.steps", "train.epochs"}


@dataclass(frozen=True)
class Entry:
    name: str
    own_settings: Settings
    data: str
    size: str | None
    dataset: Dataset
    inputs: str  # the fingerprints of the dataset and of any starting weights
    request: Request
    matched: dict[str, tuple[int, int]] = field(default_factory=dict)  # before and after, by key
    axes: Sequence[Axis] = ()
    twins: Sequence["Entry"] = ()  # other variants that turned out to be this model

    @cached_property
    def config(self) -> RunConfig:
        with blamed_on(self.name):
            return resolve(self.request, self.dataset)

    def changed(self, changes: Settings) -> "Entry":
        settings = merge(self.request.settings, changes)
        return replace(self, request=replace(self.request, settings=settings))

    def tuned_to(self, values: Sequence[float]) -> "Entry":
        changes = {axis.key: value for axis, value in zip(self.axes, values, strict=True)}
        if "optim.lr" in changes and self.request.settings.get("optim.min_lr") is not None:
            optim = self.config.optim  # the schedule keeps its shape
            changes["optim.min_lr"] = (optim.min_lr or 0) * changes["optim.lr"] / optim.lr
        return self.changed(changes)

    def run_id(self, question: str = "") -> str:
        """Starting weights count by their content, wherever they lie."""
        config = self.config.replace(train=self.config.train.replace(init_from=None))
        return run_id(config, f"{self.inputs} {question}".strip())

    @property
    def params(self) -> int:
        return cost_of(self.config.model).params

    @property
    def sets_own_length(self) -> bool:
        return bool(self.own_settings.keys() & _LENGTH_KEYS)

    @property
    def batch_shape(self) -> tuple[object, ...]:
        return self.data, self.size, self.config.train.batch, self.config.model.context

    @property
    def label(self) -> str:
        return f"{self.name}, {self.size}" if self.size else self.name


Group = list[Entry]
"""The entries that are compared with each other. The first is the baseline."""


@contextmanager
def blamed_on(variant: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if str(error).endswith(f" {variant}.)"):
            raise
        raise InputError(f"{error} (In the variant {variant}.)") from None


def variant_requests(study: Study) -> dict[tuple[str | None, str], Request]:
    """Every size and variant, checked before any document is read."""
    sizes: dict[str | None, Settings] = {**study.config.sizes} or {None: {}}  # type: ignore[dict-item]
    requests = {}
    for size, sized in sizes.items():
        for name, own in study.variants.items():
            settings = merge(study.shared, sized, own, study.overrides)
            requests[size, name] = Request(settings, {*own, *sized, *study.typed})
            with blamed_on(name):
                requests[size, name].draft()
    return requests


def _data_labels(data: Sequence[Data]) -> list[str]:
    paths = [item.path if isinstance(item, Dataset) else Path(item) for item in data]
    names = [path.resolve().name for path in paths]
    return [
        f"{name}-{names[: index + 1].count(name)}" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]


def expand(study: Study, data: Sequence[Data], folder: Path) -> list[Group]:
    """A group for each dataset and size. Documents are prepared in `folder`."""
    requests = variant_requests(study)
    opened: dict[str, Dataset] = {}
    weights = cache(weights_fingerprint)
    groups: list[Group] = []
    for label, source in zip(_data_labels(data), data, strict=True):
        for size in dict.fromkeys(size for size, _ in requests):
            groups.append([])
            for name in sorted(study.variants, key=lambda name: name != study.baseline):
                request, draft = requests[size, name], requests[size, name].draft()
                recipe = json.dumps([label, draft.data.model_dump(), draft.train.init_from])
                if recipe not in opened or draft.train.init_from:
                    place = folder / "data" / hashlib.sha256(recipe.encode()).hexdigest()[:12]
                    request, opened[recipe] = open_data(request, source, place)
                own, dataset, start = study.variants[name], opened[recipe], draft.train.init_from
                inputs = dataset.fingerprint + (weights(start) if start else "")
                groups[-1].append(Entry(name, own, label, size, dataset, inputs, request))
    return groups


def without_twins(group: Group) -> Group:
    """Two names for one model, tuned alike, are trained once."""
    alike: dict[str, Group] = {}
    for entry in group:
        alike.setdefault(entry.run_id(repr(entry.axes)), []).append(entry)
    return [replace(first, twins=others) for first, *others in alike.values()]
