"""An operation has several kernels, which agree to rounding. The process says which ones run.

Which is fastest depends on the processor and on the shapes, so `runtime/tuning.py` times them.
Until something is chosen, every operation uses `plain`, which is PyTorch's own way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

Kernel = Callable[..., Any]
SMALL = 4096  # below this many elements, the number of calls is what costs time


class Operation:
    def __init__(self, name: str, plain: Kernel, **others: Kernel) -> None:
        self.name, self.plain = name, plain
        self.kernels = {"plain": plain, **others}
        self.chosen = plain

    def __call__(self, x: Tensor, *arguments: Any) -> Any:
        return (self.chosen if is_cpu_work(x) else self.plain)(x, *arguments)


@contextmanager
def using(choices: Mapping[Operation, str]) -> Iterator[None]:
    before = {operation: operation.chosen for operation in choices}
    try:
        for operation, name in choices.items():
            operation.chosen = operation.kernels[name]
        yield
    finally:
        for operation, kernel in before.items():
            operation.chosen = kernel


def is_cpu_work(x: Tensor) -> bool:
    """Whether `x` is large, on a CPU, and not being compiled."""
    return x.is_cpu and not torch.compiler.is_compiling() and x.numel() >= SMALL
