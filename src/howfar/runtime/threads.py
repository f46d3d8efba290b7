"""One thread pool for all kernels.

Numba's `parallel=True` is not used: it aborts in forked children and with concurrent callers.
"""

import contextlib
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

ThreadTeam = Callable[[Callable[[], None], int], bool]
"""`team(job, max_count)` runs `job` on each of its threads, or returns False if it has over `max_count`."""
_active_team: ContextVar[ThreadTeam | None] = ContextVar("active_team", default=None)

# Below this much work, waking a thread costs more than it saves.
_PARALLEL_THRESHOLD_NS = 400_000
# KeyboardInterrupt is handled between blocks.
_MAX_BLOCK_NS = 50_000_000
_BLOCKS_PER_THREAD = 4


def _get_default_thread_count() -> int:
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if setting.isdecimal() and int(setting) > 0:
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_thread_count = _get_default_thread_count()


@functools.cache
def _get_pool() -> Executor:
    # This import raises RuntimeError once the main thread has exited.
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(_thread_count - 1, 1), thread_name_prefix="howfar")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def get_threads() -> int:
    """Return the maximum number of threads that one call uses.

    Returns
    -------
    int
        The count given to `set_threads`; by default `OMP_NUM_THREADS`, or else the number of cores.

    Examples
    --------
    >>> import howfar
    >>> howfar.get_threads() >= 1
    True
    """
    return _thread_count


def set_threads(count: int | None) -> None:
    """Set the maximum number of threads that howfar's kernels use. Results do not depend on it.

    Parameters
    ----------
    count : int or None
        At least 1. None restores the default: `OMP_NUM_THREADS`, or else the number of cores.

    Raises
    ------
    ValueError
        If `count` is neither a positive integer nor None.

    Examples
    --------
    >>> import howfar
    >>> howfar.set_threads(1)
    >>> howfar.get_threads()
    1
    >>> howfar.set_threads(None)
    """
    global _thread_count
    if count is not None and (not hasattr(count, "__index__") or count < 1):
        raise ValueError(f"count must be an integer of at least 1, or None; got {count!r}.")
    _thread_count = _get_default_thread_count() if count is None else int(count)
    _get_pool.cache_clear()


def _run_worker(future: Future[Any], jobs: list[Callable[[], None]]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result([job() for job in jobs])
        except BaseException as error:
            future.set_exception(error)


def map_threads(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `[task(item) for item in items]`, computed by the calling thread and the pool.

    The caller works too, so calls may nest. After an exception or KeyboardInterrupt every thread
    stops once its current item is complete.
    """
    if _thread_count == 1 or len(items) < 2:
        return [task(item) for item in items]
    results: list[Any] = [None] * len(items)
    pending_indices = iter(range(len(items)))
    lock = threading.Lock()
    is_stopped = False

    def process_items() -> None:
        nonlocal is_stopped
        try:
            while not is_stopped:
                with lock:
                    index = next(pending_indices, None)
                if index is None:
                    return
                results[index] = task(items[index])
        finally:
            is_stopped = True

    if (team := _active_team.get()) and team(process_items, min(_thread_count, len(items))):
        return results
    # A cancelled worker stays in the queue of a busy pool, and must not keep the task's arrays alive.
    jobs = [process_items]
    # These exist before submission because `submit` can enqueue a job and still raise.
    futures: list[Future[Any]] = [Future() for _ in range(min(_thread_count, len(items)) - 1)]
    try:
        # At interpreter shutdown, or at the system's thread limit, the caller processes all items.
        with contextlib.suppress(RuntimeError):
            for future in futures:
                _get_pool().submit(_run_worker, future, jobs)
        process_items()
    finally:
        started_futures = [future for future in futures if not future.cancel()]
        jobs.clear()
    for future in started_futures:
        future.result()
    return results


def call_with_team(team: ThreadTeam, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function`, whose `map_threads` then prefers the threads of another library to the pool."""
    token = _active_team.set(team)
    try:
        return function(*arguments)
    finally:
        _active_team.reset(token)


def map_blocks(task: Callable[[int, int], Result], size: int, ns_per_item: float) -> list[Result]:
    """Return `task(start, stop)` for consecutive blocks of `range(size)`, in parallel if that is faster.

    The block boundaries depend on the thread count, so no result may depend on them.
    """
    total_ns = size * ns_per_item
    if total_ns < _PARALLEL_THRESHOLD_NS:
        return [task(0, size)]
    block_count = min(_thread_count * _BLOCKS_PER_THREAD, int(2 * total_ns / _PARALLEL_THRESHOLD_NS))
    block_size = -(-size // max(block_count, int(total_ns / _MAX_BLOCK_NS)))
    return map_threads(lambda start: task(start, min(start + block_size, size)), range(0, size, block_size))


_blas_lock = threading.Lock()
_blas_user_count = 0
_saved_blas_state: tuple[Any, list[int]]


@functools.cache
def _find_blas_libraries(is_scipy_loaded: bool) -> Any:
    """Return the loaded BLAS libraries. SciPy bundles its own, so loading it invalidates the cache."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _set_blas_threads(blas: Any, counts: Iterable[int]) -> None:
    for library, count in zip(blas.lib_controllers, counts, strict=False):
        library.set_num_threads(count)
    # threadpoolctl ignores all other threads until this one exits a `with`, and another may finish last.
    with blas.limit(limits=None):
        pass


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run each matrix product on its calling thread, so that the pool can parallelize across products."""
    global _blas_user_count, _saved_blas_state
    with _blas_lock:
        if _blas_user_count == 0:
            blas = _find_blas_libraries("scipy.linalg" in sys.modules)
            _saved_blas_state = blas, [library.num_threads for library in blas.lib_controllers]
            _set_blas_threads(blas, itertools.repeat(1))
        _blas_user_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_user_count -= 1
            if _blas_user_count == 0:
                _set_blas_threads(*_saved_blas_state)
