"""Whole commands beside the plain baseline, with start-up and cold caches."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ablatory.bench.steps import Row, configured
from ablatory.config.loading import Settings, load_settings, merge
from ablatory.config.study import Study
from ablatory.console import say
from ablatory.data.dataset import Dataset
from ablatory.data.prepare import resolve_data
from ablatory.errors import AblatoryError
from ablatory.runtime import hardware
from ablatory.runtime.devices import device_for
from ablatory.training.request import Request
from ablatory.training.resolve import resolve

REPEATS = 3
CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "ABLATORY_CACHE")


def _timed(module: str, *arguments: object, out_option: str = "") -> tuple[float, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", module, *map(str, arguments), f"{out_option}{scratch}/out"]
        cold = dict.fromkeys(CACHES, f"{scratch}/cache")
        start = time.perf_counter()
        result = subprocess.run(command, capture_output=True, env=os.environ | cold, check=False)
        seconds = time.perf_counter() - start
    if result.returncode:
        raise AblatoryError(
            f"A timed command failed: {result.stderr.decode(errors='replace')[-500:]}"
        )
    return seconds, json.loads(result.stdout)


def _ours(*arguments: object) -> tuple[float, dict[str, Any]]:
    return _timed("ablatory", *arguments, "--json", out_option="--out=")


def _plain(settings: Settings, dataset: Dataset) -> tuple[float, dict[str, Any]]:
    """The better of eager and compiled. On a CPU, nanoGPT's own recipe does not compile."""
    device = device_for(resolved := resolve(Request(settings), dataset))
    on_gpu, results = device.type == "cuda", []
    for compiled in [False, True][: 1 + (on_gpu and hardware.can_compile(device))]:
        system = {"device": str(device), "dtype": "bfloat16" if on_gpu else "float32"}
        config = resolved.replace(system=resolved.system.replace(**system, compile=compiled))
        results.append(_timed("ablatory.bench.plain_run", config.model_dump_json(), dataset.path))
        say(f"The baseline took {results[-1][0]:.1f} s {'compiled' if compiled else 'eager'}.")
    return min(results, key=lambda result: result[0])


def _typed(changes: Settings) -> list[str]:
    return [f"{key}={value}" for key, value in changes.items()]


def to_a_loss(data: Path, changes: Settings) -> Iterator[Row]:
    """nanoGPT's character recipe for this device, against ablatory's quickest way to its loss."""
    on_gpu = device_for(configured("minigpt", changes)).type == "cuda"
    ours, theirs = ("sprint-gpu", "char-gpu") if on_gpu else ("sprint", "char-cpu")
    with tempfile.TemporaryDirectory() as scratch:
        dataset = resolve_data(data, Path(scratch), tokenizer="char", split="tail", raw=True)
        say(f"Timing {ours} against the plain {theirs} recipe.")
        timings = [_ours("train", ours, "--data", dataset.path, *_typed(changes))]
        plain_seconds, plain = _plain(merge(load_settings(theirs), changes), dataset)
        for _ in range(REPEATS - 1):
            timings.append(_ours("train", ours, "--data", dataset.path, *_typed(changes)))
    run = timings[-1][1]
    yield {
        "work": "whole command",
        "subject": ours,
        "seconds": [seconds for seconds, _ in timings],
        "baseline": f"plain PyTorch, {theirs}",
        "baseline_seconds": [plain_seconds],
        "amount": run["tokens_seen"],
        "unit": "tokens",
        "note": f"held-out loss {run['best_val_loss']:.3f} after {run['seconds']:.1f} s of "
        f"training; the baseline's best sampled loss is {plain['best_val_loss']:.3f} "
        f"after {plain['best_seconds']:.1f} s of its {plain['seconds']:.1f} s",
    }


def whole_study(data: Path, changes: Settings) -> Iterator[Row]:
    on_gpu = device_for(configured("minigpt", changes)).type == "cuda"
    preset = "ffn" if on_gpu else "ffn-quick"
    with tempfile.TemporaryDirectory() as scratch:
        dataset = resolve_data(data, Path(scratch))
        say(f"Timing the {preset} study.")
        seconds, results = _ours("study", preset, "--data", dataset.path, *_typed(changes))
        one_run, _ = _plain(merge(Study(preset).shared, changes), dataset)
    runs = sum(len(variant["tuning"]) or len(variant["seeds"]) for variant in results["variants"])
    yield {
        "work": "whole study",
        "subject": preset,
        "seconds": [seconds],
        "baseline": "plain PyTorch, run after run",
        "baseline_seconds": [one_run * runs],
        "amount": runs,
        "unit": "runs",
        "note": f"the baseline is one timed run of {one_run:.1f} s, times {runs}",
    }
