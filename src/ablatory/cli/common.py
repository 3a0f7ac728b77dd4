"""What the commands share: their common arguments and their JSON output."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from ablatory.errors import InputError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
Out = Annotated[Path, typer.Option("--out", help="The folder to write, or to continue.")]
Password = Annotated[str | None, typer.Option(envvar="ABLATORY_PASSWORD", help="For locked PDFs.")]
Encoding = Annotated[
    str | None, typer.Option(help="Of text files that are not UTF-8, UTF-16 or Windows-1252.")
]
TextField = Annotated[
    list[str] | None,
    typer.Option(help="The field or column with the text of each record. It may be repeated."),
]


def refuse_options(words: Iterable[str]) -> None:
    """For commands that take KEY=VALUE, whose settings people often type as options."""
    for option in (word.partition("=")[0] for word in words if word.startswith("-")):
        if option in ("--password", "--encoding", "--text-field"):
            hint = "It belongs to `ablatory prepare`. Give the dataset that it makes as --data."
        else:
            hint = "--help lists the options. Settings are written like train.steps=500."
        raise InputError(f"There is no option {option} here. {hint}")


def print_json(value: Any) -> None:
    from ablatory.files import to_json

    print(to_json(value))


def preset_names(*kinds: str) -> Callable[[], list[str]]:
    """For the shell's completion."""

    def names() -> list[str]:
        from ablatory.config.loading import presets

        return [name for kind in kinds for name in presets(kind)]

    return names
