"""`model.loss.loss_and_gradient` as one GPU kernel, which reads the logits from memory once."""

import torch
import triton
import triton.language as tl
from torch import Tensor

LARGEST_BLOCK = 8192


@triton.jit  # type: ignore[untyped-decorator]
def _kernel(
    logits: tl.tensor,
    targets: tl.tensor,
    losses: tl.tensor,
    size: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """One program per row. Its second sweep finds the row in the cache."""
    index = tl.program_id(0).to(tl.int64)
    row, target = logits + index * size, tl.load(targets + index)
    peak, total, chosen = -float("inf"), 0.0, tl.load(row + target).to(tl.float32)
    for start in range(0, size, block):
        columns = start + tl.arange(0, block)
        x = tl.load(row + columns, columns < size, -float("inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(x))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(x - higher))
        peak = higher
    log_total = peak + tl.log(total)
    tl.store(losses + index, log_total - chosen)
    tl.debug_barrier()  # every thread has read the target's logit before one overwrites it
    for start in range(0, size, block):
        columns = start + tl.arange(0, block)
        x = tl.load(row + columns, columns < size).to(tl.float32)
        gradient = tl.exp(x - log_total) - (columns == target).to(tl.float32)
        tl.store(row + columns, gradient, columns < size)


def loss_and_gradient(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    rows, size = logits.shape
    losses = logits.new_empty(rows, dtype=torch.float32)
    block = min(LARGEST_BLOCK, triton.next_power_of_2(size))
    _kernel[(rows,)](logits, targets, losses, size, block, num_warps=max(1, block // 1024))
    return losses, logits
