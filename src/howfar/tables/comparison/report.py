"""The result classes of `compare`."""

import functools
import os
import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl

from howfar.runtime.errors import InvalidParameterError
from howfar.tables.comparison.columns import ColumnResult
from howfar.tables.comparison.findings import collect_findings
from howfar.tables.comparison.serialization import GROUP_REPORT_KEYS, REPORT_KEYS, serialize_report

if TYPE_CHECKING:
    from howfar.tables.comparison.multivariate.rules import SegmentRule

_STATISTICS = ("hellinger", "low", "high", "p_value", "p_adjusted", "ks", "wasserstein", "js", "psi")
_FRAME_SCHEMA = {
    **dict.fromkeys(("name", "type"), pl.String),
    **dict.fromkeys(("counted", "different"), pl.Boolean),
    **dict.fromkeys((*_STATISTICS, "missing_a", "missing_b"), pl.Float64),
    "cells": pl.Int64,
    "change": pl.String,
}


@dataclass(frozen=True, repr=False, kw_only=True)
class Report:
    """The result of `compare`. It prints as the terminal report, and a notebook displays it as the page.

    `report[name]` is the result of one column, and raises KeyError if that column was not compared.

    Attributes
    ----------
    a, b : dict or None
        The `name` and `rows` of each table; None for more than two groups.
    different : bool
        Whether `p_value` is at most `alpha`.
    p_value : float
        The smallest p-value after Holm's correction over all columns and the whole rows.
    alpha : float
        The significance level.
    columns : tuple
        One result per column, by descending distance. Its attributes are the keys of a column in the JSON.
    findings : tuple of dict
        The `column`, `type` and `change` of each change that calls for action, most urgent first.
    labels : tuple of str
        What sentences call the two tables: "A" and "B", or `names`.
    thresholds : dict
        The threshold of `fail_above` for each compared column that has one.
    only_in_a, only_in_b, ignored : tuple of str
        The columns that were not compared.
    separating : tuple of str
        The columns whose values alone separate the tables.
    joint, shared_rows : dict or None
        The joint test of whole rows, and the counts of rows that both tables hold.
    where : tuple
        Rules for the segments of rows that are more frequent in one table.
    copy : dict or None
        If B is largely a copy of A: the `fraction` of its rows, and whether they are `exact` copies.
    attribution : dict or None
        With `target` or `loss`: the separate tests of the inputs and of the relation, and the split loss.
    synthetic : dict or None
        With `holdout`: `fidelity`, `coverage`, `copied_fraction`, `memorization_p_value` and so on.
    failures : tuple of str
        Each violation of `fail_above`.
    notes : tuple of str
        What was assumed, skipped, rounded or redacted.
    design : dict
        The sampling design that was declared or detected: its `type`, `column`, `unit_count` and so on.
    inputs : tuple of str
        The files that were read, which `to_html` never overwrites.

    Examples
    --------
    >>> import howfar
    >>> report = howfar.compare({"size": ["S", "M"] * 50}, {"size": ["S", "L"] * 50}, joint=False)
    >>> report.different, report["size"].new_levels
    (True, ['L'])
    """

    _json_keys: ClassVar[tuple[str, ...]] = REPORT_KEYS

    a: dict[str, Any] | None = None
    b: dict[str, Any] | None = None
    different: bool
    p_value: float
    alpha: float
    columns: tuple[ColumnResult, ...]
    only_in_a: tuple[str, ...] = ()
    only_in_b: tuple[str, ...] = ()
    separating: tuple[str, ...]
    ignored: tuple[str, ...]
    joint: dict[str, Any] | None = None
    where: tuple["SegmentRule", ...] = ()
    shared_rows: dict[str, Any] | None = None
    copy: dict[str, Any] | None = None
    attribution: dict[str, Any] | None = None
    synthetic: dict[str, Any] | None = None
    failures: tuple[str, ...]
    notes: tuple[str, ...]
    design: dict[str, Any]
    inputs: tuple[str, ...] = ()
    labels: tuple[str, ...] = ("A", "B")
    thresholds: dict[str, float] = field(default_factory=dict)
    duplicate_counts: tuple[tuple[int, int], ...] = ()
    """For each of two tables, the duplicate rows and all rows, among those whose hashes were kept."""

    @functools.cached_property
    def findings(self) -> tuple[dict[str, Any], ...]:
        is_clustered, has_periods = self.design["type"] == "clustered", bool(getattr(self, "period", None))
        return collect_findings(self.columns, is_clustered, has_periods, self.duplicate_counts)

    def __getitem__(self, name: str) -> ColumnResult:
        for column in self.columns:
            if column.name == name:
                return column
        raise KeyError(f"{name!r} is not among the compared columns.")

    def to_dict(self) -> dict[str, Any]:
        """Serialize the report in the format of the command's JSON output.

        Returns
        -------
        dict
            A deep copy that contains only strict JSON: no NaN, infinity or tuple.

        Examples
        --------
        >>> import howfar
        >>> howfar.compare({"x": [1, 2] * 50}, {"x": [1, 3] * 50}, joint=False).to_dict()["a"]
        {'name': 'table A', 'rows': 100}
        """
        return serialize_report(self, self._json_keys)

    def to_frame(self, library: str | None = None) -> Any:
        """Tabulate the statistics, with one row per compared column.

        Parameters
        ----------
        library : {"polars", "pandas"}, optional
            By default pandas if it is already imported, and otherwise Polars.

        Returns
        -------
        polars.DataFrame or pandas.DataFrame

        Raises
        ------
        ValueError
            If `library` is another value.

        Examples
        --------
        >>> import howfar
        >>> report = howfar.compare({"x": [1, 2] * 50}, {"x": [1, 3] * 50}, joint=False)
        >>> report.to_frame("polars").select("name", "different").rows()
        [('x', True)]
        """
        if library not in (None, "polars", "pandas"):
            raise InvalidParameterError("library", "'polars' or 'pandas'", library)
        records = self.to_dict()["columns"]
        for record in records:
            record["missing_a"], record["missing_b"] = record["missing"] if self.a else (None, None)
        frame = pl.DataFrame(
            {key: [record[key] for record in records] for key in _FRAME_SCHEMA}, _FRAME_SCHEMA
        )
        if library == "polars" or (library is None and "pandas" not in sys.modules):
            return frame
        import pandas as pd

        # `DataFrame.to_pandas` would require PyArrow.
        return pd.DataFrame({column.name: column.to_numpy() for column in frame})

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Render the report as a self-contained HTML page.

        Parameters
        ----------
        path : str or path-like, optional
            A file to which the page is also written, atomically.

        Returns
        -------
        str

        Raises
        ------
        ValueError
            If `path` is one of the compared files.
        OSError
            If `path` cannot be written.

        Examples
        --------
        >>> import howfar
        >>> howfar.compare({"x": [1, 2] * 50}, {"x": [1, 3] * 50}, joint=False).to_html()[:15]
        '<!doctype html>'
        """
        from howfar.render.output import validate_output_path, write_file_atomically
        from howfar.render.page import render_html_page

        page = render_html_page(self.to_dict())
        if path is not None:
            validate_output_path(os.fspath(path), self.inputs)
            write_file_atomically(os.fspath(path), page)
        return page

    def __repr__(self) -> str:
        from howfar.render.quoting import get_stdout_encoding
        from howfar.render.terminal import render_terminal_report

        return render_terminal_report(self.to_dict(), encoding=get_stdout_encoding())

    def _repr_html_(self) -> str:
        from howfar.render.page import render_html_fragment

        return render_html_fragment(self.to_dict())


@dataclass(frozen=True, repr=False, kw_only=True)
class GroupReport(Report):
    """The report on more than two groups. A column's distance is the root mean square over all pairs."""

    _json_keys: ClassVar[tuple[str, ...]] = GROUP_REPORT_KEYS

    table: dict[str, Any]
    by: str
    period: str | None
    groups: tuple[dict[str, Any], ...]
    distances: list[list[float]]
    """For each pair of groups, the distance in the column in which they differ most."""
    from_first: list[dict[str, Any]] | None
    """For periods, the first row of `distances`."""
    classifier: dict[str, Any] | None
