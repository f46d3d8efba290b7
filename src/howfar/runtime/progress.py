"""A progress bar for long computations, shown only if standard error is a terminal."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

_DISPLAY_DELAY_SECONDS = 1.0
# A terminal supports one live display, so nested and concurrent computations show no bar.
_display_lock = threading.Lock()


@contextlib.contextmanager
def track_progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a thread-safe `advance(amount)`. The bar appears after one second."""
    if not (sys.stderr and sys.stderr.isatty() and _display_lock.acquire(blocking=False)):
        yield lambda amount: None
        return
    start_time, completed, state_lock = time.monotonic(), 0.0, threading.Lock()
    bar: Any = None
    is_finished = False

    def advance(amount: float) -> None:
        nonlocal bar, completed
        with state_lock:
            completed += amount
            if bar is None and not is_finished and time.monotonic() - start_time > _DISPLAY_DELAY_SECONDS:
                bar = _start_bar(description, total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=completed)

    try:
        yield advance
    finally:
        with state_lock:
            is_finished = True
            if bar is not None:
                bar.stop()
        _display_lock.release()


def _start_bar(description: str, total: float | None) -> Any:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(escape(description), total=total)
    bar.start()
    return bar
