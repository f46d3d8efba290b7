import os
import subprocess
import sys

import pytest

KERNELS = """
from howfar.runtime.jit import kernel
from toy.constants import STEP
from toy.formulas import double

def create_kernel(factor):
    @kernel
    def compute(x):
        return double(x) * factor + STEP
    return compute
"""
FORMULAS = """
from howfar.runtime.jit import jitable

@jitable
def double(x):
    return 2 * x
"""
PROGRAM = """
from toy.kernels import create_kernel
kernels = create_kernel(3), create_kernel(5)
print(*(kernel(1) for kernel in kernels), sum(len(kernel.stats.cache_hits) for kernel in kernels))
"""


@pytest.fixture
def package_directory(tmp_path):
    package = tmp_path / "toy"
    package.mkdir()
    for name, text in [
        ("__init__", ""),
        ("kernels", KERNELS),
        ("formulas", FORMULAS),
        ("constants", "STEP = 1"),
    ]:
        (package / f"{name}.py").write_text(text)
    return package


def start_program(package_directory, **settings):
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"} | settings
    command = [sys.executable, "-B", "-c", PROGRAM]
    return subprocess.Popen(
        command, cwd=package_directory.parent, env=environment, stdout=subprocess.PIPE, text=True
    )


def read_output(process):
    """Return the two results, and the number of cache hits."""
    text = process.communicate()[0]
    assert process.returncode == 0
    return [int(word) for word in text.split()]


def test_concurrent_first_runs_cache_each_kernel_of_a_factory(package_directory):
    for process in [start_program(package_directory), start_program(package_directory)]:
        assert read_output(process)[:2] == [7, 11]
    assert read_output(start_program(package_directory)) == [7, 11, 2]


def test_editing_a_callee_or_constant_in_another_file_invalidates_the_cache(package_directory):
    assert read_output(start_program(package_directory)) == [7, 11, 0]
    (package_directory / "formulas.py").write_text(FORMULAS.replace("2 * x", "4 * x"))
    assert read_output(start_program(package_directory)) == [13, 21, 0]
    (package_directory / "constants.py").write_text("STEP = 2")
    assert read_output(start_program(package_directory)) == [14, 22, 0]
    assert len(list(package_directory.glob("__pycache__/*.nbc"))) == 2


def test_kernels_run_without_a_writable_cache_directory(package_directory):
    # Unlike permissions, a file at the directory's path also blocks root.
    blocking_file = package_directory / "__pycache__"
    blocking_file.touch()
    assert read_output(
        start_program(package_directory, HOME=str(blocking_file), XDG_CACHE_HOME=str(blocking_file))
    ) == [7, 11, 0]
