"""The rows that the kernels cannot resolve: nearly proportional weights, and ratios outside float64."""

import numpy as np

from howfar.distributions.categorical.kernels.double_double import compute_pivoted_differences
from howfar.distributions.categorical.kernels.vector_measures import VectorMeasure
from howfar.distributions.categorical.outcome_arrays import OutcomeArrays, ProbabilityArrays
from howfar.distributions.categorical.weights import WeightRows
from howfar.numerics.remainders import compute_kl_term, compute_log_quotient
from howfar.runtime.lazy import lazy_property

# Each row's largest weight is scaled to 2^450, so products of two neither overflow nor lose digits.
_MAX_WEIGHT_EXPONENT = 450
_MIN_FULL_PRECISION_VALUE = 2.0**-960


def _scale_weights(weights: WeightRows, rows: np.ndarray) -> np.ndarray:
    """Return the scaled floats and their low parts, stacked on axis 0."""
    values = weights.values[rows].astype(np.float64, copy=False)
    low = np.zeros_like(values) if weights.low is None else weights.low[rows]
    exponent = np.frexp(values.max(axis=-1, keepdims=True))[1]
    return np.ldexp(np.stack([values, low]), _MAX_WEIGHT_EXPONENT - exponent)


def _compute_probabilities(
    weights: WeightRows, rows: np.ndarray, scaled: np.ndarray, unit: float
) -> ProbabilityArrays:
    if weights.logits is None:
        values = weights.values[rows].astype(np.float64, copy=False)
        is_absent, maximum = values == 0, values.max(axis=-1, keepdims=True)
        shifted_logs = compute_log_quotient(np.where(is_absent, maximum, values), maximum)
    else:
        logits = weights.logits[rows].astype(np.float64, copy=False)
        is_absent, shifted_logs = logits == -np.inf, logits - logits.max(axis=-1, keepdims=True)
    others = scaled / scaled.max(axis=-1, keepdims=True)
    others[np.arange(len(others)), scaled.argmax(axis=-1)] = 0
    logs = np.where(is_absent, 0.0, shifted_logs - np.log1p(others.sum(axis=-1, keepdims=True)))
    return ProbabilityArrays(logs, is_absent, scaled * (unit / scaled.sum(axis=-1, keepdims=True)))


def _compute_difference(p: np.ndarray, q: np.ndarray, unit: float) -> np.ndarray:
    """Return the difference of the normalized probabilities, times `unit`."""
    p_total, q_total = p[0].sum(axis=-1, keepdims=True), q[0].sum(axis=-1, keepdims=True)

    def subtract_with_pivots(pivots: np.ndarray) -> np.ndarray:
        raw = compute_pivoted_differences(p, q, pivots)
        corrected = raw - q[0] * (raw.sum(axis=-1, keepdims=True) / q_total)
        return corrected * (unit / p_total / pivots[0, :, 1:])

    totals = np.hstack([p_total, q_total])
    difference = subtract_with_pivots(np.stack([totals, np.zeros_like(totals)]))
    # Rounded totals leave an error of 1e-32. A probable outcome with a small change is a better pivot:
    # the outcomes that are exactly proportional to it have no error.
    probability = q[0] / q_total
    relative_change = abs(difference / unit) / np.where(probability > 0, probability, 1.0)
    rows, columns = np.arange(len(probability)), np.argmax(probability / (relative_change + 1e-30), axis=-1)
    by_outcome = subtract_with_pivots(np.stack([p[:, rows, columns], q[:, rows, columns]], axis=-1))
    return np.where(abs(difference).sum(axis=-1, keepdims=True) < 1e-17 * unit, by_outcome, difference)


class _ExtendedPrecisionOutcomes(OutcomeArrays):
    low_precision = False

    def __init__(self, p: WeightRows, p_rows: np.ndarray, q: WeightRows, q_rows: np.ndarray) -> None:
        # Ratios of logits are unbounded, so only for weights can the probabilities be scaled up.
        if p.logits is None and q.logits is None:
            self.unit, self.max_exponent = 2.0**900, 1300.0
        self._scaled_weights = _scale_weights(p, p_rows), _scale_weights(q, q_rows)
        super().__init__(
            _compute_probabilities(p, p_rows, self._scaled_weights[0][0], self.unit),
            _compute_probabilities(q, q_rows, self._scaled_weights[1][0], self.unit),
        )

    @lazy_property
    def _has_full_precision(self) -> np.ndarray:
        """A mask of the outcomes at which neither probability is near underflow."""
        p, q = self._scaled_weights
        return np.minimum(np.minimum(p[0], q[0]), np.minimum(self.p, self.q)) > _MIN_FULL_PRECISION_VALUE

    @lazy_property
    def difference(self) -> np.ndarray:
        return _compute_difference(*self._scaled_weights, self.unit)

    @lazy_property
    def log_ratio(self) -> np.ndarray:
        is_near = abs(self.difference) < 0.5 * self.q
        accurate = np.where(is_near, np.log1p(self.difference / self.q), compute_log_quotient(self.p, self.q))
        return np.where(self._has_full_precision, accurate, self.log_p - self.log_q)

    @lazy_property
    def kl_term(self) -> np.ndarray:
        direct = self.p * self.log_ratio - self.difference
        return np.where(self._has_full_precision, compute_kl_term(self.p, self.q, self.difference), direct)

    @lazy_property
    def affinity(self) -> np.ndarray:
        return np.sqrt(self.p) * np.sqrt(self.q)

    @lazy_property
    def squared_root_difference(self) -> np.ndarray:
        roots = np.sqrt(self.p) + np.sqrt(self.q)
        return (self.difference / np.where(roots > 0, roots, 1.0)) ** 2


def compute_in_extended_precision(
    measure: VectorMeasure, p: WeightRows, p_rows: np.ndarray, q: WeightRows, q_rows: np.ndarray, power: float
) -> np.ndarray:
    """Return the measure between these pairs of rows, which must be valid."""
    with np.errstate(all="ignore"):
        return _ExtendedPrecisionOutcomes(p, p_rows, q, q_rows).reduce_rows(measure, power)
