"""Calls that use Polars, made safe in a forked process.

Polars deadlocks in a forked child if the parent has used it, because its thread pool is not inherited.
"""

import functools
import io
import os
import pickle
import sys
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import polars as pl

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_IMPORTING_PROCESS_ID = os.getpid()
_TIMEOUT_SECONDS = 1.0
_WORKER_SCRIPT = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as worker; worker._serve_call()"


def make_fork_safe(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a module-level function so that it runs in a new interpreter if Polars is deadlocked."""

    @functools.wraps(function)
    def call_function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if _may_be_forked() and _is_polars_deadlocked(os.getpid()):
            # Pickle finds a function by its name, which another decorator may have taken.
            outermost = getattr(sys.modules[function.__module__], function.__name__)
            return _run_in_subprocess(functools.partial(outermost, *args, **kwargs))
        return function(*args, **kwargs)

    return call_function


def _may_be_forked() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return os.getpid() != _IMPORTING_PROCESS_ID or bool(multiprocessing and multiprocessing.parent_process())


@functools.cache
def _is_polars_deadlocked(process_id: int) -> bool:
    """Test the thread pool of Polars. `process_id` is only the cache key."""
    thread = threading.Thread(target=pl.read_csv, args=[b"a\n1\n"], daemon=True)
    thread.start()
    thread.join(_TIMEOUT_SECONDS)
    return thread.is_alive()


class _PolarsPickler(pickle.Pickler):
    """Pickles Polars objects as Python lists, because their own serialization uses the thread pool."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, pl.LazyFrame):
            raise TypeError("A Polars lazy frame cannot run in a forked worker. Pass a path, or use spawn.")
        if isinstance(value, pl.DataFrame):
            return pl.DataFrame, (value.get_columns(),)
        if not isinstance(value, pl.Series):
            return NotImplemented
        # Python's temporal types have no nanoseconds, so temporal values are sent as integers.
        if value.dtype.is_temporal():
            return pl.Series.cast, (value.to_physical(), value.dtype)
        if isinstance(value.dtype, pl.BaseExtension):
            return _restore_extension, (value.ext.storage(), value.dtype)
        if isinstance(value.dtype, pl.Struct) and value.dtype.fields:
            fields = [value.struct.field(field) for field in value.struct.fields]
            return _restore_struct, (value.name, fields, value.is_null())
        return pl.Series, (value.name, value.to_list(), value.dtype)


def _restore_extension(storage: pl.Series, dtype: pl.BaseExtension) -> pl.Series:
    return storage.ext.to(dtype)


def _restore_struct(name: str, fields: list[pl.Series], is_null: pl.Series) -> pl.Series:
    return pl.select(pl.when(~is_null).then(pl.DataFrame(fields).to_struct()).alias(name)).to_series()


def _run_in_subprocess(call: Callable[[], Result]) -> Result:
    import subprocess

    request = io.BytesIO()
    _PolarsPickler(request).dump(call)
    command = [sys.executable, "-c", _WORKER_SCRIPT, *sys.path]
    process = subprocess.run(command, input=request.getvalue(), stdout=subprocess.PIPE, check=True)
    result = pickle.loads(process.stdout)
    if isinstance(result, Exception):
        raise result
    return result


def _serve_call() -> None:
    """Run the pickled call on standard input, and write its result or exception to standard output."""
    try:
        result = pickle.load(sys.stdin.buffer)()
    except Exception as error:
        result = error
    _PolarsPickler(sys.stdout.buffer).dump(result)
