"""A training process of a local study. It reads jobs, and reports, in JSON lines."""

import json
import os
import signal
import sys
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # until there is something to save
    reports = os.dup(1)
    os.dup2(2, 1)  # whatever a user's module prints must not be taken for a report

    from ablatory.errors import AblatoryError, explain
    from ablatory.runtime.interrupts import stop_requests
    from ablatory.studies.jobs import PlannedRun, run_job
    from ablatory.training.log import Watcher

    def report(*message: Any) -> None:
        with suppress(OSError):  # the study is gone, and this process is about to follow
            os.write(reports, json.dumps(message).encode() + b"\n")

    class Reporter(Watcher):
        def advance(self, steps: int, status: str | None) -> None:
            report("advance", steps)

    jobs: SimpleQueue[Any] = SimpleQueue()
    with stop_requests() as stop:

        def listen() -> None:
            with open(0, "rb", closefd=False) as orders:
                for line in orders:
                    jobs.put(json.loads(line))
            stop.set()  # the study has ended, or was killed
            jobs.put(None)

        Thread(target=listen, daemon=True).start()
        try:
            while (job := jobs.get()) and not stop.is_set():
                run_job([PlannedRun.from_json(run) for run in job], stop, Reporter())
                report("done", None)
        except KeyboardInterrupt:
            report("interrupted", None)
        except AblatoryError as error:
            report("failed", str(error))
        except OSError as error:
            report("failed", explain(error))
    sys.stderr.flush()
    os._exit(0)  # everything is saved, and unloading torch takes half a second


if __name__ == "__main__":
    main()
