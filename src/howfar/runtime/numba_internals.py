"""Every use of Numba's private API. `tests/runtime/test_numba_internals.py` fails if that API changes."""

import contextlib
import functools
import gc
from collections.abc import Callable
from types import FunctionType
from typing import Any

from llvmlite import binding, ir
from numba.core import caching, codegen, compiler, extending, registry, serialize
from numba.core.runtime import rtsys

StoreFactory = Callable[[str, FunctionType], Any]
"""Maps a cache directory and a function to an object with `load(key)` and `save(key, compiled)`."""


def serialize_compiled(compiled: Any) -> bytes:
    """Pickle the result of a compilation."""
    return serialize.dumps(compiled)


class _KernelCache(caching.FunctionCache):
    def __init__(self, function: FunctionType, create_store: StoreFactory) -> None:
        super().__init__(function)
        self._cache_file = create_store(self.cache_path, function)

    def _index_key(self, signature: Any, codegen: Any) -> str:
        return f"{signature} {codegen.magic_tuple()}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base method first imports everything that a compilation could need, which takes 0.3 s.
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # A full disk only costs a recompilation in the next process.
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)


class _InlineLibrary(codegen.JITCodeLibrary):
    """LLVM code that is only ever linked into a kernel, so it needs no machine code of its own."""

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        # Numba stores a pointer in each environment variable, so those still need an address.
        names = [each.name for each in self._final_module.global_variables if "NumbaEnv" in each.name]
        module = self._codegen._create_empty_module(self.name)
        for name in names:
            variable = ir.GlobalVariable(module, ir.IntType(8).as_pointer(), name)
            variable.linkage, variable.initializer = "common", variable.value_type(None)
        self._codegen._add_module(binding.parse_assembly(str(module)))
        self._finalized = True


class InlineCompiler(compiler.Compiler):
    """The pipeline of a function that only kernels call."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _InlineLibrary(self.state.targetctx.codegen(), "inline")


class _CallableIntrinsic(extending._Intrinsic):
    fallback: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        return self.fallback(*arguments)


def install_fallback(intrinsic: Any, fallback: Callable[..., Any]) -> Any:
    """Make a call of `intrinsic` from Python run `fallback` instead of raising, and return `intrinsic`."""
    intrinsic.__class__, intrinsic.fallback = _CallableIntrinsic, fallback
    return intrinsic


class _BuiltinAlias(functools.partial):
    builtin: Callable[..., Any]

    @property
    def _numba_type_(self) -> Any:
        return registry.cpu_target.typing_context.resolve_value_type(self.builtin)


def alias_in_kernels(builtin: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make kernels call `builtin` in place of the decorated function. It compiles nothing itself."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        alias = _BuiltinAlias(function)
        alias.builtin, alias.__doc__ = builtin, function.__doc__
        return alias

    return decorate


def get_signature(dispatcher: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the Numba types of `arguments`."""
    return tuple(map(dispatcher.typeof_pyval, arguments))


def get_cache_entry(dispatcher: Any, signature: tuple[Any, ...]) -> tuple[Any, str] | None:
    """Return the store of `dispatcher` and the key of its compilation for `signature`; None if uncached."""
    cache = dispatcher._cache
    if not isinstance(cache, _KernelCache):
        return None
    return cache._cache_file, cache._index_key(signature, dispatcher.targetctx.codegen())


def install_miss_handler(dispatcher: Any, handle_miss: Callable[[Any, tuple[Any, ...]], Any]) -> None:
    """Call `handle_miss(dispatcher, arguments)` when no loaded compilation matches a call.

    It returns the function to call in place of compiling or loading one, or None.
    """
    compile_for_arguments = dispatcher._compile_for_args

    def select_function(*arguments: Any) -> Any:
        if function := handle_miss(dispatcher, arguments):
            return function
        # The compiler allocates many objects, and each collection would traverse those of the whole process.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return compile_for_arguments(*arguments)
        finally:
            if was_collecting:
                gc.enable()

    dispatcher._compile_for_args = select_function


def install_cache(dispatcher: Any, create_store: StoreFactory) -> None:
    """Cache the compilations of `dispatcher` in a custom store, if any cache directory is writable."""
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _KernelCache(dispatcher.py_func, create_store)
