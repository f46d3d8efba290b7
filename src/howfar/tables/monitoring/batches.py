"""A batch with its verdict."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from howfar.tables.monitoring.dates import Phases
from howfar.tables.monitoring.findings import Finding
from howfar.tables.monitoring.metric_keys import BatchMetrics
from howfar.tables.monitoring.metric_matrix import Observation


@dataclass(frozen=True)
class BatchResult:
    """The verdict on one batch.

    Attributes
    ----------
    name : str
    rows : int
    checked : bool
        False while the history is too short.
    alarm : bool
        Whether `p_value` is at most `alpha`, unless the batch was accepted.
    accepted : bool
        Whether its findings were accepted as the new normal.
    p_value : float or None
        None if the batch was not checked.
    findings : tuple of Finding
        Strongest first.
    """

    name: str
    rows: int
    checked: bool = False
    alarm: bool = False
    accepted: bool = False
    p_value: float | None = None
    findings: tuple[Finding, ...] = ()


class Limits(NamedTuple):
    """The checked metrics of a batch, for its timeline."""

    keys: list[str]
    numbers: np.ndarray
    """Of shape (3, metric): the values, and the lower and upper limits of an alarm."""


@dataclass(frozen=True, eq=False)
class Batch:
    """A judged batch. A history loads the metrics and limits only of the batches that need them."""

    result: BatchResult
    phases: Phases
    get_metrics: Callable[[], BatchMetrics] = field(repr=False)
    get_limits: Callable[[], Limits] = field(repr=False)

    def create_observation(self) -> Observation:
        accepted = [finding.column or "" for finding in self.result.findings] if self.result.accepted else ()
        return Observation(self.get_metrics(), self.result.rows, self.phases, accepted)


def create_unchecked_limits(metrics: BatchMetrics) -> Limits:
    numbers = np.vstack([metrics.numbers[:1], np.full((2, len(metrics.ids)), np.nan)])
    return Limits(list(map(str, metrics.keys)), numbers)


def create_unchecked_batch(result: BatchResult, phases: Phases, metrics: BatchMetrics) -> Batch:
    return Batch(result, phases, lambda: metrics, lambda: create_unchecked_limits(metrics))
