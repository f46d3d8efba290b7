"""The distance thresholds of `fail_above`, and the failures of a comparison against them."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from howfar.render.messages import format_name_list, format_quoted_list
from howfar.runtime.errors import InvalidParameterError
from howfar.tables.comparison.columns import ColumnResult


@dataclass(frozen=True)
class FailureThresholds:
    overall: float | None
    by_column: Mapping[str, float]
    """A column's own threshold replaces the overall one."""

    @classmethod
    def from_argument(cls, fail_above: Any) -> "FailureThresholds":
        """Parse None, a distance, or a mapping of columns to distances with the overall one under None."""
        if fail_above is None:
            return cls(None, {})
        thresholds: dict[Any, Any] = (
            dict(fail_above) if isinstance(fail_above, Mapping) else {None: fail_above}
        )
        for name, value in thresholds.items():
            if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
                scope = "" if name is None else f" for {name!r}"
                raise InvalidParameterError("fail_above", f"a Hellinger distance from 0 to 1{scope}", value)
        return cls(thresholds.pop(None, None), thresholds)

    def resolve_columns(self, resolve_name: Callable[[object, str], str]) -> "FailureThresholds":
        """Return a copy whose columns have the names that the report uses."""
        by_column = {resolve_name(name, "fail_above="): value for name, value in self.by_column.items()}
        return FailureThresholds(self.overall, by_column)

    @property
    def has_thresholds(self) -> bool:
        return self.overall is not None or bool(self.by_column)

    def get_column_threshold(self, name: str) -> float | None:
        return self.by_column.get(name, self.overall)

    def compute_joint_threshold(self, upper_bounds: Mapping[str, float]) -> float | None:
        """Return the threshold on whole rows, given an upper bound on each significant column's distance.

        A column with a looser threshold of its own loosens it, as if the columns were independent.
        """
        if self.overall is None:
            return None
        allowances = [
            min(self.by_column[name], upper_bound)
            for name, upper_bound in upper_bounds.items()
            if self.by_column.get(name, 0) > self.overall
        ]
        affinity = math.prod(1 - distance**2 for distance in [self.overall, *allowances])
        return math.sqrt(1 - affinity) if allowances else self.overall

    def check_unmatched_columns(self, names: Iterable[str], table_name: str) -> list[str]:
        """Return a failure for each of the unmatched columns `names` that has a threshold."""
        return [
            f"column {name} is only in {table_name}"
            for name in names
            if self.get_column_threshold(name) is not None
        ]

    def describe_unused(self, compared_names: Iterable[str]) -> list[str]:
        """Return a note for each threshold on a column that is not among `compared_names`."""
        unused = self.by_column.keys() - set(compared_names)
        return [
            f"{name} was not compared, so its limit has no effect."
            for name in self.by_column
            if name in unused
        ]

    def describe_inconclusive(self, columns: Sequence[ColumnResult]) -> list[str]:
        """Return a note if columns that passed have an upper confidence bound above their threshold."""
        bounds = {
            column.name: (column.high, threshold)
            for column in columns
            if (threshold := self.get_column_threshold(column.name)) and (column.high or 0) > threshold
        }
        if not bounds:
            return []
        names = sorted(bounds, key=bounds.__getitem__, reverse=True)
        high, threshold = bounds[names[0]]
        return [
            "The tables are too small to rule out a distance above the limit in "
            f"{format_name_list(names, 5)}: {names[0]} could differ by as much as {high:.3g}, "
            f"against a limit of {threshold:.3g}."
        ]

    def validate_coverage(self, columns: Sequence[ColumnResult]) -> None:
        """Raise ValueError if there are thresholds, but a comparison without failures has checked nothing."""
        if not self.has_thresholds:
            return
        thresholded = [column for column in columns if self.get_column_threshold(column.name) is not None]
        non_empty = [column for column in thresholded if min(column.missing) < 1]
        if any(column.values_counted or column.name in self.by_column for column in non_empty):
            return
        if non_empty:
            cause = (
                f"the only columns with values ({format_quoted_list(column.name for column in non_empty)}) "
                "are keys or advancing times, whose values differ by construction. Give such a column a "
                "limit of its own to check its nulls and format, or list it in columns= to compare its values"
            )
        elif thresholded:
            cause = "every value is missing in the columns that have a limit"
        else:
            cause = f"no column with a limit ({format_quoted_list(self.by_column)}) was compared"
        raise ValueError(f"fail_above= checked nothing: {cause}.")


def check_threshold(subject: str, lower_bound: float | None, threshold: float | None) -> list[str]:
    """Return the failure of `subject` if `lower_bound` exceeds `threshold`, or else no failure."""
    if threshold is None or lower_bound is None or lower_bound <= threshold:
        return []
    return [f"{subject} by at least {lower_bound:.3g}, above the limit of {threshold:.3g}"]
