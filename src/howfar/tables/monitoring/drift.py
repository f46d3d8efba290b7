"""Slow drift: a lasting change in a metric across batches of which none raised an alarm."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from howfar.tables.monitoring.batches import Batch
from howfar.tables.monitoring.centers import CenterModel
from howfar.tables.monitoring.findings import MetricDisplay
from howfar.tables.monitoring.metric_keys import MetricKey
from howfar.tables.monitoring.metric_matrix import MetricLayout
from howfar.tables.monitoring.metrics import QUANTILES

_MIN_BATCH_COUNT, _RECENT_BATCH_COUNT = 21, 7
_TRACKED_STATISTICS = {*QUANTILES, "rows", "missing", "unparsable", "share"}
# The recent level must differ from the earlier one by this many of a batch's standard deviations.
_MIN_EFFECT_SIZE = 1.5
_MAX_AUTOCORRELATION = 0.9


@dataclass(frozen=True)
class Drift:
    """A slow change of one column, or of the row count if `column` is None.

    Attributes
    ----------
    column : str or None
    since : str
        The name of the batch at which it began, by a least-squares fit.
    change : str
        From the level before that batch to that of the last seven.
    p_value : float
        Adjusted for the number of metrics.
    """

    column: str | None
    since: str
    change: str
    p_value: float
    metric: str


class _Candidate(NamedTuple):
    effect_size: float
    key: MetricKey
    since: str
    levels: tuple[float, float]
    p_value: float


def find_drifts(batches: Sequence[Batch], max_batch_count: int, alpha: float) -> list[Drift]:
    """Return each column's strongest drift in the last `max_batch_count` batches without an alarm."""
    batches = [batch for batch in batches if not batch.result.alarm][-max_batch_count:]
    if len(batches) < _MIN_BATCH_COUNT:
        return []
    layout = MetricLayout([batch.create_observation() for batch in batches])
    matrix, schema = layout.tabulate_baseline(), layout.schema
    keys = [layout.index.keys[one] for one in layout.ids]
    positions = [
        position
        for position, key in enumerate(keys)
        if key.statistic in _TRACKED_STATISTICS
        and (not key.column or key.column in schema)
        and (key.statistic != "share" or schema[key.column][0] != "number")
        # Times advance, and counters gain digits.
        and (key.statistic not in QUANTILES or schema[key.column][0] not in ("datetime", "id"))
    ]
    values, all_errors = matrix.numbers[:2].take(positions, axis=2)
    centers = CenterModel(values, matrix.phases).centers
    adjusted = values - centers + centers.mean(axis=0)
    candidates = []
    for position, series, errors in zip(positions, adjusted.T.copy(), all_errors.T, strict=True):
        rows = np.flatnonzero(~np.isnan(series))
        if len(rows) < _MIN_BATCH_COUNT:
            continue
        series = series[rows]
        exponent = _compute_pettitt_exponent(series)
        if 2 * len(positions) * math.exp(-exponent) > alpha:
            continue
        start, residuals = _fit_change(series)
        # Serial dependence reduces the effective number of batches.
        correlation = residuals[1:] @ residuals[:-1] / max(residuals @ residuals, 1e-300)
        correlation = min(max(correlation, 0), _MAX_AUTOCORRELATION)
        p_value = 2 * len(positions) * math.exp(-exponent * (1 - correlation) / (1 + correlation))
        if p_value > alpha:
            continue
        before, after = (
            statistics.median(one.tolist())
            for one in (series[: max(start, 3)], series[-_RECENT_BATCH_COUNT:])
        )
        effect_size = abs(after - before) / max(residuals.std(), statistics.median(errors[rows].tolist()))
        if effect_size >= _MIN_EFFECT_SIZE:
            since = batches[rows[start]].result.name
            candidates.append(_Candidate(effect_size, keys[position], since, (before, after), p_value))
    candidates.sort(key=lambda one: (one.key.statistic == "median", one.effect_size))
    best = {one.key.column: one for one in candidates}
    return [
        Drift(
            key.column or None, since, MetricDisplay(key, schema).describe_change(*levels), p_value, str(key)
        )
        for _, key, since, levels, p_value in sorted(best.values(), key=lambda one: -one.effect_size)
    ]


def _compute_pettitt_exponent(series: np.ndarray) -> float:
    """Return x such that 2 exp(-x) bounds the p-value of the largest rank difference over all splits."""
    order, count = series.argsort(), len(series)
    ordered, signs = series[order], np.empty(count, int)
    signs[order] = ordered.searchsorted(ordered) + ordered.searchsorted(ordered, "right") - count
    return 6 * float(np.abs(signs.cumsum()).max()) ** 2 / (count**3 + count**2)


def _fit_change(series: np.ndarray) -> tuple[int, np.ndarray]:
    """Fit a constant followed by a step or a ramp. Return the first changed index, and the residuals."""
    centered, count = series - series.mean(), len(series)
    # A step at index i is 1 from there on, and a ramp is 1, 2, 3 and so on. Their products are suffix sums.
    step_products = centered[::-1].cumsum()
    products = np.array([step_products, step_products.cumsum()])
    lengths = np.arange(1.0, count + 1)
    sums, squares = np.array([lengths, lengths.cumsum()]), np.array([lengths, (lengths**2).cumsum()])
    candidates = np.s_[:, count - 2 : 1 : -1]
    products, squares = products[candidates], (squares - sums**2 / count)[candidates]
    is_ramp, index = divmod(int((np.abs(products) / np.sqrt(squares)).argmax()), count - 3)
    shape = (lengths - 1 - index).clip(0, None if is_ramp else 1)
    return index + 1, centered - products[is_ramp, index] / squares[is_ramp, index] * (shape - shape.mean())
