"""A cached property that torch.compile can trace."""

from collections.abc import Callable
from typing import Any


class lazy_property:
    """Like `functools.cached_property`, whose lock in Python 3.11 breaks a compiled graph."""

    def __init__(self, compute_value: Callable[[Any], Any]) -> None:
        self._compute_value, self.__doc__ = compute_value, compute_value.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value = self._compute_value(instance)
        setattr(instance, self._name, value)
        return value
