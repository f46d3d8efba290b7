"""Per-row features of a column, for the joint test and the rules."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
import polars as pl

from howfar.render.messages import truncate_text
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.privacy import REDACTED, find_identifying_values

_MAX_VALUE_LENGTH = 80


@dataclass(frozen=True)
class Feature:
    """A categorical feature; by default, the column itself."""

    schema: ColumnSchema = field(repr=False)
    redacted_values: frozenset[str] = field(default=frozenset(), repr=False, compare=False, kw_only=True)
    is_ordered: ClassVar[bool] = False

    @property
    def column(self) -> str:
        return self.schema.name

    @property
    def null_label(self) -> str:
        return "missing"

    def __str__(self) -> str:
        return self.column

    def extract_values(self, rows: pl.DataFrame) -> pl.Series:
        """Return strings or Booleans or, if the feature is ordered, floats."""
        return rows.get_column(self.column)

    def redact_values(self, counts: dict[Any, int], distinct_count: int, is_key: bool) -> "Feature":
        """Return this feature with the identifying values among the keys of `counts` redacted."""
        values = list(counts)
        mask = find_identifying_values(values, list(counts.values()), distinct_count, is_key=is_key)
        return replace(self, redacted_values=frozenset(values[index] for index in np.flatnonzero(mask)))

    def format_value(self, value: Any) -> str:
        if value in self.redacted_values:
            return REDACTED
        is_ambiguous = value in ("", "missing") or re.search(r"^not | and |,", value)
        text = truncate_text(value, _MAX_VALUE_LENGTH)
        return f'"{text}"' if is_ambiguous or text != text.strip() else text

    def describe_equality(self, value: Any, is_negated: bool) -> str:
        """Describe the condition `feature == value`, where None stands for null."""
        verb = "is not" if is_negated else "is"
        if value is None:
            return f"{self.column} {verb} {self.null_label}"
        return f"{self} {verb} {self.format_value(value)}"


class UnparsableFeature(Feature):
    """The unparsable values of a column, with one more category for all its parsed values."""

    def extract_values(self, rows: pl.DataFrame) -> pl.Series:
        parsed, unparsable = (rows.get_column(name) for name in self.schema.stored_names)
        return unparsable.set(parsed.is_not_null(), f"a {self.schema.type}")

    def redact_values(self, counts: dict[Any, int], distinct_count: int, is_key: bool) -> Feature:
        # The parsed values count toward the cardinality of the column, and may be numerous.
        return super().redact_values(counts, 2**63, is_key)


class OrderedFeature(Feature):
    """A numeric feature; by default, the column itself."""

    is_ordered = True

    @property
    def null_label(self) -> str:
        return "missing" if self.schema.unparsable_name is None else "missing or unparsable"

    def extract_values(self, rows: pl.DataFrame) -> pl.Series:
        return rows.get_column(self.column).cast(pl.Float64)

    def format_value(self, value: Any) -> str:
        # A float32 would otherwise show the digits that the conversion to float64 added.
        is_float32 = abs(value) < 2**24 and float(np.float32(value)) == value
        return str(float(str(np.float32(value + 0.0))) if is_float32 else value).removesuffix(".0")

    def generate_round_values(self, value: float) -> Iterator[float]:
        """Yield the multiples of 10, 5, 1, 0.5 and so on that bracket `value`, roundest first."""
        max_exponent = math.floor(math.log10(abs(value) or 1))
        for exponent in range(max_exponent, max_exponent - 16, -1):
            for step in (10, 5):
                ratio = Fraction(value) / Fraction(10) ** exponent / step
                for multiple in sorted({math.floor(ratio), math.ceil(ratio)}, key=lambda m: abs(m - ratio)):
                    yield float(f"{multiple * step}e{exponent}")


def count_common_values(values: pl.Series, max_count: int) -> tuple[dict[Any, int], int]:
    """Return the counts of the `max_count` most common non-null values, in order, and the cardinality."""
    counts = values.rename("value").drop_nulls().value_counts()
    distinct_count = counts.height
    if distinct_count > max_count:
        counts = counts.top_k(max_count, by=["count", "value"], reverse=[False, True])
    # Python sorts a few hundred rows faster than Polars starts a query.
    return dict(sorted(counts.iter_rows(), key=lambda item: (-item[1], item[0]))), distinct_count
