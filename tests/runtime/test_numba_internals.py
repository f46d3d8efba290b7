"""These fail when Numba changes the private API that `runtime/numba_internals.py` calls."""

import gc
import importlib
import inspect
import operator

import numba
import pytest

from howfar.runtime.jit import jitable, kernel
from howfar.runtime.numba_internals import install_cache, serialize_compiled

ADVICE = f"Numba {numba.__version__} changed its private API; update runtime/numba_internals.py."


@pytest.mark.parametrize(
    ("module", "name", "parameter_count"),
    [
        ("numba.core.caching", "FunctionCache._index_key", 3),
        ("numba.core.caching", "FunctionCache._load_overload", 3),
        ("numba.core.caching", "FunctionCache.load_overload", 3),
        ("numba.core.caching", "FunctionCache.save_overload", 3),
        ("numba.core.codegen", "JITCodeLibrary._finalize_dynamic_globals", 1),
        ("numba.core.codegen", "JITCodeLibrary._finalize_final_module", 1),
        ("numba.core.codegen", "JITCPUCodegen._add_module", 2),
        ("numba.core.codegen", "JITCPUCodegen._create_empty_module", 2),
        ("numba.core.dispatcher", "Dispatcher._compile_for_args", 3),
        ("numba.core.extending", "_Intrinsic.__call__", 3),
        ("numba.core.runtime", "rtsys.initialize", 1),
        ("numba.core.serialize", "dumps", 1),
    ],
)
def test_private_numba_function_keeps_its_signature(module, name, parameter_count):
    try:
        function = operator.attrgetter(name)(importlib.import_module(module))
    except (ImportError, AttributeError):
        pytest.fail(f"{module}.{name} is missing. {ADVICE}")
    assert len(inspect.signature(function).parameters) == parameter_count, ADVICE


class MemoryStore(dict):
    load, save = dict.get, dict.__setitem__


def increment(x):
    return x + 1


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="Nothing is compiled.")
def test_dispatcher_saves_to_and_loads_from_the_installed_store():
    store = MemoryStore()
    dispatchers = [numba.njit(increment) for _ in range(2)]
    for dispatcher in dispatchers:
        install_cache(dispatcher, lambda directory, function: store)
        assert dispatcher(1) == 2
    assert len(store) == 1, ADVICE
    assert all(map(serialize_compiled, store.values())), ADVICE
    assert [len(dispatcher.stats.cache_hits) for dispatcher in dispatchers] == [0, 1], ADVICE


@jitable
def require_positive(x):
    if x <= 0:
        raise ValueError("x must be positive; got", x)
    return x


def test_inlined_function_without_machine_code_returns_and_raises():
    compiled = kernel(lambda x: require_positive(x) + 1)
    assert compiled(2) == 3, ADVICE
    with pytest.raises(ValueError, match="must be positive"):
        compiled(0)
    assert gc.isenabled()
