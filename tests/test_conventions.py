"""Conventions of the whole source tree that neither ruff nor import-linter can check."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import howfar
from howfar import testing

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "howfar"
MANUAL = "\n".join(
    page.read_text() for page in (ROOT / "docs").glob("*.md") if page.name != "architecture.md"
)
# These neither validate arguments nor fail otherwise.
NAMES_WITHOUT_ERRORS = {"get_threads", "Joint.to_dict", "Report.to_dict"}


def list_public_callables():
    """Return each public function and class, and each method that the manual mentions, by name."""
    namespaces = {"": howfar, "datasets.": howfar.datasets, "testing.": testing}
    callables = {
        prefix + name: value
        for prefix, module in namespaces.items()
        for name, value in inspect.getmembers(module, callable)
        if not name.startswith("_") and value.__module__.startswith(module.__name__)
    }
    methods = {
        f"{class_name}.{name}": method
        for class_name, value in callables.items()
        if inspect.isclass(value)
        for name, method in inspect.getmembers(value, inspect.isroutine)
        if not name.startswith("_") and f".{name}(" in MANUAL and method.__module__.startswith("howfar")
    }
    # The manual's `.select` is that of a rule; a distribution's is internal.
    return callables | {name: method for name, method in methods.items() if not name.endswith(".select")}


PUBLIC_CALLABLES = list_public_callables()


def parse_modules(directory):
    return {path: ast.parse(path.read_text()) for path in directory.rglob("*.py")}


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_public_callable_has_numpydoc_sections(name):
    value = PUBLIC_CALLABLES[name]
    docstring = inspect.getdoc(value)
    sections = dict(re.findall(r"^(\w+)\n-+\n(.*?)(?=^\w+\n-+\n|\Z)", docstring, re.MULTILINE | re.DOTALL))
    assert ">>>" in sections.get("Examples", "")
    # A result class is not constructed by users.
    if inspect.isclass(value) and "Attributes" in sections and "Parameters" not in sections:
        return
    signature = inspect.signature(value)
    for parameter in signature.parameters.keys() - {"self"}:
        assert re.search(rf"^\S[^:\n]*\b{parameter}\b|^{parameter}\b", sections["Parameters"], re.MULTILINE)
    assert "Returns" in sections or inspect.isclass(value) or signature.return_annotation in (None, "None")
    assert "Raises" in sections or name in NAMES_WITHOUT_ERRORS


def test_only_backends_and_triton_kernels_import_array_libraries():
    for path, tree in parse_modules(PACKAGE).items():
        if path.parent.name == "backends" or path.name.startswith("triton_"):
            continue
        modules = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        modules += [
            alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names
        ]
        assert {module.partition(".")[0] for module in modules}.isdisjoint(
            {"torch", "jax", "cupy", "triton"}
        ), path


def test_approx_with_tight_relative_tolerance_states_absolute_tolerance():
    # The default, abs=1e-12, would accept any two values of that magnitude.
    for path, tree in parse_modules(ROOT / "tests").items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("approx"):
                keywords = {keyword.arg: keyword.value for keyword in node.keywords}
                is_tight = "rel" in keywords and getattr(keywords["rel"], "value", 0) < 1e-5
                assert "abs" in keywords or not is_tight, f"{path}:{node.lineno}"
