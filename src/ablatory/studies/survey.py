"""What a study needs to learn from the machine that will train it: its system and its speeds."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ablatory.config.schema import RunConfig, SystemConfig
from ablatory.model.cost import training_bytes
from ablatory.runtime import hardware
from ablatory.runtime.auto import MEMORY_SHARE, choose_by_rule, choose_kernels, keep_choices
from ablatory.runtime.devices import device_for
from ablatory.runtime.system import process_settings
from ablatory.training.speed import peak_memory, seconds_per_call, trial_step

PROCESS_BYTES = 600_000_000  # Python, torch and the allocator's slack
LARGEST_GPU_GROUP = 8
SIDE_BY_SIDE = 8
ROUNDS = 5
ROUND_SECONDS = 0.08
GPU_ROUND_SECONDS = 0.02  # its timings vary less
MOST_TIMED_PASSES = 4


@dataclass(frozen=True)
class Layout:
    system: SystemConfig  # for all variants
    micro_batches: list[int]  # what fits, per variant
    workers: int
    group: int
    hardware: str


def choose_layout(
    configs: Sequence[RunConfig], earlier: SystemConfig | None, most_workers: int, runs_each: int
) -> Layout:
    configs = _on_one_device(configs, earlier)
    if earlier:
        configs = [keep_choices(config, earlier) for config in configs]
    chosen = [choose_by_rule(config, runs=runs_each) for config in configs]
    system = chosen[0].system.replace(cuda_graph=all(c.system.cuda_graph for c in chosen))
    device, micro_batches = torch.device(system.device), [int(c.train.micro_batch) for c in chosen]
    largest = max(map(training_bytes, chosen, micro_batches))
    room = MEMORY_SHARE * hardware.total_memory(device)
    if device.type == "cpu":
        # On a CPU, lockstep saves little. Processes on one core each never wait for each other.
        cores = hardware.usable_cores()
        workers = max(1, min(cores, most_workers, int(room / (largest + PROCESS_BYTES))))
        if configs[0].system.threads == "auto":
            system = system.replace(threads=cores // workers)
        workers, group = max(1, min(workers, cores // int(system.threads))), 1
    else:
        workers = min(most_workers, torch.cuda.device_count() if system.device == "cuda" else 1)
        group = max(1, min(LARGEST_GPU_GROUP, int(room / largest)))
    # Timed once, on the first variant, so that no variant differs from another by its kernels.
    system = choose_kernels(chosen[0].replace(system=system), configs[0].system)
    return Layout(system, micro_batches, workers, group, hardware.describe(device))


def _on_one_device(configs: Sequence[RunConfig], earlier: SystemConfig | None) -> list[RunConfig]:
    """If any GPU fails its check for any variant, all of them train on the CPU."""
    kept = (keep_choices(config, earlier) if earlier else config for config in configs)
    devices = [str(device_for(c, every_gpu=True)) for c in kept if c.system.device == "auto"]
    device = min(devices, key=lambda name: name != "cpu", default="auto")
    return [
        c.replace(system=c.system.replace(device=device)) if c.system.device == "auto" else c
        for c in configs
    ]


def measure_speeds(configs: Sequence[RunConfig], rounds: int = ROUNDS) -> list[float]:
    """Each model's tokens per second, alone and uncompiled. Their timings take turns."""
    configs = [_brief(config) for config in configs]
    room = MEMORY_SHARE * hardware.total_memory(torch.device(configs[0].system.device))
    largest = max(training_bytes(config, int(config.train.micro_batch)) for config in configs)
    size = max(1, min(SIDE_BY_SIDE, int(room / largest)))
    seconds: list[float] = []
    with process_settings(configs[0].system):
        for start in range(0, len(configs), size):
            seconds += _step_seconds(configs[start : start + size], rounds)
            hardware.release_memory()
    return [config.tokens_per_step / own for config, own in zip(configs, seconds, strict=True)]


def _step_seconds(configs: Sequence[RunConfig], rounds: int) -> list[float]:
    steps, device = [trial_step(config) for config in configs], configs[0].system.device
    at_least = ROUND_SECONDS if device == "cpu" else GPU_ROUND_SECONDS
    turns = [[seconds_per_call(step, device, at_least) for step in steps] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def measure_costs(configs: Sequence[RunConfig]) -> list[dict[str, float]]:
    speeds = measure_speeds(configs)  # first, so that no variant pays for one-off allocations
    with process_settings(configs[0].system):
        peaks = [peak_memory(_brief(config)) for config in configs]
    return [
        {"tokens_per_second": speed, "peak_memory_bytes": peak}
        for speed, peak in zip(speeds, peaks, strict=True)
    ]


def _brief(config: RunConfig) -> RunConfig:
    batch = min(config.train.batch, MOST_TIMED_PASSES * int(config.train.micro_batch))
    system = config.system.replace(compile=False)
    return config.replace(system=system, train=config.train.replace(batch=batch))
