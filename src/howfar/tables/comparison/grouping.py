"""Splits one table into samples by the values of a column, or by the periods of a date column."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import polars as pl

from howfar.containers.column_names import resolve_column_name
from howfar.containers.value_counts import count_values
from howfar.tables.accumulators.passes import MergeFunction, SummarizeFunction
from howfar.tables.column_types.formatters import create_formatter
from howfar.tables.column_types.registry import get_column_type
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.privacy import find_identifying_values
from howfar.tables.schema.typed_tables import TypedTable

_MAX_GROUP_COUNT = 100

# The Polars duration and the strftime format of each period.
_PERIODS = {
    "hour": ("1h", "%Y-%m-%d %H:00"),
    "day": ("1d", "%Y-%m-%d"),
    "week": ("1w", "%G-W%V"),
    "month": ("1mo", "%Y-%m"),
    "quarter": ("1q", "%Y-Q%q"),
    "year": ("1y", "%Y"),
}


class GroupKey(NamedTuple):
    """The column, and optionally the period, that defines the groups."""

    column: str
    period: str | None
    unparsable_name: str | None = None
    """The stored column of the values that are not numbers or dates, each of which is a group too."""

    @classmethod
    def parse_argument(cls, by: object, names: Sequence[str]) -> "GroupKey":
        """Parse `column` or `column:period`, where the column is one of `names`."""
        column, _, period = str(by).rpartition(":")
        period = period.strip().lower()
        if column and by not in names:
            if period in _PERIODS:
                return cls(resolve_column_name(column, names, "by="), period)
            if column in names:
                raise ValueError(f"by={by!r}: {period!r} is not a period. Use one of {', '.join(_PERIODS)}.")
        return cls(resolve_column_name(by, names, "by="), None)

    def extract_keys(self, chunk: pl.DataFrame) -> pl.Series:
        """Return each row's physical value or, if some values are unparsable, a struct of both columns."""
        values = chunk.get_column(self.column)
        values = (values.dt.truncate(_PERIODS[self.period][0]) if self.period else values).to_physical()
        if self.unparsable_name is None:
            return values.rename("key")
        return pl.DataFrame(
            {"value": values, "unparsable": chunk.get_column(self.unparsable_name)}
        ).to_struct("key")


class GroupSamples:
    """A sample set with one sample per group: by ascending value, then unparsable values, then nulls."""

    def __init__(
        self,
        table: TypedTable,
        column: ColumnSchema,
        period: str | None,
        show_values: bool,
        count_limits: tuple[int, int] = (2, _MAX_GROUP_COUNT),
    ) -> None:
        if column.type == "embedding":
            raise ValueError(
                f"by={column.name!r} holds embeddings. Pass types={ {column.name: 'category'}!r}."
            )
        if period and column.dtype != pl.Datetime:
            raise ValueError(
                f"by={f'{column.name}:{period}'!r} needs dates, but {column.name!r} is of type "
                f"{column.type}. Pass by={column.name!r} or types={ {column.name: 'datetime'}!r}."
            )
        self._table, self._key_names = table, column.stored_names
        self.key = GroupKey(column.name, period, column.unparsable_name)
        sizes = table.reduce_chunks(
            functools.partial(_count_group_rows, self.key, count_limits[1]),
            functools.partial(_merge_counts, count_limits[1]),
            self._key_names,
        )
        _validate_group_count(len(sizes), column, period, *count_limits)
        values = sorted(value for value, _ in sizes if value is not None)
        unparsable = sorted(text for _, text in sizes if text is not None)
        keys = [*((value, None) for value in values), *((None, text) for text in unparsable)]
        names = _format_group_names(values, column, period) + unparsable
        if (None, None) in sizes:
            keys.append((None, None))
        self._sample_indices = {key: index for index, key in enumerate(keys)}
        self.row_counts = tuple(sizes[key] for key in keys)
        self.value_count = len(values)
        """The number of groups that are neither unparsable nor null."""
        self.is_in_memory = table.is_in_memory
        self._stored_rows: dict[int, pl.Series] = {}

        column_type = get_column_type(column)
        # Free text has an unbounded vocabulary, so the name of a small group may contain a rare word.
        distinct_count = math.inf if column_type.level_kind == "word" else len(names)
        name_counts = self.row_counts[: len(names)]
        is_redacted = find_identifying_values(names, name_counts, distinct_count, is_key=column_type.is_key)
        is_redacted &= not show_values
        self.has_redacted_names = bool(is_redacted.any())
        names = [f"#{index + 1}" if is_redacted[index] else name for index, name in enumerate(names)]
        self.names = tuple(names + ["(missing)"] * ((None, None) in sizes))

    def _get_stored_rows(self, chunk: pl.DataFrame) -> dict[int, pl.Series]:
        """A table in memory is one chunk, whose groups are the same in every pass."""
        if not self._stored_rows:
            self._stored_rows = _find_group_rows(self.key, self._sample_indices, chunk)
        return self._stored_rows

    def reduce_chunks(
        self, summarize: SummarizeFunction, merge: MergeFunction, columns: Sequence[str]
    ) -> list[Any]:
        find_rows = functools.partial(_find_group_rows, self.key, self._sample_indices)
        summaries = self._table.reduce_chunks(
            functools.partial(
                _summarize_groups,
                self._get_stored_rows if self.is_in_memory else find_rows,
                summarize,
                columns,
            ),
            functools.partial(_merge_groups, merge),
            list(dict.fromkeys([*columns, *self._key_names])),
        )
        return [summaries[index] for index in range(len(self.row_counts))]


def _list_keys(keys: pl.Series) -> list[tuple[Any, str | None]]:
    """Convert the result of `GroupKey.extract_keys` to (value, unparsable value) pairs."""
    return keys.struct.unnest().rows() if keys.dtype == pl.Struct else [(key, None) for key in keys]


def _count_group_rows(key: GroupKey, max_count: int, chunk: pl.DataFrame) -> Counter[Any]:
    keys, counts = count_values(key.extract_keys(chunk)).head(max_count + 1)
    return Counter(dict(zip(_list_keys(keys), counts, strict=True)))


def _merge_counts(max_count: int, first: Counter[Any], second: Counter[Any]) -> Counter[Any]:
    return first if len(first) > max_count else first + second


def _validate_group_count(
    group_count: int, column: ColumnSchema, period: str | None, min_count: int, max_count: int
) -> None:
    by = f"{column.name}:{period}" if period else column.name
    if group_count < min_count:
        raise ValueError(f"by={by!r} puts all rows in one group, so there is nothing to compare.")
    if group_count > max_count:
        advice = "Choose a column with fewer values."
        if column.dtype == pl.Datetime:
            advice = "Choose a longer period." if period else f"Group the dates, as in by={f'{by}:month'!r}."
        raise ValueError(f"by={by!r} gives more than {max_count:,} groups, which is the limit. {advice}")


def _format_group_names(values: list[Any], column: ColumnSchema, period: str | None) -> list[str]:
    if period:
        return pl.Series(values, dtype=pl.Int64).cast(column.dtype).dt.strftime(_PERIODS[period][1]).to_list()
    return values if column.dtype == pl.String else create_formatter(column).format_exact(values)


def _find_group_rows(
    key: GroupKey, sample_indices: dict[Any, int], chunk: pl.DataFrame
) -> dict[int, pl.Series]:
    """Return the row indices of each group that occurs in `chunk`, by sample index."""
    keys, row_indices = key.extract_keys(chunk).to_frame().with_row_index("row").group_by("key").agg("row")
    return {sample_indices[group]: rows for group, rows in zip(_list_keys(keys), row_indices, strict=True)}


def _summarize_groups(
    find_rows: Callable[[pl.DataFrame], dict[int, pl.Series]],
    summarize: SummarizeFunction,
    columns: Sequence[str],
    chunk: pl.DataFrame,
) -> dict[int, Any]:
    selected = pl.DataFrame(list(map(chunk.get_column, columns)))
    return {index: summarize(index, selected[rows]) for index, rows in find_rows(chunk).items()}


def _merge_groups(merge: MergeFunction, first: dict[int, Any], second: dict[int, Any]) -> dict[int, Any]:
    return (
        first | second | {index: merge(first[index], second[index]) for index in first.keys() & second.keys()}
    )
