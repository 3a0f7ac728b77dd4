"""Defaults, then a preset or file, then KEY=VALUE.

Settings travel as one flat dictionary with dotted keys until they are validated.
"""

import difflib
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ablatory.config.schema import CODE, CODE_KEYS, OPTION, RUN_KEYS, SECTIONS, RunConfig
from ablatory.config.yaml_files import parse_yaml, read_yaml
from ablatory.errors import InputError
from ablatory.files import user_path

Settings = dict[str, Any]
Overrides = Mapping[str, Any] | Iterable[str] | None
Schema = TypeVar("Schema", bound=BaseModel)

PRESETS = Path(__file__).parent / "presets"
# Version 0.1 wrote no mark in config.yaml, and a copy of that file alone must repeat its run.
_IN_EVERY_STORED_FILE = {"model.vocab_size", "optim.muon_momentum", "train.seed_offset"}
_RIVALS = {"train.steps": "train.epochs", "train.epochs": "train.steps"}


def presets(kind: str) -> dict[str, Path]:
    """The files of the `run` or `study` presets, by name."""
    return dict(sorted((file.stem, file) for file in (PRESETS / kind).glob("*.yaml")))


def find_file(source: str | Path, kind: str, folder: Path = Path()) -> Path:
    known = presets(kind)
    if isinstance(source, str) and source in known:
        return known[source]
    path = folder / user_path(source)
    if path.is_file():
        return path
    other, command = ("study", "study") if kind == "run" else ("run", "train")
    if source in presets(other):
        raise InputError(f"{source} is a {other} preset. Give it to `ablatory {command}`.")
    raise InputError(
        f"{source} is neither a file nor a {kind} preset. The presets are {', '.join(known)}."
    )


def require_known(key: str, known: Iterable[str]) -> None:
    known = list(known)
    if key in known or (OPTION.fullmatch(key) and "model.width" in known):
        return
    if (glued := re.split("[:=]", key, maxsplit=1))[0] in known:
        raise InputError(f"Write {key} as `{glued[0]}: {glued[1].strip()}`, with the space.")
    if ".option" in key:
        raise InputError(f"Write {key} as model.options.NAME or optim.options.NAME, with a value.")
    close = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
    close = close or difflib.get_close_matches(key, known, n=1)
    hint = f"Did you mean {close[0]}?" if close else "`ablatory presets --keys` lists them all."
    raise InputError(f"Unknown key {key}. {hint}")


def flatten(nested: Any, folder: Path = Path()) -> Settings:
    """Run settings, nested or dotted, under dotted keys. Code files are relative to `folder`."""
    if not isinstance(nested, Mapping | None):
        raise InputError(f"Expected settings as `key: value`, and found {reprlib.repr(nested)}.")
    flat: Settings = {}
    for name, content in (nested or {}).items():
        if name not in SECTIONS:
            entries = {str(name): content}
        elif isinstance(content, Mapping | None):
            entries = {f"{name}.{key}": value for key, value in (content or {}).items()}
        else:
            raise InputError(f"{name} is a section. Set one of its keys, as {name}.KEY.")
        for key, value in _with_options_apart(entries):
            require_known(key, RUN_KEYS)
            if key in flat:
                raise InputError(f"{key} is set twice. Keep one.")
            flat[key] = _anchored(key, value, folder)
    return flat


def _with_options_apart(entries: Settings) -> Iterator[tuple[str, Any]]:
    for key, value in entries.items():
        if key in ("model.options", "optim.options") and isinstance(value, Mapping | None):
            yield from ((f"{key}.{name}", option) for name, option in (value or {}).items())
        else:
            yield key, value


def _anchored(key: str, value: Any, folder: Path) -> Any:
    if isinstance(value, Path):
        return str(value)
    if key in CODE_KEYS and callable(value):
        from ablatory.config.objects import reference_to

        return reference_to(value)
    match = key in CODE_KEYS and isinstance(value, str) and CODE.fullmatch(value)
    if match and match["file"]:
        return f"{(folder / user_path(match['file'])).absolute()}:{match['name']}"
    is_file = key in ("train.init_from", "data.tokenizer") and isinstance(value, str)
    return str(folder / value) if is_file and (folder / value).exists() else value


def merge(*layers: Settings) -> Settings:
    merged: Settings = {}
    for layer in layers:
        for key, value in layer.items():
            if value is not None and key in _RIVALS:
                merged.pop(_RIVALS[key], None)
            merged[key] = value
    return merged


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """`KEY=VALUE` strings, or a mapping, as a dictionary in the order given."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    parsed: dict[str, Any] = {}
    for override in [overrides] if isinstance(overrides, str) else overrides or []:
        key, equals, value = (part.strip() for part in override.partition("="))
        if not equals or not value:
            several = " For several documents, give --data their folder or a quoted pattern."
            hint = several if Path(override).exists() else ""
            raise InputError(
                f"Expected KEY=VALUE, such as train.steps=500, and got {override}.{hint}"
            )
        parsed.pop(key, None)
        structured = value[0] in "[{" or value in ("null", "~")
        parsed[key] = parse_yaml(value, override) if structured else value
    return parsed


def load_settings(
    source: str | Path, folder: Path = Path(), seen: tuple[Path, ...] = ()
) -> Settings:
    """The settings of a run preset or file, on top of those of its `base`."""
    path = find_file(source, "run", folder).resolve()
    if path in seen:
        raise InputError(f"{path} is its own base. Break the circle of `base:` lines.")
    content = read_yaml(path)
    if content.keys() & {"variants", "grid"}:
        raise InputError(f"{path} describes a study. Give it to `ablatory study`.")
    base = content.pop("base", None)
    inherited = load_settings(str(base), path.parent, (*seen, path)) if base else {}
    return merge(inherited, flatten(content, path.parent))


def own_keys(source: str | Path) -> set[str]:
    """The keys that a user's file sets itself. A preset's are only defaults, so it has none."""
    path = find_file(source, "run")
    content = {} if path.is_relative_to(PRESETS) else read_yaml(path)
    return set(flatten({key: value for key, value in content.items() if key != "base"}))


def chosen_keys(source: str | Path) -> set[str]:
    """The same, but none for a run's config.yaml, which lists keys that no person would combine."""
    keys = own_keys(source)
    return set() if keys >= _IN_EVERY_STORED_FILE else keys


def validate(schema: type[Schema], values: Mapping[str, Any]) -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for item in error.errors():
            key = ".".join(map(str, item["loc"][: 2 if item["loc"][0] in SECTIONS else 1]))
            message = item["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if key in SECTIONS:
                problems[key] = message
            elif key in problems:  # the next alternative of a union
                problems[key] += f", or {message.removeprefix('should be ')}"
            else:
                problems[key] = f"{key}={reprlib.repr(item['input'])}: {message}"
            if item["type"] in ("list_type", "tuple_type"):
                problems[key] += ", written as [a, b]"
        raise InputError(".\n".join(problems.values()) + ".") from None


def to_config(settings: Settings) -> RunConfig:
    nested: dict[str, dict[str, Any]] = {name: {} for name in SECTIONS}
    for dotted, value in settings.items():
        section, key = dotted.split(".", 1)
        if value is None:
            continue
        if option := OPTION.fullmatch(dotted):
            nested[section].setdefault("options", {})[option["name"]] = value
            continue
        can_be_unset = SECTIONS[section].model_fields[key].default is None
        nested[section][key] = None if can_be_unset and value in ("none", "None") else value
    return validate(RunConfig, nested)
