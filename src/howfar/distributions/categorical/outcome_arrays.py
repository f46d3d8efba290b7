"""The fields of `numerics.outcomes.Outcome` for all outcomes at once, as arrays or tensors."""

import math
from typing import Any

from howfar.backends.arrays import Array, detach, get_namespace
from howfar.distributions.categorical.kernels.vector_measures import (
    BHATTACHARYYA,
    CHERNOFF,
    KL,
    NEGATIVE_LOG_SUPPORT_MASS,
    VectorMeasure,
)
from howfar.numerics.elementary import exp, log, where
from howfar.runtime.lazy import lazy_property


class ProbabilityArrays:
    """The probabilities of one batch of distributions, with shape (..., outcome_count)."""

    def __init__(self, log_probability: Array, is_absent: Array, probability: Array | None = None) -> None:
        self.log_probability = log_probability
        """0 where the outcome is absent."""
        self.is_absent = is_absent
        """A mask of the impossible outcomes, or `False` if there is none."""
        if probability is not None:
            self.probability = probability

    @lazy_property
    def probability(self) -> Array:
        return where(self.is_absent, 0.0, exp(self.log_probability))


class OutcomeArrays:
    """Each field is computed when a term first reads it."""

    low_precision = True
    unit = 1.0
    max_exponent = 40.0
    """Above this exponent x, p e^x is inaccurate, because p may have underflowed."""

    def __init__(self, p: ProbabilityArrays, q: ProbabilityArrays) -> None:
        self.p, self.log_p, self.p_is_absent = p.probability, p.log_probability, p.is_absent
        self._q, self.log_q, self.q_is_absent = q, q.log_probability, q.is_absent
        self.xp = get_namespace(self.p)
        self.is_absent = self.p_is_absent | self.q_is_absent
        self.only_in_p = self.q_is_absent is not False and self.is_absent ^ self.p_is_absent
        self.only_in_q = self.p_is_absent is not False and self.is_absent ^ self.q_is_absent

    @property
    def q(self) -> Array:
        return self._q.probability

    @lazy_property
    def difference(self) -> Array:
        return self.p - self.q

    @lazy_property
    def log_ratio(self) -> Array:
        return self.log_p - self.log_q

    @lazy_property
    def kl_term(self) -> Array:
        return self.p * self.log_ratio - self.difference

    @lazy_property
    def _roots(self) -> tuple[Array, Array]:
        return exp(0.5 * self.log_p), exp(0.5 * self.log_q)

    @lazy_property
    def affinity(self) -> Array:
        return where(self.is_absent, 0.0, self._roots[0] * self._roots[1])

    @lazy_property
    def squared_root_difference(self) -> Array:
        squares = (self._roots[0] - self._roots[1]) ** 2
        return squares if self.is_absent is False else where(self.is_absent, self.p + self.q, squares)

    def reduce_rows(self, measure: VectorMeasure, power: float) -> Array:
        """Return the measure of each row."""
        if measure is KL and self.low_precision:
            # The differences sum to 0, and omitting them halves the number of passes.
            self.kl_term = self.p * self.log_ratio
        if measure not in (BHATTACHARYYA, CHERNOFF, NEGATIVE_LOG_SUPPORT_MASS):
            return self._sum_terms(measure, power)
        # These are −ln Σ p (q/p)^power, whose sum may be out of range where its logarithm is not.
        xp = self.xp
        exponents = where(self.is_absent, 0.0, -power * self.log_ratio)
        from_logs = -_compute_log_sum_exp(where(self.is_absent, -math.inf, self.log_p + exponents), xp)
        use_logs = abs(from_logs) > 0.5
        if measure is CHERNOFF:
            use_logs = use_logs | (xp.max(exponents, axis=-1) > self.max_exponent)
            self.log_ratio = where(use_logs[..., None], 0.0, self.log_ratio)
        from_terms = self._sum_terms(measure, power)
        return where(use_logs & (from_terms != -math.inf), from_logs, from_terms)

    def _sum_terms(self, measure: VectorMeasure, power: float) -> Array:
        xp = self.xp
        first, second = measure.term(self, power)  # type: ignore[arg-type]
        first = self.p * 0.0 + first if isinstance(first, float) else first
        first = xp.max(first, axis=-1) if measure.reduces_by_max else xp.sum(first, axis=-1)
        second = second if isinstance(second, float) else xp.sum(second, axis=-1)
        return measure.finalize(first, second, self.unit)


def _compute_log_sum_exp(logs: Array, xp: Any) -> Array:
    maximum = detach(xp.max(logs, axis=-1))
    is_empty = maximum == -math.inf
    total = xp.sum(exp(logs - where(is_empty, 0.0, maximum)[..., None]), axis=-1)
    return maximum + log(where(is_empty, 1.0, total))
