"""Worker processes that may crash or hang without harm to the caller.

`multiprocessing` needs `fork` or a `__main__` guard in the user's script, and its pools do not
survive the death of one worker. These are plain interpreters that exchange pickles over pipes.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

MAX_WORKERS = 16  # bounds memory on machines with very many cores
MAX_WORKER_BYTES = 2 * 2**30
_POLL_SECONDS = 0.5

Item = TypeVar("Item")
Result = TypeVar("Result")


class WorkerLostError(Exception):
    """The worker died or was stopped. The message says which, as a past-tense verb phrase."""


def core_count() -> int:
    usable = getattr(os, "sched_getaffinity", None)
    return min(len(usable(0)) if usable else os.cpu_count() or 1, MAX_WORKERS)


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 2
) -> Iterator[Result]:
    """Results in order, with at most `ahead` per core waiting, so that memory stays flat."""
    executor = ThreadPoolExecutor(cores := core_count())
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(executor.submit(function, item))
            if len(waiting) > ahead * cores:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


class Workers:
    """Starts a process for each thread that calls at the same time, and reuses it."""

    def __init__(self) -> None:
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._started: list[_Worker] = []
        self._closed = False
        self._lock = threading.Lock()

    def call(
        self, function: Callable[..., Result], *arguments: Any, timeout: float = float("inf")
    ) -> Result:
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            with self._lock:
                if self._closed:
                    raise WorkerLostError("was cancelled") from None
                self._started.append(worker := _Worker())
        succeeded, value = worker.call((function, arguments), timeout)
        self._idle.put(worker)
        if not succeeded:
            raise value
        result: Result = value
        return result

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
        for worker in self._started:
            worker.stop()


class _Worker:
    def __init__(self) -> None:
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "TOKENIZERS_PARALLELISM": "false",  # there is a worker per core already
            "OPENBLAS_NUM_THREADS": "1",
        }
        # -P: a "random.py" among the documents in the current folder must not be imported.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
        )
        self._replies: queue.SimpleQueue[tuple[bool, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as replies, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._replies.put(pickle.load(replies))
        self._replies.put(None)

    def call(self, request: object, timeout: float) -> tuple[bool, Any]:
        assert self._process.stdin
        with suppress(OSError, ValueError):  # if it has died, the listener says so
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
        waited, fate = 0.0, None  # counting polls leaves out the time that a laptop slept
        while fate is None:
            try:
                if reply := self._replies.get(timeout=_POLL_SECONDS):
                    return reply
                fate = "crashed"
            except queue.Empty:
                if (waited := waited + _POLL_SECONDS) >= timeout:
                    fate = f"did not finish in {timeout:.0f} s"
                elif self._memory() > MAX_WORKER_BYTES:
                    fate = f"needed over {MAX_WORKER_BYTES / 2**30:.0f} GB of memory"
        self.stop()
        raise WorkerLostError(fate)

    def _memory(self) -> int:
        import psutil

        with suppress(psutil.Error):
            return int(psutil.Process(self._process.pid).memory_info().rss)
        return 0

    def stop(self) -> None:
        assert self._process.stdin
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()


def serve() -> None:
    """The worker's side: answer calls until the caller goes away."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the caller to handle
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not end up among the replies
    # On Windows, loading a library hangs while another thread waits on standard input itself.
    incoming = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(incoming))
        finally:
            os._exit(0)  # also in mid-call, if the caller was killed

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, arguments = requests.get()
        try:
            reply = True, function(*arguments)
        except Exception as error:
            reply = False, error
        pickle.dump(reply, replies)
        replies.flush()
