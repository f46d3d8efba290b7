"""Conversion of pyarrow data to Polars, including the Arrow types that Polars does not support.

pyarrow is optional. It is imported only by functions that receive one of its objects.
"""

from typing import Any

import polars as pl

from howfar.containers.column_names import make_unique_names


def convert_arrow_table(table: Any) -> pl.DataFrame:
    """Convert a `pyarrow.Table` or `RecordBatch`. Column names are made unique."""
    import pyarrow as pa

    columns = [_cast_to_supported_type(column) for column in table.columns]
    names = make_unique_names(table.column_names)
    # The metadata of a field identifies an extension type that is not registered with pyarrow.
    fields = [
        pa.field(name, column.type, metadata=field.metadata)
        for name, column, field in zip(names, columns, table.schema, strict=True)
    ]
    return pl.DataFrame(pa.table(columns, schema=pa.schema(fields)).to_reader())


def convert_arrow_array(array: Any) -> pl.Series:
    """Convert a `pyarrow.Array` or `ChunkedArray`."""
    import pyarrow as pa

    return convert_arrow_table(pa.table({"values": array})).to_series()


def _cast_to_supported_type(array: Any) -> Any:
    import pyarrow as pa

    supported_type = _replace_unsupported_types(array.type, pa.float64())
    if supported_type == array.type:
        return array
    # Through its digits, a decimal is rounded to the same float as in a CSV file.
    return array.cast(_replace_unsupported_types(array.type, pa.string())).cast(supported_type)


def _replace_unsupported_types(data_type: Any, fraction_type: Any) -> Any:
    """Replace time zones (Polars rejects +05:30) with UTC, and Decimal256 with `fraction_type` or text."""
    import pyarrow as pa

    def replace_field_type(field: Any) -> Any:
        return field.with_type(_replace_unsupported_types(field.type, fraction_type))

    if pa.types.is_timestamp(data_type) and data_type.tz:
        return pa.timestamp(data_type.unit, "UTC")
    if pa.types.is_decimal256(data_type):
        return fraction_type if data_type.scale else pa.string()
    if pa.types.is_struct(data_type):
        return pa.struct(list(map(replace_field_type, data_type)))
    if pa.types.is_list(data_type):
        return pa.list_(replace_field_type(data_type.value_field))
    if pa.types.is_large_list(data_type):
        return pa.large_list(replace_field_type(data_type.value_field))
    return data_type
