"""Without a GPU, `tests/gpu` runs in Triton's interpreter, which must be chosen before Triton is imported."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")
ROOT = Path(__file__).parents[2]


def run_python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
    return result.stdout


def test_gpu_suite_passes_in_interpreter():
    summary = run_python("-m", "pytest", "-q", "tests/gpu", TRITON_INTERPRET="1").splitlines()[-1]
    assert " passed" in summary


def test_every_kernel_compiles_for_sm_90(tmp_path):
    # Nothing is launched, and the assembler's optimizer takes half of the time.
    options = {"TRITON_INTERPRET": "0", "DISABLE_PTXAS_OPT": "1", "TRITON_DISABLE_LINE_INFO": "1"}
    output = run_python("-m", "tests.gpu.compile_kernels", TRITON_CACHE_DIR=str(tmp_path), **options)
    sources = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/triton_*.py"))
    launched = {
        line.split("[")[0].strip()
        for line in sources.splitlines()
        if line.strip().startswith("_") and "[" in line
    }
    kernels = {name for name in launched if f"def {name}(" in sources}
    assert len(kernels) > 10 and kernels <= set(output.split())
