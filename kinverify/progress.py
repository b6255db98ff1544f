"""Progress on standard error: bars on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

SECONDS_BETWEEN_LINES = 10

_console = Console(stderr=True)
_bars = Progress(
    "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(),
    console=_console, transient=True, redirect_stdout=False,
)  # fmt: skip


def say(message: str) -> None:
    _console.print(message, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def counter(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each unit of work. Counters nest."""
    task, done, last_line = _bars.add_task(escape(description), total=total), 0, time.monotonic()

    def advance() -> None:
        nonlocal done, last_line
        done += 1
        _bars.advance(task)
        if total and not _console.is_terminal and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            say(f"{description}: {done} of {total}")
            last_line = time.monotonic()

    if _console.is_terminal:
        _bars.start()
    try:
        yield advance
    finally:
        _bars.remove_task(task)
        if _console.is_terminal and not _bars.tasks:
            _bars.stop()


def track[Item](items: Sequence[Item], description: str) -> Iterator[Item]:
    with counter(description, len(items)) as advance:
        for item in items:
            yield item
            advance()
