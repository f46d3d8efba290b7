"""Records the operations that a formula applies to its arguments, so that they can be replayed."""

import operator
from collections.abc import Callable, Iterable
from typing import Any


def _record_operator(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    if is_reflected:
        return lambda self, other: Expression(function, other, self)
    return lambda self, *others: Expression(function, self, *others)


class Expression:
    """The pending result of `function(*operands)`. An argument of the formula has no operands."""

    shape = ()
    # A NumPy scalar then defers to the reflected operators.
    __array_ufunc__ = None

    def __init__(self, function: Any = None, *operands: Any) -> None:
        self.function, self.operands = function, operands

    __add__, __radd__ = _record_operator(operator.add), _record_operator(operator.add, True)
    __sub__, __rsub__ = _record_operator(operator.sub), _record_operator(operator.sub, True)
    __mul__, __rmul__ = _record_operator(operator.mul), _record_operator(operator.mul, True)
    __truediv__, __rtruediv__ = _record_operator(operator.truediv), _record_operator(operator.truediv, True)
    __and__ = __rand__ = _record_operator(operator.and_)
    __or__ = __ror__ = _record_operator(operator.or_)
    __neg__, __abs__ = _record_operator(operator.neg), _record_operator(abs)
    __lt__, __le__ = _record_operator(operator.lt), _record_operator(operator.le)
    __gt__, __ge__ = _record_operator(operator.gt), _record_operator(operator.ge)

    def __pow__(self, exponent: int) -> "Expression":
        return self * self if exponent == 2 else NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("A recorded formula cannot branch on its arguments. Use where.")


def sort_operations(results: Iterable[Any]) -> list[Expression]:
    """Return the operations on which `results` depend, each after its operands."""
    operations: dict[Expression, None] = {}

    def visit_value(value: Any) -> None:
        if type(value) is Expression and value.operands and value not in operations:
            for operand in value.operands:
                visit_value(operand)
            operations[value] = None

    for result in results:
        visit_value(result)
    return list(operations)


def replay_operations(
    results: Iterable[Any], arguments: dict[Expression, Any], apply: Callable[..., Any]
) -> list[Any]:
    """Return the values of `results`, with `apply(function, *operands)` for each operation."""
    values = dict(arguments)

    def get_value(operand: Any) -> Any:
        return values[operand] if type(operand) is Expression else operand

    for operation in sort_operations(results):
        values[operation] = apply(operation.function, *map(get_value, operation.operands))
    return list(map(get_value, results))
