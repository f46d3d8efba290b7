"""An on-disk cache of compiled kernels.

Numba's own cache misses edits to a callee in another file, and two processes that race to write its
index can pair a signature with the wrong code. Here each compiled signature is one file, named by a
hash of all its dependencies and written atomically.
"""

import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numba

from howfar.runtime.numba_internals import serialize_compiled


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@functools.cache
def _read_source(module: str) -> bytes:
    return Path(sys.modules[module].__file__ or "").read_bytes()


@functools.cache
def _find_imports(module: str) -> list[str]:
    """Return the modules that `module` imports from. Only its source shows the origin of a constant."""
    names = re.findall(rb"^from ([\w.]+) import", _read_source(module), re.MULTILINE)
    # A package's attributes depend on which of its modules have been imported so far.
    values = [] if hasattr(sys.modules[module], "__path__") else list(vars(sys.modules[module]).values())
    return [*map(bytes.decode, names), *(value.__name__ for value in values if isinstance(value, ModuleType))]


def get_closure_values(function: FunctionType) -> list[Any]:
    """Return the values that `function` captures from its enclosing scopes."""
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _find_dependencies(function: FunctionType) -> set[str]:
    """Return the modules of its own package whose code or constants may be compiled into `function`."""
    package = function.__module__.partition(".")[0]
    modules: set[str] = set()
    functions: set[FunctionType] = set()

    def visit_module(module: str) -> None:
        if module.partition(".")[0] == package and module not in modules:
            modules.add(module)
            for imported in _find_imports(module):
                visit_module(imported)

    def visit_value(value: Any) -> None:
        value = getattr(value, "py_func", value)
        if isinstance(value, FunctionType) and value not in functions:
            functions.add(value)
            visit_module(value.__module__)
            for closure_value in get_closure_values(value):
                visit_value(closure_value)

    visit_value(function)
    return modules


class KernelStore:
    """The cache files of one kernel."""

    def __init__(self, directory: str, function: FunctionType) -> None:
        self._directory = Path(directory)
        self._function = function
        self._paths: dict[str, Path] = {}
        name = f"{function.__module__}.{function.__qualname__} {sys.version} {numba.__version__}"
        self._kernel_prefix = f"{function.__name__}-{_compute_digest(name.encode())}"

    @functools.cached_property
    def _version_prefix(self) -> str:
        sources = b"".join(map(_read_source, sorted(_find_dependencies(self._function))))
        return f"{self._kernel_prefix}-{_compute_digest(sources)}"

    def _get_path(self, key: str) -> Path:
        # An interpreted kernel looks for its compilation at every call.
        if key not in self._paths:
            self._paths[key] = self._directory / f"{self._version_prefix}-{_compute_digest(key.encode())}.nbc"
        return self._paths[key]

    def contains_key(self, key: str) -> bool:
        return self._get_path(key).exists()

    def record_first_use(self) -> bool:
        """Return whether no process has called this method yet for this version of the kernel."""
        try:
            self._get_path("first use").touch(exist_ok=False)
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True

    def load(self, key: str) -> Any:
        """Return the compilation stored under `key`, or None."""
        try:
            return pickle.loads(self._get_path(key).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None

    def save(self, key: str, compiled: Any) -> None:
        """Store a compilation under `key`, and delete those of other versions of the source."""
        temporary_path = self._directory / f"{uuid.uuid4().hex}.partial"
        try:
            temporary_path.write_bytes(serialize_compiled(compiled))
            os.replace(temporary_path, self._get_path(key))
        finally:
            temporary_path.unlink(missing_ok=True)
        for path in self._directory.glob(f"{self._kernel_prefix}-*.nbc"):
            if not path.name.startswith(self._version_prefix):
                path.unlink(missing_ok=True)
