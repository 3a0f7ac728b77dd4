"""A study file: which variants to compare, and how."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from ablatory.config.loading import (
    Overrides,
    Settings,
    find_file,
    flatten,
    load_settings,
    merge,
    own_keys,
    parse_overrides,
    presets,
    require_known,
    validate,
)
from ablatory.config.schema import RUN_KEYS, Count, Positive, Section, Whole
from ablatory.config.yaml_files import read_yaml
from ablatory.errors import InputError

MOST_VARIANTS = 512
MOST_SEEDS = 1000
_OFF = ("none", "no", "false", "off")


class StudyConfig(Section):
    """The keys of a study file. On the command line they are set as `seeds=3`."""

    base: str = "minigpt"
    """The run preset or file that every variant starts from, or a study preset to extend."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Run settings for every variant."""
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Each variant's name and its own run settings."""
    grid: dict[str, list[Any]] = Field(default_factory=dict)
    """In place of `variants`: a list of values per run key. Every combination is a variant."""
    sizes: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Each size's name and its run settings. The comparison is repeated at each."""
    baseline: str | None = None
    """The variant that the others are compared with. Unset: the first."""
    match: Literal["params", "none"] = "params"
    """`params` fits each FFN's hidden size to the baseline's parameter count, within 1%."""
    equal: Literal["tokens", "flops", "time"] = "tokens"
    """What every variant gets as much of as the baseline."""
    seeds: (
        Annotated[Count, Field(le=MOST_SEEDS)]
        | Annotated[list[Whole], Field(min_length=1, max_length=MOST_SEEDS)]
    ) = 5
    """How many seeds, counted up from `train.seed`; or a list of them."""
    tune: dict[str, list[Annotated[float, Field(ge=0)]]] | Literal["auto", "none"] = "auto"
    """An `optim` key or `model.dropout`, and the values to try per variant. `auto` tries half,
    once and twice `optim.lr`. The range grows while the best value is at its edge."""
    margin: Positive = 0.005
    """A difference in loss, in nats, that is too small to matter."""
    group: Count | Literal["auto"] = "auto"
    """Most models to train in lockstep in one process."""
    workers: Annotated[Count, Field(le=1024)] | Literal["auto"] = "auto"
    """Training processes. `auto` is one per CPU core or GPU. On Slurm: how many tasks the time
    estimate assumes to run at once."""
    slurm: dict[str, Any] = Field(default_factory=dict)
    """`sbatch` options for `--executor slurm`, such as `slurm.partition=gpu`."""


class Study:
    """A study file with the command line applied, and its grid spelt out as variants."""

    def __init__(self, source: str | Path, overrides: Overrides = None) -> None:
        self.name = Path(source).stem
        content = _read(find_file(source, "study"))
        self.overrides: Settings = {}
        for key, value in parse_overrides(overrides).items():
            head, _, rest = key.partition(".")
            if head not in StudyConfig.model_fields:
                require_known(key, [*StudyConfig.model_fields, *RUN_KEYS])
                self.overrides = merge(self.overrides, flatten({key: value}))
            else:
                earlier = content.get(head) if head != "tune" else None
                known = earlier if isinstance(earlier, dict) else {}
                entry = {head: {**known, rest: value} if rest else value}
                content = _extended(content, _normalised(entry, Path()))
        self.config = config = validate(StudyConfig, content)
        self.shared = merge(load_settings(config.base), config.set)
        self.typed = {*own_keys(config.base), *config.set, *self.overrides}
        self.variants = config.variants or _grid_cells(config.grid)
        self.baseline = config.baseline or next(iter(self.variants), "")
        self._check()

    @property
    def tuned_key(self) -> str | None:
        if isinstance(self.config.tune, dict):
            return next(iter(self.config.tune))
        own = any("optim.lr" in settings for settings in self.variants.values())
        return "optim.lr" if self.config.tune == "auto" and not own else None

    def _check(self) -> None:
        config = self.config
        if bool(config.variants) == bool(config.grid):
            raise InputError("A study needs either `variants:` or `grid:`, and not both.")
        if self.baseline not in self.variants:
            names = ", ".join(list(self.variants)[:20])
            raise InputError(f"The baseline {self.baseline} is not a variant. They are: {names}.")
        if isinstance(config.seeds, list) and len(set(config.seeds)) < len(config.seeds):
            raise InputError("seeds lists a seed twice, which would understate the noise.")
        own = {key for settings in self.variants.values() for key in settings}
        if "train.seed" in own:
            raise InputError("Variants share their seeds. To vary them, set train.seed_offset.")
        sized = {key for settings in config.sizes.values() for key in settings}
        for kind, keys in (("variants", own), ("sizes", sized)):
            if clash := keys & self.overrides.keys():
                raise InputError(
                    f"The {kind} set {min(clash)} themselves, so setting it for all would make "
                    "their names untrue. Change it in a copy of the study file."
                )
        if "train.eval_tokens" in own:
            raise InputError(
                "Variants are scored on the same text. Put train.eval_tokens in `set`."
            )
        layers = [self.shared, *config.sizes.values(), *self.variants.values(), self.overrides]
        if any(layer.get("train.patience") for layer in layers):
            raise InputError("A study compares at a fixed step. Leave train.patience out.")
        if any(layer.get("train.holdout") == "tuning" for layer in layers):
            raise InputError("A study sets train.holdout itself. Leave it out.")
        if isinstance(config.tune, dict):
            if len(config.tune) != 1 or not all(config.tune.values()):
                raise InputError("tune takes one key and its values: {optim.lr: [1e-3, 2e-3]}.")
            if not str(self.tuned_key).startswith(("optim.", "model.dropout")):
                raise InputError(
                    f"Tuning {self.tuned_key} could undo the matching of size and tokens. Tune an "
                    "optim key or model.dropout, and put other keys in a grid."
                )
            if any(self.tuned_key in layer for layer in [config.set, *layers[1:]]):
                raise InputError(f"{self.tuned_key} is both set and tuned. Add tune=none.")


def _read(path: Path) -> dict[str, Any]:
    content = _normalised(read_yaml(path), path.parent)
    if content.get("base") in presets("study"):
        return _extended(_read(presets("study")[content.pop("base")]), content)
    return content


def _extended(content: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """New variants replace the old, with their baseline. `set` adds to what was there."""
    kept = dict(content)
    if changes.keys() & {"variants", "grid"}:
        for key in ("variants", "grid"):
            kept.pop(key, None)
        if kept.get("baseline") not in (changes.get("variants") or _grid_cells(changes["grid"])):
            kept.pop("baseline", None)
    return kept | changes | {"set": merge(kept.get("set", {}), changes.get("set", {}))}


def _normalised(content: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Known keys only, run settings under dotted keys, and paths anchored at `folder`."""
    result: dict[str, Any] = {}
    for key, value in content.items():
        if key.partition(".")[0] in {name.partition(".")[0] for name in RUN_KEYS}:
            raise InputError(f"In a study file, run settings such as {key} go under `set:`.")
        require_known(key, StudyConfig.model_fields)
        if (
            key in ("tune", "match")
            and not isinstance(value, Mapping | list)
            and str(value).lower() in _OFF
        ):
            value = "none"
        elif value is None:
            continue
        elif key == "set":
            value = flatten(value, folder)
        elif key == "base" and value not in [*presets("study"), *presets("run")]:
            value = str(find_file(str(value), "run", folder))
        elif key in ("variants", "sizes") and isinstance(value, Mapping):
            if not 0 < len(value) <= MOST_VARIANTS:
                raise InputError(f"{key} has {len(value):,} entries. Give 1 to {MOST_VARIANTS}.")
            if not all(name and str(name).strip() for name in value):
                raise InputError(f"One of the {key} has no name. Give it one.")
            for name, settings in value.items():
                if not isinstance(settings, Mapping | None):
                    raise InputError(
                        f"Under {key}, {name} needs settings such as {{model.width: 64}}. If it is "
                        "a setting itself, indent it under a name."
                    )
            value = {str(name): flatten(settings, folder) for name, settings in value.items()}
        elif key in ("grid", "tune") and isinstance(value, Mapping):
            value = {
                name: [flatten({name: v}, folder)[name] for v in _listed(values)]
                for name, values in flatten(value).items()
            }
        elif key in ("variants", "grid"):
            raise InputError(f"{key} takes `name: value` lines. See `ablatory presets ffn`.")
        result[key] = value
    return result


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


def _grid_cells(grid: Mapping[str, list[Any]]) -> dict[str, Settings]:
    cells = math.prod(map(len, grid.values()))
    if not 0 < cells <= MOST_VARIANTS:
        raise InputError(f"The grid has {cells:,} cells. A study takes 1 to {MOST_VARIANTS}.")
    names: Counter[str] = Counter()
    variants = {}
    for values in itertools.product(*grid.values()):
        name = "-".join(map(_label, grid, values))
        names[name] += 1
        variants[name + f"-{names[name]}" * (names[name] > 1)] = dict(
            zip(grid, values, strict=True)
        )
    return variants


def _label(key: str, value: Any) -> str:
    """A word stands for itself. A number or a yes needs its key beside it."""
    if not isinstance(value, str | int | float | None):
        value = "_".join(str(item) for item in _listed(value)[:4] if not isinstance(item, list))
    text = Path(str(value).rpartition(".py:")[2]).name  # reports are shared; folders are private
    is_word = text[:1].isalpha() and text.lower() not in ("true", "false", "yes", "no", "none")
    return text if is_word else f"{key.rpartition('.')[2]}={text}"
