"""`report.html`: one file with no scripts and no requests."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from ablatory.analysis import wording
from ablatory.config.yaml_files import read_yaml
from ablatory.console import duration, printable
from ablatory.privacy import without_folders
from ablatory.report import charts, tables


def as_yaml(content: dict[str, Any]) -> str:
    """Settings are stored as they were typed, so a number needs no quotes to stay what it is."""
    text = yaml.safe_dump(without_folders(content), sort_keys=False, allow_unicode=True)
    return re.sub(r"(?m)(?<=[:-] )'([-+.\de]*\d|true|false)'$", r"\1", text)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("ablatory.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals.update(tables=tables, wording=wording, charts=charts, duration=duration)
    environment.filters["without_folders"] = without_folders
    environment.filters["yaml"] = as_yaml
    return environment


def page(template: str, **content: Any) -> str:
    return _templates().get_template(f"{template}.html").render(content)


def stored_config(folder: Path, name: str = "config.yaml") -> dict[str, Any]:
    """As stored, without resolving it: showing a run must never touch the code that it names."""
    path = folder / name
    return read_yaml(path) if path.is_file() else {}
