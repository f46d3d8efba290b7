"""The features that a profile keeps of each type of column."""

from collections.abc import Callable

import polars as pl

from howfar.tables.column_types.registry import get_column_type
from howfar.tables.schema.plans import ColumnSchema

FeatureExtractor = Callable[[ColumnSchema, pl.Series], dict[str, pl.Series]]
"""Maps a chunk of non-null values to named features: Float64, Int64 or UInt64 for a quantile sketch, and
String for a category sketch. Profiles of different tables and releases are compared, so each feature must be
a fixed function of one row. A changed function needs a new feature name."""

TIME_OF_DAY = "time of day"
TIME_OF_DAY_STEP_MINUTES = 15


def _extract_time_features(column: ColumnSchema, values: pl.Series) -> dict[str, pl.Series]:
    assert isinstance(column.dtype, pl.Datetime)
    # One unit for all profiles lets them merge, whatever the resolution of each table.
    microseconds = values.to_physical().to_numpy() // (1000 if column.dtype.time_unit == "ns" else 1)
    minutes = microseconds // (60_000_000 * TIME_OF_DAY_STEP_MINUTES) * TIME_OF_DAY_STEP_MINUTES
    return {"values": pl.Series(microseconds), TIME_OF_DAY: pl.Series(minutes % 1440)}


def _extract_key_features(column: ColumnSchema, values: pl.Series) -> dict[str, pl.Series]:
    return {"length": values.str.len_chars().cast(pl.Int64)}


def _extract_embedding_features(column: ColumnSchema, values: pl.Series) -> dict[str, pl.Series]:
    features = get_column_type(column).derive_values(column, values)
    return {"group": features["group"], "width": values.list.len().cast(pl.Int64)} | features


FEATURE_EXTRACTORS: dict[str, FeatureExtractor] = {
    "datetime": _extract_time_features,
    "embedding": _extract_embedding_features,
    "id": _extract_key_features,
}
"""By the name of the column type. A type without an entry is profiled by its `derive_values`."""


def get_feature_extractor(column: ColumnSchema) -> FeatureExtractor:
    column_type = get_column_type(column)
    return FEATURE_EXTRACTORS.get(column_type.name, column_type.derive_values)
