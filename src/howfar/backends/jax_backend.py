"""The JAX backend. It is imported only after a JAX array has been passed in."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
import numpy as np

from howfar.backends.base import Array, BlockFunction, HostFunction, TensorBackend


@functools.lru_cache(maxsize=256)
def _compile_operator(function: Callable[..., list[Array]], options: tuple[Any, ...]) -> Any:
    def run_operator(*tensors: Array) -> list[Array]:
        with JAX_BACKEND.disable_autocast(tensors[0]):
            return function(*tensors, *options)

    return jax.jit(run_operator)


@jax.custom_jvp
def _forbid_derivative(residuals: Any, tensors: Any) -> Any:
    """Return `residuals`, which depend on `tensors` in a way that is not recorded."""
    return residuals


@_forbid_derivative.defjvp
def _raise_for_second_derivative(primals: Any, tangents: Any) -> Any:
    raise NotImplementedError("This result has first derivatives only.")


class JaxBackend(TensorBackend):
    """JAX, including `jit`, `vmap` and `grad`."""

    namespace = jnp
    has_mutable_arrays = False

    def is_abstract(self, x: Array) -> bool:
        return isinstance(x, jax.core.Tracer) and x.to_concrete_value() is None

    def is_traced(self, x: Array) -> bool:
        # Under jit even an operation on a constant, such as an array that a loss closes over, is traced.
        return self.is_abstract(x) or self.is_abstract(jax.lax.iota(np.int32, 0))

    def is_on_accelerator(self, x: Array) -> bool:
        if isinstance(x, jax.core.Tracer):
            return jax.default_backend() != "cpu"
        return any(device.platform != "cpu" for device in x.devices())

    def disable_autocast(self, like: Array) -> contextlib.AbstractContextManager[Any]:
        # On a GPU the default rounds float32 operands to 11 bits.
        return jax.default_matmul_precision("highest")

    def requires_gradient(self, x: Array) -> bool:
        return isinstance(x, jax.core.Tracer)

    def detach(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x) if isinstance(x, jax.core.Tracer) else x

    def convert_to_numpy(self, x: Array) -> np.ndarray:
        array = np.asarray(self.detach(x))
        is_extension_dtype = array.dtype.itemsize < 4 and array.dtype != np.float16
        return (
            array.astype(np.float32)
            if is_extension_dtype and jnp.issubdtype(x.dtype, jnp.floating)
            else array
        )

    def select_branch(self, condition: Array, if_true: Callable[[], Array], default: Array) -> Array:
        if self.is_traced(condition):
            return jax.lax.cond(condition, if_true, lambda: default)
        return if_true() if condition else default

    def argsort(self, x: Array, stable: bool = False) -> Array:
        # Without the barrier XLA sorts a constant at compile time, which takes minutes.
        return super().argsort(jax.lax.optimization_barrier(self.detach(x)), stable)

    def erf(self, x: Array) -> Array:
        return jax.scipy.special.erf(x)

    def attach_backward(
        self,
        value: Array,
        backward: Callable[..., Sequence[Array | None]],
        tensors: Sequence[Array],
        residuals: Sequence[Array],
        formula: Callable[..., Array] | None = None,
    ) -> Array:
        @jax.custom_vjp
        def return_value(value: Array, residuals: tuple[Array, ...], tensors: tuple[Array, ...]) -> Array:
            return value

        def run_backward(residuals: tuple[Array, ...], cotangent: Array) -> tuple[Any, ...]:
            return None, None, tuple(backward(cotangent, *residuals))

        def run_forward(value: Array, residuals: tuple[Array, ...], tensors: tuple[Array, ...]) -> Any:
            return value, _forbid_derivative(residuals, tensors)

        return_value.defvjp(run_forward, run_backward)
        return return_value(value, tuple(residuals), tuple(tensors))

    def call_operator(
        self,
        name: str,
        function: Callable[..., list[Array]],
        tensors: Sequence[Array],
        options: tuple[Any, ...],
    ) -> list[Array]:
        return _compile_operator(function, options)(*tensors)

    def map_row_blocks(
        self, function: BlockFunction, arrays: Sequence[Array], block_size: int, axis: int = 0
    ) -> tuple[Sequence[Array], Sequence[Array]]:
        row_count = arrays[0].shape[axis]
        if row_count <= block_size:
            return function(0, *arrays)
        # The first block takes the remainder, and a scan the rest, which compiles one block only.
        first_size = (row_count - 1) % block_size + 1
        function = jax.checkpoint(function)
        first_rows, terms = function(0, *(jax.lax.slice_in_dim(x, 0, first_size, axis=axis) for x in arrays))

        def add_block(totals: Sequence[Array], start: Array) -> tuple[Sequence[Array], Sequence[Array]]:
            rows, terms = function(
                start, *(jax.lax.dynamic_slice_in_dim(x, start, block_size, axis) for x in arrays)
            )
            return jax.tree.map(jnp.add, totals, terms), rows

        totals, other_rows = jax.lax.scan(add_block, terms, jnp.arange(first_size, row_count, block_size))
        merged = [jax.lax.collapse(jnp.moveaxis(rows, 0, axis), axis, axis + 2) for rows in other_rows]
        return [jnp.concat(parts, axis=axis) for parts in zip(first_rows, merged, strict=True)], totals

    def repeat_while(self, step: Callable[[Any], Any], state: Any) -> Any:
        return jax.lax.while_loop(lambda state: state.is_running, step, state)

    def draw_indices(self, stop: int, shape: tuple[int, ...], like: Array) -> Array:
        return jax.random.randint(jax.random.key(0), shape, 0, stop)

    def sum_by_index(self, indices: Array, values: Array, length: int) -> Array:
        return jnp.zeros(length, values.dtype).at[indices].add(values)

    def call_on_host(
        self, forward: HostFunction, backward: HostFunction, shape: tuple[int, ...], *tensors: Array
    ) -> Array:
        @jax.custom_vjp
        def run_forward(*tensors: Array) -> Array:
            return self._run_callback(lambda *arrays: [forward(*arrays)], [shape], tensors)[0]

        def run_backward(tensors: tuple[Array, ...], cotangent: Array) -> tuple[Array, ...]:
            shapes = [tensor.shape for tensor in tensors]
            return tuple(self._run_callback(backward, shapes, (cotangent, *tensors)))

        run_forward.defvjp(lambda *tensors: (run_forward(*tensors), tensors), run_backward)
        return run_forward(*tensors)

    def _run_callback(
        self, function: HostFunction, shapes: list[tuple[int, ...]], tensors: Sequence[Array]
    ) -> list[Array]:
        if not any(map(self.is_traced, tensors)):
            arrays = [self.convert_to_numpy(tensor).astype(np.float64) for tensor in tensors]
            return [self.convert_like(result, tensors[0]) for result in function(*arrays)]
        dtype = tensors[0].dtype

        def call_or_return_nan(*values: Array) -> list[np.ndarray]:
            arrays = [np.array(value, np.float64) for value in values]
            if all(np.isfinite(array).all() for array in arrays):
                with contextlib.suppress(ValueError, RuntimeError):
                    return [np.asarray(result, dtype) for result in function(*arrays)]
            return [np.full(shape, np.nan, dtype) for shape in shapes]

        result_types = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
        return jax.pure_callback(call_or_return_nan, result_types, *tensors, vmap_method="sequential")

    def log_softmax(self, logits: Array) -> Array:
        return jax.nn.log_softmax(logits)

    def compute_cholesky(self, matrices: Array) -> tuple[Array, Array]:
        factors = jnp.linalg.cholesky(matrices)
        return factors, (factors.diagonal(0, -2, -1) > 0).all(-1)

    def solve_triangular(self, lower: Array, right_hand_sides: Array) -> Array:
        return jax.scipy.linalg.solve_triangular(lower, right_hand_sides, lower=True)

    def get_distance_memory_factor(self, points: Array) -> int:
        return max(points.shape[1] // 4, 1)


JAX_BACKEND = JaxBackend()
