"""The device of these tests: a CUDA GPU or, under TRITON_INTERPRET=1, the CPU in its place."""

import contextlib
import os
import warnings

import pytest
import torch
from torch.overrides import TorchFunctionMode

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if IS_INTERPRETED else "cuda"
MARKS = [
    pytest.mark.skipif(
        not (IS_INTERPRETED or torch.cuda.is_available()), reason="needs a GPU or TRITON_INTERPRET=1"
    ),
    # The interpreter evaluates both branches of a `where` in NumPy.
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
requires_cuda = pytest.mark.skipif(IS_INTERPRETED, reason="needs a GPU")


def draw_normal(*shape, seed=0, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE, dtype)


def evaluate_with_gradients(function, *tensors, dtype=None):
    """Return the value, and the gradient of a weighted sum of it by each tensor."""
    leaves = [tensor.detach().to(dtype or tensor.dtype).requires_grad_() for tensor in tensors]
    value = function(*leaves)
    cotangent = 1 + torch.arange(value.numel(), device=value.device).reshape(value.shape) % 7 / 4
    return value.detach(), *torch.autograd.grad(value, leaves, cotangent.to(value.dtype))


def assert_close(actual, expected, tolerance=1e-4, floor=1e-9):
    """Compare finite entries relative to the largest one, and infinite ones exactly."""
    actual, expected = actual.detach().double().cpu(), expected.detach().double().cpu()
    scale = expected.nan_to_num(0.0, 0.0, 0.0).abs().max().item()
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * scale + floor)


def assert_matches_reference(function, reference, *tensors, tolerance=1e-4, floor=1e-9):
    actual = evaluate_with_gradients(function, *tensors)
    expected = evaluate_with_gradients(reference, *tensors, dtype=torch.float64)
    assert actual[0].dtype == tensors[0].dtype and actual[0].device == tensors[0].device
    for computed, exact in zip(actual, expected, strict=True):
        assert_close(computed, exact, tolerance, floor)


class _ReadCounter(TorchFunctionMode):
    def __init__(self, reads):
        super().__init__()
        self.reads = reads

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("item", "tolist", "numpy", "nonzero", "__bool__", "__float__", "__int__"):
            self.reads.append(function.__name__)
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def record_synchronizations():
    """Yield a list that has, after the block, one item for each time that the host waited for the device."""
    reads = []
    if IS_INTERPRETED:
        with _ReadCounter(reads):
            yield reads
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield reads
        finally:
            torch.cuda.set_sync_debug_mode("default")
    reads += [f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message)]
