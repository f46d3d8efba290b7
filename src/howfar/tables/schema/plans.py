"""The result of type inference for one column: its schema, and the parser of each table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from howfar.render.messages import format_count, quote_value
from howfar.tables.schema.conventions import TableColumn
from howfar.tables.schema.parsers import ColumnParser, UnparsableValueParser
from howfar.tables.schema.privacy import find_identifying_values
from howfar.tables.schema.statistics import TypeStatistics, ValueRange

COLUMN_TYPE_NAMES = ("number", "category", "datetime", "text", "id", "embedding")


@dataclass(frozen=True)
class ColumnSchema:
    """A column that all tables have."""

    name: str
    type: str
    dtype: pl.DataType
    is_requested: bool = False
    """Whether the user named it in `columns=`."""
    mismatch: str | None = None
    """Set if the tables hold different kinds of value or units: "numbers in a.csv, words in b.csv"."""
    unit: str | None = None
    """"seconds" for durations and times of day."""
    unparsable_name: str | None = None
    """The name of a second, String column that holds the values that are no numbers or dates, if any table
    has some. It is null in every other row."""
    is_number_list: bool = False
    """Whether each value of this text column is a list of numbers, in the form "1.5,2,-3e-7"."""
    width: int = 0
    """The usual length of the vectors in an embedding column."""
    model: Any = field(default=None, compare=False, repr=False)
    """What the column's type fitted to the tables of one comparison, such as the groups of embeddings."""

    @property
    def stored_names(self) -> tuple[str, ...]:
        """The names under which a typed table holds this column."""
        return (self.name,) if self.unparsable_name is None else (self.name, self.unparsable_name)


@dataclass(frozen=True)
class ColumnPlan:
    """A column's schema, with the parser of each table and the notes for the report."""

    schema: ColumnSchema
    parsers: Sequence[ColumnParser]
    notes: Sequence[str] = ()
    storage_notes: Sequence[str] = ()
    """Notes without the column's name, which the report gives once for all columns that share them."""
    ranges: Sequence[ValueRange] = ()
    """The range of each table's numbers."""
    general_parser: ColumnParser | None = None
    """A parser that also fits the values of another table, where `parsers` skip unneeded steps."""

    def create_stored_parsers(self, parser: ColumnParser) -> dict[str, ColumnParser]:
        """Return a parser for each of the schema's `stored_names`, given that of the values."""
        return dict(zip(self.schema.stored_names, (parser, UnparsableValueParser(parser)), strict=False))


@dataclass(frozen=True)
class ColumnEvidence:
    """All that is known of one column when it is planned."""

    name: str
    tables: Sequence[TableColumn]
    show_values: bool

    @property
    def statistics(self) -> list[TypeStatistics]:
        return [table.statistics for table in self.tables]

    def select_quotable(self, texts: Sequence[str], is_key: bool = False) -> list[str]:
        """Return those of the column's `texts` that a note may quote without identifying a person."""
        if self.show_values or not texts:
            return list(texts)
        row_counts = [
            sum(own.text_counts[text] for own in self.statistics if own.text_counts) for text in texts
        ]
        # An upper bound, since the values of the fast path are not counted.
        distinct_count = sum(
            own.value_count if "parsed" in own.flags else own.sketch.distinct_count for own in self.statistics
        )
        is_identifying = find_identifying_values(texts, row_counts, distinct_count, is_key=is_key)
        return [text for text, is_hidden in zip(texts, is_identifying, strict=True) if not is_hidden]

    def describe_unparsable(
        self, table: TableColumn, kind: str, count: int, is_key: bool = False
    ) -> list[str]:
        """Return the note on `count` unparsable values among one table's numbers or dates, if any."""
        if not count:
            return []
        examples = self.select_quotable(table.statistics.examples.get("string", []), is_key)[:3]
        such_as = f" ({', '.join(map(quote_value, examples))})" if examples else ""
        return [
            f"{self.name} in {table.table_name} has {format_count(count, 'unparsable value')} "
            f"among its {kind}{such_as}, counted as categories; missing= makes a value missing."
        ]


def create_unparsable_name(name: str) -> str:
    """Return a column's `unparsable_name`. It cannot collide, since column names hold no tabs."""
    return f"{name}\tunparsable"
