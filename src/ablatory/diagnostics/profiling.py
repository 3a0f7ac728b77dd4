"""Where a step's time and memory go."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from ablatory.config.schema import RunConfig
from ablatory.errors import AblatoryError
from ablatory.model.cost import BYTES_PER_PARAMETER, cost_of
from ablatory.runtime import hardware
from ablatory.runtime.system import dtype_of
from ablatory.training.speed import peak_memory, seconds_per_call, trial_step

TRACED_STEPS = 2
LISTED_OPERATIONS = 15


def _save_trace(profiler: torch.profiler.profile, trace: Path) -> None:
    """When it cannot write, the profiler raises nothing and leaves a file of its own behind."""
    with tempfile.TemporaryDirectory(prefix=".", dir=trace.parent) as scratch:
        written = Path(scratch) / trace.name
        profiler.export_chrome_trace(str(written))
        if not written.exists():
            raise AblatoryError(f"Could not write {trace}. Free some space, or give another --out.")
        written.replace(trace)


def profile_step(config: RunConfig, trace: Path) -> dict[str, Any]:
    device, cost = torch.device(config.system.device), cost_of(config.model)
    peak = peak_memory(config)
    # A graph's replay would hide which operation each kernel belongs to.
    step = trial_step(config.replace(system=config.system.replace(cuda_graph=False)))
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profiler:
        for _ in range(TRACED_STEPS):
            step()
        hardware.synchronize(device)
    _save_trace(profiler, trace)
    seconds = seconds_per_call(
        trial_step(config) if config.system.cuda_graph else step, str(device), 1
    )

    side = "device" if device.type == "cuda" else "cpu"
    events = [e for e in profiler.key_averages() if e.device_type.name == "CPU"]
    times = {e.key: getattr(e, f"self_{side}_time_total") / TRACED_STEPS / 1e3 for e in events}
    sizes = {e.key: getattr(e, f"self_{side}_memory_usage") / TRACED_STEPS for e in events}
    slowest = sorted(times, key=times.__getitem__, reverse=True)[:LISTED_OPERATIONS]
    rate = config.tokens_per_step / seconds
    return {
        "step_ms": seconds * 1e3,
        "tokens_per_second": rate,
        "utilisation": rate
        * cost.flops_per_token
        / hardware.peak_flops(device, dtype_of(config.system)),
        "operations": [
            {
                "name": name,
                "ms": times[name],
                "share": times[name] / (sum(times.values()) or 1),
                "allocated_bytes": max(0, sizes[name]),
            }
            for name in slowest
        ],
        "memory": {
            "weights": 4 * cost.params,
            "gradients": 4 * cost.params,
            "optimizer": (BYTES_PER_PARAMETER - 8) * cost.params,
            "activations": peak - BYTES_PER_PARAMETER * cost.params,
        },
        "trace": str(trace),
    }
