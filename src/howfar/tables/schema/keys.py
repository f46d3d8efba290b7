"""Which columns are keys, whose values only identify rows. An unclear column is not a key.

The tables need not agree: a column that is a key in one table is a key, however broken it is in the other.
"""

from collections.abc import Sequence
from typing import NamedTuple

from howfar.tables.schema.name_hints import (
    is_event_key_name,
    is_key_name,
    is_measurement_name,
    is_person_key_name,
    suggests_key,
    suggests_personal_number,
)
from howfar.tables.schema.privacy import MAX_ORDINARY_DISTINCT_COUNT, MIN_QUOTED_ROW_COUNT
from howfar.tables.schema.statistics import DistinctSketch, TypeStatistics, ValueRange, merge_all

MIN_DISTINCT_COUNT = 20
"""Fewer values are often all distinct by chance."""

_MIN_UNIQUE_PROPORTION = 0.95
_MAX_ROWS_PER_KEY = 25
# A run of consecutive integers this long is a counter, wherever below 2**53 it starts.
_MIN_COUNTER_LENGTH = 500
# Smaller integers under a name such as phone or customer may be counts or category codes.
_MIN_PERSONAL_NUMBER = 100_000


class _Cardinality(NamedTuple):
    """The values of a column in one table that has some."""

    value_count: int
    sketch: DistinctSketch
    other_sketch: DistinctSketch
    """The sketch of all other tables together."""

    @property
    def distinct_count(self) -> float:
        return self.sketch.distinct_count

    @property
    def is_unique(self) -> bool:
        return self.distinct_count >= _MIN_UNIQUE_PROPORTION * self.value_count

    @property
    def is_disjoint(self) -> bool:
        """Whether other tables have values, and neither they nor this table hold most of the other's."""
        sketches = self.sketch, self.other_sketch
        containment = max(map(DistinctSketch.estimate_containment, sketches, reversed(sketches)))
        return len(self.other_sketch.hashes) > 0 and containment < 0.5


def are_string_keys(name: str, columns: Sequence[TypeStatistics]) -> bool:
    """Return whether a column of strings is a key. Phrases and decimal numbers are not codes."""

    def has_codes(column: TypeStatistics) -> bool:
        # A declared key may have a prefix, as "ORD 1042" has.
        allows_prefix = is_key_name(name) and column.word_count <= 2 * column.value_count
        counts = [
            count for shape, count in column.shape_counts.items() if shape != "multiword" or not allows_prefix
        ]
        return max(counts, default=0) + column.format_counts["comma"] <= 0.05 * column.value_count

    return _have_key_cardinality(
        name, columns, [column.sketch for column in columns], list(map(has_codes, columns))
    )


def may_be_integer_keys(name: str, columns: Sequence[TypeStatistics], ranges: Sequence[ValueRange]) -> bool:
    """Return whether integers are worth the pass that `are_integer_keys` needs."""
    # pandas stores integers as floats if any is null, and then writes 12 as 12.0.
    is_declared = is_key_name(name) or suggests_personal_number(name)
    if not any(
        column.value_count and (is_declared or column.has_integer_format) and not column.unit_counts
        for column in columns
    ):
        return False
    if suggests_key(name):
        return True
    counts = [
        (column.value_count, own) for column, own in zip(columns, ranges, strict=True) if column.value_count
    ]
    return (
        not is_measurement_name(name)
        and all(_MIN_UNIQUE_PROPORTION * count <= own.width + 1 for count, own in counts)
        and any(own.width < 2 * sum(column.value_count for column in columns) for _, own in counts)
    )


def are_integer_keys(
    name: str,
    columns: Sequence[TypeStatistics],
    ranges: Sequence[ValueRange],
    sketches: Sequence[DistinctSketch],
) -> bool:
    """Return whether integers that `may_be_integer_keys` are a key."""
    if is_key_name(name):
        return _have_key_cardinality(name, columns, sketches, [True] * len(columns))
    if suggests_personal_number(name) and max(own.high for own in ranges) >= _MIN_PERSONAL_NUMBER:
        return max(sketch.distinct_count for sketch in sketches) >= MIN_DISTINCT_COUNT
    pooled_range, pooled_count = merge_all(ranges), merge_all(sketches).distinct_count
    densities = [
        sketch.distinct_count / (own.width + 1) for sketch, own in zip(sketches, ranges, strict=True)
    ]
    pooled_density = pooled_count / (pooled_range.width + 1)
    if suggests_key(name):
        is_dense = [max(density, pooled_density) >= 0.5 for density in densities]
        return _have_key_cardinality(name, columns, sketches, is_dense)
    # Without a telling name only a row counter qualifies. Thirty ages out of sixty are nearly distinct too.
    distinct_counts = [sketch.distinct_count for sketch in sketches]
    is_unique = sum(distinct_counts) >= 0.97 * sum(column.value_count for column in columns)
    is_counter = pooled_range.low in (0, 1) or (
        pooled_count >= _MIN_COUNTER_LENGTH and pooled_range.high < 2**53
    )
    return is_unique and is_counter and pooled_density >= 0.9 and max(distinct_counts) >= MIN_DISTINCT_COUNT


def _have_key_cardinality(
    name: str,
    columns: Sequence[TypeStatistics],
    sketches: Sequence[DistinctSketch],
    is_eligible: Sequence[bool],
) -> bool:
    """Return whether the values of any eligible table are distinct enough for a key."""
    max_value_count = max(column.value_count for column in columns)
    tables = {
        index: _Cardinality(
            column.value_count,
            sketches[index],
            merge_all([DistinctSketch(), *sketches[:index], *sketches[index + 1 :]]),
        )
        for index, column in enumerate(columns)
        if column.value_count
    }
    candidates = [table for index, table in tables.items() if is_eligible[index]]
    if is_key_name(name) and candidates and all(table.is_unique for table in tables.values()):
        return True
    return any(_is_key(name, table, max_value_count) for table in candidates)


def _is_key(name: str, table: _Cardinality, max_value_count: int) -> bool:
    # However few they are and however often they repeat, the keys of people must not be quoted, and the
    # keys of events differ from batch to batch.
    if is_person_key_name(name) or (is_event_key_name(name) and table.is_disjoint):
        return True
    if table.distinct_count < MIN_DISTINCT_COUNT:
        return False
    # A small sample of a large table has few repeats even in a column of categories.
    if 4 * table.value_count < max_value_count and not table.is_disjoint:
        return False
    if table.is_unique:
        return True
    # Repeated values are a key, like the order of several order lines, unless they are a set of
    # categories that the tables share, like stores.
    rows_per_value = table.value_count / table.distinct_count
    is_sparse = table.distinct_count > MAX_ORDINARY_DISTINCT_COUNT and rows_per_value < MIN_QUOTED_ROW_COUNT
    if is_key_name(name) and is_sparse:
        return True
    return suggests_key(name) and rows_per_value <= _MAX_ROWS_PER_KEY and table.is_disjoint
