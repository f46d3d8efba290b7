"""The single-pass accumulator from typed rows to a `TableProfile`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from howfar.containers.hashing import hash_rows, hash_values
from howfar.containers.value_counts import count_values
from howfar.tables.accumulators.keys import KeyAccumulator, KeyCounts
from howfar.tables.accumulators.passes import map_threads_if_large
from howfar.tables.column_types.registry import get_column_type
from howfar.tables.profiles.category_sketch import CategorySketch
from howfar.tables.profiles.design_effects import create_design_sketches
from howfar.tables.profiles.duplicate_sketch import DuplicateSketch
from howfar.tables.profiles.features import get_feature_extractor
from howfar.tables.profiles.formats import create_format_sketch, has_number_format
from howfar.tables.profiles.moment_sketch import MomentSketch
from howfar.tables.profiles.quantile_sketch import QuantileSketch
from howfar.tables.profiles.table_profile import (
    CORRELATIONS,
    DUPLICATES,
    FORMAT,
    UNPARSABLE,
    ColumnProfile,
    TableProfile,
)
from howfar.tables.schema.name_hints import suggests_key
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.typed_tables import TypedTables

MAX_HASH_COUNT, MAX_EXAMPLE_COUNT = 2**18, 2**12
"""Duplicates and formats come from samples of this many distinct keys."""
_KEYS, _HASHES = KeyAccumulator(MAX_HASH_COUNT, MAX_EXAMPLE_COUNT), KeyAccumulator(MAX_HASH_COUNT, 0)
_NO_EXAMPLES = pl.Series(dtype=pl.String)


class _PartialSummary(NamedTuple):
    """The state of a column, or of the whole rows, before it is compacted."""

    row_count: int
    null_count: int
    sketches: dict[str, Any]
    keys: KeyCounts | None


@dataclass(frozen=True)
class ProfileAccumulator:
    """An `Accumulator` whose summary is one partial summary per column, then that of the whole rows."""

    schemas: Sequence[ColumnSchema]
    units: Sequence[str | None]
    show_values: bool = False
    """Whether to keep identifying values, for a profile that is compared and never stored."""
    has_correlations: bool = True
    has_design_effects: bool = True

    @classmethod
    def from_columns(
        cls, typed: TypedTables, columns: Sequence[ColumnSchema], **options: bool
    ) -> "ProfileAccumulator":
        plans = typed.parsers.plans
        units = [column.unit or getattr(plans[column.name].parsers[0], "unit", None) for column in columns]
        return cls(columns, units, **options)

    @property
    def columns(self) -> list[str]:
        return [name for column in self.schemas for name in column.stored_names]

    def summarize_chunk(self, sample_index: int, chunk: pl.DataFrame) -> list[_PartialSummary]:
        def summarize_part(column: ColumnSchema | None) -> _PartialSummary:
            if column is None:
                return self._summarize_rows(chunk)
            return self._summarize_column(column, [chunk.get_column(name) for name in column.stored_names])

        rows, *columns = map_threads_if_large(summarize_part, [None, *self.schemas], [chunk.height])
        return [*columns, rows]

    def _summarize_rows(self, chunk: pl.DataFrame) -> _PartialSummary:
        sketches: dict[str, Any] = (
            {CORRELATIONS: MomentSketch.from_rows(chunk, self.schemas)} if self.has_correlations else {}
        )
        if self.has_design_effects:
            sketches |= create_design_sketches(chunk, self.schemas)
        return _PartialSummary(chunk.height, 0, sketches, _count_hashes(self.hash_rows(chunk)))

    def hash_rows(self, chunk: pl.DataFrame) -> np.ndarray:
        return hash_rows(chunk.get_column(name) for name in sorted(self.columns))

    def profile_column(self, index: int, stored: list[pl.Series]) -> ColumnProfile:
        """Profile the column `schemas[index]`, given all of its rows."""
        column = self.schemas[index]
        return self._create_column_profile(column, self.units[index], self._summarize_column(column, stored))

    def _summarize_column(self, column: ColumnSchema, stored: list[pl.Series]) -> _PartialSummary:
        values, row_count = stored[0], len(stored[0])
        if row_count > 1 and values.estimated_size() > get_column_type(column).max_chunk_bytes:
            halves = slice(row_count // 2), slice(row_count // 2, None)
            return _merge_parts(
                *(self._summarize_column(column, [one[half] for one in stored]) for half in halves)
            )
        null_count = values.null_count()
        values = values.drop_nulls() if null_count else values
        sketches: dict[str, Any] = {}
        keys = None
        for name, feature in get_feature_extractor(column)(column, values).items():
            if feature.dtype != pl.String:
                sketches[name] = QuantileSketch.from_values(feature.to_numpy(), self.show_values)
                continue
            counts = count_values(feature.rename("label"))
            sketches[name] = CategorySketch.from_counts(counts, is_vocabulary=column.type == "text")
            if column.type == "category":
                keys = _convert_counts_to_keys(counts)
        if column.type == "id":
            keys = _KEYS.summarize_values(values)
        elif is_possible_key(column):
            keys = _count_hashes(hash_values(values))
        if column.unparsable_name is not None:
            sketches[UNPARSABLE] = CategorySketch.from_counts(
                count_values(stored[1].drop_nulls().rename("label"))
            )
            null_count -= sketches[UNPARSABLE].total
        return _PartialSummary(row_count, null_count, sketches, keys)

    def merge_summaries(
        self, first: list[_PartialSummary], second: list[_PartialSummary]
    ) -> list[_PartialSummary]:
        pairs = list(zip(first, second, strict=True))
        return map_threads_if_large(lambda pair: _merge_parts(*pair), pairs, [first[0].row_count])

    def create_profile(self, name: str, summary: list[_PartialSummary]) -> TableProfile:
        """Compact the summary of all rows."""
        *parts, rows = summary
        assert rows.keys is not None
        sketches = {DUPLICATES: DuplicateSketch.from_keys(rows.keys, rows.row_count)}
        sketches |= {feature: sketch.compact_sketch() for feature, sketch in rows.sketches.items()}
        columns = tuple(map(self._create_column_profile, self.schemas, self.units, parts))
        return TableProfile(name, rows.row_count, columns, sketches)

    def _create_column_profile(
        self, column: ColumnSchema, unit: str | None, part: _PartialSummary
    ) -> ColumnProfile:
        type_name, value_count = get_column_type(column).name, part.row_count - part.null_count
        if not value_count:
            return ColumnProfile(column.name, type_name, None, None, part.null_count, {})
        sketches = dict(part.sketches)
        if unparsable := sketches.pop(UNPARSABLE, None):
            # Whether a value is rare depends on the distinct values of the whole column.
            distinct_count = unparsable.distinct_count + len(sketches["values"].knots)
            if unparsable.total:
                sketches[UNPARSABLE] = replace(unparsable, distinct_count=distinct_count)
        sketches = {name: sketch.compact_sketch(self.show_values) for name, sketch in sketches.items()}
        is_number = False
        if part.keys is not None and len(part.keys.counts):
            sketches[DUPLICATES] = DuplicateSketch.from_keys(part.keys, value_count)
            if len(part.keys.examples):
                sketches[FORMAT] = create_format_sketch(part.keys)
                is_number = has_number_format(sketches[FORMAT].counts.items(), sketches[FORMAT].total)
        value_kind = get_value_kind(type_name, is_number)
        return ColumnProfile(column.name, type_name, value_kind, unit, part.null_count, sketches)


def is_possible_key(column: ColumnSchema) -> bool:
    """Return whether the column holds integers that only duplicates may have kept from being a key."""
    return column.dtype.is_integer() and suggests_key(column.name)


def get_value_kind(type_name: str, is_number: bool) -> str:
    """Return how the values are written. `is_number` says whether strings have the format of numbers."""
    return "numbers" if is_number else {"number": "numbers", "datetime": "dates"}.get(type_name, "words")


def _merge_parts(first: _PartialSummary, second: _PartialSummary) -> _PartialSummary:
    sketches = {
        name: type(sketch).merge_sketches([sketch, second.sketches[name]])
        for name, sketch in first.sketches.items()
    }
    keys = None
    if first.keys is not None and second.keys is not None:
        has_examples = len(first.keys.examples) or len(second.keys.examples)
        keys = (_KEYS if has_examples else _HASHES).merge_summaries(first.keys, second.keys)
    return _PartialSummary(
        first.row_count + second.row_count, first.null_count + second.null_count, sketches, keys
    )


def _count_hashes(hashes: np.ndarray) -> KeyCounts:
    hashes, counts = np.unique(hashes, return_counts=True)
    is_complete = len(hashes) <= MAX_HASH_COUNT
    return KeyCounts(
        hashes[:MAX_HASH_COUNT].copy(), counts[:MAX_HASH_COUNT].copy(), _NO_EXAMPLES, is_complete
    )


def _convert_counts_to_keys(counts: pl.DataFrame) -> KeyCounts:
    hashes = hash_values(counts["label"])
    order = hashes.argsort()[:MAX_HASH_COUNT]
    examples = counts["label"].gather(order[:MAX_EXAMPLE_COUNT])
    row_counts = counts["count"].to_numpy()[order].astype(np.int64)
    return KeyCounts(hashes[order], row_counts, examples, len(order) == len(hashes))
