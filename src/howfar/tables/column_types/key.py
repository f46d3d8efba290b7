"""The `id` type. The values of a key differ by construction, but its format and duplication must not."""

from dataclasses import replace

import polars as pl

from howfar.tables.accumulators.factory import AccumulatorFactory
from howfar.tables.accumulators.summaries import ColumnSummary, SamplePair, ValueAccumulator
from howfar.tables.column_types.base import ColumnType
from howfar.tables.column_types.changes import ChangeDescription
from howfar.tables.column_types.features import Feature
from howfar.tables.column_types.key_duplicates import summarize_duplicates
from howfar.tables.column_types.key_formats import summarize_formats
from howfar.tables.schema.plans import ColumnSchema

_MAX_INT64_DIGIT_COUNT = 18
_VALUE_FEATURES = ("number", "pattern")


class KeyType(ColumnType):
    name = parser_type = "id"
    is_key = True
    level_kind = None

    def create_accumulators(
        self, column: ColumnSchema, factory: AccumulatorFactory
    ) -> dict[str, ValueAccumulator]:
        accumulators = {"keys": factory.create_key_accumulator()}
        if column.is_requested:
            accumulators["number"] = factory.create_number_accumulator(pl.Int64())
            accumulators["pattern"] = factory.create_category_accumulator()
        return accumulators

    def derive_values(self, column: ColumnSchema, values: pl.Series) -> dict[str, pl.Series]:
        if not column.is_requested:
            return {"keys": values}
        digits = values.str.replace_all(r"[^0-9]", "").str.tail(_MAX_INT64_DIGIT_COUNT)
        return {
            "keys": values,
            "number": digits.cast(pl.Int64, strict=False).fill_null(-1),
            "pattern": values.str.replace_all(r"[0-9]+", "#"),
        }

    def extract_features(self, column: ColumnSchema, rows: pl.DataFrame, show_values: bool) -> list[Feature]:
        return [Feature(column)]

    def complete_summary(self, summary: ColumnSummary) -> ColumnSummary:
        features = dict(summary.features)
        keys = features.pop("keys")
        features |= {
            "format": summarize_formats(keys),
            "duplicates": summarize_duplicates(keys, summary.value_counts),
        }
        return replace(summary, features=features, values_counted=summary.column.is_requested)

    def redact_summary(self, summary: ColumnSummary) -> ColumnSummary:
        # The first feature is displayed, and the format contains no letter or digit of any key.
        features = {"format": summary.features["format"]} | summary.features
        return replace(summary, features=features, is_redacted=True)

    def describe_feature(
        self, summary: ColumnSummary, name: str, pair: SamplePair, max_size: float
    ) -> ChangeDescription | None:
        if summary.is_redacted and name in _VALUE_FEATURES:
            return ChangeDescription(max_size, f"the {name} in the keys differs") if max_size else None
        return super().describe_feature(summary, name, pair, max_size)

    def describe_uncounted_values(self, summary: ColumnSummary) -> str:
        return "identifier; its values are not compared"
