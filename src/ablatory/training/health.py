"""A run's health: how large its activations, updates and attention logits are, block by block."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from ablatory.model.interface import Model


def typical_size(x: Tensor) -> float:
    """The root of the mean square."""
    return float(x.float().square().mean().sqrt())


@contextmanager
def block_outputs(model: Model) -> Iterator[list[float]]:
    """The typical size of each block's output, in the order in which they run."""
    sizes: list[float] = []

    def note(block: nn.Module, inputs: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple | list) else output
        if isinstance(first, Tensor):
            sizes.append(typical_size(first))

    with ExitStack() as stack:
        for block in model.blocks:
            stack.enter_context(block.register_forward_hook(note))
        yield sizes
