"""The arguments of `compare` that declare a design."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from howfar.containers.column_names import match_column_names, resolve_column_name
from howfar.runtime.errors import InvalidParameterError
from howfar.tables.column_types.registry import infer_column_types
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.typed_tables import TypedTables
from howfar.tables.sources.table import SourceTable


@dataclass(frozen=True)
class DesignOptions:
    cluster: Any = None
    time: Any = None
    independent: bool = False
    weights: Any = None

    def __post_init__(self) -> None:
        if self.independent not in (True, False):
            raise InvalidParameterError("independent", "True or False", self.independent)
        for parameter, name in self._get_names().items():
            if isinstance(name, bool) or not isinstance(name, Hashable):
                raise TypeError(f"{parameter} must be one column name; got a {type(name).__name__}.")
        if (self.cluster is not None) + (self.time is not None) + self.independent > 1:
            raise ValueError("Give at most one of cluster=, time= and independent=True.")

    def _get_names(self) -> dict[str, Any]:
        names = {"cluster": self.cluster, "time": self.time, "weights": self.weights}
        return {parameter: name for parameter, name in names.items() if name is not None}

    @property
    def column(self) -> str | None:
        """The declared cluster or time column."""
        return self.time if self.cluster is None else self.cluster

    @property
    def is_declared(self) -> bool:
        return self.independent or self.column is not None

    def infer_types(
        self,
        tables: Sequence[SourceTable],
        columns: list[Any] | None,
        ignore: list[Any],
        *arguments: Any,
        **options: Any,
    ) -> tuple[TypedTables, list[ColumnSchema]]:
        """Call `infer_column_types`, with the design's columns. Also return the columns to compare."""
        if self.column is None:
            typed = infer_column_types(tables, columns, ignore, *arguments, weights=self.weights, **options)
            return typed, list(typed.columns)
        names = tuple(match_column_names([table.column_names for table in tables]))
        kept = [name for name in ignore if resolve_column_name(name, names, "ignore=") != self.column]
        is_compared = len(kept) == len(ignore) and (
            columns is None
            or self.column in [resolve_column_name(name, names, "columns=") for name in columns]
        )
        included = None if columns is None else [*columns, self.column]
        typed = infer_column_types(tables, included, kept, *arguments, weights=self.weights, **options)
        compared = [column for column in typed.columns if is_compared or column.name != self.column]
        if not compared:
            raise ValueError("No column is left to compare: see columns= and ignore=.")
        return typed, compared

    def resolve_columns(
        self, tables: Sequence[SourceTable], group_column: str | None = None
    ) -> "DesignOptions":
        """Return a copy with the names that the report uses. Only the weights may be absent from a table."""
        if not self._get_names():
            return self
        indices = match_column_names([table.column_names for table in tables])
        resolved: dict[str, Any] = {}
        for parameter, name in self._get_names().items():
            resolved[parameter] = name = resolve_column_name(name, tuple(indices), f"{parameter}=")
            if parameter != "weights" and None in indices[name]:
                table = tables[indices[name].index(None)]
                raise ValueError(f"{parameter}={name!r} must be in both tables, but {table.name} lacks it.")
            if parameter != "time" and name == group_column:
                raise ValueError(f"{parameter}={name!r} cannot be the column that forms the groups.")
        if len(set(resolved.values())) < len(resolved):
            raise ValueError(f"weights={resolved['weights']!r} cannot also be the cluster or time column.")
        return replace(self, **resolved)
