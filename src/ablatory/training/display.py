"""Progress on standard error: a live bar on a terminal, and a line now and then elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.progress import Progress

from ablatory.console import duration, printable, progress_bar, say
from ablatory.training.log import Watcher

SECONDS_BETWEEN_LINES = 20


class RunDisplay(Watcher):
    def __init__(self, bar: Progress) -> None:
        self.bar, self.task = bar, bar.add_task("starting")
        self.last_line = time.monotonic()

    def expect(self, steps: int) -> None:
        self.bar.update(self.task, total=self.bar.tasks[0].completed + steps)

    def advance(self, steps: int, status: str | None) -> None:
        self.bar.update(self.task, advance=steps, description=status and printable(status))
        is_time = time.monotonic() > self.last_line + SECONDS_BETWEEN_LINES
        if status and is_time and self.bar.disable:
            self.last_line = time.monotonic()
            say(status)

    def note(self, message: str) -> None:
        say(message)


class StudyDisplay(RunDisplay):
    """One bar for all runs. What each run has to say is in its own log."""

    def advance(self, steps: int, status: str | None) -> None:
        task = self.bar.tasks[0]
        status = f"step {task.completed + steps:,.0f} of {task.total:,.0f}"
        if self.bar.disable and (remaining := task.time_remaining):
            status += f" | ETA {duration(remaining)}"
        super().advance(steps, status)

    def note(self, message: str) -> None:
        pass


Display = TypeVar("Display", bound=RunDisplay)


@contextmanager
def live_display(kind: type[Display]) -> Iterator[Display]:
    with progress_bar() as bar:
        yield kind(bar)
