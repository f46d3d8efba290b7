"""The metrics of each batch: a few hundred numbers that depend on its profile alone."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from howfar.tables.monitoring.dates import find_batch_dates, find_calendar_batches
from howfar.tables.monitoring.metric_keys import BatchMetrics, MetricIndex, MetricKey
from howfar.tables.monitoring.stacks import (
    MAX_MAGNITUDE,
    CategoryStack,
    ColumnEntry,
    ColumnStack,
    DuplicateStack,
    QuantileStack,
    Stack,
    TableStack,
    stack_profiles,
)
from howfar.tables.profiles.features import TIME_OF_DAY
from howfar.tables.profiles.segments import (
    compute_offsets,
    find_count_thresholds,
    find_runs,
    reduce_segments,
    repeat_by_segment,
    select_elements,
)
from howfar.tables.profiles.table_profile import DUPLICATES, UNPARSABLE, TableProfile

METRICS_VERSION = 1
"""Increase it when a metric's definition changes, so that a history's cached metrics are recomputed."""

QUANTILES = {
    "5th percentile": 0.05,
    "25th percentile": 0.25,
    "median": 0.5,
    "75th percentile": 0.75,
    "95th percentile": 0.95,
}
MINUTES_PER_DAY = 1440
EXCEPT_MODE = "except the most frequent value"
"""The feature of the other values in a column such as a discount, whose quantiles are mostly 0."""

# Sampling errors are those of at most this many rows, so that a huge batch does not alarm on a trifle.
_MAX_EFFECTIVE_ROW_COUNT = 30_000
# Rows are rarely independent, so the rank of a quantile varies more. It jumps if a gap is within that reach.
_MAX_QUANTILE_ROW_COUNT = 700
_MIN_DOMINANT_SHARE, _MIN_OTHER_ROW_COUNT = 0.75, 10
_MIN_LOG_ROW_COUNT_ERROR = 0.04
# In units of a third of the central 90% of the values, which is about one standard deviation.
_MIN_QUANTILE_ERROR, _MIN_EXTREME_ERROR = 0.1, 0.35
# The share of one number varies more than sampling explains, since schedules and price lists change.
_VALUE_SHARE_ERROR_FACTOR = 1.5
# Daylight saving time moves a local schedule by an hour in UTC, which is three times this.
_MIN_CLOCK_ERROR_MINUTES = 20
_MICROSECONDS_PER_YEAR = 365.25 * 86_400e6
_MAX_LABEL_COUNT, _MAX_VALUE_COUNT = 200, 16
_PROFILE_BLOCK_SIZE = 64
_PROBABILITIES = np.array(list(QUANTILES.values()))


class MeasuredBatch(NamedTuple):
    metrics: BatchMetrics
    row_count: int
    date: int | None
    """The day on which most of its rows lie, counted from the Unix epoch."""


class _Series(NamedTuple):
    """Entries of metrics in several batches. The numbers are as in `BatchMetrics`, and may be scalars."""

    keys: list[MetricKey]
    codes: Any
    """Indices into `keys`."""
    batches: np.ndarray
    values: np.ndarray
    errors: np.ndarray
    widths: Any = 0.0


def measure_profiles(profiles: Iterable[TableProfile], index: MetricIndex) -> Iterator[MeasuredBatch]:
    profiles = iter(profiles)
    while block := list(itertools.islice(profiles, _PROFILE_BLOCK_SIZE)):
        yield from measure_batches(stack_profiles(block), index)


def measure_batches(table: TableStack, index: MetricIndex) -> list[MeasuredBatch]:
    row_counts = table.row_counts
    log_errors = np.maximum(1 / np.sqrt(row_counts), _MIN_LOG_ROW_COUNT_ERROR)
    series = [_Series([MetricKey("", "rows")], 0, np.arange(len(row_counts)), np.log(row_counts), log_errors)]
    series += (
        _measure_duplicates("", stack) for _, stack in table.features if isinstance(stack, DuplicateStack)
    )
    for column in table.columns:
        series += _measure_column(column, table)

    ids = index.encode_keys([str(key) for one in series for key in one.keys])
    key_offsets = compute_offsets([len(one.keys) for one in series])
    offsets = compute_offsets([len(one.batches) for one in series]).tolist()
    codes, numbers = np.empty(offsets[-1], int), np.empty((3, offsets[-1]))
    for one, key_offset, (start, stop) in zip(series, key_offsets, itertools.pairwise(offsets), strict=False):
        codes[start:stop] = key_offset + one.codes
        numbers[0, start:stop], numbers[1, start:stop], numbers[2, start:stop] = one[3:]
    batches = np.concatenate([one.batches for one in series])
    order = batches.argsort(kind="stable")
    ids, numbers = ids[codes[order]], numbers.take(order, axis=1)
    segments = itertools.pairwise(compute_offsets(np.bincount(batches)).tolist())
    return [
        MeasuredBatch(BatchMetrics(index, ids[start:stop], numbers[:, start:stop], schema), row_count, date)
        for (start, stop), schema, row_count, date in zip(
            segments, _list_schemas(table), row_counts.tolist(), find_batch_dates(table), strict=True
        )
    ]


def _list_schemas(table: TableStack) -> list[dict[str, ColumnEntry]]:
    schemas: list[dict[str, Any]] = [dict.fromkeys(names) for names in table.column_names]
    for column in table.columns:
        for batch, entry in zip(column.batches.tolist(), column.entries, strict=True):
            schemas[batch][column.name] = entry
    return schemas


def _measure_column(column: ColumnStack, table: TableStack) -> list[_Series]:
    row_counts = table.row_counts[column.batches]
    value_counts = np.zeros_like(table.row_counts)
    value_counts[column.batches] = row_counts - column.null_counts
    series = []
    if column.type in ("number", "datetime"):
        has_values = column.null_counts < row_counts
        batches, counts = column.batches[has_values], column.unparsable_counts[has_values]
        series.append(
            _measure_proportion(MetricKey(column.name, UNPARSABLE), batches, counts, value_counts[batches])
        )
    for feature, stack in column.features:
        series += _measure_feature(column, feature, stack, value_counts[stack.batches])
    if (is_calendar := find_calendar_batches(column, table)).any():
        series = [_select_entries(one, ~is_calendar[one.batches]) for one in series]
        if column.type == "number":
            # This shows a constant in a column such as the hour, if that usually has many values.
            batches, counts = np.flatnonzero(is_calendar), value_counts[is_calendar]
            series.append(_measure_proportion(MetricKey(column.name, "mode"), batches, counts, counts))
    missing = _measure_proportion(
        MetricKey(column.name, "missing"), column.batches, column.null_counts, row_counts
    )
    return [missing, *series]


def _select_entries(series: _Series, is_selected: np.ndarray) -> _Series:
    return _Series(series.keys, *(one[is_selected] if np.ndim(one) else one for one in series[1:]))


def _measure_feature(
    column: ColumnStack, feature: str, stack: Stack, value_counts: np.ndarray
) -> Iterator[_Series]:
    if isinstance(stack, DuplicateStack):
        yield _measure_duplicates(column.name, stack)
    elif isinstance(stack, CategoryStack):
        # The sampled word of a text repeats what its words show.
        if feature != "sampled word":
            thresholds = find_count_thresholds(stack.counts, stack.offsets, _MAX_LABEL_COUNT)
            listed, offsets = select_elements(
                stack.counts > repeat_by_segment(thresholds, stack.offsets), stack.offsets
            )
            stack = stack._replace(
                offsets=offsets,
                codes=stack.codes[listed],
                counts=stack.counts[listed],
                totals=value_counts if stack.is_vocabulary else stack.totals,
                unlisted_bounds=np.maximum(stack.unlisted_bounds, thresholds),
            )
            yield from _measure_shares(column.name, feature, stack)
    elif feature == TIME_OF_DAY:
        yield from _measure_clock(column, stack)
    else:
        yield from _measure_quantiles(column, feature, stack)
        if column.type != "id":
            yield from _measure_ties(column, feature, stack)
        if column.type == "number":
            yield from _measure_except_mode(column, stack)


def _compute_sampling_errors(totals: np.ndarray) -> np.ndarray:
    return 0.5 / np.sqrt(np.minimum(totals, _MAX_EFFECTIVE_ROW_COUNT))


def _measure_proportion(
    key: MetricKey, batches: np.ndarray, counts: np.ndarray, totals: np.ndarray
) -> _Series:
    # Near 0 and 1 the arcsine overstates the evidence, by a factor of sqrt(2) at a count of 0.
    inflations = 1 + 0.41 / (1 + np.minimum(counts, totals - counts))
    values = np.arcsin(np.sqrt(counts / totals))
    return _Series([key], 0, batches, values, inflations * _compute_sampling_errors(totals))


def _measure_duplicates(name: str, stack: DuplicateStack) -> _Series:
    return _measure_proportion(MetricKey(name, DUPLICATES), *stack)


def _measure_shares(name: str, feature: str, stack: CategoryStack) -> Iterator[_Series]:
    """Yield the share of each label, and the metric "unlisted" that stands for that of any other label."""
    totals, key = stack.totals, MetricKey(name, "unlisted", feature)
    unlisted = _measure_proportion(key, stack.batches, np.minimum(stack.unlisted_bounds, totals) / 2, totals)
    # A label that is gone altogether is rarely natural variation, so its error is not inflated.
    yield unlisted._replace(errors=np.maximum(_compute_sampling_errors(totals), unlisted.values / 2))
    is_listed = np.bincount(stack.codes, minlength=len(stack.labels)) > 0
    keys = [MetricKey(name, "share", feature, label) for label in itertools.compress(stack.labels, is_listed)]
    batches, totals = (repeat_by_segment(one, stack.offsets) for one in (stack.batches, totals))
    shares = _measure_proportion(key, batches, stack.counts, totals)
    yield shares._replace(keys=keys, codes=(is_listed.cumsum() - 1)[stack.codes])


def _measure_quantiles(column: ColumnStack, feature: str, stack: QuantileStack) -> Iterator[_Series]:
    """Yield the quantiles, the extremes and the spread. Arrays have the shape (batch, statistic)."""
    knots, firsts, lasts = stack.finite_knots, stack.offsets[:-1, None], stack.offsets[1:, None] - 1
    row_counts = np.minimum(stack.row_counts, _MAX_QUANTILE_ROW_COUNT)[:, None]
    margins = 3 * np.sqrt(_PROBABILITIES * (1 - _PROBABILITIES) / row_counts)
    values, indices = stack.locate_quantiles(_PROBABILITIES)
    lower, upper = (
        stack.locate_quantiles((_PROBABILITIES + one).clip(0, 1))[0] for one in (-margins, margins)
    )
    extremes = knots[np.hstack([firsts, lasts])]
    medians, spreads = values[:, 2:3], (values[:, 4:] - values[:, :1]) / 3
    # A quantile of discrete values jumps from one value to the next.
    gaps = np.maximum(
        knots[indices] - knots[np.maximum(indices - 1, firsts)],
        knots[np.minimum(indices + 1, lasts)] - knots[indices],
    )
    resolution = 1 / MAX_MAGNITUDE if stack.knots.dtype.kind == "f" else 0.5
    min_errors = np.maximum(1e-7 * np.abs(medians), _MIN_QUANTILE_ERROR * spreads).clip(resolution)
    if column.type == "datetime":
        # The times of a batch advance, with pauses. Only a jump of years is implausible.
        min_errors[values[:, 3] - values[:, 1] < _MICROSECONDS_PER_YEAR] = _MICROSECONDS_PER_YEAR / 4
    quantile_errors = np.maximum(np.maximum(upper - values, values - lower) / 3, gaps / 2)
    extreme_errors = np.maximum(np.abs(extremes - values[:, [0, -1]]) / 4, _MIN_EXTREME_ERROR * spreads)
    errors = np.maximum(np.hstack([quantile_errors, extreme_errors]), min_errors)
    values = np.hstack([values, extremes])
    widths = np.maximum(np.maximum(np.abs(values - medians), 4 * errors), spreads)
    keys = [MetricKey(column.name, statistic, feature) for statistic in [*QUANTILES, "minimum", "maximum"]]
    codes, batches = np.arange(values.size) % len(keys), stack.batches.repeat(len(keys))
    yield _Series(keys, codes, batches, values.ravel(), errors.ravel(), widths.ravel())
    # On a logarithmic scale, a smaller unit is as evident as a larger one.
    if column.type not in ("datetime", "id"):
        rows = np.flatnonzero(spreads)
        ranges, key = 3 * spreads[rows, 0], MetricKey(column.name, "spread", feature)
        yield _Series(
            [key], 0, stack.batches[rows], np.log(ranges), np.hypot(errors[rows, 0], errors[rows, 4]) / ranges
        )


def _measure_except_mode(column: ColumnStack, stack: QuantileStack) -> Iterator[_Series]:
    """Yield the median and the spread of the other values, in the batches that one value dominates."""
    indices = stack.locate_quantiles(np.array([0.5]))[1][:, 0]
    counts, totals = stack.point_counts[indices], stack.row_counts
    is_dominated = (counts > _MIN_DOMINANT_SHARE * totals) & (totals - counts >= _MIN_OTHER_ROW_COUNT)
    if is_dominated.any():
        others = stack.remove_knots(is_dominated, indices[is_dominated])
        quantiles, spreads = _measure_quantiles(column, EXCEPT_MODE, others)
        yield _select_entries(quantiles, quantiles.codes == list(QUANTILES).index("median"))
        yield spreads


def _measure_ties(column: ColumnStack, feature: str, stack: QuantileStack) -> Iterator[_Series]:
    """Yield the shares of single values, which show a default value or clipping."""
    counts, totals, offsets = stack.point_counts, stack.row_counts, stack.offsets
    modes = reduce_segments(np.maximum, counts, offsets)
    yield _measure_proportion(MetricKey(column.name, "mode", feature), stack.batches, modes, totals)
    if column.type == "datetime":
        return
    rows = np.flatnonzero(np.diff(offsets) > 1)
    for statistic, indices in ("at minimum", offsets[rows]), ("at maximum", offsets[rows + 1] - 1):
        key = MetricKey(column.name, statistic, feature)
        yield _measure_proportion(key, stack.batches[rows], counts[indices], totals[rows])
    bounds = np.maximum(stack.unresolved_counts, find_count_thresholds(counts, offsets, _MAX_VALUE_COUNT))
    listed, offsets = select_elements(counts > repeat_by_segment(bounds, offsets), offsets)
    labels, codes = _encode_values(stack.knots[listed])
    # Values with one label are neighbors, and are counted together.
    runs = find_runs(codes, offsets)
    counts = reduce_segments(np.add, counts[listed], np.append(runs.starts, len(listed)))
    shares = CategoryStack(
        stack.batches, runs.offsets, labels, codes[runs.starts], counts, totals, totals, bounds
    )
    for series in _measure_shares(column.name, feature, shares):
        yield series._replace(errors=_VALUE_SHARE_ERROR_FACTOR * series.errors)


def _encode_values(values: np.ndarray) -> tuple[Sequence[str], np.ndarray]:
    """Return the distinct labels of numbers, and the index of each number's label."""
    distinct, indices = np.unique(values, return_inverse=True)
    labels: dict[str, int] = {}
    # Seven digits make a value equal to its float32 copy.
    texts = (str(int(one)) if one % 1 == 0 and abs(one) < 1e20 else f"{one:.7g}" for one in distinct.tolist())
    codes = np.array([labels.setdefault(text, len(labels)) for text in texts], int)
    return list(labels), codes[indices]


def _measure_clock(column: ColumnStack, stack: QuantileStack) -> Iterator[_Series]:
    """Yield the circular mean of the time of day and that of the first rows, which a time zone shifts."""
    minutes_per_radian, row_counts = MINUTES_PER_DAY / (2 * math.pi), stack.row_counts
    vectors = stack.point_counts * np.exp(1j * stack.knots / minutes_per_radian)
    resultants = reduce_segments(np.add, vectors, stack.offsets) / row_counts
    errors = minutes_per_radian / np.maximum(np.abs(resultants) * np.sqrt(2 * row_counts), 0.5)
    means, key = np.angle(resultants) * minutes_per_radian, MetricKey(column.name, "mean", TIME_OF_DAY)
    yield _Series([key], 0, stack.batches, means, errors.clip(_MIN_CLOCK_ERROR_MINUTES))
    for times in column.list_quantile_stacks("values"):
        starts, ends = times.locate_quantiles(np.array([0.01, 0.99]))[0].T / 60e6
        errors = (2 * (ends - starts) / times.row_counts).clip(_MIN_CLOCK_ERROR_MINUTES)
        series = _Series(
            [key._replace(statistic="start")], 0, times.batches, starts % MINUTES_PER_DAY, errors
        )
        yield _select_entries(series, ends - starts < 32 * MINUTES_PER_DAY)
