"""Validation of the arguments that the transport distances share."""

import math
from typing import Any

from howfar.runtime.errors import InvalidParameterError


def validate_real_number(value: Any, name: str) -> float:
    """Return `value` as a float."""
    try:
        if not isinstance(value, (str, bytes, bool)):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise TypeError(f"{name} must be a single real number; got {value!r:.60}.")


def validate_order(order: Any) -> float:
    """Return the order of a Wasserstein distance as a float."""
    number = float(order) if type(order) is int else validate_real_number(order, "order")
    if not number >= 1:
        raise InvalidParameterError("order", "at least 1", number)
    return number


def validate_positive_number(value: Any, name: str) -> float:
    """Return `value` as a positive, finite float."""
    number = validate_real_number(value, name)
    if not 0 < number < math.inf:
        raise InvalidParameterError(name, "positive and finite", number)
    return number


def validate_positive_integer(value: Any, name: str) -> int:
    """Return `value` as a positive int."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer; got {value!r:.60}.")
    if value < 1:
        raise InvalidParameterError(name, "at least 1", int(value))
    return int(value)


def validate_problem_size(
    function_name: str, n: int, m: int, max_pair_count: float, max_point_count: float = math.inf
) -> None:
    """Raise if clouds of `n` and `m` points exceed the limits of a solver."""
    if n * m > max_pair_count:
        limit = f"{max_pair_count:,.0f} pairs"
    elif max(n, m) > max_point_count:
        limit = f"{max_point_count:,.0f} points per sample"
    else:
        return
    raise ValueError(
        f"{n:,} points against {m:,} exceed the limit of {function_name}, which is {limit}. "
        "Use sliced_wasserstein, which has no size limit, or compare subsamples."
    )
