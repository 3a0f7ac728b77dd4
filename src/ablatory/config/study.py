"""A study file: which variants to compare, and how."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from ablatory.config.loading import (
    Overrides,
    Settings,
    chosen_keys,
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
from ablatory.files import user_path

MOST_VARIANTS = 512
MOST_SEEDS = 1000
MOST_TUNED_KEYS = 3
_TUNABLE = ("optim.", "model.dropout", "model.options.")
_OFF = ("none", "no", "false", "off")

StudySource = str | Path | Mapping[str, Any]
Starts = dict[str, list[Annotated[int | float, Field(ge=0)]]]
Tune = Starts | Literal["auto", "none"]


class _OwnTune(Section):
    tune: Tune


class StudyConfig(Section):
    """The keys of a study file. On the command line they are set as `seeds=3`."""

    base: str = "minigpt"
    """The run preset or file that variants start from, a study preset to extend, or `none`."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Run settings for every variant."""
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Each variant's name and its own run settings, and perhaps its own `tune`."""
    grid: dict[str, list[Any]] = Field(default_factory=dict)
    """In place of `variants`: a list of values per run key. Every combination is a variant."""
    sizes: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Each size's name and its run settings. The comparison is repeated at each."""
    pairs: list[Count] = Field(default_factory=list, max_length=16)
    """In place of `--data`, with `base: recall`: how many pairs the generated data holds."""
    lengths: list[Annotated[float, Field(ge=0.01, le=1000)]] = Field(
        default=[1], min_length=1, max_length=16
    )
    """Multiples of the training length. The comparison is repeated at each."""
    baseline: str | None = None
    """The variant that the others are compared with. Unset: the first."""
    match: Literal["params", "active", "non_embedding", "none"] = "params"
    """Which count every variant shares with the baseline, within 1%: all parameters, those that
    one token uses, or those outside the embeddings and the output layer."""
    match_by: Literal["ffn_hidden", "width"] = "ffn_hidden"
    """What is changed to match it. After the width, the FFN's hidden size makes up the rest."""
    equal: Literal["tokens", "flops", "time"] = "tokens"
    """What every variant gets as much of as the baseline."""
    seeds: (
        Annotated[Count, Field(le=MOST_SEEDS)]
        | Annotated[list[Whole], Field(min_length=1, max_length=MOST_SEEDS)]
        | Literal["auto"]
    ) = "auto"
    """`auto` adds seeds in stages until each comparison is decided. A number means just so many,
    counted up from `train.seed`, and a list means just those."""
    max_seeds: Annotated[Count, Field(le=MOST_SEEDS)] = 12
    """Where `seeds: auto` gives up. It can be raised later."""
    tune: Tune = "auto"
    """Up to three keys, each with starting values: `optim` keys, `model.dropout` or options of
    your own. `auto` starts from half, once and twice `optim.lr`. A variant may have its own."""
    evals: dict[str, str] = Field(default_factory=dict)
    """A name and a path for each further text or task on which the compared runs are scored. They
    can be added to a finished study."""
    worth: bool = False
    """Also train the baseline at other lengths, to say how many tokens each gap is worth."""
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

    def __init__(
        self, source: StudySource, overrides: Overrides = None, stored: bool = False
    ) -> None:
        """`stored` settings were written by ablatory, and may hold keys that do not apply."""
        if isinstance(source, Mapping):
            self.name, written = "study", _normalised(source, Path())
        else:
            self.name, written = Path(source).stem, _written(find_file(source, "study"))
        content = _based(written)
        self._preset = content if stored else _based({"base": written.get("base")})
        if isinstance(source, str) and source in presets("study"):
            self._preset = content
        self.overrides: Settings = {}
        typed: set[str] = set()
        for key, value in parse_overrides(overrides).items():
            head, _, rest = key.partition(".")
            if head not in StudyConfig.model_fields:
                require_known(key, [*StudyConfig.model_fields, *RUN_KEYS])
                self.overrides = merge(self.overrides, flatten({key: value}))
            else:
                # Tuned keys on the command line replace the file's, and add up among themselves.
                earlier = content.get(head) if head != "tune" or head in typed else None
                typed.add(head)
                known = earlier if isinstance(earlier, dict) else {}
                entry = {head: {**known, rest: value} if rest else value}
                content = _extended(content, _normalised(entry, Path()))
        self.config = config = validate(StudyConfig, content)
        based = config.base != "none"
        self.shared = merge(load_settings(config.base) if based else {}, config.set)
        inherited = self._preset.get("set", {}).items()
        own = [key for key, value in config.set.items() if (key, value) not in inherited]
        self.typed = {*(own_keys(config.base) if based else ()), *own, *self.overrides}
        self._chosen = {*(chosen_keys(config.base) if based else ()), *own, *self.overrides}
        variants = config.variants or _grid_cells(config.grid)
        self.variants = {
            name: {key: value for key, value in own.items() if key != "tune"}
            for name, own in variants.items()
        }
        self._own_tune = {
            name: validate(_OwnTune, {"tune": own["tune"]}).tune
            for name, own in variants.items()
            if "tune" in own
        }
        self.baseline = config.baseline or next(iter(self.variants), "")
        self._check()

    @property
    def is_staged(self) -> bool:
        return self.config.seeds == "auto"

    def given_to(self, variant: str) -> set[str]:
        """The keys that the user wrote for this variant alone. A preset's are only defaults."""
        is_own = self.config.variants not in ({}, self._preset.get("variants"))
        return {*self.variants[variant], *_keys(self._own_tune.get(variant))} if is_own else set()

    @property
    def given_to_all(self) -> set[str]:
        config, preset = self.config, self._preset
        swept = [] if config.grid == preset.get("grid") else config.grid
        return {*self._chosen, *swept, *_keys(config.tune)}

    def seeds_from(self, first: int) -> list[int]:
        seeds = self.config.max_seeds if self.config.seeds == "auto" else self.config.seeds
        return seeds if isinstance(seeds, list) else list(range(first, first + seeds))

    def starting_values(self, variant: str, rate: float) -> Starts:
        """By key. What a variant sets is not tuned for it, and its own `tune` comes first."""
        starts: Starts = {}
        for tune in (self.config.tune, self._own_tune.get(variant, {})):
            named = {"optim.lr": [rate / 2, rate, rate * 2]} if tune == "auto" else tune
            starts = starts | named if isinstance(named, dict) else {}
        return {key: values for key, values in starts.items() if key not in self.variants[variant]}

    def as_file(self, copies: Mapping[str, str]) -> dict[str, Any]:
        """The content of one file that means the same, with `copies` for the user's files."""

        def relinked(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: relinked(item) for key, item in value.items()}
            if isinstance(value, list):
                return list(map(relinked, value))
            return copies.get(value, value) if isinstance(value, str) else value

        config, is_preset = self.config, self.config.base in presets("run")
        content = config.model_dump(exclude_unset=True, exclude={"slurm"}) | {
            "base": config.base if is_preset else "none",
            "set": merge(config.set if is_preset else self.shared, self.overrides),
        }
        return {key: relinked(content[key]) for key in StudyConfig.model_fields if content.get(key)}

    def _check(self) -> None:
        config = self.config
        if bool(config.variants) == bool(config.grid):
            raise InputError("A study needs either `variants:` or `grid:`, and not both.")
        if self.baseline not in self.variants:
            names = ", ".join(list(self.variants)[:20])
            raise InputError(f"The baseline {self.baseline} is not a variant. They are: {names}.")
        if isinstance(config.seeds, list) and len(set(config.seeds)) < len(config.seeds):
            raise InputError("seeds lists a seed twice, which would understate the noise.")
        for key, values in (("lengths", config.lengths), ("pairs", config.pairs)):
            if len(set(values)) < len(values):
                raise InputError(f"{key} lists a number twice.")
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
        if scoring := own & {"train.eval_tokens", "train.held_out_part", "train.scored_from"}:
            raise InputError(f"Variants are scored on the same text. Put {min(scoring)} in `set`.")
        layers = [self.shared, *config.sizes.values(), *self.variants.values(), self.overrides]
        if any(layer.get("train.patience") for layer in layers):
            raise InputError("A study compares at a fixed step. Leave train.patience out.")
        if any(layer.get("train.holdout") not in (None, "val") for layer in layers):
            raise InputError("A study sets train.holdout itself. Leave it out.")
        if "max_seeds" in config.model_fields_set and not self.is_staged:
            raise InputError("max_seeds applies to seeds=auto. Set that, or leave max_seeds out.")
        if "match_by" in config.model_fields_set and config.match == "none":
            raise InputError("match_by has no effect with match=none. Leave it out.")
        for_all = {*config.set, *sized, *self.overrides}
        _check_tune(config.tune, for_all)
        for name, tune in self._own_tune.items():
            _check_tune(tune, self.variants[name].keys())
        if any(len(self.starting_values(name, 1)) > MOST_TUNED_KEYS for name in self.variants):
            raise InputError(f"At most {MOST_TUNED_KEYS} keys can be tuned. Put others in a grid.")


def _keys(tune: Tune | None) -> Starts:
    return tune if isinstance(tune, dict) else {}


def _check_tune(tune: Tune, fixed: Collection[str]) -> None:
    for key, values in _keys(tune).items():
        if not key.startswith(_TUNABLE):
            raise InputError(
                f"Tuning {key} could undo the matching of size and tokens. Tune an optim key, "
                "model.dropout or an option of your own, and put other keys in a grid."
            )
        if not any(values):
            raise InputError(f"tune needs a starting value above 0: {{{key}: [0.01, 0.1]}}.")
        if key in fixed:
            raise InputError(f"{key} is both set and tuned. Add tune=none.")


def _written(path: Path) -> dict[str, Any]:
    return _normalised(read_yaml(path), path.parent)


def _based(content: dict[str, Any]) -> dict[str, Any]:
    """On top of the study preset that it extends, if any."""
    if content.get("base") not in presets("study"):
        return content
    own = {key: value for key, value in content.items() if key != "base"}
    return _extended(_based(_written(presets("study")[content["base"]])), own)


def _extended(content: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """New variants replace the old, with their baseline. `set` adds to what was there."""
    kept = dict(content)
    if changes.keys() & {"variants", "grid"}:
        for key in ("variants", "grid"):
            kept.pop(key, None)
        if kept.get("baseline") not in (changes.get("variants") or _grid_cells(changes["grid"])):
            kept.pop("baseline", None)
    if changes.get("seeds", "auto") != "auto":
        kept.pop("max_seeds", None)
    elif "max_seeds" in changes:
        kept.pop("seeds", None)
    if changes.get("match") == "none":
        kept.pop("match_by", None)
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
        elif key == "base" and value not in ["none", *presets("study"), *presets("run")]:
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
            value = {str(name): _own(each or {}, key, folder) for name, each in value.items()}
        elif key in ("grid", "tune") and isinstance(value, Mapping):
            value = {
                name: [flatten({name: v}, folder)[name] for v in _listed(values)]
                for name, values in flatten(value).items()
            }
        elif key in ("lengths", "pairs"):
            value = _listed(value)
        elif key == "evals":
            is_named = isinstance(value, Mapping) and all(str(name).strip() for name in value)
            if not is_named or not all(
                path and isinstance(path, str | Path) for path in value.values()
            ):
                raise InputError("evals takes `name: path` lines, or evals.NAME=PATH.")
            value = {str(n): str((folder / user_path(p)).absolute()) for n, p in value.items()}
        elif key in ("variants", "grid"):
            raise InputError(f"{key} takes `name: value` lines. See `ablatory presets ffn`.")
        result[key] = value
    return result


def _own(settings: Mapping[str, Any], kind: str, folder: Path) -> Settings:
    """A size's settings, or a variant's with its `tune`."""
    tune = {key: value for key, value in settings.items() if (kind, key) == ("variants", "tune")}
    others = {key: value for key, value in settings.items() if key not in tune}
    return flatten(others, folder) | _normalised(tune, folder)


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
