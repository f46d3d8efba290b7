"""The registered column types."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from howfar.runtime.errors import InvalidParameterError
from howfar.tables.column_types.base import ColumnType
from howfar.tables.column_types.category import CategoryType
from howfar.tables.column_types.datetimes import DatetimeType
from howfar.tables.column_types.embedding.column_type import EmbeddingType
from howfar.tables.column_types.embedding.meaning import EmbeddedTextType
from howfar.tables.column_types.key import KeyType
from howfar.tables.column_types.number import NumberType
from howfar.tables.column_types.number_list import NumberListType
from howfar.tables.column_types.text import TextType
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.typed_tables import TypedTables, infer_schema
from howfar.tables.sources.table import SourceTable

COLUMN_TYPES: list[ColumnType] = [
    NumberType(),
    CategoryType(),
    DatetimeType(),
    TextType(),
    KeyType(),
    NumberListType(),
    EmbeddingType(),
    EmbeddedTextType(),
]
"""A column has the last type that accepts it, so a specialized type goes after the general one."""


def get_column_type(column: ColumnSchema) -> ColumnType:
    return next(column_type for column_type in reversed(COLUMN_TYPES) if column_type.accepts_column(column))


def infer_column_types(
    tables: Sequence[SourceTable],
    columns: Iterable[object] | None = None,
    ignore: Iterable[object] | None = None,
    types: Mapping[Any, str] | None = None,
    **options: Any,
) -> TypedTables:
    """Call `infer_schema`, accepting the name of any registered type as a value of `types`."""
    parser_types = {one.name: one.parser_type for one in COLUMN_TYPES if one.parser_type}
    types = types or {}
    for name, type_name in types.items():
        if type_name not in list(parser_types):
            constraint = f"a mapping whose values are among {', '.join(parser_types)}"
            raise InvalidParameterError("types", constraint, {name: type_name})
    typed = infer_schema(
        tables, columns, ignore, {name: parser_types[types[name]] for name in types}, **options
    )
    overrides = {
        typed.resolve_column_name(name): one for name, one in types.items() if one != parser_types[one]
    }
    schemas = (replace(column, type=overrides.get(column.name, column.type)) for column in typed.columns)
    return replace(typed, columns=tuple(schemas))
