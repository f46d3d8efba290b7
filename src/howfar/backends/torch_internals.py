"""Every use of torch's private API. `tests/backends/test_torch_internals.py` fails if that API changes."""

import ctypes
from typing import Any

import numpy as np
import torch


def is_transformed(tensor: torch.Tensor) -> bool:
    """Return whether a `torch.func` transformation has wrapped `tensor`."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def is_vmapped(tensor: torch.Tensor) -> bool:
    """Return whether any of the wrappers around `tensor` belongs to `torch.vmap`."""
    functorch = torch._C._functorch
    while functorch.is_functorch_wrapped_tensor(tensor):
        if functorch.is_batchedtensor(tensor):
            return True
        tensor = functorch.get_unwrapped(tensor)
    return False


def read_values(tensor: torch.Tensor) -> np.ndarray:
    """Return the values of a tensor, even inside a `torch.func` transformation."""
    if not torch._C._are_functorch_transforms_active() or is_vmapped(tensor):
        return tensor.numpy(force=True)
    # Otherwise every operation, even on a constant, returns a wrapper without storage.
    with torch._C._DisableFuncTorch():
        while is_transformed(tensor):
            tensor = torch._C._functorch.get_unwrapped(tensor)
        return tensor.numpy(force=True)


def is_forward_mode_active() -> bool:
    """Return whether the caller is inside `torch.autograd.forward_ad.dual_level`."""
    return torch.autograd.forward_ad._current_level >= 0


def is_transformation_active() -> bool:
    """Return whether the caller is inside a `torch.func` transformation or `torch.jit.trace`."""
    return torch._C._are_functorch_transforms_active() or torch.jit.is_tracing()


def has_storage(tensor: torch.Tensor) -> bool:
    """Return False for a tensor that stands for a batch, as the cotangents of a vectorized Jacobian do."""
    return torch._C._has_storage(tensor)


def find_native_function(name: str) -> Any:
    """Return a C function of torch or of a library that it links to, or None."""
    try:
        return getattr(ctypes.CDLL(torch._C.__file__), name, None)
    except OSError:
        return None


def is_graph_retained() -> bool:
    """Return whether the running backward pass may be repeated, so that it must not change saved tensors."""
    return torch._C._autograd._get_current_graph_task_keep_graph()
