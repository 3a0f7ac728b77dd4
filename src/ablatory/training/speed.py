"""Timing a configuration's step on random tokens, away from any run."""

import math
import time
from collections.abc import Callable

import torch
from torch import Tensor

from ablatory.config.schema import RunConfig
from ablatory.console import warn
from ablatory.model.build import build_model
from ablatory.model.cost import BYTES_PER_PARAMETER, cost_of
from ablatory.runtime import hardware
from ablatory.runtime.cuda import WARMUP_CALLS
from ablatory.training.step import GroupStep, Learner


def random_batch(config: RunConfig) -> Tensor:
    shape = (config.train.batch, config.model.context + 1)
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(config.model.vocab_size or 1, shape, generator=generator)
    return tokens.to(config.system.device)


def trial_step(config: RunConfig, members: int = 1) -> Callable[[], Tensor]:
    """The real step of a new group, warmed up. Its rate is too low to change the numbers much."""
    group_step = GroupStep([Learner(build_model(config.model, n), config) for n in range(members)])
    batches, rates = [random_batch(config)] * members, [1e-5] * members
    for _ in range(WARMUP_CALLS + 1 if config.system.cuda_graph else 1):
        group_step(0, batches, rates)
    if failures := [block.failure for block in group_step.learners[0].compiled if block.failure]:
        warn(f"Some blocks could not be compiled, and are timed as they are: {failures[0]}")
    return lambda: group_step(0, batches, rates)


def seconds_per_call(step: Callable[[], object], device: str, at_least: float) -> float:
    """The mean time of as many calls as fill `at_least` seconds."""
    hardware.synchronize(torch.device(device))
    calls, elapsed, start = 0, 0.0, time.perf_counter()
    while elapsed < at_least:
        # The host queues calls faster than a GPU runs them, so the clock alone cannot stop it.
        more = math.ceil(min(4, at_least / elapsed - 1) * calls) if calls else 1
        for _ in range(more):
            step()
        hardware.synchronize(torch.device(device))
        calls, elapsed = calls + more, time.perf_counter() - start
    return elapsed / calls


def peak_memory(config: RunConfig) -> int:
    """Bytes of tensors at a step's peak. On a CPU: the state, and what the backward pass keeps."""
    config = config.replace(system=config.system.replace(cuda_graph=False, compile=False))
    if torch.device(config.system.device).type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        trial_step(config)
        hardware.release_memory()
        return torch.cuda.max_memory_allocated() - before
    one_pass = config.replace(train=config.train.replace(batch=config.train.micro_batch))
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, torch.nn.Parameter):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        trial_step(one_pass)
    return sum(kept.values()) + cost_of(config.model).params * BYTES_PER_PARAMETER
