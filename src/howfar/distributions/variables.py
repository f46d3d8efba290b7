"""The names of the variables of a belief or a joint table."""

import difflib
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

_MAX_LISTED_COUNT = 10


def format_name_list(names: Sequence[Any]) -> str:
    """Return for example `'x', 'y' and 'z'`, truncated if there are many names."""
    parts = [repr(name) for name in names[:_MAX_LISTED_COUNT]]
    if len(names) > _MAX_LISTED_COUNT:
        parts.append(f"{len(names) - _MAX_LISTED_COUNT} more")
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def normalize_variable_names(names: Iterable[Hashable] | Hashable) -> tuple[Any, ...]:
    """Return one name or several as a tuple, and reject duplicates."""
    sequence = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    normalized = tuple(name.item() if isinstance(name, np.generic) else name for name in sequence)
    if not normalized:
        raise ValueError("At least one variable name is required; got none.")
    if len(set(normalized)) < len(normalized):
        duplicates = [name for name, count in Counter(normalized).items() if count > 1]
        raise ValueError(
            f"Each variable must be named once; got duplicates of {format_name_list(duplicates)}."
        )
    return normalized


class VariableIndex:
    """An ordered collection of distinct variable names."""

    def __init__(self, names: Iterable[Hashable]) -> None:
        if isinstance(names, set | frozenset):
            raise TypeError("names must be ordered; got a set. Pass a list.")
        self.names = normalize_variable_names(names)
        self._indices = {name: index for index, name in enumerate(self.names)}

    def find_indices(self, names: Iterable[Hashable] | Hashable) -> np.ndarray:
        """Return the indices of `names`."""
        requested = normalize_variable_names(names)
        unknown = [name for name in requested if name not in self._indices]
        if unknown:
            name_by_lowercase = {str(name).lower(): name for name in self.names}
            matches = difflib.get_close_matches(str(unknown[0]).lower(), name_by_lowercase, n=1)
            hint = f" Did you mean {name_by_lowercase[matches[0]]!r}?" if matches else ""
            raise ValueError(
                f"Unknown variable {format_name_list(unknown)}; "
                f"the variables are {format_name_list(self.names)}.{hint}"
            )
        return np.array([self._indices[name] for name in requested])

    def validate_same_names(self, q: "VariableIndex", method: str) -> None:
        """Raise unless these variables (of p) and those of `q` are equal up to order; suggest `method`."""
        arguments = (("p", self, q), ("q", q, self))
        unmatched = {
            argument: [name for name in variables.names if name not in other._indices]
            for argument, variables, other in arguments
        }
        if any(unmatched.values()):
            description = "; ".join(
                f"only {argument} has {format_name_list(names)}"
                for argument, names in unmatched.items()
                if names
            )
            raise ValueError(
                f"p and q have different variables: {description}. Select the shared ones with {method}."
            )
