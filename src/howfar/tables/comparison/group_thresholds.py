"""The thresholds of `fail_above`, applied to each of more than two groups.

A mean over all pairs of groups would dilute one outlying group, so each group is compared with the pool
of the others. The lower bounds are Bonferroni-corrected for the number of groups, or of pairs.
"""

import math
from collections.abc import Callable, Sequence

from howfar.render.messages import format_name_list
from howfar.tables.accumulators.summaries import SampleSplit
from howfar.tables.comparison.columns import ColumnResult
from howfar.tables.comparison.thresholds import check_threshold

LowerBoundFunction = Callable[[SampleSplit, float], float]
"""Maps two pools of groups and a one-sided error rate to a lower bound on their distance."""

# The one-sided error rate of the 95% interval of a column's distance.
_COLUMN_ERROR_RATE = 0.025
_MAX_NAMED_GROUP_COUNT = 20


def check_column_groups(
    names: Sequence[str], compute_split_bound: LowerBoundFunction, result: ColumnResult, threshold: float
) -> list[str]:
    """Return the failure of one column in the groups `names`, if there is one."""
    subject = f"column {result.name} differs"

    def compute_lower_bound(index: int, others: list[int]) -> float:
        return compute_split_bound(([index], others), _COLUMN_ERROR_RATE / len(names))

    if failures := check_each_group(subject, names, compute_lower_bound, threshold):
        return failures
    # Under a gradual drift, the extreme groups are farther from each other than from the pool.
    first, second = result.pair or (0, len(names) - 1)
    error_rate = _COLUMN_ERROR_RATE / math.comb(len(names), 2)
    pair_bound = compute_split_bound(([first], [second]), error_rate)
    return check_threshold(
        f"{subject} between groups {names[first]} and {names[second]}", pair_bound, threshold
    ) or check_threshold(
        f"{subject} among the groups, most between {names[first]} and {names[second]},", result.low, threshold
    )


def check_each_group(
    subject: str,
    names: Sequence[str],
    compute_lower_bound: Callable[[int, list[int]], float],
    threshold: float,
) -> list[str]:
    """Return one failure that names every group whose distance from the others exceeds `threshold`."""
    remaining = list(range(len(names)))

    def compute_bound_from_rest(index: int) -> float:
        return compute_lower_bound(index, [other for other in remaining if other != index])

    initial_bounds = list(map(compute_bound_from_rest, remaining))
    outliers: dict[int, float] = {}
    # An outlier makes the pool differ from every other group, so those are retested without it.
    for index in sorted(remaining, key=lambda index: -initial_bounds[index]):
        if initial_bounds[index] <= threshold or not remaining:
            break
        bound = compute_bound_from_rest(index) if outliers else initial_bounds[index]
        if bound > threshold:
            # Neither of the last two groups is more of an outlier than the other.
            outliers |= dict.fromkeys(remaining if len(remaining) == 2 else [index], bound)
            remaining = [other for other in remaining if other not in outliers]
    listed = format_name_list([names[index] for index in outliers], _MAX_NAMED_GROUP_COUNT)
    noun = "group" if len(outliers) == 1 else "groups"
    return check_threshold(f"{subject} in {noun} {listed}", min(outliers.values(), default=None), threshold)
