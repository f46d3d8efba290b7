"""The parsers of a finished comparison, for parsing another table into the same values."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from howfar.containers.column_names import resolve_column_name
from howfar.tables.schema.parsers import StringParser
from howfar.tables.schema.plans import ColumnPlan
from howfar.tables.schema.scanner import TableScanner, scan_tables
from howfar.tables.schema.statistics import TypeStatistics
from howfar.tables.sources.table import SourceTable


class FormatSignature(NamedTuple):
    """What shows how one table wrote a column."""

    formats: frozenset[str]
    """The formats and units that occur."""
    bounds: tuple[float, ...]
    """The range of its numbers and that of its dates."""

    @classmethod
    def from_statistics(cls, column: TypeStatistics) -> "FormatSignature":
        """Create the signature of `column`."""
        ranges = column.get_range(), column.get_range("dates")
        formats = frozenset(+column.format_counts + column.unit_counts)
        return cls(formats, tuple(bound for own in ranges for bound in (own.low, own.high)))

    def compute_mismatch(self, fitted: "FormatSignature") -> tuple[int, int, int]:
        """Return a sort key that is least for the `fitted` table of which this could be a subset."""
        outside_count = sum(
            (own < other) if index % 2 == 0 else (own > other)
            for index, (own, other) in enumerate(zip(self.bounds, fitted.bounds, strict=True))
        )
        return len(self.formats - fitted.formats), outside_count, int(self != fitted)


@dataclass(frozen=True)
class FittedParsers:
    """Picklable, and without rows."""

    plans: Mapping[str, ColumnPlan]
    signatures: Mapping[str, Sequence[FormatSignature]]
    """For each column, the signature of each compared table."""

    def select_columns(self, column_names: Iterable[str]) -> "FittedParsers":
        """Return the parsers of only these columns."""
        names = list(column_names)
        return FittedParsers(
            {name: self.plans[name] for name in names}, {name: self.signatures[name] for name in names}
        )

    def parse_table(self, table: SourceTable, column_names: Iterable[str]) -> pl.DataFrame:
        """Return the stored columns of `column_names` in row order.

        Each is parsed like that of the compared table whose format it resembles most.
        """
        plans = {name: self.plans[name] for name in column_names}
        own_names = {name: resolve_column_name(name, table.column_names, "The comparison") for name in plans}
        scanner = TableScanner(
            table, {name: table.column_names.index(own) for name, own in own_names.items()}
        )
        scan_tables([scanner])
        parsers = {}
        for name, plan in plans.items():
            signature = FormatSignature.from_statistics(scanner.statistics[name])
            mismatches = list(map(signature.compute_mismatch, self.signatures[name]))
            parsers[name] = plan.general_parser or plan.parsers[mismatches.index(min(mismatches))]
        scanner.rescan_as_text([name for name, parser in parsers.items() if isinstance(parser, StringParser)])
        outputs = {
            stored_name: (name, stored_parser)
            for name, parser in parsers.items()
            for stored_name, stored_parser in plans[name].create_stored_parsers(parser).items()
        }
        return pl.concat(scanner.reduce_chunks(outputs, lambda chunk: [chunk], operator.add))
