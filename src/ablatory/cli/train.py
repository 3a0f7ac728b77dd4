"""`train`, and the commands that try a configuration without keeping a run."""

import os
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from ablatory.cli.common import JsonFlag, Out, preset_names, print_json, refuse_options
from ablatory.config.times import parse_budget
from ablatory.errors import InputError
from ablatory.files import user_path

Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PRESET|FILE.yaml] [KEY=VALUE]...",
        help="A preset (modern by default) or a file, then settings such as train.steps=500.",
        autocompletion=preset_names("run"),
    ),
]
Data = Annotated[list[str], typer.Option("--data", help="A dataset, or documents to prepare.")]


def parse_request(arguments: list[str] | None, data: list[str]) -> dict[str, Any]:
    refuse_options(arguments or [])
    if len(data) > 1:
        raise InputError("One model trains on one --data. Join documents with `ablatory prepare`.")
    overrides = list(arguments or [])
    config = overrides.pop(0) if overrides and "=" not in overrides[0] else None
    return {"config": config, "data": data[0], "overrides": overrides}


def train(
    data: Data,
    out: Out,
    arguments: Arguments = None,
    budget: Annotated[
        str | None, typer.Option(help="Choose a size and a length that take this time, such as 2m.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Train one model. Run the same command again to continue it."""
    deadline = None if budget is None else time.monotonic() + parse_budget(budget)  # imports count
    from ablatory.console import printable, say
    from ablatory.runs.checkpoints import find_checkpoint
    from ablatory.training import single

    is_main = os.environ.get("RANK", "0") == "0"
    try:
        left = None if deadline is None else deadline - time.monotonic()
        run = single.train(**parse_request(arguments, data), out=out, budget=left)
    except KeyboardInterrupt:
        if is_main and find_checkpoint(user_path(out), "latest"):
            say("Run the same command again to continue from the last checkpoint.")
        raise
    if not is_main:
        return
    if json:
        print_json(run)
        return
    bits, held_out = run["val_bits_per_byte"], "Nothing was held out"
    if run["val_loss"] is not None:
        held_out = (
            f"Held-out loss {run['val_loss']:.4f}{' (on a fixed sample)' * run['val_sampled']}, "
            f"perplexity {run['val_perplexity']:.4g}{f', {bits:.3f} bits per byte' if bits else ''}"
        )
    print(
        f"{held_out}. Training loss {run['train_loss']:.4f}.\n"
        f"{run['step']:,} steps in {run['seconds']:.1f} s, at {run['tokens_per_second']:,.0f} "
        f"tokens/s. The run is in {printable(str(out))}."
    )


def check(
    data: Data,
    arguments: Arguments = None,
    coordinates: Annotated[
        bool, typer.Option("--coordinates", help="Make the coordinate check even without muP.")
    ] = False,
    out: Annotated[Path | None, typer.Option(help="Its plot. coordinates.svg by default.")] = None,
    json: JsonFlag = False,
) -> None:
    """Check that a model is sound. It must start at chance, overfit a batch, and be causal."""
    from ablatory.console import print_table
    from ablatory.diagnostics import trials

    result = trials.check(**parse_request(arguments, data), coordinates=coordinates, out=out)
    if json:
        print_json(result)
    else:
        rows = [
            [c["name"], "ok" if c["passed"] else "FAILED", c["detail"]] for c in result["checks"]
        ]
        print_table(["Check", "Result", "Detail"], rows)
    raise typer.Exit(0 if result["passed"] else 1)


def lr_find(
    data: Data,
    arguments: Arguments = None,
    out: Annotated[Path | None, typer.Option(help="The plot. lr-find.svg by default.")] = None,
    json: JsonFlag = False,
) -> None:
    """Suggest a learning rate. It raises the rate until the loss breaks, and plots that."""
    from ablatory.console import printable
    from ablatory.diagnostics import trials

    result = trials.lr_find(**parse_request(arguments, data), out=out)
    if json:
        print_json(result)
    else:
        print(printable(f"Try optim.lr={result['suggested_lr']:g}. The plot is {result['plot']}."))


def profile(
    data: Data,
    arguments: Arguments = None,
    out: Annotated[Path | None, typer.Option(help="The trace. trace.json by default.")] = None,
    json: JsonFlag = False,
) -> None:
    """Show where a step's time and memory go, and write a trace."""
    # The profiler's own log lines read like errors. torch looks at these as it is imported.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    from ablatory.console import print_table, printable
    from ablatory.diagnostics import trials

    result = trials.profile(**parse_request(arguments, data), out=out)
    if json:
        print_json(result)
        return
    rows = [
        [op["name"], f"{op['ms']:.2f}", f"{op['share']:.0%}", f"{op['allocated_bytes'] / 1e6:,.1f}"]
        for op in result["operations"]
    ]
    print_table(["Operation", "ms a step", "Share", "MB allocated"], rows)
    print()
    print_table(["Memory", "MB"], [[k, f"{v / 1e6:,.1f}"] for k, v in result["memory"].items()])
    print(
        f"\nA step takes {result['step_ms']:.1f} ms: {result['tokens_per_second']:,.0f} tokens/s, "
        f"and {result['utilisation']:.0%} of the measured matrix-product peak.\n"
        + printable(f"The trace is {result['trace']}; open it at ui.perfetto.dev.")
    )
