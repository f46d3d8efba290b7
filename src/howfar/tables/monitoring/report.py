"""The result of `monitor_batches`."""

import os
from dataclasses import dataclass, field
from typing import Any

from howfar.tables.monitoring.batches import Batch, BatchResult
from howfar.tables.monitoring.drift import Drift
from howfar.tables.monitoring.timelines import build_timelines

SCHEMA_VERSION = 1


@dataclass(frozen=True, repr=False, kw_only=True)
class MonitorReport:
    """The verdict on each batch. It prints as the terminal report, and a notebook displays it as the page.

    Attributes
    ----------
    batches : tuple
        In order, from the first of the history to the last one checked. Their attributes are the keys of a
        batch in the JSON.
    drift : tuple
        The slow changes, each with its `column`, `since` and `change`.
    alarm : bool
        Whether the last batch raised an alarm.
    alpha : float
    by : str or None
        The column whose values or periods are the batches.
    notes : tuple of str
        What was assumed or skipped.
    inputs : tuple of str
        The files that were read, which `to_html` never overwrites.

    Examples
    --------
    >>> import howfar
    >>> report = howfar.monitor_batches([{"x": [1.5, 2.5, 3.5] * 100}] * 15)
    >>> report.alarm, [batch.checked for batch in report.batches[-2:]]
    (False, [False, True])
    """

    batches: tuple[BatchResult, ...]
    drift: tuple[Drift, ...]
    alpha: float
    by: str | None
    notes: tuple[str, ...]
    inputs: tuple[str, ...]
    _judged: tuple[Batch, ...] = field(compare=False)

    @property
    def alarm(self) -> bool:
        return self.batches[-1].alarm

    def to_dict(self) -> dict[str, Any]:
        """Serialize the report in the format of the command's JSON output.

        Returns
        -------
        dict
            Strict JSON that shares no state with the report.

        Examples
        --------
        >>> import howfar
        >>> howfar.monitor_batches([{"x": [1.5, 2.5]}]).to_dict()["batches"][0]["rows"]
        2
        """

        def select_fields(record: Any, *names: str) -> dict[str, Any]:
            return {name: getattr(record, name) for name in names}

        batches = [
            select_fields(batch, "name", "rows", "checked", "alarm", "accepted", "p_value")
            | {
                "findings": [
                    select_fields(one, "column", "type", "change", "usual", "p_value")
                    for one in batch.findings
                ]
            }
            for batch in self.batches
        ]
        return {
            "schema": SCHEMA_VERSION,
            "alarm": self.alarm,
            "alpha": self.alpha,
            "by": self.by,
            "batches": batches,
            "drift": [select_fields(drift, "column", "since", "change", "p_value") for drift in self.drift],
            "notes": list(self.notes),
        }

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Render the report as a self-contained HTML page, with a timeline for each column.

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
            If `path` is one of the checked files.
        OSError
            If `path` cannot be written.

        Examples
        --------
        >>> import howfar
        >>> howfar.monitor_batches([{"x": [1.5, 2.5]}]).to_html()[:15]
        '<!doctype html>'
        """
        from howfar.render.output import validate_output_path, write_file_atomically
        from howfar.render.page import wrap_document

        page = wrap_document("monitor", self._repr_html_())
        if path is not None:
            validate_output_path(os.fspath(path), self.inputs)
            write_file_atomically(os.fspath(path), page)
        return page

    def __repr__(self) -> str:
        from howfar.render.monitor_terminal import render_monitor_terminal
        from howfar.render.quoting import get_stdout_encoding

        return render_monitor_terminal(self.to_dict(), encoding=get_stdout_encoding())

    def _repr_html_(self) -> str:
        from howfar.render.monitor_page import render_monitor_fragment

        return render_monitor_fragment(self.to_dict(), build_timelines(self._judged, self.drift))
