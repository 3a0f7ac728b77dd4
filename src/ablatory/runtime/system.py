"""Applying the `system` settings, from outside, to a model and to the process."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from ablatory.config.schema import SystemConfig
from ablatory.model.context import Context
from ablatory.model.head import OutputLayer
from ablatory.model.interface import Model
from ablatory.model.kernels.choice import using
from ablatory.model.kernels.products import TunedLinear
from ablatory.model.layers import Attention
from ablatory.runtime import hardware, tuning
from ablatory.runtime.compiling import Compiled


def dtype_of(system: SystemConfig) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, system.dtype)
    return dtype


def autocast(system: SystemConfig) -> AbstractContextManager[Any]:
    if system.dtype == "float32":
        return nullcontext()
    # A cached cast would outlive a CUDA graph's capture.
    return torch.autocast(torch.device(system.device).type, dtype_of(system), cache_enabled=False)


def accelerate(model: Model, system: SystemConfig) -> list[Compiled]:
    """Blocks are compiled one by one, so all layers and group members share one compilation."""
    compiled = []
    for module in model.modules():
        if isinstance(module, Attention):
            module.fused = system.attention == "fused"
        elif type(module) is nn.Linear and system.device == "cpu" and system.dtype != "float16":
            module.__class__ = TunedLinear
    for block in model.blocks:
        if system.compile:
            compiled.append(Compiled(block.forward, system.device))
            block.forward = compiled[-1]
        if system.activation_checkpointing:
            block.forward = partial(_recomputed, block.forward)
    # Triton vouches for GPUs from Ampere on. On older ones, only the compiler has a fallback.
    device = torch.device(system.device)
    if system.compile and device.type == "cuda" and hardware.has_fast_bfloat16(device):
        from ablatory.model.kernels.triton_loss import loss_and_gradient

        for module in model.modules():
            if isinstance(module, OutputLayer):
                module.kernel = loss_and_gradient
    return compiled


def _recomputed(forward: Any, *arguments: Any, **keywords: Any) -> Any:
    """The second pass finds `context.shared` as the first did, and leaves it alone."""
    from torch.utils._pytree import tree_map
    from torch.utils.checkpoint import checkpoint

    def apart(value: Any) -> Any:
        is_context = isinstance(value, Context)
        return replace(value, shared=tree_map(lambda x: x, value.shared)) if is_context else value

    first, earlier = [arguments], [apart(each) for each in arguments]

    def run(*_: Any) -> Any:
        return forward(*(first.pop() if first else map(apart, earlier)), **keywords)

    return checkpoint(run, *arguments, use_reentrant=False)


@contextmanager
def inference(model: Model, system: SystemConfig) -> Iterator[None]:
    """Evaluation is brief and its shapes vary, so it is never compiled."""
    with torch.no_grad(), ExitStack() as stack:
        if system.compile:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.callback(model.train, model.training)
        model.eval()
        yield


@contextmanager
def process_settings(system: SystemConfig) -> Iterator[None]:
    """Apply the settings that PyTorch keeps per process, and restore the caller's afterwards."""
    hardware.usable_cores()  # noted before the thread count changes
    hardware.keep_freed_memory()
    device = torch.device(system.device)
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(int(system.threads))
        stack.enter_context(using(tuning.parse(system.kernels, system.dtype)))
        if device.type == "cuda" and device.index is not None:
            stack.enter_context(torch.cuda.device(device))
        if system.deterministic and device.type != "cpu":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            before = torch.are_deterministic_algorithms_enabled()
            stack.callback(torch.use_deterministic_algorithms, before)
            torch.use_deterministic_algorithms(True)
        yield
