"""`monitor_batches`: profiles each batch, judges it, and records it in the history."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from howfar.containers.fork_safety import make_fork_safe
from howfar.runtime.errors import InvalidParameterError, validate_open_unit_interval
from howfar.runtime.progress import track_progress
from howfar.tables.monitoring.batches import Batch
from howfar.tables.monitoring.drift import find_drifts
from howfar.tables.monitoring.history import History, compute_digest, lock_history
from howfar.tables.monitoring.judge import MAX_BASELINE_SIZE, BatchJudge
from howfar.tables.monitoring.reading import BatchReader, list_batch_files
from howfar.tables.monitoring.report import MonitorReport
from howfar.tables.profiles.building import ColumnSelection
from howfar.tables.sources.credentials import protect_credentials
from howfar.tables.sources.options import ReadOptions

_MAX_REPLAYED_DRIFT_BATCH_COUNT = 1000


@protect_credentials
@make_fork_safe
def monitor_batches(
    batches: Any,
    *,
    by: object = None,
    history: str | os.PathLike[str] | None = None,
    name: str | None = None,
    accept: bool = False,
    alpha: float = 0.01,
    by_file: bool = False,
    columns: Iterable[object] | None = None,
    ignore: Iterable[object] | None = None,
    types: Mapping[object, str] | None = None,
    **reading: Any,
) -> MonitorReport:
    """Judge each batch against the normal variation of the batches before it.

    Parameters
    ----------
    batches : table, profile, or a list or iterator of them
        One table with `by` or `by_file`, one batch with `history`, or batches in order.
    by : str, optional
        The column whose values are the batches, or a date column and a period, as in "when:day".
    history : str or path-like, optional
        A directory of the earlier batches' profiles, in which these batches are recorded too.
    name : str, optional
        The name of a single batch. It replaces the batch of that name in the history.
    accept : bool, default False
        Whether to make the findings of the last batch the new normal.
    alpha : float, default 0.01
        The probability that a normal batch raises an alarm.
    by_file : bool, default False
        Whether each file of a directory or glob is a batch, in the order of their names.
    columns, ignore, types, **reading
        As in `compare`.

    Returns
    -------
    MonitorReport

    Raises
    ------
    ValueError
        If an argument is invalid, a table cannot be parsed, or a profile is damaged.
    TypeError
        If an argument has an unsupported type.
    OSError
        If a file cannot be read, or the history cannot be written.

    Examples
    --------
    >>> import howfar, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> batches = [{"price": rng.normal(50, 5, 500)} for _ in range(20)]
    >>> report = howfar.monitor_batches([*batches, {"price": 100 * rng.normal(50, 5, 500)}])
    >>> [batch.name for batch in report.batches if batch.alarm], report.batches[-1].findings[0].column
    (['batch 21'], 'price')
    """
    validate_open_unit_interval(alpha, "alpha")
    _validate_arguments(batches, by, history, name, accept, by_file)
    reader = BatchReader(
        ReadOptions.from_keywords(reading, "monitor_batches"),
        ColumnSelection.from_arguments(columns, ignore, types),
        is_stored=history is not None,
    )
    if by is not None:
        inputs = reader.read_groups(batches, by)
    elif by_file:
        inputs = reader.read_tables(list_batch_files(batches), are_names_unique=True)
    else:
        tables = batches if _is_batch_sequence(batches) else [batches]
        inputs = reader.read_tables((name, table) for table in tables)
    if not inputs:
        raise ValueError("batches is empty; pass one or more tables or profiles.")
    if name is not None:
        if len(inputs) > 1:
            raise ValueError(f"name= names one batch, but there are {len(inputs):,}.")
        inputs = [inputs[0]._replace(name=name, is_identified_by_name=True)]

    judge, judged, index, store = BatchJudge(float(alpha)), list[Batch](), 0, None
    with contextlib.ExitStack() as stack:
        if history is not None:
            stack.enter_context(lock_history(directory := os.path.expanduser(history)))
            store = History(directory, judge, reader.index)
        advance = stack.enter_context(track_progress("Checking batches", len(inputs)))
        for number, (own_name, is_identified_by_name, measured, profile) in enumerate(inputs, 1):
            is_accepted = accept and number == len(inputs)
            if store is None:
                index = len(judged)
                judged.append(judge.judge_batch(own_name or f"batch {number}", measured, judged, is_accepted))
            else:
                assert profile is not None
                judged, digest = store.batches, compute_digest(profile)
                index, is_rerun = store.find_batch(own_name if is_identified_by_name else None, digest)
                if is_rerun:
                    own_name = judged[index].result.name
                    is_accepted |= judged[index].result.accepted
                batch = judge.judge_batch(
                    own_name or f"batch {index + 1}", measured, judged[:index], is_accepted
                )
                store.record_batch(index, batch, profile, digest)
            advance(1)
        judged = judged[: index + 1]
        # Loading more of a history than its baseline would slow down every check.
        max_batch_count = min(MAX_BASELINE_SIZE + len(inputs), _MAX_REPLAYED_DRIFT_BATCH_COUNT)
        drift = find_drifts(judged, max_batch_count, float(alpha))
    return MonitorReport(
        batches=tuple(batch.result for batch in judged),
        drift=tuple(drift),
        alpha=float(alpha),
        by=reader.key_column,
        notes=tuple(dict.fromkeys(reader.notes)),
        inputs=tuple(reader.paths),
        _judged=tuple(judged),
    )


def _is_batch_sequence(batches: Any) -> bool:
    """Return whether `batches` is several tables. A list of numbers or of records is one table."""
    if isinstance(batches, Iterator):
        return not hasattr(batches, "read") and not hasattr(batches, "schema")
    if not isinstance(batches, list | tuple):
        return False
    first = batches[0] if batches else ""
    if isinstance(first, Mapping):
        return all(hasattr(one, "__len__") and not isinstance(one, str) for one in first.values())
    return not isinstance(first, int | float | None)


def _validate_arguments(batches: Any, by: Any, history: Any, name: Any, accept: Any, by_file: Any) -> None:
    for parameter, value in ("accept", accept), ("by_file", by_file):
        if value not in (True, False):
            raise InvalidParameterError(parameter, "True or False", value)
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise InvalidParameterError("name", "a non-empty string", name)
    if history is not None and not (isinstance(history, str | os.PathLike) and os.fspath(history)):
        raise InvalidParameterError("history", "the path of a directory", history)
    if by is not None and by_file:
        raise ValueError("by= and by_file= both define the batches. Use one of them.")
    if by_file and not isinstance(batches, str | os.PathLike):
        raise TypeError(f"by_file= needs a directory or a glob pattern; got a {type(batches).__name__}.")
    if by is None and history is None and not by_file and not _is_batch_sequence(batches):
        raise ValueError(
            "One batch has no history to be checked against. Split a table into batches with by=COLUMN or "
            "by_file=True, or keep a history with history=DIR."
        )
