"""The `ablatory` command: its subcommands, and how errors become exit statuses."""

import atexit
import gc
import io
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from ablatory import __version__
from ablatory.cli import bench, lab, prepare, presets, report, study, train, use
from ablatory.errors import AblatoryError, explain

app = typer.Typer(
    name="ablatory",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# Unknown options reach these commands, which can explain them better than the parser.
_with_settings = app.command(context_settings={"ignore_unknown_options": True})
app.command()(study.demo)
app.command()(prepare.prepare)
_with_settings(train.train)
_with_settings(study.study)
app.add_typer(lab.app, name="lab")
app.command()(report.report)
app.command()(use.sample)
app.command("eval")(use.evaluate)
app.command()(use.export)
_with_settings(train.check)
_with_settings(train.lr_find)
_with_settings(train.profile)
app.command()(presets.presets)
app.command()(bench.bench)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ablatory {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Turn your documents into small GPTs and learn which architecture is better."""


def _fail(message: str, status: int) -> NoReturn:
    from ablatory.console import say

    say(f"Error: {message}", style="red")
    sys.exit(status)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # which would list its objects as leaks
        gc.freeze()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy code page must not end in a traceback
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing torch makes millions of lasting objects. Scanning them would add a second in all.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(_skip_last_collection)
    try:
        # On Windows, the parser would turn a quoted --data "*.pdf" into several arguments.
        app(prog_name="ablatory", windows_expand_args=False)
    except SystemExit as ending:
        if not ending.code and os.environ.get("WORLD_SIZE", "1") != "1":
            # Under torchrun, a gloo thread that is still freeing tensors while Python shuts down
            # aborts the process, and a finished run is reported as failed. All is saved by now.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)
        raise
    except AblatoryError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        _fail(f"{explain(error)} Fix that and run the command again.", 1)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # or a late Ctrl-C prints torch's clean-up
