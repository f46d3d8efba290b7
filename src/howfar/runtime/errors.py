"""The error for an argument that violates its constraint."""

import numbers
from typing import Any


class InvalidParameterError(ValueError):
    """An argument violates its constraint. The command replaces `parameter` with its flag."""

    def __init__(self, parameter: str, constraint: str, value: Any, advice: str = "") -> None:
        super().__init__(parameter, constraint, value, advice)
        self.parameter, self.constraint, self.value, self.advice = parameter, constraint, value, advice

    def format_message(self, name: str) -> str:
        """Return the message, with `name` for the parameter."""
        return f"{name} must be {self.constraint}; got {self.value!r:.200}. {self.advice}".rstrip()

    def __str__(self) -> str:
        return self.format_message(self.parameter)


def validate_open_unit_interval(value: Any, parameter: str, high: float = 1) -> float:
    """Return a probability, such as a significance level, that is strictly between 0 and `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < high:
        raise InvalidParameterError(parameter, f"a real number in the open interval (0, {high})", value)
    return float(value)
