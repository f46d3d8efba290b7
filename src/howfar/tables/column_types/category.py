"""The `category` type: unordered labels."""

import polars as pl

from howfar.tables.accumulators.factory import AccumulatorFactory
from howfar.tables.accumulators.summaries import ValueAccumulator
from howfar.tables.column_types.base import ColumnType
from howfar.tables.column_types.features import Feature
from howfar.tables.schema.plans import ColumnSchema


class CategoryType(ColumnType):
    name = parser_type = "category"

    def create_accumulators(
        self, column: ColumnSchema, factory: AccumulatorFactory
    ) -> dict[str, ValueAccumulator]:
        return {"values": factory.create_category_accumulator()}

    def extract_features(self, column: ColumnSchema, rows: pl.DataFrame, show_values: bool) -> list[Feature]:
        return [Feature(column)]
