"""The `list` type: lists of numbers, compared by their length and by some of their elements."""

from dataclasses import dataclass

import polars as pl

from howfar.tables.accumulators.factory import AccumulatorFactory
from howfar.tables.accumulators.summaries import ValueAccumulator
from howfar.tables.column_types.base import ColumnType
from howfar.tables.column_types.features import Feature, OrderedFeature
from howfar.tables.schema.plans import ColumnSchema

_LISTS = pl.col("lists").list
# Order statistics, unlike a mean or a norm, add no rounding noise to lists that are centered or normalized.
_STATISTICS = {
    "median element": _LISTS.median(),
    "length": _LISTS.len(),
    "smallest element": _LISTS.min(),
    "largest element": _LISTS.max(),
    "first element": _LISTS.first(),
    "last element": _LISTS.last(),
    "missing elements": pl.col("texts").str.count_matches("nan", literal=True),
}
_ROW_STATISTICS = ("median element", "length")


def _compute_statistics(texts: pl.Series, names: list[str]) -> pl.DataFrame:
    """Compute the named statistics of lists in the canonical form "1.5,2,nan"; null where undefined."""
    lists = texts.str.split(",").cast(pl.List(pl.Float64), strict=False).list.drop_nulls()
    statistics = {name: _STATISTICS[name].cast(pl.Float64).fill_nan(None) for name in names}
    return pl.DataFrame({"lists": lists, "texts": texts}).select(**statistics)


@dataclass(frozen=True)
class ListFeature(OrderedFeature):
    statistic: str

    @property
    def null_label(self) -> str:
        return "missing" if self.statistic == "length" else "missing or empty"

    def __str__(self) -> str:
        return f"{self.statistic} of {self.column}"

    def extract_values(self, rows: pl.DataFrame) -> pl.Series:
        return _compute_statistics(rows.get_column(self.column), [self.statistic]).to_series()


class NumberListType(ColumnType):
    name = "list"
    parser_type = None
    max_row_feature_count = len(_ROW_STATISTICS)
    axis_label = "median element"
    level_kind = None

    def accepts_column(self, column: ColumnSchema) -> bool:
        return column.is_number_list

    def create_accumulators(
        self, column: ColumnSchema, factory: AccumulatorFactory
    ) -> dict[str, ValueAccumulator]:
        return dict.fromkeys(_STATISTICS, factory.create_number_accumulator(pl.Float64()))

    def derive_values(self, column: ColumnSchema, values: pl.Series) -> dict[str, pl.Series]:
        return {name: series.drop_nulls() for name, series in self.derive_row_values(column, values).items()}

    def derive_row_values(self, column: ColumnSchema, values: pl.Series) -> dict[str, pl.Series]:
        return _compute_statistics(values, list(_STATISTICS)).to_dict()

    def extract_features(self, column: ColumnSchema, rows: pl.DataFrame, show_values: bool) -> list[Feature]:
        return [ListFeature(column, statistic) for statistic in _ROW_STATISTICS]
