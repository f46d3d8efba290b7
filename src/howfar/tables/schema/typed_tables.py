"""Tables whose common columns have the same names and the same types."""

import functools
import itertools
import numbers
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from howfar.containers.column_names import match_column_names, resolve_column_name
from howfar.render.messages import format_quoted_list
from howfar.runtime.errors import InvalidParameterError
from howfar.runtime.threads import map_threads
from howfar.tables.schema.fitted_parsers import FittedParsers, FormatSignature
from howfar.tables.schema.parsers import ColumnParser
from howfar.tables.schema.planning import plan_columns
from howfar.tables.schema.plans import COLUMN_TYPE_NAMES, ColumnPlan, ColumnSchema
from howfar.tables.schema.scanner import ChunkReducer, OutputColumns, TableScanner, scan_tables
from howfar.tables.sources.table import SourceTable, Summary

_MAX_LISTED_COLUMN_COUNT = 6


class TypedTable:
    """The rows of one table under the common names and types."""

    def __init__(self, scanner: TableScanner, outputs: OutputColumns) -> None:
        self.name, self.row_count = scanner.table.name, next(iter(scanner.statistics.values())).row_count
        self._outputs = outputs
        self.extra_summary = scanner.extra_summary
        """The result of the `extra_reducer` of `infer_schema`, if the table was streamed."""
        self.frame = scanner.parse_frame(outputs) if scanner.is_in_memory else None
        """All rows, if they fit in memory."""
        self._scanner = None if scanner.is_in_memory else scanner

    @property
    def is_in_memory(self) -> bool:
        return self.frame is not None

    def reduce_chunks(
        self,
        summarize: Callable[[pl.DataFrame], Summary],
        merge: Callable[[Summary, Summary], Summary],
        columns: Sequence[str] | None = None,
    ) -> Summary:
        """Summarize every chunk, and merge the summaries in row order. A table in memory is one chunk."""
        names = list(self._outputs if columns is None else columns)
        if self._scanner is not None:
            return self._scanner.reduce_chunks(
                {name: self._outputs[name] for name in names}, summarize, merge
            )
        assert self.frame is not None
        return summarize(pl.DataFrame([self.frame.get_column(name) for name in names]))


@dataclass(frozen=True)
class TypedTables:
    """Tables whose types were inferred together."""

    columns: tuple[ColumnSchema, ...]
    tables: tuple[TypedTable, ...]
    only_in: tuple[tuple[str, ...], ...]
    """For each table, its columns that some other table lacks."""
    notes: tuple[str, ...]
    names: tuple[str, ...]
    """The names of all columns, including the ignored and the unmatched ones."""
    parsers: FittedParsers

    def resolve_column_name(self, name: object, parameter: str = "An option") -> str:
        """Return the common name of the column that the user's `name` refers to."""
        return resolve_column_name(name, self.names, parameter)


def infer_schema(
    tables: Sequence[SourceTable],
    columns: Iterable[object] | None = None,
    ignore: Iterable[object] | None = None,
    types: Mapping[Any, str] | None = None,
    tolerance: float | None = None,
    show_values: bool = False,
    weights: str | None = None,
    loss: str | None = None,
    extra_reducer: ChunkReducer | None = None,
) -> TypedTables:
    """Match the tables' columns, and give each one type that fits its values in all tables.

    The column `weights` is not among the result's `columns`. Each typed table has it as floats, which
    are 1 if the table lacks it. It likewise has `loss`, or nulls, if that is not among `columns`.
    The other parameters are those of `howfar.compare`.
    """
    _validate_tolerance(tolerance)
    indices = match_column_names([table.column_names for table in tables])
    names = tuple(indices)
    requested, ignored = _resolve_names(columns, names, "columns="), _resolve_names(ignore, names, "ignore=")
    requested_types = {
        resolve_column_name(name, names, "types="): _validate_type_name(name, type_name)
        for name, type_name in (types or {}).items()
    }
    selected = [
        name for name in names if name not in {*ignored, weights} and (columns is None or name in requested)
    ]
    common = [name for name in selected if None not in indices[name]]
    if not common:
        raise _create_no_columns_error(tables, selected, indices)
    defaults = {
        name: value
        for name, value in ((loss, None), (weights, 1.0))
        if name is not None and name not in common
    }
    scanned = [*common, *defaults]
    scanners = [
        TableScanner(
            table, {name: index for name in scanned if (index := indices[name][table_index]) is not None}
        )
        for table_index, table in enumerate(tables)
    ]
    scan_tables(scanners, extra_reducer)
    plans = plan_columns(scanners, requested_types, tolerance and float(tolerance), show_values, common)

    def create_typed_table(table_index: int) -> TypedTable:
        outputs = {
            stored_name: (name, parser)
            for name, plan in plans.items()
            for stored_name, parser in plan.create_stored_parsers(plan.parsers[table_index]).items()
        }
        outputs |= {
            name: _plan_floats(scanners[table_index], name, value) for name, value in defaults.items()
        }
        return TypedTable(scanners[table_index], outputs)

    notes = [
        *(table.notes for table in tables),
        *(plan.notes for plan in plans.values()),
        _merge_storage_notes(plans),
    ]
    return TypedTables(
        columns=tuple(replace(plan.schema, is_requested=name in requested) for name, plan in plans.items()),
        tables=tuple(map_threads(create_typed_table, range(len(tables)))),
        only_in=tuple(
            tuple(
                name for name in selected if None in indices[name] and indices[name][table_index] is not None
            )
            for table_index in range(len(tables))
        ),
        notes=tuple(dict.fromkeys(itertools.chain(*notes))),
        names=names,
        parsers=FittedParsers(
            {
                name: ColumnPlan(plan.schema, plan.parsers, general_parser=plan.general_parser)
                for name, plan in plans.items()
            },
            {
                name: [FormatSignature.from_statistics(scanner.statistics[name]) for scanner in scanners]
                for name in plans
            },
        ),
    )


def _plan_floats(scanner: TableScanner, name: str, default: float | None) -> tuple[str, ColumnParser]:
    """Return the source column and the parser of a numeric column that the table may lack."""
    if name not in scanner.statistics:
        return next(iter(scanner.statistics)), functools.partial(_create_constant, default)
    [parser] = plan_columns([scanner], {name: "number"}, None, False, [name])[name].parsers
    return name, functools.partial(_parse_floats, parser)


def _create_constant(value: float | None, column: pl.Series) -> pl.Series:
    return pl.repeat(value, len(column), dtype=pl.Float64, eager=True)


def _parse_floats(parser: ColumnParser, column: pl.Series) -> pl.Series:
    return parser(column).cast(pl.Float64)


def _validate_tolerance(tolerance: Any) -> None:
    is_real = isinstance(tolerance, numbers.Real) and not isinstance(tolerance, bool)
    if tolerance is not None and not (is_real and 0 <= tolerance < 1):
        raise InvalidParameterError(
            "tolerance",
            "a real number in the interval [0, 1)",
            tolerance,
            "It is a relative difference, such as 1e-6.",
        )


def _resolve_names(requested: Iterable[object] | None, names: Sequence[str], parameter: str) -> set[str]:
    listing = () if requested is None else [requested] if isinstance(requested, str | int) else requested
    return {resolve_column_name(name, names, parameter) for name in listing}


def _validate_type_name(name: object, type_name: str) -> str:
    if type_name not in COLUMN_TYPE_NAMES:
        raise InvalidParameterError("types", f"one of {', '.join(COLUMN_TYPE_NAMES)} for {name!r}", type_name)
    return type_name


def _create_no_columns_error(
    tables: Sequence[SourceTable], selected: Sequence[str], indices: Mapping[str, Sequence[int | None]]
) -> ValueError:
    if not selected:
        return ValueError("No column is left to compare: see columns= and ignore=.")
    table_names = " and ".join(table.name for table in tables)
    if any(None not in own for own in indices.values()):
        return ValueError(
            f"{table_names} have no column in common among those chosen, {format_quoted_list(selected)}."
        )
    listing = "; ".join(f"{table.name} has {format_quoted_list(table.column_names, 3)}" for table in tables)
    advice = (
        " If those are not the names, give header= or separator=."
        if any(table.paths for table in tables)
        else ""
    )
    return ValueError(f"{table_names} have no column in common: {listing}.{advice}")


def _merge_storage_notes(plans: Mapping[str, ColumnPlan]) -> list[str]:
    names_by_note = defaultdict(list)
    for name, plan in plans.items():
        for note in plan.storage_notes:
            names_by_note[note].append(name)
    notes = []
    for note, names in names_by_note.items():
        omitted_count = len(names) - _MAX_LISTED_COLUMN_COUNT
        omitted = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        notes.append(f"{', '.join(names[:_MAX_LISTED_COLUMN_COUNT])}{omitted}: {note}")
    return notes
