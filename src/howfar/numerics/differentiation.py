"""Compiles a formula that is assembled at run time, with derivatives by reverse-mode differentiation."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from numba import types

from howfar.backends.arrays import Array
from howfar.numerics.elementary import exp, expm1, log, log1p, sqrt, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.expressions import Expression, replay_operations, sort_operations
from howfar.numerics.loops import create_gradient_loop
from howfar.runtime.jit import intrinsic

# From the cotangent of a result, the result and its operands to the cotangents of the operands.
_CHAIN_RULES: dict[Any, Callable[..., Sequence[Any]]] = {
    operator.add: lambda cotangent, result, a, b: (cotangent, cotangent),
    operator.sub: lambda cotangent, result, a, b: (cotangent, -cotangent),
    operator.mul: lambda cotangent, result, a, b: (cotangent * b, cotangent * a),
    operator.truediv: lambda cotangent, result, a, b: (cotangent / b, -(cotangent / b) * result),
    operator.neg: lambda cotangent, result, x: (-cotangent,),
    abs: lambda cotangent, result, x: (where(x < 0, -cotangent, where(x > 0, cotangent, 0.0)),),
    log: lambda cotangent, result, x: (cotangent / x,),
    log1p: lambda cotangent, result, x: (cotangent / (1.0 + x),),
    exp: lambda cotangent, result, x: (cotangent * result,),
    expm1: lambda cotangent, result, x: (cotangent * exp(x),),
    sqrt: lambda cotangent, result, x: (0.5 * cotangent / result,),
    where: lambda cotangent, result, condition, a, b: (
        None,
        where(condition, cotangent, 0.0),
        where(condition, 0.0, cotangent),
    ),
}


def _differentiate_expression(result: Expression, arguments: Sequence[Expression]) -> list[Any]:
    cotangents: dict[Expression, Any] = {result: 1.0}
    for operation in reversed(sort_operations([result])):
        if operation not in cotangents:
            continue
        function, operands, cotangent = operation.function, operation.operands, cotangents[operation]
        if isinstance(function, Elementwise):
            derivatives = Expression(function.derivatives, *operands)
            # Options are constants, so the indices beyond the derivatives are never read.
            terms: Any = [
                cotangent * Expression(operator.getitem, derivatives, k) for k in range(len(operands))
            ]
        else:
            terms = _CHAIN_RULES[function](cotangent, operation, *operands)
        for operand, term in zip(operands, terms, strict=True):
            if type(operand) is Expression and term is not None:
                cotangents[operand] = cotangents[operand] + term if operand in cotangents else term
    return [cotangents.get(argument, 0.0) for argument in arguments]


def _define_intrinsic(source: Callable[..., Any], arguments: Sequence[Expression], results: Any) -> Any:
    """Return a function for kernels that computes `results`: one expression, or a list as a tuple."""
    is_tuple = type(results) is list
    results = results if is_tuple else [results]
    result_type = types.UniTuple(types.float64, len(results)) if is_tuple else types.float64

    def evaluate_in_python(*values: float) -> Any:
        bound = dict(zip(arguments, values, strict=True))
        outputs = replay_operations(results, bound, lambda f, *x: getattr(f, "formula", f)(*x))
        return tuple(outputs) if is_tuple else outputs[0]

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def attach_type(operand: Any) -> tuple[Any, Any]:
            if type(operand) is tuple:
                return operand
            constant_type = types.boolean if type(operand) is bool else types.float64
            return constant_type, context.get_constant(constant_type, operand)

        def emit_call(function: Any, *operands: Any) -> tuple[Any, Any]:
            if function is operator.getitem:
                return types.float64, builder.extract_value(operands[0][1], operands[1])
            operand_types, operand_values = zip(*map(attach_type, operands), strict=True)
            function_type = context.typing_context.resolve_value_type(getattr(function, "formula", function))
            call = function_type.get_call_type(context.typing_context, operand_types, {})
            return call.return_type, context.get_function(function_type, call)(builder, operand_values)

        bound = {x: (types.float64, builder.extract_value(values[0], k)) for k, x in enumerate(arguments)}
        outputs = [attach_type(output)[1] for output in replay_operations(results, bound, emit_call)]
        return context.make_tuple(builder, result_type, outputs) if is_tuple else outputs[0]

    @intrinsic(fallback=evaluate_in_python)
    def evaluate_expressions(context: Any, *values: Any) -> Any:
        return result_type(types.StarArgTuple.from_types(values)), generate_code

    # The kernel cache takes the name and the dependencies of a function from this attribute.
    evaluate_expressions.py_func = source
    return evaluate_expressions


class RecordedFormula(Elementwise):
    """An `Elementwise` of `operand_count` operands, for Python code that Numba cannot compile.

    The code runs once on `Expression` arguments. Its qualified name must identify it in the kernel cache.
    """

    def __init__(self, function: Callable[..., Array], operand_count: int) -> None:
        self.formula, arguments = function, [Expression() for _ in range(operand_count)]
        result = function(*arguments)
        self._create_kernels(_define_intrinsic(function, arguments, result), 6.0)
        self.derivatives = _define_intrinsic(
            function, arguments, _differentiate_expression(result, arguments)
        )
        self._gradient_loop = create_gradient_loop(self.derivatives)
