"""Applies a scalar formula to floats, broadcast arrays or tensors."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    cast_like,
    convert_to_tensors,
    get_namespace,
    get_tensor_backend,
    has_any_tensor,
    is_tensor,
    is_traced,
    promote_to_float32,
)
from howfar.numerics.elementary import where
from howfar.numerics.expressions import Expression
from howfar.numerics.loops import create_gradient_loop, create_value_loop, run_loop
from howfar.runtime.jit import jitable, kernel


def evaluate_on_tensors(
    formula: Callable[..., Array],
    compiled: Callable[..., Array],
    *operands: Array,
    backward: Callable[..., Sequence[Array] | None] | None = None,
) -> Array:
    """Evaluate `formula` on tensors, or `compiled` and `backward` as in `TensorBackend.call_cpu_kernel`."""
    tensors = convert_to_tensors(*operands)
    if tensors[0].dtype.itemsize < 4:
        promoted = (promote_to_float32(x) if is_tensor(x) else x for x in operands)
        return cast_like(evaluate_on_tensors(formula, compiled, *promoted, backward=backward), tensors[0])
    return get_tensor_backend(tensors[0]).call_cpu_kernel(compiled, backward, formula, *tensors)


class Elementwise:
    """Decorates a function of floats so that it also accepts batches: `f(*operands, options=(...))`.

    Operands are floats, float64 arrays or tensors, and broadcast. Options are further floats shared
    by the entire batch. The function runs in a compiled loop, except on tensors that cannot use a CPU
    kernel or that require a gradient for which no derivatives are registered.
    """

    derivatives: Callable[..., tuple[float, ...]] | None = None

    def __init__(self, function: Callable[..., Array], ns_per_item: float = 6.0) -> None:
        self.formula = function
        self._create_kernels(jitable(function), ns_per_item)

    def _create_kernels(self, formula: Callable[..., float], ns_per_item: float) -> None:
        @kernel
        def evaluate_scalars(values: tuple[float, ...]) -> float:
            return formula(*values)

        self._evaluate_scalars, self._value_loop = evaluate_scalars, create_value_loop(formula)
        self._ns_per_item = ns_per_item

    def register_derivatives(self, derivatives: Callable[..., tuple[float, ...]]) -> None:
        """Register a function of the same floats that returns the derivative by each operand.

        It is compiled like the formula. Use this method as a decorator.
        """
        self.derivatives = jitable(derivatives)
        self._gradient_loop = create_gradient_loop(self.derivatives)

    def __call__(self, *operands: Array, options: tuple[float, ...] = ()) -> Array:
        operand_types = [*map(type, operands)]
        if operand_types.count(float) == len(operands):
            return self._evaluate_scalars(operands + options)
        if Expression in operand_types:
            arguments = operands + options
            return Expression(self, *arguments) if self.derivatives else self.formula(*arguments)
        if not has_any_tensor(*operands):
            values = self._compute_values(options, *[np.asarray(x, np.float64) for x in operands])
            return values if values.ndim else values.item()
        return evaluate_on_tensors(
            partial(self._evaluate_formula, options),
            partial(self._compute_values, options),
            *operands,
            backward=None if self.derivatives is None else partial(self._compute_gradients, options),
        )

    def _compute_values(self, options: tuple[float, ...], *arrays: Array) -> Array:
        outputs: Any = run_loop(self._value_loop, arrays, options, [True], self._ns_per_item)
        return outputs[0]

    def _compute_gradients(
        self, options: tuple[float, ...], flags: Sequence[bool], cotangent: Array, *arrays: Array
    ) -> list[Any] | None:
        return run_loop(self._gradient_loop, (*arrays, cotangent), options, flags, self._ns_per_item)

    def _evaluate_formula(self, options: tuple[float, ...], *tensors: Array) -> Array:
        result = self.formula(*tensors, *options)
        # A `where` in the formula may have discarded the NaN that marks an invalid traced value.
        nan_masks = [get_namespace(x).isnan(x) for x in tensors if is_traced(x)]
        return where(reduce(operator.or_, nan_masks), float("nan"), result) if nan_masks else result
