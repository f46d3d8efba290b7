"""One verdict from the tests of all columns and the joint test of whole rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from howfar.inference.contingency.p_values import apply_holm_correction
from howfar.tables.comparison.columns import ColumnResult

_SEPARATION_THRESHOLD = 0.97


class Verdict(NamedTuple):
    is_different: bool
    p_value: float
    columns: tuple[ColumnResult, ...]
    """With adjusted p-values, by descending distance."""
    is_joint_different: bool
    joint_p_adjusted: float | None


def compute_verdict(columns: Sequence[ColumnResult], joint_p_value: float | None, alpha: float) -> Verdict:
    """Apply Holm's correction to the p-values of the columns and, if given, of the joint test."""
    p_values = {column.name: column.p_value for column in columns if column.p_value}
    # With one column the joint test repeats that column's test, and would only reduce power.
    joint_p_values = [joint_p_value] if joint_p_value is not None and len(p_values) > 1 else []
    adjusted = apply_holm_correction([*p_values.values(), *joint_p_values])
    adjusted_by_name = dict(zip(p_values, adjusted, strict=False))
    results = [
        replace(column, p_adjusted=p_adjusted, different=p_adjusted <= alpha)
        if (p_adjusted := adjusted_by_name.get(column.name))
        else column
        for column in columns
    ]
    results.sort(key=lambda column: (-(column.hellinger or 0), column.p_value or 1))
    p_value = min(adjusted, default=1.0)
    joint_p_adjusted = None if joint_p_value is None else max([*adjusted[-1:], joint_p_value])
    is_joint_different = joint_p_adjusted is not None and joint_p_adjusted <= alpha
    return Verdict(p_value <= alpha, p_value, tuple(results), is_joint_different, joint_p_adjusted)


def find_separating_columns(columns: Sequence[ColumnResult], alpha: float) -> tuple[str, ...]:
    """Return the columns whose values alone separate the samples."""
    return tuple(
        column.name
        for column in compute_verdict(columns, 1.0, alpha).columns
        if column.values_counted and column.different and (column.hellinger or 0) >= _SEPARATION_THRESHOLD
    )
