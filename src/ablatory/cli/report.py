"""`ablatory report`"""

from pathlib import Path
from typing import Annotated

import typer

from ablatory.cli.common import JsonFlag, print_json


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A study, lab or run folder.")],
    private: Annotated[
        bool, typer.Option("--private", help="Leave out samples, and the names of documents.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write the report of a study, a lab or a run, finished or not. It trains nothing."""
    from ablatory.console import say
    from ablatory.files import user_path
    from ablatory.report.terminal import print_lab, print_results
    from ablatory.report.writing import write_report

    content = write_report(folder, private=private)
    if as_json:
        print_json(content)
    elif "variants" in content:
        print_results(content)
    elif "champion" in content:
        print_lab(user_path(folder))
        say(f"Champion: {content['champion_file']}")
    say(f"Report: {folder / 'report.html'}")
