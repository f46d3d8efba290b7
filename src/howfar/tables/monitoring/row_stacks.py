"""Stacks the batches of a table in memory directly from its rows, as `stack_profiles` would their profiles.

A profile per batch costs about a millisecond of Python per column, which is far more than the sorting.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from howfar.runtime.threads import map_threads
from howfar.tables.column_types.registry import get_column_type
from howfar.tables.monitoring.stacks import (
    CategoryStack,
    ColumnEntry,
    ColumnStack,
    DuplicateStack,
    QuantileStack,
    Stack,
    TableStack,
)
from howfar.tables.profiles.accumulator import (
    MAX_EXAMPLE_COUNT,
    MAX_HASH_COUNT,
    ProfileAccumulator,
    get_value_kind,
    is_possible_key,
)
from howfar.tables.profiles.category_sketch import find_addresses
from howfar.tables.profiles.features import get_feature_extractor
from howfar.tables.profiles.formats import compute_design_effects, encode_formats, has_number_format
from howfar.tables.profiles.quantile_sketch import (
    MAX_EXACT_KNOT_COUNT,
    WORKING_KNOT_COUNT,
    QuantileSketch,
    redact_runs,
)
from howfar.tables.profiles.segments import (
    compute_offsets,
    find_runs,
    reduce_segments,
    repeat_by_segment,
    select_elements,
    sort_segments,
)
from howfar.tables.profiles.table_profile import DUPLICATES, FORMAT
from howfar.tables.schema.privacy import is_rare_value

MAX_BATCH_ROW_COUNT = min(WORKING_KNOT_COUNT, MAX_HASH_COUNT)
"""The sketches of a larger batch are samples of its rows, and cost little beside sorting them."""

_BLOCK_ROW_COUNT = 2**20
# Each feature of these types has one entry per row.
_STACKED_TYPES = ("number", "datetime", "category", "id")


def stack_rows(
    accumulator: ProfileAccumulator, frame: pl.DataFrame, keys: pl.Series, row_counts: np.ndarray
) -> Iterator[TableStack]:
    """Yield consecutive blocks of the batches, which are the first `row_counts` rows by ascending `keys`."""
    order = None if keys.is_sorted(nulls_last=True) else keys.arg_sort(nulls_last=True)
    offsets = compute_offsets(row_counts)
    starts = np.unique(offsets[:-1] // _BLOCK_ROW_COUNT, return_index=True)[1]
    for first, last in itertools.pairwise([*starts.tolist(), len(row_counts)]):
        rows = slice(offsets[first], offsets[last])
        block = frame[rows] if order is None else frame[order[rows]]
        yield _stack_block(accumulator, block, offsets[first : last + 1] - offsets[first])


def _stack_block(accumulator: ProfileAccumulator, frame: pl.DataFrame, offsets: np.ndarray) -> TableStack:
    batches = np.arange(len(offsets) - 1)

    def stack_part(index: int | None) -> Any:
        if index is None:
            return _stack_duplicates(batches, accumulator.hash_rows(frame), offsets)
        return _stack_column(accumulator, index, frame, offsets)

    duplicates, *columns = map_threads(stack_part, [None, *range(len(accumulator.schemas))])
    names = [column.name for column in accumulator.schemas]
    return TableStack(np.diff(offsets), [names] * len(batches), columns, [(DUPLICATES, duplicates)])


def _stack_column(
    accumulator: ProfileAccumulator, index: int, frame: pl.DataFrame, row_offsets: np.ndarray
) -> ColumnStack:
    column, all_batches = accumulator.schemas[index], np.arange(len(row_offsets) - 1)
    stored, type_name = list(map(frame.get_column, column.stored_names)), get_column_type(column).name

    def stack_each_profile() -> ColumnStack:
        parts = ([one[start:stop] for one in stored] for start, stop in itertools.pairwise(row_offsets))
        return ColumnStack.from_profiles(
            all_batches, [accumulator.profile_column(index, one) for one in parts]
        )

    if type_name not in _STACKED_TYPES:
        return stack_each_profile()
    value_counts, *others = (_count_present_values(one, row_offsets) for one in stored)
    unparsable_counts = others[0] if others else np.zeros_like(value_counts)
    values, batches = stored[0].drop_nulls(), np.flatnonzero(value_counts)
    offsets, is_number = compute_offsets(value_counts[batches]), np.zeros(len(all_batches), bool)
    features: list[tuple[str, Stack]] = []
    if len(values) and column.dtype == pl.String:
        if (labels := _stack_labels(batches, values, offsets, type_name == "category")) is None:
            return stack_each_profile()
        features, is_number[batches] = labels
    if len(values) and type_name != "category":
        for name, feature in get_feature_extractor(column)(column, values).items():
            features.append((name, _stack_quantiles(batches, feature.to_numpy(), offsets)))
        if is_possible_key(column):
            features.append((DUPLICATES, _stack_duplicates(batches, values.to_numpy(writable=True), offsets)))
    choices: list[ColumnEntry] = [[type_name, None, None]]
    choices += (
        [type_name, get_value_kind(type_name, own), accumulator.units[index]] for own in (False, True)
    )
    entries = [choices[one] for one in ((value_counts + unparsable_counts > 0) * (1 + is_number)).tolist()]
    null_counts = np.diff(row_offsets) - value_counts - unparsable_counts
    return ColumnStack(column.name, type_name, all_batches, entries, null_counts, unparsable_counts, features)


def _count_present_values(values: pl.Series, offsets: np.ndarray) -> np.ndarray:
    null_rows = np.flatnonzero(values.is_null().to_numpy()) if values.has_nulls() else offsets[:0]
    return np.diff(offsets - null_rows.searchsorted(offsets))


def _stack_quantiles(batches: np.ndarray, values: np.ndarray, offsets: np.ndarray) -> QuantileStack:
    # Adding zero copies the values, and turns -0.0 into 0.0.
    values = values + 0
    sort_segments(values, offsets)
    runs = find_runs(values, offsets)
    if np.diff(runs.offsets).max() > MAX_EXACT_KNOT_COUNT:
        sketches = map(QuantileSketch.from_values, np.split(values, offsets[1:-1]))
        return QuantileStack.from_sketches(batches, [sketch.compact_sketch() for sketch in sketches])
    knots, below = redact_runs(values, runs)
    unresolved_counts = reduce_segments(np.maximum, below - runs.starts, runs.offsets)
    return QuantileStack(
        batches, runs.offsets, knots, below, runs.stops, runs.stops - below, unresolved_counts
    )


def _count_codes(codes: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort `codes` in place. Return the distinct ones of each segment, their counts and their offsets."""
    sort_segments(codes, offsets)
    runs = find_runs(codes, offsets)
    return codes[runs.starts], runs.stops - runs.starts, runs.offsets


def _stack_duplicates(batches: np.ndarray, codes: np.ndarray, offsets: np.ndarray) -> DuplicateStack:
    return DuplicateStack(batches, np.diff(offsets - _count_codes(codes, offsets)[2]), np.diff(offsets))


def _stack_labels(
    batches: np.ndarray, values: pl.Series, offsets: np.ndarray, is_category: bool
) -> tuple[list[tuple[str, Stack]], list[bool]] | None:
    """Return the features of strings, and whether each batch writes them as numbers.

    Return None if a batch has so many distinct strings that its profile samples them.
    """
    categories = pl.Categories.random()
    encoded = values.cast(pl.Categorical(categories))
    row_codes = encoded.to_physical().to_numpy(writable=True)
    codes, counts, label_offsets = _count_codes(row_codes, offsets)
    if np.diff(label_offsets).max() > MAX_EXAMPLE_COUNT:
        return None
    labels = categories.to_series().drop_nulls().to_list()
    format_labels, label_formats = encode_formats(labels)
    format_codes, format_counts, format_offsets = _count_codes(label_formats[row_codes], offsets)
    design_effects = repeat_by_segment(compute_design_effects(counts, label_offsets), format_offsets)
    format_counts = (format_counts / design_effects).round().astype(np.int64)
    kept, format_offsets = select_elements(format_counts > 0, format_offsets)
    formats = _compact_counts(batches, format_labels, format_codes[kept], format_counts[kept], format_offsets)
    features: list[tuple[str, Stack]] = [
        (DUPLICATES, DuplicateStack(batches, np.diff(offsets - label_offsets), np.diff(offsets))),
        (FORMAT, formats),
    ]
    if is_category:
        features.append(("values", _compact_counts(batches, labels, codes, counts, label_offsets)))
    pairs = list(
        zip(map(format_labels.__getitem__, formats.codes.tolist()), formats.counts.tolist(), strict=True)
    )
    segments = (pairs[start:stop] for start, stop in itertools.pairwise(formats.offsets.tolist()))
    return features, list(map(has_number_format, segments, formats.totals.tolist()))


def _compact_counts(
    batches: np.ndarray, labels: list[str], codes: np.ndarray, counts: np.ndarray, offsets: np.ndarray
) -> CategoryStack:
    """Omit the labels that a profile omits."""
    distinct_counts = np.diff(offsets)
    is_rare = is_rare_value(counts, repeat_by_segment(distinct_counts, offsets))
    kept, kept_offsets = select_elements(~(is_rare | find_addresses(labels)[codes]), offsets)
    return CategoryStack(
        batches,
        kept_offsets,
        labels,
        codes[kept],
        counts[kept],
        reduce_segments(np.add, counts, offsets),
        distinct_counts,
        reduce_segments(np.maximum, counts * is_rare, offsets),
    )
