"""The plan for a column of embeddings: equally long lists of numbers."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from howfar.containers.dtypes import EMBEDDING_DTYPE
from howfar.tables.schema.parsers import StringParser
from howfar.tables.schema.plans import ColumnEvidence, ColumnPlan, ColumnSchema
from howfar.tables.schema.statistics import TypeStatistics
from howfar.tables.sources.parsing.vectors import parse_vectors

_MIN_LIST_PROPORTION, _MIN_WIDTH_PROPORTION = 0.9, 0.95
# Shorter lists of integers are more often codes or sizes than points.
MIN_INTEGER_WIDTH = 8


def summarize_vectors(vectors: pl.Series) -> TypeStatistics:
    """Return the statistics of the non-null lists in `vectors`."""
    widths = vectors.list.len().drop_nulls()
    statistics = TypeStatistics(list_widths=Counter(dict(widths.rename("width").value_counts().iter_rows())))
    if len(widths):
        # They count as text, which they are in a column that turns out not to hold embeddings.
        statistics.format_counts["string"] = len(widths)
        statistics.flags.add("parsed")
    if min(statistics.list_widths, default=0) < MIN_INTEGER_WIDTH:
        elements = vectors.filter(vectors.list.len() < MIN_INTEGER_WIDTH).explode()
        if elements.dtype.is_float() and (elements != elements.floor()).any():
            statistics.flags.add("fractional")
    return statistics


def are_embeddings(columns: Sequence[TypeStatistics]) -> bool:
    """Return whether all tables hold lists, of one width in any of them. Another may have changed width."""
    if any(column.list_widths.total() < _MIN_LIST_PROPORTION * column.value_count for column in columns):
        return False
    min_width = 2 if any("fractional" in column.flags for column in columns) else MIN_INTEGER_WIDTH
    return any(
        width >= min_width and count >= max(_MIN_WIDTH_PROPORTION * column.list_widths.total(), 2)
        for column in columns
        for width, count in column.list_widths.items()
    )


def plan_embeddings(evidence: ColumnEvidence) -> ColumnPlan:
    """Return the plan whose `width` is the one that all tables have most of, or else the most common."""
    counters = [column.list_widths for column in evidence.statistics]
    pooled = sum(counters, Counter())
    width = max(
        sorted(filter(None, pooled)),
        key=lambda width: (min(own[width] for own in counters), pooled[width]),
        default=0,
    )
    if not width:
        name = evidence.name
        raise ValueError(
            f"types={ {name: 'embedding'}!r} does not fit: no value of {name!r} is a list of numbers."
        )
    schema = ColumnSchema(evidence.name, "embedding", EMBEDDING_DTYPE, width=width)
    return ColumnPlan(schema, [parse_embeddings] * len(counters))


def parse_embeddings(column: pl.Series) -> pl.Series:
    """Return float32 lists. A value that is no list of numbers becomes an empty list."""
    vectors = parse_vectors(column).cast(EMBEDDING_DTYPE)
    if vectors.null_count() == column.null_count():
        return vectors
    is_other = StringParser()(column).is_not_null() & vectors.is_null()
    return pl.select(pl.when(is_other).then(pl.lit([], EMBEDDING_DTYPE)).otherwise(vectors)).to_series()
