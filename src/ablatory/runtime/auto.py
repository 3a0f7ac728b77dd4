"""What `auto` means: the fastest way for this device and this amount of work."""

from typing import Any

import torch

from ablatory.config.schema import RunConfig, SystemConfig
from ablatory.console import counted
from ablatory.errors import InputError
from ablatory.model.cost import activation_bytes, cost_of, training_bytes
from ablatory.runtime import hardware, tuning
from ablatory.runtime.devices import device_for

# The work past which faster steps repay a cold compilation. What a GPU saves is memory traffic,
# so its work is counted in values of the residual stream.
COMPILE_ABOVE_CPU_FLOPS = 3e14
COMPILE_ABOVE_GPU_VALUES = 1e11
CPU_ACTIVATION_BYTES = 2**29  # larger passes are no faster
MEMORY_SHARE = 0.7  # the estimate is rough, and other programs need room


def choose_system(config: RunConfig, runs: int = 1, processes: int = 1) -> RunConfig:
    """Replace each `auto`. `runs` is how many runs will share one compilation."""
    ruled = choose_by_rule(config, runs, processes)
    return ruled.replace(system=choose_kernels(ruled, config.system))


def choose_by_rule(config: RunConfig, runs: int = 1, processes: int = 1) -> RunConfig:
    """All that needs no timing."""
    system, device = config.system, device_for(config)
    if system.compile is True and not hardware.can_compile(device):
        raise InputError(
            "system.compile=true needs a C++ compiler and Python's headers (on a GPU, also Triton "
            "and Volta or later), and they were not found. Install them, or set "
            "system.compile=auto."
        )
    if system.cuda_graph is True and (device.type != "cuda" or processes > 1):
        raise InputError("A CUDA graph needs one process on a GPU. Set system.cuda_graph=auto.")
    is_sharded = system.parallel == "fsdp" and processes > 1
    if "optim.name" in config.user_code and (system.cuda_graph is True or is_sharded):
        raise InputError(
            "Your own optimizer can be neither captured in a CUDA graph nor sharded. Leave "
            "system.cuda_graph and system.parallel out."
        )
    tokens = config.tokens_per_step * config.steps * runs / processes
    if device.type == "cpu":
        repays = tokens * cost_of(config.model).flops_per_token > COMPILE_ABOVE_CPU_FLOPS
    else:
        repays = tokens * config.model.layers * config.model.width > COMPILE_ABOVE_GPU_VALUES
    chosen: dict[str, Any] = {
        "device": str(device),
        "dtype": hardware.fastest_dtype(device),
        "compile": repays and hardware.can_compile(device),
        "attention": "explicit" if device.type == "cpu" else "fused",
        "kernels": "plain",
        "cuda_graph": device.type == "cuda"
        and processes == 1
        and not system.activation_checkpointing
        and not config.user_code.keys() - {"optim.schedule"},  # a graph would freeze its Python
        "threads": hardware.usable_cores(),
    }
    system = system.replace(**{k: v for k, v in chosen.items() if getattr(system, k) == "auto"})
    config = config.replace(system=system)
    micro_batch = _micro_batch(config, device, processes)
    return config.replace(train=config.train.replace(micro_batch=micro_batch))


def choose_kernels(config: RunConfig, asked: SystemConfig) -> SystemConfig:
    """Time the kernels that were `asked` to be `auto`, on the work that `config` will do."""
    system, choices = config.system, tuning.parse(asked.kernels)
    if system.device != "cpu" or system.dtype == "float16":
        return system.replace(kernels="plain")
    if asked.kernels == "auto" and not system.deterministic:
        tokens = int(config.train.micro_batch) * config.model.context
        work = tuning.Work.of(config.model, system.dtype, int(system.threads), tokens)
        choices = tuning.fastest_kernels(work)
        # The fused kernel has no dropout, and is not timed with one.
        if asked.attention == "auto" and not config.model.dropout:
            is_fused = choices[tuning.ATTENTION] == "plain"
            system = system.replace(attention="fused" if is_fused else "explicit")
    return system.replace(kernels=tuning.written(choices))


def keep_choices(config: RunConfig, earlier: SystemConfig) -> RunConfig:
    """Take what `auto` chose in an earlier attempt, as far as this machine allows."""
    if config.system.dtype == "auto":
        config = config.replace(system=config.system.replace(dtype=earlier.dtype))
    device = device_for(config)
    same = str(device) == earlier.device
    usable = {
        "attention": same,
        "kernels": same,
        "compile": same and hardware.can_compile(device),
        "threads": same and earlier.threads in range(hardware.usable_cores() + 1),
    }
    kept = [key for key in usable if usable[key] and getattr(config.system, key) == "auto"]
    system = config.system.replace(**{key: getattr(earlier, key) for key in kept})
    return config.replace(system=system)


def _micro_batch(config: RunConfig, device: torch.device, processes: int) -> int:
    shards = processes if config.system.parallel == "fsdp" else 1
    least, memory = training_bytes(config, 1, shards), hardware.total_memory(device)
    if least > memory:
        raise InputError(
            f"This model has {cost_of(config.model).params:,} parameters and needs about "
            f"{least / 1e9:,.1f} GB to train, and the {device} has {memory / 1e9:.1f} GB. Make it "
            "or its context smaller, set system.activation_checkpointing=true, or shard it over "
            "several devices with torchrun and system.parallel=fsdp."
        )
    own_batch = -(-config.train.batch // processes)
    if config.train.micro_batch != "auto":
        return min(config.train.micro_batch, own_batch)
    room = MEMORY_SHARE * memory - least
    if device.type == "cpu":
        room = min(room, CPU_ACTIVATION_BYTES)
    passes = -(-own_batch // max(1, int(room // activation_bytes(config))))
    return -(-own_batch // passes)


def describe_system(system: SystemConfig) -> str:
    parts = [system.device, system.dtype, f"{system.attention} attention"]
    parts.append("compiling" if system.compile else "not compiled")
    if system.cuda_graph:
        parts.append("CUDA graph")
    if system.device == "cpu":
        parts.append(f"{counted(int(system.threads), 'thread')} a process")
    return ", ".join(parts)
