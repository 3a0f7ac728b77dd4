"""`study` and `demo`."""

from pathlib import Path
from typing import Annotated

import typer

from ablatory.cli.common import JsonFlag, Out, preset_names, print_json, refuse_options


def study(
    config: Annotated[
        str,
        typer.Argument(
            metavar="PRESET|FILE.yaml",
            help="Such as ffn; see `ablatory presets`.",
            autocompletion=preset_names("study"),
        ),
    ],
    out: Out,
    data: Annotated[
        list[str] | None,
        typer.Option("--data", help="A dataset, or documents. Repeat it for each domain."),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Such as seeds=3 or train.epochs=2."),
    ] = None,
    plan: Annotated[bool, typer.Option("--plan", help="Show the plan, and train nothing.")] = False,
    budget: Annotated[
        str | None, typer.Option(help="Shorten the runs to fit this time, such as 20m.")
    ] = None,
    executor: Annotated[str, typer.Option(help="local or slurm.")] = "local",
    json: JsonFlag = False,
) -> None:
    """Compare architectures on held-out text, with error bars."""
    refuse_options([config, *(overrides or [])])
    from ablatory.report.terminal import print_results
    from ablatory.studies import running

    results = running.study(
        config,
        data=data or (),
        out=out,
        overrides=overrides,
        plan=plan,
        budget=budget,
        executor=executor,
    )
    if json:
        print_json(results)
    elif not plan:
        from ablatory.console import printable

        if sample := results["sample"]:
            print(
                printable(f"\nA sample from {results['best']}:\n{sample['prompt']}{sample['text']}")
            )
        print_results(results)
        print(printable(f"\nThe report is {out / 'report.html'}"))


def demo(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[DOCS] [KEY=VALUE]...",
            help="Your documents (Python's own documentation by default), then settings.",
        ),
    ] = None,
    out: Out = Path("demo"),
    json: JsonFlag = False,
) -> None:
    """Run a small, real study in a few minutes, with no downloads."""
    import tempfile

    from ablatory.console import say
    from ablatory.data.demo_text import write_python_documentation
    from ablatory.files import user_path, writing

    overrides = list(arguments or [])
    names_docs = overrides and ("=" not in overrides[0] or user_path(overrides[0]).exists())
    docs = overrides.pop(0) if names_docs else None
    with tempfile.TemporaryDirectory() as scratch:
        if not docs:
            say("Collecting the documentation that ships with Python.")
            docs = str(Path(scratch) / "python-docs")
            with writing(Path(docs)):
                write_python_documentation(Path(docs))
        study("ffn-quick", out, [docs], overrides, json=json)
