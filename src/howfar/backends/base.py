"""The interface to an array library, and its NumPy implementation.

Arithmetic goes through `namespace`, which follows the array API standard. A backend adds only what
that standard lacks. A "tensor" is an array of any library other than NumPy.
"""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a tensor or, in a formula, a float."""

HostFunction: TypeAlias = Callable[..., Any]
"""A function of NumPy arrays, in float64 unless stated otherwise."""

OutputSpecification: TypeAlias = tuple[tuple[int, ...], Any]
"""The shape and dtype of an array."""

BlockFunction: TypeAlias = Callable[..., tuple[Sequence[Array], Sequence[Array]]]
"""Maps `(start, *blocks)` to arrays with a row for each row of the blocks, and to terms of sums."""

OPERATORS: dict[str, Any] = {}
"""Each `Operator` by name, for a compiler that can pass only the name."""


class ArrayBackend:
    """An array library. The default methods implement NumPy, which has no tracing and no gradients."""

    namespace: Any = np
    has_mutable_arrays = True

    def is_abstract(self, x: Array) -> bool:
        """Return whether the values of `x` cannot be read, as under `jit` or `vmap`."""
        return False

    def is_traced(self, x: Array) -> bool:
        """Return whether values computed from `x` would be abstract."""
        return self.is_abstract(x)

    def is_on_accelerator(self, x: Array) -> bool:
        """Return whether `x` is on a GPU or a similar device, which the host must wait for to read it."""
        return False

    def requires_gradient(self, x: Array) -> bool:
        """Return whether reading the values of `x` could drop a derivative, in reverse or forward mode.

        It is true for every abstract tensor, since an enclosing transformation may differentiate it.
        """
        return False

    def can_use_cpu_kernel(self, *tensors: Array) -> bool:
        """Return whether a Numba kernel and `attach_gradient` can replace a formula on these tensors."""
        return False

    def is_within(self, x: Array, low: float, high: float) -> bool:
        """Implement `is_tensor_within`."""
        return False

    def can_use_triton(self, *tensors: Array) -> bool:
        """Return whether a Triton kernel and `attach_backward` can replace a formula on these tensors."""
        return False

    def detach(self, x: Array) -> Array:
        """Return `x` as a constant, through which no gradient flows."""
        return x

    def convert_to_numpy(self, x: Array) -> np.ndarray:
        """Return the values of an array that is not abstract, on the host. bfloat16 becomes float32."""
        return np.asarray(x)

    def is_sparse(self, x: Array) -> bool:
        """Return whether the tensor `x` has a sparse layout."""
        return False

    def get_device_options(self, like: Array) -> dict[str, Any]:
        """Return the keyword arguments that create an array on the device of `like`."""
        return {}

    def get_widest_float_dtype(self, like: Array) -> Any:
        """Return the most precise floating dtype that the device of `like` supports."""
        return self.namespace.asarray(0.0).dtype

    def disable_autocast(self, like: Array) -> contextlib.AbstractContextManager[Any]:
        """Return a context that keeps matrix products on the device of `like` in full precision."""
        return contextlib.nullcontext()

    def select_branch(self, condition: Array, if_true: Callable[[], Array], default: Array) -> Array:
        """Return `if_true()` if the scalar `condition` holds, else `default`.

        A library that cannot branch on a traced value always calls `if_true`, which must then return
        `default` itself where `condition` is false.
        """
        return if_true() if self.is_traced(condition) or condition else default

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        """Return `a` where `condition` holds, else `b`."""
        return self.namespace.where(condition, a, b)

    def move_axis(self, x: Array, source: int, destination: int) -> Array:
        """Move one axis of `x`."""
        return self.namespace.moveaxis(x, source, destination)

    def argsort(self, x: Array, stable: bool = False) -> Array:
        """Return the indices that sort `x` along its last axis."""
        return self.namespace.argsort(x, axis=-1, stable=stable)

    def select_smallest(self, x: Array, count: int) -> Array:
        """Return the `count` smallest values of each row of a matrix, in any order."""
        x = x.copy()
        x.partition(count - 1, axis=1)
        return x[:, :count].copy()

    def has_exact_float32_products(self, like: Array) -> bool:
        """Return whether matrix products on the device of `like` use all bits of float32 operands."""
        return True

    def take_along_last_axis(self, x: Array, indices: Array) -> Array:
        """Gather elements of `x` by non-negative `indices`, which have the same leading shape."""
        return self.namespace.take_along_axis(x, indices, axis=-1)

    def compute_min_max(self, x: Array) -> tuple[Array, Array]:
        """Return the minimum and the maximum of a non-empty array; NaN if it contains NaN."""
        return x.min(), x.max()

    def erf(self, x: Array) -> Array:
        """Return the error function of `x`. Without a tensor library, `x` must be a scalar."""
        return math.erf(x)


class TensorBackend(ArrayBackend, ABC):
    """An array library with automatic differentiation."""

    def convert_like(self, values: Any, like: Array) -> Array:
        """Copy NumPy `values` to a tensor with the device and dtype of `like`."""
        options = self.get_device_options(like)
        return self.namespace.asarray(np.array(values, dtype=np.float64), dtype=like.dtype, **options)

    def attach_gradient(
        self,
        value: Array,
        gradients: Sequence[np.ndarray | None],
        formula: Callable[..., Array],
        *tensors: Array,
    ) -> Array:
        """Return `value`, a precomputed `formula(*tensors)`, as a tensor with precomputed gradients.

        `gradients[k]` holds the derivative of each value with respect to the elements of `tensors[k]`
        that it depends on, or is None if that tensor requires no gradient. The arrays may be overwritten.
        `formula` runs only for second derivatives, or in a library that cannot use precomputed gradients.
        """
        return formula(*tensors)

    def call_cpu_kernel(
        self,
        forward: HostFunction,
        backward: HostFunction | None,
        formula: Callable[..., Array],
        *tensors: Array,
    ) -> Array:
        """Return `formula(*tensors)`, computed as `forward(*arrays)` where `can_use_cpu_kernel` holds.

        The arrays keep the tensors' dtype, float32 or float64. `backward(flags, cotangent, *arrays)` gives
        the gradient of each flagged tensor, in its shape or a broadcast of it, and None for the others.
        If it gives None instead, `formula` supplies the gradients, as it does second derivatives.
        """
        return formula(*tensors)

    def call_on_own_threads(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function`, whose kernels then use this library's threads instead of competing with them."""
        return function(*arguments)

    def get_gradient_flags(self, *tensors: Array) -> tuple[bool, ...]:
        """Return for each tensor whether the `backward` of `attach_backward` must give its gradient."""
        return tuple(map(self.requires_gradient, tensors))

    def can_attach_backward(self, *tensors: Array) -> bool:
        """Return whether the active transformations support `attach_backward` and `Operator`."""
        return True

    @abstractmethod
    def attach_backward(
        self,
        value: Array,
        backward: Callable[..., Sequence[Array | None]],
        tensors: Sequence[Array],
        residuals: Sequence[Array],
        formula: Callable[..., Array] | None = None,
    ) -> Array:
        """Return the constant `value` as a function of `tensors`, with a custom gradient on their device.

        `backward(cotangent, *residuals)` gives the gradient of each tensor, or None where it is not required.
        Second derivatives are those of `formula(*tensors)`; without it they raise.
        """

    def call_operator(
        self,
        name: str,
        function: Callable[..., list[Array]],
        tensors: Sequence[Array],
        options: tuple[Any, ...],
    ) -> list[Array]:
        """Implement `Operator.__call__`."""
        with self.enter_device(tensors[0]):
            return function(*tensors, *options)

    def enter_device(self, like: Array) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which kernels run on the device of `like`, and products in full precision."""
        return self.disable_autocast(like)

    def map_row_blocks(
        self, function: BlockFunction, arrays: Sequence[Array], block_size: int, axis: int = 0
    ) -> tuple[Sequence[Array], Sequence[Array]]:
        """Apply `function` to blocks of `arrays` along `axis`; concatenate its rows, and add its terms.

        A gradient recomputes each block, so the memory is that of one block.
        """
        if arrays[0].shape[axis] <= block_size:
            return function(0, *arrays)
        outputs, totals = [], None
        for start in range(0, arrays[0].shape[axis], block_size):
            index = (*[slice(None)] * axis, slice(start, start + block_size))
            rows, terms = self._call_with_checkpoint(function, start, *(array[index] for array in arrays))
            outputs.append(rows)
            totals = (
                terms if totals is None else [total + term for total, term in zip(totals, terms, strict=True)]
            )
        return [self.namespace.concat(parts, axis=axis) for parts in zip(*outputs, strict=True)], totals or ()

    def _call_with_checkpoint(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    @abstractmethod
    def draw_indices(self, stop: int, shape: tuple[int, ...], like: Array) -> Array:
        """Return uniform integers below `stop` from a fixed seed, on the device of `like`."""

    @abstractmethod
    def sum_by_index(self, indices: Array, values: Array, length: int) -> Array:
        """Return the vector whose element i is the sum of the `values` with index i."""

    @abstractmethod
    def call_on_host(
        self, forward: HostFunction, backward: HostFunction, shape: tuple[int, ...], *tensors: Array
    ) -> Array:
        """Return `forward(*arrays)` as a tensor of `shape`, with gradients `backward(cotangent, *arrays)`.

        Both receive float64 NumPy arrays. JAX cannot raise while tracing, so there non-finite input,
        `ValueError` and `RuntimeError` give NaN.
        """

    def repeat_while(self, step: Callable[[Any], Any], state: Any) -> Any:
        """Apply `step` to `state`, a named tuple of tensors, while `state.is_running`.

        `step` must keep the shapes and dtypes, and must not read values on the host.
        """
        while state.is_running:
            state = step(state)
        return state

    @abstractmethod
    def log_softmax(self, logits: Array) -> Array:
        """Return normalized log-probabilities along the last axis."""

    def compute_cross_entropy(self, logits: Array, class_indices: Array) -> Array:
        """Return −log_softmax(logits)[..., i, class_indices[i]], for logits of shape (..., rows, classes).

        `class_indices` is a tensor or a NumPy array. While traced, the index -1 gives an unspecified value.
        """
        return -self.take_per_row(self.log_softmax(logits), class_indices)

    def take_per_row(self, x: Array, column_indices: Array) -> Array:
        """Return x[..., i, column_indices[i]] for each row i. Indices are as in `compute_cross_entropy`."""
        return x[..., np.arange(column_indices.shape[0]), column_indices]

    @abstractmethod
    def compute_cholesky(self, matrices: Array) -> tuple[Array, Array]:
        """Return the lower Cholesky factors, and whether each matrix is positive definite."""

    @abstractmethod
    def solve_triangular(self, lower: Array, right_hand_sides: Array) -> Array:
        """Return L⁻¹B for lower triangular matrices L."""

    def compute_distances(self, x: Array, y: Array, offset: int | None = None) -> Array:
        """Return the (n, m) Euclidean distances between the rows of `x` and `y`, with gradient 0 at 0.

        `offset` says that `x` is the block of `y` that starts at this row.
        """
        xp, squares = self.namespace, ((x[:, None] - y) ** 2).sum(-1)
        return xp.where(squares == 0, 0.0, xp.where(squares == 0, 1.0, squares) ** 0.5)

    def get_distance_memory_factor(self, points: Array) -> int:
        """Return the elements that `compute_distances` and its gradient hold for each pair of `points`."""
        return points.shape[1]


NUMPY_BACKEND = ArrayBackend()
