"""One training step in a process of its own, timed on request.

Allocator settings and compiler state belong to a process, so contestants cannot share one.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ablatory.config.schema import RunConfig
from ablatory.errors import AblatoryError

ROUND_SECONDS = 0.5


class Contestant:
    """`kind` is "ablatory", "plain" or "transformers"."""

    def __init__(self, kind: str, config: RunConfig, members: int = 1) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.send({"kind": kind, "config": config.model_dump(mode="json"), "members": members})
        self.receive()

    def send(self, message: Any = "time") -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def receive(self) -> float:
        assert self.process.stdout
        if not (answer := self.process.stdout.readline()):
            raise AblatoryError("A benchmark process failed. Its error is above.")
        return float(answer)

    def seconds_per_step(self) -> float:
        self.send()
        return self.receive()

    def peak_bytes(self) -> float:
        """On a GPU, the most that was reserved."""
        self.send("memory")
        return self.receive()

    def close(self) -> None:
        self.process.communicate()


def _serve(stack: ExitStack) -> None:
    import torch

    from ablatory.bench.baseline import plain_trainer
    from ablatory.runtime.compiling import cache_tag
    from ablatory.runtime.hardware import memory_in_use
    from ablatory.runtime.system import process_settings
    from ablatory.training.speed import random_batch, seconds_per_call, trial_step

    order = json.loads(input())
    config = RunConfig.model_validate(order["config"])
    step: Callable[[], object]
    if order["kind"] == "ablatory":
        stack.enter_context(process_settings(config.system))
        step = trial_step(config, order["members"])
    else:
        torch.compiler.config.cache_key_tag = cache_tag()
        update, batch = plain_trainer(order["kind"], config).step, random_batch(config)
        step = lambda: update(batch, 1e-5)  # noqa: E731
        step()
    step()
    print("0", flush=True)
    for question in map(json.loads, sys.stdin):
        if question == "memory":
            print(memory_in_use(torch.device(config.system.device)), flush=True)
        else:
            print(seconds_per_call(step, config.system.device, ROUND_SECONDS), flush=True)


if __name__ == "__main__":
    with ExitStack() as settings:
        _serve(settings)
