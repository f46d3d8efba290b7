import contextlib
import itertools
import operator
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import howfar
from howfar.runtime.threads import limit_blas_threads, map_blocks, map_threads

P, Q = np.random.default_rng(0).dirichlet(np.ones(20), (2, 30_000))


@pytest.fixture
def set_thread_count():
    yield howfar.set_threads
    howfar.set_threads(None)


def test_map_blocks_covers_the_range_in_order(set_thread_count):
    set_thread_count(3)
    for size, ns_per_item in [(0, 1), (1, 1e9), (7, 1e9), (100_003, 50)]:
        blocks = map_blocks(lambda start, stop: list(range(start, stop)), size, ns_per_item)
        assert [item for block in blocks for item in block] == list(range(size))


def test_map_threads_calls_can_nest(set_thread_count):
    set_thread_count(2)
    assert map_threads(lambda n: sum(map_threads(abs, range(n))), range(5)) == [0, 0, 1, 3, 6]


def test_exception_cancels_remaining_items(set_thread_count):
    set_thread_count(4)
    completed = []

    def process_item(item):
        completed.append(1 / (item - 2))
        time.sleep(0.001)

    with pytest.raises(ZeroDivisionError):
        map_threads(process_item, range(5000))
    assert len(completed) < 2500


def test_keyboard_interrupt_cancels_remaining_items(set_thread_count):
    set_thread_count(2)
    completed = []

    def process_item(item):
        if item == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        completed.append(time.sleep(0.001))

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        map_threads(process_item, range(5000))
    signal.signal(signal.SIGINT, previous)
    assert len(completed) < 2500


def test_results_are_independent_of_thread_count_and_concurrent_callers(set_thread_count):
    set_thread_count(1)
    expected = howfar.js(P, Q)
    set_thread_count(5)
    with ThreadPoolExecutor(8) as callers:
        for actual in callers.map(lambda _: howfar.js(P, Q), range(16)):
            np.testing.assert_array_equal(actual, expected)


def test_default_thread_count_follows_omp_num_threads(set_thread_count, monkeypatch):
    monkeypatch.setitem(os.environ, "OMP_NUM_THREADS", "3,1")
    set_thread_count(None)
    assert howfar.get_threads() == 3
    monkeypatch.undo()
    with pytest.raises(ValueError, match="at least 1"):
        set_thread_count(0)


def test_blas_limit_is_restored_by_whichever_thread_exits_last():
    def get_blas_thread_counts():
        return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

    before = get_blas_thread_counts()
    with ThreadPoolExecutor(1) as other:
        for start, end in itertools.product(
            [operator.call, lambda step: other.submit(step).result()], repeat=2
        ):
            with contextlib.ExitStack() as stack:
                start(lambda stack=stack: stack.enter_context(limit_blas_threads()))
                assert set(get_blas_thread_counts()) <= {1}
                end(stack.close)
            assert get_blas_thread_counts() == before


def test_map_threads_completes_when_no_thread_can_be_started(set_thread_count, monkeypatch):
    def fail_to_start(thread):
        raise RuntimeError("can't start new thread")

    set_thread_count(4)
    monkeypatch.setattr(threading.Thread, "start", fail_to_start)
    assert map_threads(operator.neg, range(50)) == list(range(0, -50, -1))
