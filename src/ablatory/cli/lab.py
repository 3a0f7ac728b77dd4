"""`lab start`, `lab try` and `lab confirm`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ablatory.cli.common import JsonFlag, print_json, refuse_options
from ablatory.cli.train import Arguments, Data, parse_request

DISCARDED = 3

app = typer.Typer(
    no_args_is_help=True, help="Try ideas one after another, and keep only real gains."
)
_with_settings = {"ignore_unknown_options": True}
Folder = Annotated[Path, typer.Argument(metavar="LAB", help="The lab's folder.")]


def _gap(finding: dict[str, Any]) -> str:
    if finding["delta"] is None:
        return ""
    within = " (95% interval {:+.4f} to {:+.4f})".format(*finding["ci"]) if finding["ci"] else ""
    return f" The loss changes by {finding['delta']:+.4f} nats{within}."


def _show(result: dict[str, Any], sentence: str, json: bool) -> None:
    from ablatory.console import printable

    if json:
        print_json(result)
    else:
        print(printable(sentence))


@app.command(context_settings=_with_settings)
def start(lab: Folder, data: Data, arguments: Arguments = None, json: JsonFlag = False) -> None:
    """Make a lab, and tune its first champion."""
    request = parse_request(arguments, data)
    from ablatory.studies.lab.commands import lab_start

    state = lab_start(lab, **request)
    size = f"{state['champion']['params']:,} parameters"
    _show(state, f"The champion has {size}. Challenge it with `ablatory lab try {lab}`.", json)


@app.command("try", context_settings=_with_settings)
def attempt(
    lab: Folder,
    changes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="With none, your files as they are now."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="What the ledger calls this try.")] = None,
    keep_cheaper: Annotated[
        bool,
        typer.Option("--keep-cheaper", help="Keep it if it is the same, but faster or smaller."),
    ] = False,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help=f"Exit with {DISCARDED} if it is discarded.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Compare a change with the champion, and keep or discard it."""
    refuse_options(changes or [])
    from ablatory.console import counted
    from ablatory.studies.lab.commands import lab_try

    entry = lab_try(lab, changes, name=name, keep_cheaper=keep_cheaper)
    decision = f"Try {entry['number']}, {entry['name']}: {entry['decision']}. {entry['reason']}"
    _show(entry, f"{decision}{_gap(entry)} It took {counted(entry['runs'], 'run')}.", json)
    if exit_code and entry["decision"] == "discard":
        raise typer.Exit(DISCARDED)


@app.command()
def confirm(lab: Folder, json: JsonFlag = False) -> None:
    """Compare the champion with the start, on sealed text and fresh seeds."""
    from ablatory.studies.lab.commands import lab_confirm

    result = lab_confirm(lab)
    sentence = f"Against the start, the champion is: {result['verdict']}.{_gap(result)}"
    _show(
        result, sentence if result["kept"] else "Nothing was kept, so the text stays sealed.", json
    )
