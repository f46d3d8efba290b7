"""The metrics that a baseline checks, tabulated by batch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from howfar.tables.monitoring.centers import CenterModel, compute_means
from howfar.tables.monitoring.dates import Phases
from howfar.tables.monitoring.metric_keys import CLOCK, NOVELTY, SHARE, BatchMetrics
from howfar.tables.monitoring.metrics import MINUTES_PER_DAY

MIN_VALUE_COUNT = 10
"""A metric is checked once the baseline has this many values of it."""

_RADIANS_PER_MINUTE = 2 * math.pi / MINUTES_PER_DAY


class Observation(NamedTuple):
    metrics: BatchMetrics
    row_count: int
    phases: Phases
    accepted_columns: Sequence[str] = ()
    """The columns whose level in this batch was accepted as the new normal."""


class MetricMatrix(NamedTuple):
    numbers: np.ndarray
    """Of shape (3, batch, metric): the values, errors and widths, with NaN for gaps."""
    row_counts: np.ndarray
    phases: np.ndarray
    """Of shape (2, batch)."""

    def select_rows(self, rows: np.ndarray) -> "MetricMatrix":
        return MetricMatrix(self.numbers[:, rows], self.row_counts[rows], self.phases[:, rows])


class MetricLayout:
    """The metrics that are checked against some batches. A label has its own if most of them list it."""

    def __init__(self, observations: Sequence[Observation]) -> None:
        self._observations, self.index = observations, observations[0].metrics.index
        self.schema = observations[-1].metrics.schema
        kinds, parents = self.index.get_attributes()
        counts = np.bincount(np.concatenate([one.metrics.ids for one in observations]), minlength=len(kinds))
        is_common = (2 * counts >= counts[parents]) & (counts[parents] >= MIN_VALUE_COUNT)
        ids = np.flatnonzero(np.where(kinds == SHARE, is_common, counts >= MIN_VALUE_COUNT))
        # An order that is independent of the ids gives a replay and a history the same rounding errors.
        self.ids = np.array(sorted(ids.tolist(), key=self.index.keys.__getitem__), int)
        self.kinds = kinds[self.ids]
        # Unchecked metrics, and those that the index gains later, share a column after the last.
        self._columns = np.full(len(kinds) + 1, len(ids))
        self._columns[self.ids] = np.arange(len(ids))
        self._fallbacks = np.where(self.kinds == SHARE, self._columns[parents[self.ids]], np.arange(len(ids)))
        self._clocks = np.flatnonzero(self.kinds == CLOCK)
        self._clock_means: np.ndarray | None = None

    def find_unchecked(self, ids: np.ndarray) -> np.ndarray:
        return self._columns.take(ids, mode="clip") == len(self.ids)

    def tabulate_batches(self, observations: Sequence[Observation]) -> MetricMatrix:
        """Tabulate `observations`. A label that a batch does not list has the share "unlisted"."""
        numbers = np.concatenate(
            [one.metrics.numbers for one in observations] + [np.full((3, 1), np.nan)], axis=1
        )
        columns = self._columns.take(np.concatenate([one.metrics.ids for one in observations]), mode="clip")
        rows = np.arange(len(observations)).repeat([len(one.metrics.ids) for one in observations])
        entries = np.full((len(observations), len(self.ids) + 1), -1)
        entries.ravel()[rows * entries.shape[1] + columns] = np.arange(len(columns))
        numbers = numbers.take(
            np.where(entries[:, :-1] < 0, entries.take(self._fallbacks, axis=1), entries[:, :-1]), axis=1
        )
        row_counts, phases = [one.row_count for one in observations], [one.phases for one in observations]
        matrix = MetricMatrix(numbers, np.array(row_counts), np.array(phases).T)
        if len(self._clocks):
            self._unwrap_clocks(matrix)
        return matrix

    def _unwrap_clocks(self, matrix: MetricMatrix) -> None:
        """Move each time of day to within 12 hours of its circular mean in the batches of the same hour."""
        angles, hours = matrix.numbers[0][:, self._clocks] * _RADIANS_PER_MINUTE, matrix.phases[1]
        if self._clock_means is None:
            # The last row is for an unknown hour.
            sums = np.zeros((25, len(self._clocks)), complex)
            np.add.at(sums, hours, np.nan_to_num(np.exp(1j * angles)))
            self._clock_means = np.angle(np.where(sums, sums, sums.sum(axis=0)))
        means = self._clock_means[hours]
        offsets = (angles - means + math.pi) % (2 * math.pi) - math.pi
        matrix.numbers[0][:, self._clocks] = (means + offsets) / _RADIANS_PER_MINUTE

    def tabulate_baseline(self) -> MetricMatrix:
        """Tabulate the layout's own batches, with earlier levels moved to each accepted one.

        Call it first, since it fixes the time around which times of day are unwrapped.
        """
        matrix = self.tabulate_batches(self._observations)
        for row, observation in enumerate(self._observations):
            if observation.accepted_columns and row:
                keys = self.index.keys
                is_accepted = np.array([keys[one].column in observation.accepted_columns for one in self.ids])
                matrix.numbers[0, row, is_accepted & (self.kinds == NOVELTY)] = np.nan
                _move_earlier_levels(matrix, row, np.flatnonzero(is_accepted))
        return matrix


def _move_earlier_levels(matrix: MetricMatrix, row: int, columns: np.ndarray) -> None:
    """Shift and scale the rows before `row` to its level, which keeps what they show of the variation."""
    values, errors, widths = matrix.numbers[:, : row + 1, columns]
    centers = CenterModel(values[:-1], matrix.phases[:, :row]).predict_centers(tuple(matrix.phases[:, row]))
    spreads = np.maximum(compute_means(np.abs(values[:-1] - centers)), compute_means(errors[:-1]))
    usual_widths = compute_means(widths[:-1])
    factors = np.where(usual_widths > 0, widths[-1] / np.maximum(usual_widths, 1e-300), 1)
    is_moved = (np.abs(values[-1] - centers) > 2 * spreads) | (factors > 2)
    moved, factors = columns[is_moved], factors[is_moved]
    matrix.numbers[0][:row, moved] = values[-1, is_moved] + (values[:-1] - centers)[:, is_moved] * factors
    matrix.numbers[1][:row, moved] = np.where(widths[-1] > 0, errors[-1], errors[:-1])[:, is_moved]
    matrix.numbers[2][:row, moved] *= factors
