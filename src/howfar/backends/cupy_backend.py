"""The CuPy backend. It is imported only after a CuPy array has been passed in."""

from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.cupy
import cupy
import cupyx.scipy.special
import numpy as np

from howfar.backends.base import Array, HostFunction, TensorBackend


class CupyBackend(TensorBackend):
    """CuPy, which runs the array formulas on the GPU and has no gradients."""

    namespace = array_api_compat.cupy

    def is_on_accelerator(self, x: Array) -> bool:
        return True

    def convert_to_numpy(self, x: Array) -> np.ndarray:
        return cupy.asnumpy(x)

    def argsort(self, x: Array, stable: bool = False) -> Array:
        return cupy.argsort(x, axis=-1)

    def take_per_row(self, x: Array, column_indices: Array) -> Array:
        return x[..., cupy.arange(column_indices.shape[0]), cupy.asarray(column_indices)]

    def erf(self, x: Array) -> Array:
        return cupyx.scipy.special.erf(x)

    def call_on_host(
        self, forward: HostFunction, backward: HostFunction, shape: tuple[int, ...], *tensors: Array
    ) -> Array:
        return self.convert_like(forward(*(cupy.asnumpy(x).astype(np.float64) for x in tensors)), tensors[0])

    def attach_backward(
        self,
        value: Array,
        backward: Callable[..., Sequence[Array | None]],
        tensors: Sequence[Array],
        residuals: Sequence[Array],
        formula: Callable[..., Array] | None = None,
    ) -> Array:
        return value

    def draw_indices(self, stop: int, shape: tuple[int, ...], like: Array) -> Array:
        return cupy.random.RandomState(0).randint(0, stop, shape)

    def sum_by_index(self, indices: Array, values: Array, length: int) -> Array:
        totals = cupy.zeros(length, values.dtype)
        cupy.add.at(totals, indices, values)
        return totals

    def log_softmax(self, logits: Array) -> Array:
        shifted = logits - logits.max(-1, keepdims=True)
        return shifted - cupy.log(cupy.exp(shifted).sum(-1, keepdims=True))

    def compute_cholesky(self, matrices: Array) -> tuple[Array, Any]:
        factors = cupy.linalg.cholesky(matrices)
        return factors, (factors.diagonal(0, -2, -1) > 0).all(-1)

    def solve_triangular(self, lower: Array, right_hand_sides: Array) -> Array:
        # CuPy's triangular solver does not broadcast batches.
        batch_shape = np.broadcast_shapes(lower.shape[:-2], right_hand_sides.shape[:-2])
        return cupy.linalg.solve(
            *(cupy.broadcast_to(x, batch_shape + x.shape[-2:]) for x in (lower, right_hand_sides))
        )


CUPY_BACKEND = CupyBackend()
