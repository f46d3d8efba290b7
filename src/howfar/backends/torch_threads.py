"""Runs kernels on torch's own OpenMP threads.

Those threads spin for milliseconds after each operation, so beside them howfar's pool finds no free core.
"""

import ctypes
import os
from collections.abc import Callable
from typing import Any

import torch

from howfar.backends.torch_internals import find_native_function
from howfar.runtime.threads import Result, call_with_team

_ThreadFunction = ctypes.CFUNCTYPE(None, ctypes.py_object)
_call_job = _ThreadFunction(lambda job: job())
# GNU's entry point to a parallel region, which LLVM's and Intel's runtimes also export on Linux.
_run_parallel_region = find_native_function("GOMP_parallel")
# A forked child inherits the team without its threads, and would wait for them forever.
_PROCESS_ID = os.getpid()


def _run_on_team(job: Callable[[], None], max_count: int) -> bool:
    # A team smaller than torch's would make the runtime end the other threads.
    thread_count = torch.get_num_threads()
    if _run_parallel_region is None or not 1 < thread_count <= max_count or os.getpid() != _PROCESS_ID:
        return False
    errors: list[BaseException] = []

    def run_job() -> None:
        try:
            job()
        except BaseException as error:
            errors.append(error)

    _run_parallel_region(_call_job, ctypes.py_object(run_job), thread_count, 0)
    if errors:
        raise errors[0]
    return True


def call_on_torch_threads(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function`, whose parallel work runs on torch's threads if it can occupy all of them."""
    return call_with_team(_run_on_team, function, *arguments)
