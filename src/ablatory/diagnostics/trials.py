"""`check`, `lr-find` and `profile`: trying a configuration on data without keeping a run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from ablatory.config.loading import Overrides
from ablatory.config.schema import RunConfig
from ablatory.console import say
from ablatory.diagnostics.checks import run_checks
from ablatory.diagnostics.coordinates import check_coordinates
from ablatory.diagnostics.profiling import profile_step
from ablatory.diagnostics.range_test import range_test
from ablatory.files import user_path, writing
from ablatory.runtime.auto import choose_system, describe_system
from ablatory.runtime.system import process_settings
from ablatory.training.effects import require_effective
from ablatory.training.feed import Feed
from ablatory.training.request import Data, Request, open_data
from ablatory.training.resolve import resolve
from ablatory.training.soundness import require_sound_parts

Source = str | Path | None


@contextmanager
def _trial(
    source: Source, data: Data, overrides: Overrides, brief: bool = True
) -> Iterator[tuple[RunConfig, Feed]]:
    """A `brief` trial is too short to repay a compilation that the run itself would."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        request, dataset = open_data(Request.of(source, overrides), data, Path(scratch) / "data")
        config = choose_system(resolve(request, dataset), runs=0 if brief else 1)
        require_effective(request.chosen, [config])
        say(f"Using {describe_system(config.system)}.")
        with process_settings(config.system):
            yield config, Feed(dataset, config)


def _new_file(out: str | Path | None, default: str) -> Path:
    """`out` is a file or a folder. A name that is taken gets a number."""
    first = user_path(out or default)
    if first.is_dir() or not first.suffix:
        first /= default
    first.parent.mkdir(parents=True, exist_ok=True)
    # A full disk should show before the work, and not after it.
    with writing(first), tempfile.TemporaryFile(dir=first.parent, prefix=".partial") as probe:
        probe.write(b"\0")
    numbered = (first.with_stem(f"{first.stem}-{n}") if n > 1 else first for n in count(1))
    return next(path for path in numbered if not path.exists())


def check(
    config: Source = None,
    *,
    data: Data,
    overrides: Overrides = None,
    coordinates: bool = False,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Check the initial loss, that one batch can be overfitted, and that the model is causal.

    Under muP, or with `coordinates`, also make the coordinate check, and plot it to `out`.
    """
    with _trial(config, data, overrides) as (resolved, feed):
        checks = run_checks(resolved, feed)
        if coordinates or out or resolved.model.scaling == "mup":
            checks.append(check_coordinates(resolved, feed, _new_file(out, "coordinates.svg")))
    return {"passed": all(each["passed"] for each in checks), "checks": checks}


def lr_find(
    config: Source = None, *, data: Data, overrides: Overrides = None, out: str | Path | None = None
) -> dict[str, Any]:
    """Run a learning-rate range test, plot it to `out`, and suggest a rate."""
    plot = _new_file(out, "lr-find.svg")
    with _trial(config, data, overrides) as (resolved, feed):
        require_sound_parts(resolved)
        return range_test(resolved, feed, plot)


def profile(
    config: Source = None, *, data: Data, overrides: Overrides = None, out: str | Path | None = None
) -> dict[str, Any]:
    """Find where a step's time and memory go, and write a trace to `out`."""
    trace = _new_file(out, "trace.json")
    with _trial(config, data, overrides, brief=False) as (resolved, _):
        require_sound_parts(resolved)
        return profile_step(resolved, trace)
