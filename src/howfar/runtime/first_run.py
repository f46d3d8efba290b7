"""Shortens a call whose kernels are not in the cache, without slowing one whose kernels are.

A kernel with little work runs as Python, while other processes compile those that the call will need later,
and then those that it has interpreted. The cache counts the processes in which interpreting cost more than
loading would have. After two, the next one compiles what remains, as does a second call in one process.
"""

import contextlib
import functools
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from howfar.runtime.jit import create_interpreted_kernel, miss_handlers
from howfar.runtime.numba_internals import get_cache_entry, get_signature
from howfar.runtime.threads import get_threads

# In microseconds: for one call of a kernel, and for all its calls. The second is about the time of starting
# the compiler and of one compilation.
_MAX_CALL_COST, _MAX_KERNEL_COST = 200_000, 700_000
# Below these costs, of one kernel and of all, interpreting is no slower than loading from the cache.
_NEGLIGIBLE_KERNEL_COST, _NEGLIGIBLE_TOTAL_COST = 8000, 200_000
_DISPATCH_COST = 30
_MAX_COSTLY_RUN_COUNT = 2
_COSTLY_RUN_KEY = "costly run count"
_MAX_WORKER_COUNT = 3

_previously_interpreted: set[str] = set()


class KernelPlan(NamedTuple):
    """How to run the kernels of one public function. A kernel's name is "module:function"."""

    interpreter_costs: Mapping[str, Callable[..., float]]
    """Maps a kernel's arguments to the microseconds that its Python takes, without the kernels it calls.

    Only a kernel whose Python gives the same bits as its compilation may be listed.
    """
    signatures: Mapping[str, str]
    """The kernels that workers compile, in order, in the notation of `precompile.parse_signature`."""
    first_kernel: str | None = None
    """The workers start if this kernel, or one of `interpreter_costs`, is not in the cache."""


@dataclass
class _Usage:
    """The cost of one kernel in the interpreter."""

    store: Any
    costly_run_count: int
    """Among earlier processes."""
    cost: float = 0.0

    def can_afford(self, call_cost: float) -> bool:
        max_cost = min(_MAX_CALL_COST, _MAX_KERNEL_COST - self.cost)
        return self.costly_run_count < _MAX_COSTLY_RUN_COUNT and call_cost <= max_cost


def _describe_argument(value: Any) -> Any:
    """Return a key that determines the Numba type of an array or a scalar, and is far cheaper to compute."""
    return (value.dtype, value.ndim, value.flags.num) if isinstance(value, np.ndarray) else type(value)


def _locate_call(dispatcher: Any, arguments: tuple[Any, ...]) -> tuple[Any, Any, str]:
    """Return the signature of a call, its store (None if there is no cache) and its key."""
    signature = get_signature(dispatcher, arguments)
    store, key = get_cache_entry(dispatcher, signature) or (None, "")
    return signature, store, key


class _FirstRun:
    """The state of one call."""

    def __init__(self, plan: KernelPlan) -> None:
        self._plan = plan
        self._lock, self._interpreter_lock = threading.Lock(), threading.RLock()
        self._usages: dict[str, _Usage] = {}
        self._uncached_entries: dict[tuple[Any, ...], tuple[Any, Any, str]] = {}
        """The signature, the store and the key of each kind of call that was not in the cache."""
        self._workers: list[subprocess.Popen[bytes]] | None = None
        self._requests: dict[tuple[str, Any], bool] = {}
        """Whether each interpreted (kernel, signature) has been sent to a worker."""

    @property
    def _is_costly(self) -> bool:
        usages = self._usages.values()
        return (
            any(one.costly_run_count for one in usages)
            or sum(one.cost for one in usages) > _NEGLIGIBLE_TOTAL_COST
        )

    def handle_miss(self, dispatcher: Any, arguments: tuple[Any, ...]) -> Callable[..., Any] | None:
        """Return the interpreted kernel, or None to load or compile it."""
        function = dispatcher.py_func
        name = f"{function.__module__}:{function.__qualname__}"
        compute_cost = self._plan.interpreter_costs.get(name)
        if compute_cost is None and name != self._plan.first_kernel:
            return None
        call_kind = name, *map(_describe_argument, arguments)
        signature, store, key = self._uncached_entries.get(call_kind) or _locate_call(dispatcher, arguments)
        if store and (self._workers or call_kind not in self._uncached_entries) and store.contains_key(key):
            return None
        self._uncached_entries[call_kind] = signature, store, key
        with self._lock:
            is_first_use = False
            if name not in self._usages:
                self._usages[name] = _Usage(store, (store and store.load(_COSTLY_RUN_KEY)) or 0)
                is_first_use = store is not None and store.record_first_use()
            usage, is_cheap = self._usages[name], False
            if compute_cost and name not in _previously_interpreted:
                cost = float(compute_cost(*arguments)) + _DISPATCH_COST
                is_cheap = usage.can_afford(cost)
                usage.cost += cost * is_cheap
            # A call with little work for the interpreter ends before a worker has compiled anything.
            if store and self._workers is None and (is_first_use or not is_cheap or self._is_costly):
                self._workers = _start_workers(self._plan.signatures)
            if is_cheap and usage.cost > _NEGLIGIBLE_KERNEL_COST:
                self._requests.setdefault((name, signature), False)
            self._send_requests()
        return functools.partial(self._interpret_kernel, function) if is_cheap else None

    def _send_requests(self) -> None:
        for index, (request, is_sent) in enumerate(self._requests.items()):
            if self._workers and not is_sent:
                self._requests[request] = True
                # A worker that has failed only leaves more to later runs.
                with contextlib.suppress(OSError):
                    pickle.dump(request, self._workers[index % len(self._workers)].stdin)  # type: ignore[arg-type]

    def _interpret_kernel(self, function: Callable[..., Any], *arguments: Any) -> Any:
        # Threads that alternate at every short NumPy call are slower together than one alone.
        with self._interpreter_lock:
            return create_interpreted_kernel(function)(*arguments)

    def finish_call(self) -> None:
        """Stop the workers, and count this run for the kernels that were costly to interpret."""
        with self._lock:
            workers, self._workers = self._workers or [], []
            is_costly = self._is_costly
            usages = {name: usage for name, usage in self._usages.items() if usage.cost}
        for worker in workers:
            worker.kill()
            worker.communicate()
        _previously_interpreted.update(usages)
        for usage in usages.values():
            # A full disk only delays the compilation.
            with contextlib.suppress(OSError):
                if usage.store and is_costly and usage.cost > _NEGLIGIBLE_KERNEL_COST:
                    usage.store.save(_COSTLY_RUN_KEY, usage.costly_run_count + 1)


def _start_workers(signatures: Mapping[str, str]) -> list[subprocess.Popen[bytes]]:
    """Start a process for each spare thread, and deal `signatures` among them."""
    # In a frozen or embedding application, the executable is that application.
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return []
    worker_count, workers = min(get_threads() - 1, _MAX_WORKER_COUNT), []
    tasks = [f"{name}:{signature}" for name, signature in signatures.items()]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "OPENBLAS_NUM_THREADS": "1",
    }
    # Without workers, this process compiles each kernel when it needs it.
    with contextlib.suppress(OSError):
        for index in range(worker_count):
            command = [sys.executable, "-P", "-m", "howfar.runtime.precompile", *tasks[index::worker_count]]
            null = subprocess.DEVNULL
            workers.append(
                subprocess.Popen(
                    command, bufsize=0, stdin=subprocess.PIPE, stdout=null, stderr=null, env=environment
                )
            )
    return workers


@contextlib.contextmanager
def shorten_first_run(plan: KernelPlan) -> Iterator[None]:
    """Apply `plan` within a block or a decorated function. No worker outlives it."""
    run = _FirstRun(plan)
    miss_handlers.append(run.handle_miss)
    try:
        yield
    finally:
        miss_handlers.remove(run.handle_miss)
        run.finish_call()
