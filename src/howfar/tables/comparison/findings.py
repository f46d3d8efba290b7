"""The report's `findings`: the changes that call for action, most urgent first."""

from collections.abc import Sequence
from typing import Any

from howfar.tables.column_types.findings import MAX_P_VALUE
from howfar.tables.column_types.formatters import format_percentages, join_with_arrow
from howfar.tables.comparison.columns import ColumnResult

_TYPE_ORDER = (
    *("type", "missing", "unparsable", "range", "duplicates", "new_category", "format", "lost_category"),
)
# The error rate, over all columns, for findings in columns that are not significant as a whole.
_ERROR_RATE = 0.002
# Duplicate rows must exceed the other table's rate, scaled for the sizes, by this factor.
_MIN_DUPLICATE_RATIO = 3


def collect_findings(
    columns: Sequence[ColumnResult],
    is_clustered: bool,
    has_periods: bool,
    duplicate_counts: Sequence[tuple[int, int]] = (),
) -> tuple[dict[str, Any], ...]:
    """Select and rank the candidates of `columns`.

    `duplicate_counts` holds the number of duplicate rows and of all rows for each of two tables.
    """
    # The candidates' tests assume independent rows, and one cluster can bring its own category or range.
    max_p_value = 0 if is_clustered else _ERROR_RATE / max(len(columns), 1)
    ranked: list[tuple[str, float, str | None, str]] = [
        (finding.type, finding.rate, column.name, finding.change)
        for column in columns
        for finding in column.candidate_findings
        if finding.p_value <= (MAX_P_VALUE if column.different else max_p_value)
        and (has_periods or not finding.needs_periods)
    ]
    if duplicate_counts:
        (count_a, size_a), (count_b, size_b) = duplicate_counts
        # Chance collisions grow with the size of a table. Adding 3 gives a 95% upper bound on a count of 0.
        max_rate = _MIN_DUPLICATE_RATIO * (count_a + 3) / size_a * max(size_b / size_a, 1)
        if count_b > max_rate * size_b and count_b > 2 * _MIN_DUPLICATE_RATIO:
            rates = join_with_arrow(format_percentages(count_a / size_a, count_b / size_b))
            ranked.append(("duplicates", count_b / size_b, None, f"{rates} of rows repeat another row"))
    ranked.sort(key=lambda entry: (_TYPE_ORDER.index(entry[0]), -entry[1]))
    return tuple({"column": name, "type": kind, "change": change} for kind, _, name, change in ranked)
