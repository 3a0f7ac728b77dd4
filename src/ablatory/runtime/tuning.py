"""Which kernel of each operation is fastest on this CPU, found by timing them for a moment.

The answer is remembered for the machine, so that a command repeats exactly: kernels round
differently, and two that are about as fast could change places in a second timing.
"""

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import FileLock

from ablatory.config.schema import ModelConfig
from ablatory.errors import InputError
from ablatory.files import cache_file, write_text
from ablatory.model.interface import Model
from ablatory.model.kernels import loss, pointwise, products
from ablatory.model.kernels.attention import explicit_attention, fused_attention
from ablatory.model.kernels.choice import Kernel, Operation, using
from ablatory.runtime import hardware

LEAST_GAIN = 1.04  # a kernel must beat the simpler one before it by more than a timing's noise
HOPELESS = 1.6  # a kernel this far behind is not timed again
FEWEST_ROUNDS, MOST_ROUNDS = 3, 12
SECONDS_PER_OPERATION = 0.01
LOCK_SECONDS = 30
MOST_ROWS = 4096

# The model's own switch, `system.attention`, chooses between these two.
ATTENTION = Operation("attention", fused_attention, explicit=explicit_attention)
PRODUCTS = (
    products.product,
    products.weight_gradient,
    products.head_product,
    products.head_gradient,
)
POINTWISE = (pointwise.gelu_tanh, pointwise.squared_relu, pointwise.rms_norm)


class Work(NamedTuple):
    """A pass of a model, cut down to a size that is quick to time and ranks the kernels alike."""

    dtype: str
    threads: int
    rows: int
    width: int
    vocabulary: int
    context: int
    head_width: int

    @classmethod
    def of(cls, model: ModelConfig, dtype: str, threads: int, tokens: int) -> "Work":
        rows = 2 ** round(math.log2(min(max(tokens, 64), MOST_ROWS)))
        sizes = model.width, model.vocab_size or 1, model.context, model.head_width
        limited = map(min, sizes, (256, 4096, 512, 128))
        return cls(dtype, threads, rows, *limited)


@contextmanager
def scoring_kernels(model: Model) -> Iterator[None]:
    """For a stored model, which has no run to choose for it."""
    dtype, config = str(next(model.parameters()).dtype).removeprefix("torch."), model.config
    if model.device.type != "cpu" or dtype == "float16":
        yield
        return
    with using(fastest_kernels(Work.of(config, dtype, torch.get_num_threads(), MOST_ROWS))):
        yield


def parse(kernels: str, dtype: str = "float32") -> dict[Operation, str]:
    """The kernel of every operation, from `system.kernels`."""
    operations = {operation.name: operation for operation in PRODUCTS + POINTWISE}
    choices = dict.fromkeys(operations.values(), "plain")
    for pair in [] if kernels in ("auto", "plain") else kernels.split(","):
        name, _, kernel = pair.partition(":")
        if name not in operations or kernel not in operations[name].kernels:
            known = (f"{o.name}:{k}" for o in choices for k in o.kernels if k != "plain")
            raise InputError(
                f"system.kernels has {pair}, which is not a kernel. Set it to auto, to plain, or "
                f"to some of these with commas between them: {', '.join(known)}."
            )
        if operations[name] in _usable(dtype):  # a run may come from another kind of machine
            choices[operations[name]] = kernel
    return choices


def written(choices: Mapping[Operation, str]) -> str:
    """The value of `system.kernels` that `parse` reads."""
    pairs = [f"{o.name}:{k}" for o, k in choices.items() if k != "plain" and o is not ATTENTION]
    return ",".join(pairs) or "plain"


def _usable(dtype: str) -> tuple[Operation, ...]:
    """Without the instructions for it, oneDNN refuses bfloat16, which PyTorch then emulates."""
    has_products = products.HAS_ONEDNN_AND_MKL and (
        dtype != "bfloat16" or hardware.has_fast_bfloat16(torch.device("cpu"))
    )
    return (*PRODUCTS * has_products, *POINTWISE, ATTENTION)


@cache
def fastest_kernels(work: Work) -> dict[Operation, str]:
    """From the machine's memory of this work, or else timed now."""
    offered = {operation.name: list(operation.kernels) for operation in _usable(work.dtype)}
    file = cache_file("kernels", [hardware.cpu_identity(), torch.__version__, offered, work])
    if choices := _remembered(file, work.dtype):
        return choices
    with ExitStack() as stack:
        # Processes that start together time one after another, and the first answers for all.
        with suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(file.parent / ".lock", timeout=LOCK_SECONDS))
        if not (choices := _remembered(file, work.dtype)):
            choices = measure(work)
            with suppress(OSError):
                write_text(file, json.dumps({o.name: kernel for o, kernel in choices.items()}))
    return choices


def _remembered(file: Path, dtype: str) -> dict[Operation, str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(file.read_bytes())
        if all(stored[operation.name] in operation.kernels for operation in _usable(dtype)):
            return {operation: stored[operation.name] for operation in _usable(dtype)}
    return {}


def measure(work: Work) -> dict[Operation, str]:
    hardware.keep_freed_memory()
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        trials = _trials(work)
        return {o: _undisturbed(o, trials[o], work.threads) for o in _usable(work.dtype)}


def _undisturbed(operation: Operation, trial: Callable[[Kernel], object], threads: int) -> str:
    """Threads that wait for a busy core make timings a lottery, so then one thread is timed."""
    if threads > 1 and _has_free_cores(threads):
        with _threads(threads):
            choice = quickest(operation.kernels, trial)
        if _has_free_cores(threads):
            return choice
    with _threads(1):
        return quickest(operation.kernels, trial)


def quickest(kernels: Mapping[str, Kernel], trial: Callable[[Kernel], object]) -> str:
    """Kernels take turns, and each counts at its best: a disturbance only ever adds time."""
    best, start = dict.fromkeys(kernels, math.inf), time.perf_counter()
    for done in range(1, MOST_ROUNDS + 1):
        for name in best:
            best[name] = min(best[name], _seconds(partial(trial, kernels[name])))
        if done >= FEWEST_ROUNDS:  # the first rounds build kernels and fault memory in
            best = {name: own for name, own in best.items() if own < HOPELESS * min(best.values())}
            if done == FEWEST_ROUNDS:
                start = time.perf_counter()
            if len(best) == 1 or time.perf_counter() - start > SECONDS_PER_OPERATION:
                break
    return next(name for name in best if best[name] <= LEAST_GAIN * min(best.values()))


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@contextmanager
def _threads(count: int) -> Iterator[None]:
    hardware.usable_cores()  # noted before the thread count changes
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _has_free_cores(threads: int) -> bool:
    values, seconds = torch.zeros(2**16 * threads), []
    for count in (1, threads):
        with _threads(count):
            values.exp2()
            seconds.append(
                _seconds(lambda: [values.exp2().numel() for _ in range(1 + 40 // threads)])
            )
    return seconds[1] < seconds[0]


def _trials(work: Work) -> dict[Operation, Callable[[Kernel], object]]:
    """For each operation, what a step does with one of its kernels."""
    noise = torch.randn(4099, generator=torch.Generator().manual_seed(0))

    def tensor(*shape: int) -> torch.Tensor:
        size = math.prod(shape)
        values = noise.to(getattr(torch, work.dtype)).repeat(size // len(noise) + 1)
        return values[:size].view(shape)

    def both_ways(x: torch.Tensor, *arguments: Any) -> Callable[[Kernel], object]:
        def trial(kernel: Kernel) -> None:
            output = kernel(x.detach().requires_grad_(), *arguments)
            # Not backward(x), for which PyTorch imports SymPy.
            output.register_hook(lambda _: x)
            output.sum().backward()

        return trial

    rows, width, hidden = work.rows, work.width, 4 * work.width
    x, wide = tensor(rows, width), tensor(rows, hidden)
    up, bias, head = tensor(hidden, width), tensor(hidden), tensor(work.vocabulary, width)
    chunk = x[: loss.chunk_rows(x, head)]
    logits = tensor(len(chunk), work.vocabulary)
    sequences, heads = max(1, min(rows, 1024) // work.context), max(1, width // work.head_width)
    q = tensor(sequences, work.context, heads, work.head_width).transpose(1, 2)
    return {
        products.product: lambda kernel: (kernel(x, up, bias), kernel(wide, up.T)),
        products.weight_gradient: lambda kernel: kernel(wide, x).contiguous(),
        products.head_product: lambda kernel: (kernel(chunk, head), kernel(logits, head.T)),
        products.head_gradient: lambda kernel: kernel(logits, chunk),
        pointwise.gelu_tanh: both_ways(wide[:512]),
        pointwise.squared_relu: both_ways(wide[:1024]),
        pointwise.rms_norm: both_ways(x[:1024], bias[:width].float(), 1e-5),
        ATTENTION: both_ways(q, *[q.detach().requires_grad_()] * 2, 0.0),
    }
