"""The `number` type: measurements, counts and durations."""

from typing import ClassVar

import polars as pl

from howfar.tables.accumulators.factory import AccumulatorFactory
from howfar.tables.accumulators.summaries import ValueAccumulator
from howfar.tables.column_types.base import ColumnType
from howfar.tables.column_types.features import Feature, OrderedFeature, UnparsableFeature
from howfar.tables.schema.plans import ColumnSchema


class NumberType(ColumnType):
    name = parser_type = "number"
    feature_class: ClassVar[type[OrderedFeature]] = OrderedFeature

    def create_accumulators(
        self, column: ColumnSchema, factory: AccumulatorFactory
    ) -> dict[str, ValueAccumulator]:
        return {"values": factory.create_number_accumulator(column.dtype)}

    def extract_features(self, column: ColumnSchema, rows: pl.DataFrame, show_values: bool) -> list[Feature]:
        feature = self.feature_class(column)
        return [feature] if column.unparsable_name is None else [feature, UnparsableFeature(column)]
