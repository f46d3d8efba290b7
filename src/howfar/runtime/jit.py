"""Decorators for compiled code. With `NUMBA_DISABLE_JIT=1` the same code runs in the interpreter."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numba.extending
import numpy as np

from howfar.runtime.kernel_cache import KernelStore, get_closure_values
from howfar.runtime.numba_internals import (
    InlineCompiler,
    install_cache,
    install_fallback,
    install_miss_handler,
)

JIT_DISABLED = bool(numba.config.DISABLE_JIT)

miss_handlers: list[Callable[[Any, tuple[Any, ...]], Any]] = []
"""The last one may supply a function to run in place of a kernel that is not loaded."""


def _handle_miss(dispatcher: Any, arguments: tuple[Any, ...]) -> Any:
    # A slice, since another thread may remove its handler.
    return next((handler(dispatcher, arguments) for handler in miss_handlers[-1:]), None)


def get_compile_options(reorder: bool) -> dict[str, Any]:
    """Return the options that every compiled function shares."""
    # The other fast-math flags break isnan and inf.
    fastmath = {"reassoc", "contract"} if reorder else False
    return {"fastmath": fastmath, "error_model": "numpy", "no_cfunc_wrapper": True}


def get_inline_options(reorder: bool) -> dict[str, Any]:
    """Return the options of a function that kernels inline."""
    return {"forceinline": True, "pipeline_class": InlineCompiler, **get_compile_options(reorder)}


def _format_closure_value(value: Any) -> str:
    value = getattr(value, "py_func", value)
    return f"{value.__module__}.{value.__qualname__}" if callable(value) else repr(value)


def _add_closure_to_name(function: Any) -> None:
    # Functions from one factory would otherwise share a cache entry and a symbol.
    if function.__closure__:
        function.__qualname__ += f"[{','.join(map(_format_closure_value, get_closure_values(function)))}]"


def _map_scalars(convert: Callable[[Any], Any], value: Any) -> Any:
    return tuple(_map_scalars(convert, item) for item in value) if type(value) is tuple else convert(value)


def create_interpreted_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give `function` a kernel's semantics: IEEE 754 arithmetic inside, Python scalars as results."""

    @functools.wraps(function)
    def run_kernel(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            result = function(*_map_scalars(lambda x: np.float64(x) if type(x) is float else x, arguments))
        return _map_scalars(lambda x: x.item() if isinstance(x, np.generic) else x, result)

    return run_kernel


def kernel(function: Callable[..., Any] | None = None, *, reorder: bool = False) -> Any:
    """Compile a function on first use, cache it on disk, and release the GIL while it runs.

    `reorder=True` lets the compiler reassociate sums, which a reduction needs in order to vectorize.
    It must stay off for compensated arithmetic.
    """

    def decorate(function: Any) -> Any:
        if JIT_DISABLED:
            return create_interpreted_kernel(function)
        _add_closure_to_name(function)
        dispatcher = numba.njit(nogil=True, **get_compile_options(reorder))(function)
        install_cache(dispatcher, KernelStore)
        install_miss_handler(dispatcher, _handle_miss)
        return dispatcher

    return decorate(function) if function else decorate


def jitable(function: Callable[..., Any] | None = None, *, reorder: bool = False) -> Any:
    """Mark a function that kernels inline and that Python can also call, on floats or on arrays.

    Its arithmetic keeps its own `reorder` setting, regardless of the calling kernel's.
    """

    def decorate(function: Any) -> Any:
        _add_closure_to_name(function)
        return numba.extending.register_jitable(**get_inline_options(reorder))(function)

    return decorate(function) if function else decorate


def intrinsic(fallback: Callable[..., Any], prefer_literal: bool = False) -> Callable[[Any], Any]:
    """Define a Numba intrinsic. `fallback` is its Python equivalent, for interpreted kernels."""
    if JIT_DISABLED:
        return lambda definition: fallback
    define = numba.extending.intrinsic(prefer_literal=prefer_literal)
    return lambda definition: install_fallback(define(definition), fallback)
