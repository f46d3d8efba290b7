"""Horner's method, in kernels and on arrays and tensors."""

from typing import Any

from numba import types

from howfar.backends.arrays import Array
from howfar.numerics.elementary import overload_in_kernels
from howfar.runtime.jit import intrinsic


def _apply_horner(
    coefficients: Any, z: Any, w: Any, step: Any = lambda a, x, b: a * x + b, zero: Any = 0.0
) -> tuple[Any, Any, Any]:
    value, derivative, divided_difference = step(coefficients[0], z, coefficients[1]), coefficients[0], zero
    for coefficient in coefficients[2:]:
        divided_difference = step(divided_difference, w, derivative)
        derivative = step(derivative, z, value)
        value = step(value, z, coefficient)
    return value, derivative, divided_difference


@intrinsic(fallback=_apply_horner)
def _apply_unrolled_horner(context: Any, coefficients: Any, z: Any, w: Any) -> Any:
    """Emit the steps without a loop, which would keep the enclosing loop from vectorizing."""
    result_type = types.UniTuple(types.float64, 3)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def emit_step(a: Any, x: Any, b: Any) -> Any:
            return builder.fadd(builder.fmul(a, x, flags=["contract"]), b, flags=["contract"])

        values = [builder.extract_value(arguments[0], k) for k in range(len(coefficients))]
        results = _apply_horner(
            values, arguments[1], arguments[2], emit_step, context.get_constant(types.float64, 0.0)
        )
        return context.make_tuple(builder, result_type, results)

    return result_type(coefficients, types.float64, types.float64), generate_code


@overload_in_kernels(lambda coefficients, z, w: _apply_unrolled_horner(coefficients, z, w))
def compute_divided_differences(
    coefficients: tuple[float, ...], z: Array, w: Array
) -> tuple[Array, Array, Array]:
    """Return P(z), P′(z) and the divided difference P[z, z, w]. The highest power comes first."""
    return _apply_horner(coefficients, z, w)


@overload_in_kernels(lambda coefficients, x: _apply_unrolled_horner(coefficients, x, x)[0])
def evaluate_polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Return P(x)."""
    value = 0.0
    for coefficient in coefficients:
        value = value * x + coefficient
    return value
