"""The `datetime` type. The position of a time that advances from sample to sample is not compared."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from howfar.tables.accumulators.summaries import ColumnSummary
from howfar.tables.column_types.advancing_times import check_advancing_times
from howfar.tables.column_types.features import OrderedFeature
from howfar.tables.column_types.formatters import create_formatter, join_with_arrow
from howfar.tables.column_types.number import NumberType
from howfar.tables.schema.name_hints import is_birth_date_name


class DatetimeFeature(OrderedFeature):
    """Microseconds since the Unix epoch."""

    def extract_values(self, rows: pl.DataFrame) -> pl.Series:
        return rows.get_column(self.column).dt.epoch("us").cast(pl.Float64)

    def format_value(self, value: Any) -> str:
        return str(np.datetime_as_string(np.datetime64(int(value), "us"), unit="auto"))

    def generate_round_values(self, value: float) -> Iterator[float]:
        """Yield the start of the year of `value` and of the next, then of its month, down to seconds."""
        for unit in "YMDhms":
            dtype = f"datetime64[{unit}]"
            # In integers, since NumPy 2.5 deprecates adding an integer to a datetime64.
            start = np.datetime64(int(value), "us").astype(dtype).astype(np.int64)
            bounds = np.array([start, start + 1]).view(dtype).astype("datetime64[us]")
            yield from bounds.astype(np.int64).astype(float).tolist()


class DatetimeType(NumberType):
    name = parser_type = "datetime"
    wasserstein_unit = "s"
    feature_class = DatetimeFeature

    def complete_summary(self, summary: ColumnSummary) -> ColumnSummary:
        # Separate ranges of birth dates are different cohorts, not successive batches.
        if summary.column.is_requested or is_birth_date_name(summary.column.name):
            return summary
        checks = check_advancing_times(summary.features["values"], create_formatter(summary.column))
        if checks is None:
            return summary
        return replace(summary, features=summary.features | checks, values_counted=False)

    def describe_uncounted_values(self, summary: ColumnSummary) -> str:
        samples = summary.features["values"].samples
        period = ""
        if len(samples) == 2 and all(sample.row_count for sample in samples):
            medians = [sample.get_values_at(np.array(sample.row_count // 2)).item() for sample in samples]
            period = f" (median {join_with_arrow(create_formatter(summary.column).format_short(medians))})"
        return f"time advances{period}; its position is not compared"
