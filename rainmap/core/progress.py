"""Progress bars on standard error. They are off unless the caller asks for them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_REDRAW_SECONDS = 0.1
_shown = ContextVar("progress_shown", default=False)


@contextmanager
def show_progress() -> Iterator[None]:
    token = _shown.set(True)
    try:
        yield
    finally:
        _shown.reset(token)


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Give a function that moves the bar on by a number of steps."""
    from rich import console, progress  # slow to import, and `--help` comes through here

    stderr = console.Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=stderr,
        disable=not (_shown.get() and total),
        redirect_stdout=False,
        auto_refresh=False,  # its thread would keep workers from being forked
    ) as bars:
        task = bars.add_task(description, total=total)
        drawn = time.monotonic()

        def advance(steps: int) -> None:
            nonlocal drawn
            bars.advance(task, steps)
            if time.monotonic() - drawn > _REDRAW_SECONDS:
                bars.refresh()
                drawn = time.monotonic()

        yield advance
