"""Profiles a table in the pass that infers its types, by assuming those of one chunk.

The result is used only if the types of all rows turn out to be the same. Otherwise the table is read again.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from howfar.tables.column_types.registry import infer_column_types
from howfar.tables.profiles.accumulator import ProfileAccumulator
from howfar.tables.profiles.table_profile import TableProfile
from howfar.tables.schema.plans import ColumnPlan
from howfar.tables.schema.typed_tables import TypedTables
from howfar.tables.sources.opening import open_table
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.table import SourceTable


class _Types(NamedTuple):
    """All that a summary depends on, besides the rows."""

    accumulator: ProfileAccumulator
    plans: Mapping[str, ColumnPlan]

    @classmethod
    def from_typed_table(cls, typed: TypedTables, options: Mapping[str, bool]) -> "_Types":
        return cls(ProfileAccumulator.from_columns(typed, typed.columns, **options), typed.parsers.plans)


class _AssumedSummary(NamedTuple):
    types: _Types
    parts: list[Any]


@dataclass
class _AssumingReducer:
    """A `ChunkReducer` whose summary is None if the chunks have no types in common."""

    column_names: Sequence[str]
    columns: list[object] | None
    requested_types: Mapping[Any, str]
    options: Mapping[str, bool]
    types: _Types | None = None
    """Those of the first chunk in this process."""

    def summarize_chunk(self, chunk: pl.DataFrame) -> _AssumedSummary | None:
        chunk = pl.DataFrame({self.column_names[int(column.name)]: column for column in chunk})
        try:
            types = self.types = self.types or self._infer_types(chunk)
            parsed = {
                stored_name: parser(chunk.get_column(name))
                for name, plan in types.plans.items()
                for stored_name, parser in plan.create_stored_parsers(plan.parsers[0]).items()
            }
        except (ValueError, pl.exceptions.PolarsError):
            # One chunk may contradict a type that the others justify. Any real error recurs for all rows.
            return None
        return _AssumedSummary(types, types.accumulator.summarize_chunk(0, pl.DataFrame(parsed)))

    def _infer_types(self, chunk: pl.DataFrame) -> _Types:
        columns = self.columns and chunk.columns
        requested_types = {name: one for name, one in self.requested_types.items() if name in chunk.columns}
        typed = infer_column_types([open_table(chunk, ReadOptions(), "")], columns, None, requested_types)
        return _Types.from_typed_table(typed, self.options)

    def merge_summaries(
        self, first: _AssumedSummary | None, second: _AssumedSummary | None
    ) -> _AssumedSummary | None:
        if first is None or second is None or first.types != second.types:
            return None
        return first._replace(parts=first.types.accumulator.merge_summaries(first.parts, second.parts))


def profile_table(
    source: SourceTable,
    columns: list[object] | None,
    ignore: list[object],
    requested_types: Mapping[Any, str],
    options: Mapping[str, bool],
) -> tuple[TypedTables, TableProfile]:
    """The names must be exact. `options` are those of `ProfileAccumulator`."""
    # A text file is read once in any case, since its parsed chunks are spooled.
    is_text = any(part.is_text for part in source.parts)
    reducer = None if is_text else _AssumingReducer(source.column_names, columns, requested_types, options)
    typed = infer_column_types([source], columns, ignore, requested_types, extra_reducer=reducer)
    [table], types = typed.tables, _Types.from_typed_table(typed, options)
    accumulator, assumed = types.accumulator, table.extra_summary
    if assumed is not None and assumed.types == types:
        return typed, accumulator.create_profile(table.name, assumed.parts)
    summarize = functools.partial(accumulator.summarize_chunk, 0)
    parts = table.reduce_chunks(summarize, accumulator.merge_summaries, accumulator.columns)
    return typed, accumulator.create_profile(table.name, parts)
