"""Changes of one column that call for action whatever their distance: new nulls, categories, outliers."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from howfar.inference.contingency.p_values import compute_subset_p_value
from howfar.tables.accumulators.sorted_values import SortedValues
from howfar.tables.accumulators.summaries import CategorySummary, ColumnSummary, OrderedSummary
from howfar.tables.column_types.advancing_times import FlagSummary
from howfar.tables.column_types.formatters import (
    NumberFormatter,
    create_formatter,
    format_percentages,
    join_with_arrow,
    truncate_label,
)
from howfar.tables.column_types.key_duplicates import DuplicateSummary

MAX_P_VALUE = 0.01
# A rate of null or unparsable values is a finding if its odds grew by this factor.
_MIN_ODDS_RATIO = 2
_MAX_LISTED_CATEGORY_COUNT = 5
# The tail of a sample is its outermost 1% of rows, or its outermost ten.
_TAIL_PROPORTION, _MIN_TAIL_ROW_COUNT = 0.01, 10
# A value is far outside a range if its gap exceeds this many interquartile ranges and tail widths.
_MIN_IQR_COUNT, _MIN_TAIL_WIDTH_COUNT = 2, 3
# At this multiple of that gap a single row is a finding. A Cauchy tail gets there in under 1% of splits.
_SINGLE_ROW_GAP_RATIO = 50
# If more of A's rows are outside B's range, the column has shifted rather than lost its outliers.
_MAX_LOST_OUTLIER_RATE = 0.1
_TAIL_SAFETY_FACTOR = 2
_SPLIT = [0], [1]


class Finding(NamedTuple):
    type: str
    change: str
    rate: float
    """The proportion of the rows that are affected; for categories, the mean over them. It sets the rank."""
    p_value: float
    """For independent rows. It is 0 for a finding that needs no test."""
    needs_periods: bool = False
    """Whether it holds only if the samples are periods. Other groups may each have their own values."""


def detect_findings(summary: ColumnSummary, sample_names: Sequence[str]) -> tuple[Finding, ...]:
    """Return the candidate findings of a column. Of more than two samples, see also `period_findings`."""
    findings = list(_detect_new_nulls(summary, sample_names))
    if summary.column.mismatch:
        return (*findings, Finding("type", summary.column.mismatch, 1.0, 0.0))
    findings += _detect_unparsable_values(summary, sample_names)
    return (*findings, *(_detect_feature_changes(summary) if len(sample_names) == 2 else ()))


def get_row_noun(summary: ColumnSummary) -> str:
    """Return what the rates of a column's values are proportions of."""
    return "non-null rows" if summary.null_counts.any() else "rows"


def _compute_increase_p_value(counts: Sequence[float], sizes: Sequence[float]) -> float:
    """Test the second rate against the first; return 1 unless its odds are `_MIN_ODDS_RATIO` times higher."""
    (before, after), (size_before, size_after) = map(float, counts), map(float, sizes)
    if after * (size_before - before) <= _MIN_ODDS_RATIO * before * (size_after - after):
        return 1.0
    return compute_subset_p_value(before, after, (size_before, size_after)) or 1.0


def _detect_rate_increase(
    finding_type: str, template: str, counts: np.ndarray, summary: ColumnSummary, sample_names: Sequence[str]
) -> tuple[Finding, int]:
    """Compare B with A or, among groups, the group with the highest rate with all others; also return it."""
    is_grouped = len(sample_names) > 2
    index = int((counts / summary.row_counts).argmax()) if is_grouped else 1
    counts, sizes = (
        np.array([totals.sum() - totals[index], totals[index]]) for totals in (counts, summary.row_counts)
    )
    p_value = _compute_increase_p_value(counts.tolist(), sizes.tolist())
    before, after = format_percentages(*counts / sizes)
    change = template.format(join_with_arrow([before, after]))
    if is_grouped:
        group = truncate_label(sample_names[index])
        change = f"{template.format(after)} in group {group}, and {before} elsewhere"
        p_value *= len(sample_names)
    return Finding(finding_type, change, counts[1] / sizes[1], p_value), index


def _detect_new_nulls(summary: ColumnSummary, sample_names: Sequence[str]) -> Iterator[Finding]:
    if summary.null_counts.any():
        yield _detect_rate_increase("missing", "missing {}", summary.null_counts, summary, sample_names)[0]


def _detect_unparsable_values(summary: ColumnSummary, sample_names: Sequence[str]) -> Iterator[Finding]:
    if (unparsable := summary.unparsable) is not None:
        template = f"not a {summary.column.type} in {{}} of rows"
        finding, index = _detect_rate_increase(
            "unparsable", template, unparsable.sizes, summary, sample_names
        )
        counts = unparsable.counts[index]
        indices = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        yield finding._replace(change=finding.change + _list_categories(unparsable, indices))


def _detect_feature_changes(summary: ColumnSummary) -> Iterator[Finding]:
    row_noun = get_row_noun(summary)
    for name, feature in summary.counted_features.items():
        if name == "values" and isinstance(feature, OrderedSummary):
            yield from detect_values_out_of_range(feature, create_formatter(summary.column), row_noun)
        elif name == "values" and isinstance(feature, CategorySummary):
            yield from detect_unmatched_categories(feature, ("category", "categories"), row_noun)
        elif name == "format" and isinstance(feature, CategorySummary):
            yield from detect_unmatched_categories(feature, ("key format", "key formats"), row_noun)
        elif isinstance(feature, DuplicateSummary) and feature.sizes.all():
            before, after = (sample.mean for sample in feature.samples)
            if after > before:
                change = feature.describe_change((0, 1)).text
                yield Finding("duplicates", change, 1 - before / after, feature.compute_p_value(_SPLIT) or 1)
        elif isinstance(feature, FlagSummary) and (description := feature.describe_change((0, 1))):
            finding_type = {"early": "range", "late": "range", "rounded": "format"}.get(name, "duplicates")
            p_value = _compute_increase_p_value(feature.counts.tolist(), feature.sizes.tolist())
            yield Finding(finding_type, description.text, feature.counts[1] / feature.sizes[1], p_value)


def detect_unmatched_categories(
    categories: CategorySummary, nouns: tuple[str, str], row_noun: str
) -> Iterator[Finding]:
    """Find the categories of one sample only, unless sampling alone would leave as many unseen."""
    counts, sizes = categories.counts, categories.sizes
    # A constant that differs, such as the name of the batch, is already reported as separating.
    if not sizes.all() or counts.all() or (counts.max(axis=1) == sizes).all():
        return
    for adjective, own, other in ("new", 1, 0), ("lost", 0, 1):
        indices = np.flatnonzero((counts[other] == 0) & (counts[own] > 0))
        if not len(indices):
            continue
        row_count, max_count = counts[own, indices].sum(), counts[own, indices].max()
        # The first test is of the most frequent category, among all that are as frequent. The second is of
        # all together: by Good-Turing, the other sample's singletons estimate the mass that it has not seen.
        candidate_count = np.count_nonzero(counts.sum(axis=0) >= max_count)
        p_value = 2 * min(
            candidate_count * (sizes[own] / sizes.sum()) ** max_count,
            _compute_increase_p_value(
                [int(np.count_nonzero(counts[other] == 1)), row_count], [sizes[other], sizes[own]]
            ),
        )
        rate = row_count / sizes[own]
        subject = f"{len(indices):,} {adjective} {nouns[len(indices) > 1]}"
        change = f"{subject} in {format_percentages(rate)[0]} of {row_noun}"
        change += _list_categories(categories, indices)
        yield Finding(
            f"{adjective}_category" if nouns[0] == "category" else "format",
            change,
            rate / len(indices),
            p_value,
        )


def _list_categories(categories: CategorySummary, indices: np.ndarray) -> str:
    """Return ": a, b and 3 more" for the quotable categories among `indices`, or "" if there are none."""
    labels = categories.get_labels(categories.drop_redacted(indices)[:_MAX_LISTED_CATEGORY_COUNT])
    # Quotes reveal the separator within a label, and surrounding whitespace.
    names = [
        f'"{name}"' if "," in name or name != name.strip() else name for name in map(truncate_label, labels)
    ]
    remainder = f" and {len(indices) - len(names):,} more" * (len(indices) > len(names))
    return f": {', '.join(names)}{remainder}" if names else ""


def detect_values_out_of_range(
    summary: OrderedSummary, formatter: NumberFormatter, row_noun: str, only_end: int | None = None
) -> list[Finding]:
    """Find the values of B far outside the range of A or, if there are none, those of A.

    With `only_end` (0 or -1), find only those of B beyond that end.
    """
    a, b = summary.samples
    if not (a.row_count and b.row_count) or (a.values[0] == a.values[-1] and b.values[0] == b.values[-1]):
        return []
    for sample, reference, template in (
        (b, a, "{rate} of {rows} are {side} {range}, {extent}"),
        (a, b, "values {extent} are gone ({rate} of {rows}); the others are {bounds}"),
    ):
        findings = []
        for index, side, direction in (0, "below", "down"), (-1, "above", "up"):
            if only_end is not None and (sample is a or index != only_end):
                continue
            count, p_value = count_rows_out_of_range(sample, reference, index)
            is_shift = sample is a and count > _MAX_LOST_OUTLIER_RATE * a.row_count
            if p_value <= MAX_P_VALUE and not is_shift:
                values = [value.item() for value in (*reference.values[[0, -1]], sample.values[index])]
                low, high, extreme = formatter.format_short(values)
                change = template.format(
                    rate=format_percentages(count / sample.row_count)[0],
                    rows=row_noun,
                    side=side if low == high else f"far {side}",
                    range=f"the constant {low}" if low == high else f"the range of {low} to {high}",
                    bounds=f"all {low}" if low == high else f"from {low} to {high}",
                    extent=f"{direction} to {extreme}",
                )
                findings.append(Finding("range", change, count / sample.row_count, p_value))
        if findings:
            return findings
    return []


def count_rows_out_of_range(sample: SortedValues, reference: SortedValues, index: int) -> tuple[int, float]:
    """Return the rows of `sample` far beyond the end `index` (0 or -1) of `reference`, and a p-value."""
    sign, size = 1 if index else -1, reference.row_count
    extreme, end = float(sample.values[index]), float(reference.values[index])
    if sign * extreme <= sign * end:
        return 0, 1.0
    tail_rank = min(max(int(_TAIL_PROPORTION * size), _MIN_TAIL_ROW_COUNT), size - 1)
    ranks = np.array([size // 4, 3 * size // 4, size - 1 - tail_rank if index else tail_rank])
    lower_quartile, upper_quartile, tail_start = map(float, reference.get_values_at(ranks))
    tail_gap = _MIN_TAIL_WIDTH_COUNT * abs(end - tail_start)
    min_gap = max(_MIN_IQR_COUNT * (upper_quartile - lower_quartile), tail_gap)
    min_gap = min_gap or float(reference.values[-1]) - float(reference.values[0])
    limit = end + sign * min_gap
    # A non-negative quantity is often skewed, and then its interquartile range overstates its lower tail.
    if not index and end >= 0:
        limit = max(limit, min(end - tail_gap, 0.0))
    if not sign * extreme > sign * limit:
        return 0, 1.0
    count = int(sample.count_rows_below(np.array([limit]), inclusive=bool(index))[0])
    count = sample.row_count - count if index else count
    # The larger sample has the more extreme values, in proportion to its size if the tail is Cauchy.
    size_ratio = sample.row_count / size
    is_far = min_gap and sign * (extreme - end) > _SINGLE_ROW_GAP_RATIO * max(size_ratio, 1) * min_gap
    if math.isinf(extreme) or (is_far and size > 2 * _MIN_TAIL_ROW_COUNT):
        return count, 0.0
    # The number of rows beyond the reference's extreme is geometric, and the gap thins it.
    nearest = float(sample.get_values_at(np.array(sample.row_count - count if index else count - 1)))
    tail_width = abs(end - tail_start)
    survival = _TAIL_SAFETY_FACTOR * tail_width / (tail_width + abs(nearest - end)) if tail_width else 1
    expected_count = size_ratio * survival
    return count, (expected_count / (1 + expected_count)) ** count
