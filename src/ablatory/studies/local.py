"""Running jobs on this machine: in this process, or in one worker per core or GPU."""

import json
import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any

from ablatory.errors import AblatoryError
from ablatory.studies.jobs import Job, Result, Supply, run_job
from ablatory.training.log import Watcher


class _Worker:
    """A plain subprocess: `multiprocessing` would need fork, or a guard in the user's script."""

    def __init__(self, index: int, job: Job, inbox: SimpleQueue[Any]) -> None:
        system = job[0].config.system
        environment = {**os.environ, "OMP_NUM_THREADS": str(system.threads)}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))  # for `package:Class`
        if system.device == "cuda":
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            gpus = visible.split(",") if visible else _all_gpus()
            environment["CUDA_VISIBLE_DEVICES"] = gpus[index % len(gpus)]
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ablatory.studies.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
        )
        Thread(target=self._relay, args=(inbox,), daemon=True).start()

    def _relay(self, inbox: SimpleQueue[Any]) -> None:
        assert self.process.stdout
        with self.process.stdout as reports:
            for line in reports:
                inbox.put((self, *json.loads(line)))
        status = self.process.wait()
        inbox.put((self, "failed", f"A training process ended with status {status}."))

    def send(self, job: Job) -> None:
        assert self.process.stdin
        with suppress(OSError):  # its end is reported through the inbox
            self.process.stdin.write(json.dumps([run.to_json() for run in job]).encode() + b"\n")
            self.process.stdin.flush()

    def dismiss(self) -> None:
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.close()


def _all_gpus() -> list[str]:
    import torch

    return [str(index) for index in range(torch.cuda.device_count())]


class LocalExecutor:
    """Workers last for the whole study, so each imports and compiles once."""

    def __init__(self, most_workers: int) -> None:
        self.most_workers = most_workers
        self.workers: list[_Worker] = []
        self.inbox: SimpleQueue[tuple[_Worker, str, Any]] = SimpleQueue()

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)

    def run(self, supply: Supply, workers: int, stop: Event, watcher: Watcher) -> None:
        """A worker that falls idle asks for more at once, and does not wait for the others."""
        while workers == 1 and (jobs := supply(())):
            for job in jobs:
                run_job(job, stop, watcher)
        waiting, busy = deque[Job](), dict[_Worker, Job]()
        while workers > 1:
            waiting = waiting or deque(supply({run.path for job in busy.values() for run in job}))
            while waiting and len(busy) < workers:
                if len(busy) == len(self.workers):
                    self.workers.append(_Worker(len(self.workers), waiting[0], self.inbox))
                worker = next(worker for worker in self.workers if worker not in busy)
                worker.send(busy.setdefault(worker, waiting.popleft()))
            if not busy:
                return
            del busy[self._next_idle(stop, watcher)]

    def _next_idle(self, stop: Event, watcher: Watcher) -> _Worker:
        while not stop.is_set():
            with suppress(Empty):
                worker, kind, value = self.inbox.get(timeout=0.2)
                if kind == "advance":
                    watcher.advance(value, None)
                elif kind == "done":
                    return worker
                elif kind == "failed" and not stop.is_set():
                    raise AblatoryError(f"{value} Run the command again to continue.")
                else:
                    stop.set()
        raise KeyboardInterrupt

    def close(self) -> None:
        """Busy workers save their runs first."""
        for worker in self.workers:
            worker.dismiss()
        for worker in self.workers:
            worker.process.wait()
