"""Options that resolve ambiguities in input files."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from howfar.render.messages import format_count
from howfar.runtime.errors import InvalidParameterError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """Settings for every file of a comparison.

    Two files may have different formats, so a setting is ignored for a file that clearly contradicts it.
    """

    encoding: str | None = None
    """The encoding of files that are not UTF-8."""
    separator: str | None = None
    """The field separator of files that contain it: one character, "tab" or "space"."""
    decimal: str | None = None
    """The decimal mark, "." or ",", which disambiguates a value such as 1,234."""
    date_order: str | None = None
    """"dmy" or "mdy", which disambiguates a value such as 01/02/2024."""
    header: int | str | None = None
    """The line number of the header (from 1), 0 for no header, or the name of one column."""
    sheet: int | str | None = None
    """The name or number (from 1) of a workbook's sheet."""
    missing: Sequence[str] = ()
    """Additional null tokens, such as -999."""
    query: str | Sequence[str | None] | None = None
    """The SQL that selects the rows of every database, or one statement (or None) per table."""

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any], function_name: str) -> "ReadOptions":
        """Create the options from the `**reading` of the public function `function_name`."""
        for name in keywords.keys() - {field.name for field in fields(cls)}:
            raise TypeError(f"{function_name}() got an unexpected keyword argument {name!r}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except (LookupError, TypeError):
                constraint = "the name of a text encoding, such as 'cp1250'"
                raise InvalidParameterError("encoding", constraint, self.encoding) from None
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if not isinstance(separator, str) or len(separator.encode()) != 1 or separator in '"\r\n':
                constraint = "'tab', 'space' or one ASCII character that is not a quote or a line break"
                raise InvalidParameterError("separator", constraint, separator)
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise InvalidParameterError("decimal", "'.' or ','", self.decimal)
        if self.date_order not in (None, "dmy", "mdy"):
            raise InvalidParameterError("date_order", "'dmy' or 'mdy'", self.date_order)
        if isinstance(self.header, str) and self.header.isdecimal():
            object.__setattr__(self, "header", int(self.header))
        if not isinstance(self.header, str | None) and (type(self.header) is not int or self.header < 0):
            constraint = "a line number from 1, 0 for no header, or the name of a column"
            raise InvalidParameterError("header", constraint, self.header)
        missing = [self.missing] if isinstance(self.missing, str | int | float) else self.missing or ()
        object.__setattr__(self, "missing", tuple(str(token).strip() for token in missing))
        is_sequence = isinstance(self.query, list | tuple)
        queries: Any = self.query if is_sequence else [self.query]
        if not queries or not all(
            item is None or (isinstance(item, str) and item.strip()) for item in queries
        ):
            raise InvalidParameterError("query", "a SELECT statement, or one for each table", self.query)
        object.__setattr__(self, "query", tuple(queries) if len(queries) > 1 else queries[0])

    def assign_queries(self, table_count: int) -> tuple[str | None, ...]:
        """Return the query of each of `table_count` tables."""
        if self.query is None or isinstance(self.query, str):
            return (self.query,) * table_count
        if len(self.query) != table_count:
            raise ValueError(
                f"query= has {len(self.query)} statements for {format_count(table_count, 'table')}. "
                "Give one statement, or one for each table."
            )
        return tuple(self.query)

    def get_query(self) -> str | None:
        """Return the query of a single table."""
        return self.assign_queries(1)[0]
