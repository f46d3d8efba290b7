"""Every supported container, as a function that builds it from a dict of numeric columns."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch


class ArrowStreamExporter:
    """An object with only the Arrow PyCapsule interface, as a database cursor may be."""

    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.__arrow_c_stream__(requested_schema)


def stack_columns(columns):
    return np.column_stack(list(columns.values()))


def get_first_column(columns):
    return next(iter(columns.values()))


TABLE_FACTORIES = {
    "dict of arrays": dict,
    "dict of lists": lambda columns: {name: values.tolist() for name, values in columns.items()},
    "dict of series": lambda columns: {name: pl.Series(values) for name, values in columns.items()},
    "records": lambda columns: pd.DataFrame(columns).to_dict("records"),
    "structured array": lambda columns: np.asarray(pd.DataFrame(columns).to_records(index=False)),
    "pandas": pd.DataFrame,
    "Polars": pl.DataFrame,
    "lazy Polars": pl.LazyFrame,
    "Arrow table": pa.table,
    "Arrow batch": pa.record_batch,
    "Arrow stream": lambda columns: pa.table(columns).to_reader(),
    "Arrow C stream": lambda columns: ArrowStreamExporter(pa.table(columns)),
    "Dask": lambda columns: dd.from_pandas(pd.DataFrame(columns), npartitions=2),
}
MATRIX_FACTORIES = {
    "array": stack_columns,
    "masked array": lambda columns: np.ma.array(stack_columns(columns)),
    "list of rows": lambda columns: stack_columns(columns).tolist(),
    "tensor": lambda columns: torch.from_numpy(stack_columns(columns)),
}
SERIES_FACTORIES = {
    "vector": get_first_column,
    "list": lambda columns: get_first_column(columns).tolist(),
    "pandas series": lambda columns: pd.Series(get_first_column(columns)),
    "Polars series": lambda columns: pl.Series(get_first_column(columns)),
    "Arrow array": lambda columns: pa.array(get_first_column(columns)),
    "chunked Arrow array": lambda columns: pa.chunked_array([get_first_column(columns)]),
}
CONTAINER_FACTORIES = TABLE_FACTORIES | MATRIX_FACTORIES | SERIES_FACTORIES
