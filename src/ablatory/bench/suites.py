"""`bench`: the suites by name."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ablatory.bench import commands, generation, preparation, steps
from ablatory.config.loading import Overrides, flatten, parse_overrides
from ablatory.errors import InputError
from ablatory.runtime import hardware
from ablatory.runtime.auto import choose_by_rule
from ablatory.runtime.provenance import provenance

DEFAULT_SUITES = ("step", "generate", "prepare")


def bench(
    suites: Sequence[str] = DEFAULT_SUITES,
    *,
    data: str | Path | None = None,
    overrides: Overrides = None,
    compiled: bool = True,
) -> dict[str, Any]:
    """Time ablatory beside its baselines. `overrides` apply to both sides of a training suite."""
    changes, path = flatten(parse_overrides(overrides)), Path(data or "")
    minigpt = steps.configured("minigpt", changes)
    gpt2_batch = {"train.batch": 12, "train.micro_batch": 12}
    known: dict[str, Callable[[], Iterable[steps.Row]]] = {
        "step": lambda: steps.compare("minigpt", minigpt, True, compiled),
        "shapes": lambda: steps.shapes(changes, compiled),
        "gpt2": lambda: steps.compare(
            "gpt2", steps.configured("gpt2", gpt2_batch, changes), False, compiled
        ),
        "groups": lambda: steps.groups(changes),
        "sprint": lambda: commands.to_a_loss(path, changes),
        "study": lambda: commands.whole_study(path, changes),
        "generate": generation.run,
        "generate-gpt2": lambda: generation.run(large=True),
        "prepare": lambda: preparation.run([path] if data else None),
    }
    for name in suites:
        if name not in known:
            raise InputError(f"There is no suite {name}. The suites are {', '.join(known)}.")
        if name in ("sprint", "study") and not data:
            raise InputError(f"The {name} suite trains on real text. Give it with --data.")
    rows = [_summarised(row) for name in suites for row in known[name]()]
    system = choose_by_rule(minigpt).system
    return {**provenance(system), "instructions": hardware.instructions(), "results": rows}


def _summarised(row: steps.Row) -> steps.Row:
    median = statistics.median(row["seconds"])
    theirs = statistics.median(row["baseline_seconds"]) if row["baseline"] else None
    return row | {"median": median, "baseline_median": theirs, "ratio": theirs and theirs / median}
