"""Process-wide settings for a process that runs one command and exits. The library never changes them."""

import contextlib
import ctypes
import gc
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from howfar.cli.exit_status import INTERRUPTED

_CLEANUP_TIMEOUT_SECONDS = 1.0
# The values of M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD in malloc.h, and their settings.
_MALLOC_OPTIONS = {-1: 2**27, -2: 2**26, -3: 2**25}


@contextlib.contextmanager
def configure_process() -> Iterator[None]:
    """Guarantee that SIGINT terminates the process, and minimize garbage collection."""
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.detach())
    threading.Thread(target=_exit_after_interrupt, args=[wakeup_reader], daemon=True).start()
    sys.unraisablehook = _handle_unraisable_exception
    # Numba and Polars allocate so many objects that collection takes a third of a small comparison.
    gc.set_threshold(1_000_000)
    _retain_freed_memory()
    try:
        yield
    finally:
        gc.freeze()


def _retain_freed_memory() -> None:
    """Make glibc reuse the memory of large buffers, which would otherwise cost a fault for every page."""
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, byte_count in _MALLOC_OPTIONS.items():
            set_option(option, byte_count)


def _exit_after_interrupt(wakeup_reader: socket.socket) -> None:
    """Force an exit after SIGINT: Python defers KeyboardInterrupt in native calls, then joins its threads."""
    while wakeup_reader.recv(1) != bytes([signal.SIGINT]):
        pass
    time.sleep(_CLEANUP_TIMEOUT_SECONDS)
    os._exit(INTERRUPTED)


def _handle_unraisable_exception(event: Any) -> None:
    """Exit on a KeyboardInterrupt in a callback or finalizer, which Python would print and discard."""
    if event.exc_type is KeyboardInterrupt:
        os._exit(INTERRUPTED)
    sys.__unraisablehook__(event)
