"""From a study's variants to its entries: one per distinct model, dataset, size and length."""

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
    matched_params: int | None = None  # where the study matches another count than the total
    length: float = 1.0
    decay_follows_length: bool = False  # as weight decay does where it was left to `auto`
    rungs: Sequence[float] = ()  # multiples of a baseline's length that `worth` is sure to train

    @cached_property
    def config(self) -> RunConfig:
        with blamed_on(self.name):
            return resolve(self.request, self.dataset)

    def changed(self, changes: Settings) -> "Entry":
        settings = merge(self.request.settings, changes)
        return replace(self, request=replace(self.request, settings=settings))

    def longer(self, multiple: float) -> "Entry":
        """With its whole schedule stretched, so that it ends as a run of that length would."""
        if multiple == 1:
            return self
        optim = self.config.optim
        changes: Settings = {"train.steps": max(1, round(self.config.steps * multiple))}
        if self.request.settings.get("optim.decay_steps"):
            changes["optim.decay_steps"] = max(1, round((optim.decay_steps or 0) * multiple))
        if self.decay_follows_length:
            changes["optim.weight_decay"] = float(f"{min(1, optim.weight_decay / multiple):.2g}")
        return replace(self.changed(changes), length=self.length * multiple, rungs=())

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
        length = f"{self.length:g}× length" * (self.length != 1)
        return ", ".join(filter(None, [self.name, self.size, length]))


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
                if not len(dataset.val):
                    raise InputError("A study compares held-out loss. Set val_fraction above 0.")
                inputs = dataset.fingerprint + (weights(start) if start else "")
                groups[-1].append(Entry(name, own, label, size, dataset, inputs, request))
    return groups


def at_lengths(group: Group, lengths: Sequence[float], rungs: Sequence[float]) -> list[Group]:
    groups = [[entry.longer(length) for entry in group] for length in sorted(lengths)]
    if len({baseline.config.steps for baseline, *_ in groups}) < len(groups):
        raise InputError("Two of the lengths come to the same number of steps. Leave one out.")
    return [[replace(first, rungs=rungs if rivals else ()), *rivals] for first, *rivals in groups]


def with_rungs(entry: Entry) -> list[Entry]:
    return [entry, *map(entry.longer, entry.rungs)]


def without_twins(group: Group) -> Group:
    """Two names for one model, tuned alike, are trained once."""
    alike: dict[str, Group] = {}
    for entry in group:
        alike.setdefault(entry.run_id(repr(entry.axes)), []).append(entry)
    return [replace(first, twins=others) for first, *others in alike.values()]
