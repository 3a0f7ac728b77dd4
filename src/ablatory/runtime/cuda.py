"""Filling a GPU with small models: members on concurrent streams, the step as one CUDA graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from ablatory.console import warn

WARMUP_CALLS = 2  # compilation and workspace allocation cannot be captured

Compute = Callable[[], Tensor]


@cache
def _stream(device: int, purpose: int | str) -> torch.cuda.Stream:
    """Reused, since cuBLAS keeps a workspace for every stream that it has ever seen."""
    return torch.cuda.Stream(device)


class Lane:
    """A member's own stream, and its own random numbers, which its neighbours cannot disturb."""

    def __init__(self, index: int) -> None:
        self.stream = _stream(torch.cuda.current_device(), index)
        self.generator = torch.Generator("cuda")

    @contextmanager
    def entered(self) -> Iterator[None]:
        default = torch.cuda.default_generators[self.stream.device_index]
        outer = default.graphsafe_get_state()
        default.graphsafe_set_state(self.generator)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            default.graphsafe_set_state(outer)


def side_by_side(lanes: Sequence[Lane], work: Callable[[int], Tensor]) -> list[Tensor]:
    """Queue every member's work in its lane. The current stream goes on when all is done."""
    main, results = torch.cuda.current_stream(), []
    for lane in lanes:
        lane.stream.wait_stream(main)
    try:
        for member, lane in enumerate(lanes):
            with lane.entered():
                results.append(work(member))
    finally:  # a capture cannot end, even in failure, until every stream has joined
        for lane in lanes:
            main.wait_stream(lane.stream)
    return results


def capture(compute: Compute, lanes: Sequence[Lane]) -> Compute:
    """Record the kernels that `compute` launches, without running them."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    for lane in lanes:
        graph.register_generator_state(lane.generator)
    try:
        with torch.cuda.graph(graph, stream=_stream(stream.device_index, "capture")):
            output = compute()
    except RuntimeError:
        # A failed capture leaves its own stream current, and its generators unusable.
        torch.cuda.set_stream(stream)
        default = torch.cuda.default_generators[stream.device_index]
        for generator in (default, *(lane.generator for lane in lanes)):
            generator.graphsafe_set_state(generator.clone_state())
        raise

    def replay() -> Tensor:
        graph.replay()
        return output.clone()

    return replay


class Replayer:
    """Calls `compute` a few times, then replays it from a graph with no Python in between."""

    def __init__(self, lanes: Sequence[Lane]) -> None:
        self.lanes = lanes
        self.replay: Compute | None = None
        self.calls = 0

    def __call__(self, compute: Compute) -> Tensor:
        if self.calls == WARMUP_CALLS:
            try:
                self.replay = capture(compute, self.lanes)
            except RuntimeError as error:
                cause = str(error).partition("\n")[0]
                warn(f"The step runs without a CUDA graph, which is slower: {cause}")
        self.calls += 1
        return (self.replay or compute)()
