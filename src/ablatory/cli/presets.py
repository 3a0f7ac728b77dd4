"""`presets`."""

from typing import Annotated, Any

import typer

from ablatory.cli.common import JsonFlag, preset_names, print_json


def presets(
    name: Annotated[
        str | None,
        typer.Argument(
            help="Print this preset's YAML.", autocompletion=preset_names("run", "study")
        ),
    ] = None,
    keys: Annotated[bool, typer.Option("--keys", help="Describe every setting.")] = False,
    json: JsonFlag = False,
) -> None:
    """List the presets, or print one to start your own file from."""
    from ablatory.config.reference import describe_presets, key_reference
    from ablatory.console import print_table

    described: dict[str, Any] = {"markdown": key_reference()} if keys else describe_presets(name)
    if json:
        print_json(described)
    elif keys:
        print(described["markdown"])
    elif name:
        print(described["yaml"], end="")
    else:
        rows = [[preset, about["kind"], about["summary"]] for preset, about in described.items()]
        print_table(["Preset", "For", "What it is"], rows)
