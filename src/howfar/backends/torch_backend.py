"""The torch backend. It is imported only after a torch tensor has been passed in."""

import contextlib
import importlib.metadata
import math
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
import torch.utils.checkpoint

from howfar.backends import torch_functions, torch_internals, torch_operators, torch_threads
from howfar.backends.base import Array, HostFunction, TensorBackend

# In fewer dimensions some pair of points is nearly always too close for a matrix product.
_MIN_PRODUCT_DIMENSIONS = 6
# A squared distance below this fraction of the squared norms has lost ten bits to cancellation.
_CANCELLATION_THRESHOLD = 2.0**-10
_TRITON_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_KERNEL_DTYPES = (torch.float32, torch.float64)
_NUMPY_SCAN_THRESHOLD = 20_000
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_MIN_TRITON_VERSION = (3, 6)
# Triton's interpreter runs the kernels on CPU tensors, which then take every path of GPU tensors.
_IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def _is_triton_available() -> bool:
    try:
        version = tuple(map(int, importlib.metadata.version("triton").split(".")[:2]))
    except importlib.metadata.PackageNotFoundError:
        return False
    # Triton builds its launcher with a C compiler.
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    return version >= _MIN_TRITON_VERSION and (_IS_INTERPRETED or has_compiler)


_IS_TRITON_AVAILABLE = (_IS_INTERPRETED or torch.version.cuda is not None) and _is_triton_available()


class TorchBackend(TensorBackend):
    """torch, including `torch.func` transformations and `torch.compile`."""

    namespace = array_api_compat.torch

    def is_abstract(self, x: Array) -> bool:
        return torch.compiler.is_compiling() or torch_internals.is_vmapped(x)

    def is_on_accelerator(self, x: Array) -> bool:
        return _IS_INTERPRETED or not x.is_cpu

    def requires_gradient(self, x: Array) -> bool:
        return (
            torch.compiler.is_compiling()
            or (x.requires_grad and torch.is_grad_enabled())
            or torch_internals.is_transformed(x)
            or (
                torch_internals.is_forward_mode_active()
                and torch.autograd.forward_ad.unpack_dual(x).tangent is not None
            )
        )

    def can_use_cpu_kernel(self, *tensors: Array) -> bool:
        if torch.compiler.is_compiling() or _IS_INTERPRETED:
            return False
        for tensor in tensors:
            if type(tensor) not in _PLAIN_TYPES or not tensor.is_cpu:
                return False
        return not (torch_internals.is_transformation_active() or torch_internals.is_forward_mode_active())

    def is_within(self, x: Array, low: float, high: float) -> bool:
        if not (self.can_use_cpu_kernel(x) and x.dtype in _KERNEL_DTYPES and x.layout is torch.strided):
            return False
        if x.numel() > _NUMPY_SCAN_THRESHOLD:
            minimum, maximum = x.detach().aminmax()
            return low <= minimum.item() and maximum.item() <= high
        values = x.numpy(force=True)
        # Unlike `min` and `max`, these have no overhead. They also find NaN.
        return (
            values.size > 0 and low <= values.item(values.argmin()) and values.item(values.argmax()) <= high
        )

    def can_use_triton(self, *tensors: Array) -> bool:
        device = tensors[0].device
        return (
            _IS_TRITON_AVAILABLE
            and (
                _IS_INTERPRETED
                or (device.type == "cuda" and torch.cuda.get_device_properties(device).major >= 8)
            )
            and all(x.dtype in _TRITON_DTYPES and x.device == device and 0 not in x.shape for x in tensors)
            and self.can_attach_backward(*tensors)
        )

    def can_attach_backward(self, *tensors: Array) -> bool:
        return all(type(tensor) in _PLAIN_TYPES for tensor in tensors) and not (
            torch_internals.is_transformation_active() or torch_internals.is_forward_mode_active()
        )

    def get_gradient_flags(self, *tensors: Array) -> tuple[bool, ...]:
        return tuple(tensor.requires_grad and torch.is_grad_enabled() for tensor in tensors)

    def attach_backward(
        self,
        value: Array,
        backward: Callable[..., Sequence[Array | None]],
        tensors: Sequence[Array],
        residuals: Sequence[Array],
        formula: Callable[..., Array] | None = None,
    ) -> Array:
        if not any(self.get_gradient_flags(*tensors)):
            return value
        # torch.compile rejects a tensor that is passed twice.
        operands = [*(x.view_as(x) for x in tensors)] if torch.compiler.is_compiling() else tensors
        return torch_functions.CustomBackward.apply(
            backward, formula, len(tensors), value, *operands, *(x.detach() for x in residuals)
        )

    def call_operator(
        self,
        name: str,
        function: Callable[..., list[Array]],
        tensors: Sequence[Array],
        options: tuple[Any, ...],
    ) -> list[Array]:
        if torch.compiler.is_compiling():
            return torch_operators.call_by_name(name, list(tensors), repr(options))
        return super().call_operator(name, function, tensors, options)

    @contextlib.contextmanager
    def enter_device(self, like: Array) -> Iterator[None]:
        with self.disable_autocast(like), torch.cuda.device_of(like):
            yield

    def _call_with_checkpoint(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not (torch.is_grad_enabled() and self.can_attach_backward()):
            return function(*arguments)
        return torch.utils.checkpoint.checkpoint(
            function, *arguments, use_reentrant=False, preserve_rng_state=False
        )

    def draw_indices(self, stop: int, shape: tuple[int, ...], like: Array) -> Array:
        return torch.randint(
            stop, shape, generator=torch.Generator(like.device).manual_seed(0), device=like.device
        )

    def sum_by_index(self, indices: Array, values: Array, length: int) -> Array:
        return values.new_zeros(length).index_add(0, indices, values)

    def detach(self, x: Array) -> Array:
        return x.detach()

    def convert_to_numpy(self, x: Array) -> np.ndarray:
        return torch_functions.convert_to_numpy(x)

    def is_sparse(self, x: Array) -> bool:
        return x.layout is not torch.strided

    def get_device_options(self, like: Array) -> dict[str, Any]:
        return {"device": like.device}

    def get_widest_float_dtype(self, like: Array) -> Any:
        return torch.float32 if like.device.type == "mps" else torch.float64

    def disable_autocast(self, like: Array) -> contextlib.AbstractContextManager[Any]:
        device_type = like.device.type
        if device_type in ("cpu", "cuda") and torch.is_autocast_enabled(device_type):
            return torch.autocast(device_type, enabled=False)
        return contextlib.nullcontext()

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        if isinstance(a, torch.Tensor) and isinstance(condition, torch.Tensor):
            return a.where(condition, b)
        return self.namespace.where(condition, a, b)

    def move_axis(self, x: Array, source: int, destination: int) -> Array:
        # torch.vmap has no rule for moveaxis.
        return x.movedim(source, destination)

    def argsort(self, x: Array, stable: bool = False) -> Array:
        if not (self.is_on_accelerator(x) or self.is_traced(x)):
            # NumPy sorts many times faster.
            return torch.from_numpy(self.convert_to_numpy(x).argsort(stable=stable))
        return super().argsort(x, stable)

    def select_smallest(self, x: Array, count: int) -> Array:
        return x.topk(count, largest=False, sorted=False).values

    def has_exact_float32_products(self, like: Array) -> bool:
        return not like.is_cuda or getattr(torch.backends.cuda.matmul, "fp32_precision", "tf32") != "tf32"

    def take_along_last_axis(self, x: Array, indices: Array) -> Array:
        return x.gather(-1, indices)

    def compute_min_max(self, x: Array) -> tuple[Array, Array]:
        return x.aminmax()

    def erf(self, x: Array) -> Array:
        return x.erf()

    def attach_gradient(
        self,
        value: Array,
        gradients: Sequence[np.ndarray | None],
        formula: Callable[..., Array],
        *tensors: Array,
    ) -> Array:
        result, dtype = torch_functions.wrap_array(value, tensors[0]), tensors[0].dtype
        result = result if result.dtype is dtype else result.to(dtype)
        if all(gradient is None for gradient in gradients):
            return result
        return torch_functions.PrecomputedGradient.apply((result, gradients, formula), *tensors)

    def call_cpu_kernel(
        self,
        forward: HostFunction,
        backward: HostFunction | None,
        formula: Callable[..., Array],
        *tensors: Array,
    ) -> Array:
        if not self.can_use_cpu_kernel(*tensors):
            return formula(*tensors)
        if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)):
            return torch_functions.run_cpu_kernel(forward, tensors)
        if backward is None:
            return formula(*tensors)
        return torch_functions.KernelCall.apply((forward, backward, formula), *tensors)

    def call_on_own_threads(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return torch_threads.call_on_torch_threads(function, *arguments)

    def call_on_host(
        self, forward: HostFunction, backward: HostFunction, shape: tuple[int, ...], *tensors: Array
    ) -> Array:
        return torch_functions.HostCall.apply(lambda *arrays: [forward(*arrays)], backward, *tensors)[0]

    def log_softmax(self, logits: Array) -> Array:
        return logits.log_softmax(-1)

    def compute_cross_entropy(self, logits: Array, class_indices: Array) -> Array:
        if logits.ndim == 2 and isinstance(class_indices, torch.Tensor) and not self.is_traced(class_indices):
            return torch.nn.functional.cross_entropy(
                logits, class_indices.to(logits.device), reduction="none", ignore_index=-1
            )
        return super().compute_cross_entropy(logits, class_indices)

    def take_per_row(self, x: Array, column_indices: Array) -> Array:
        indices = torch.as_tensor(column_indices, device=x.device)
        indices = indices.clamp(min=0) if self.is_traced(indices) or self.is_on_accelerator(x) else indices
        return x.gather(-1, indices.expand(x.shape[:-1]).unsqueeze(-1)).squeeze(-1)

    def compute_cholesky(self, matrices: Array) -> tuple[Array, Array]:
        factors, error_codes = torch.linalg.cholesky_ex(matrices)
        return factors, error_codes == 0

    def solve_triangular(self, lower: Array, right_hand_sides: Array) -> Array:
        return torch.linalg.solve_triangular(lower, right_hand_sides, upper=False)

    def compute_distances(self, x: Array, y: Array, offset: int | None = None) -> Array:
        if torch_internals.is_forward_mode_active() or (
            not x.is_cpu and x.shape[1] < _MIN_PRODUCT_DIMENSIONS
        ):
            # cdist has no forward-mode derivative, and on a GPU it is slow in few dimensions.
            return super().compute_distances(x, y)
        if x.shape[1] >= _MIN_PRODUCT_DIMENSIONS and not (self.is_traced(x) or self.is_traced(y)):
            distances = _compute_distances_by_product(x, y, offset)
            if distances is not None:
                return distances
        return torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist")

    def get_distance_memory_factor(self, points: Array) -> int:
        return 1 if points.is_cpu and not torch_internals.is_forward_mode_active() else points.shape[1]


def _compute_distances_by_product(x: Array, y: Array, offset: int | None) -> Array | None:
    """Return √(|x|² + |y|² − 2x·y) from one matrix product, or None if any element suffers cancellation."""
    center = y.detach().mean(0)
    x, y = x - center, y - center
    x_norms, y_norms = (x * x).sum(1, keepdim=True), (y * y).sum(1, keepdim=True)
    left = torch.cat([-2 * x, x_norms, torch.ones_like(x_norms)], 1)
    right = torch.cat([y, torch.ones_like(y_norms), y_norms], 1)
    # The caller may have let float32 products on a GPU round to 11 bits.
    squares = (left.double() @ right.double().T).to(x.dtype) if x.is_cuda else left @ right.T
    if offset is not None:
        squares.detach().diagonal(offset).fill_(math.inf)
    if not squares.detach().min() > _CANCELLATION_THRESHOLD * (x_norms.max() + y_norms.max()):
        return None
    if offset is not None:
        # 1e-36 is negligible, but unlike 0 its square root has a finite derivative.
        squares.diagonal(offset).fill_(1e-36)
    return squares.sqrt()


TORCH_BACKEND = TorchBackend()
