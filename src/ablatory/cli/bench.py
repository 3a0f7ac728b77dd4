"""`bench`."""

from typing import Annotated

import typer

from ablatory.cli.common import JsonFlag, print_json


def _time(median: float, seconds: list[float]) -> str:
    scale, unit = (1e3, "ms") if median < 2 else (1, "s")
    spread = f" ({min(seconds) * scale:.4g} to {max(seconds) * scale:.4g})"
    return f"{median * scale:.4g} {unit}{spread * (len(seconds) > 1)}"


def bench(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SUITE]... [KEY=VALUE]...",
            help="step, generate and prepare by default; also shapes, groups, gpt2, sprint, study "
            "and generate-gpt2.",
        ),
    ] = None,
    data: Annotated[
        str | None, typer.Option(help="Documents for prepare, sprint and study.")
    ] = None,
    compiled: Annotated[bool, typer.Option(help="Also try both sides compiled.")] = True,
    json: JsonFlag = False,
) -> None:
    """Time ablatory beside plain PyTorch and other tools, on this machine."""
    from ablatory.bench import suites
    from ablatory.console import print_table

    names = [word for word in arguments or [] if "=" not in word] or suites.DEFAULT_SUITES
    overrides = [word for word in arguments or [] if "=" in word]
    result = suites.bench(names, data=data, overrides=overrides, compiled=compiled)
    if json:
        print_json(result)
        return
    rows = [
        [
            f"{row['subject']}: {row['work']}",
            _time(row["median"], row["seconds"]),
            f"{row['amount'] / row['median']:,.4g} {row['unit']}/s",
            f"{row['share_of_peak']:.0%}" if "share_of_peak" in row else "",
            row["baseline"] or "",
            _time(row["baseline_median"], row["baseline_seconds"]) if row["baseline"] else "",
            f"{row['ratio']:.2f}x" if row["baseline"] else "",
        ]
        for row in result["results"]
    ]
    print_table(
        ["Work", "Median (range)", "Rate", "Of peak", "Baseline", "Its time", "Ratio"], rows
    )
    for row in result["results"]:
        if "note" in row:
            print(f"{row['subject']}: {row['note']}.")
    print(f"{result['hardware']}, torch {result['versions']['torch']}")
    print(f"CPU instructions: {result['instructions']}")
