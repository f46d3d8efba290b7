import gc
import os
import signal

import pytest

# JAX's tests run each compiled function once, on a few numbers.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


@pytest.fixture(scope="session", autouse=True)
def _reduce_garbage_collection():
    # Numba allocates many objects while compiling, and each collection would also traverse torch and JAX.
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(scope="session", autouse=True)
def _enable_keyboard_interrupt():
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
