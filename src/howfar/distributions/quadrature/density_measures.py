"""The density measures of two distributions that are both continuous or both discrete.

Terms take log-densities, in which NaN marks underflow. Every term is non-negative, so a small distance
has the relative accuracy that the densities allow.
"""

import math

import numpy as np

from howfar.distributions.quadrature import peaks
from howfar.distributions.quadrature.clenshaw_curtis import MAX_ERROR, TARGET_ERROR, validate_accuracy
from howfar.distributions.quadrature.integrals import Integral, integrate_densities, integrate_on_partition
from howfar.distributions.quadrature.partition import Term
from howfar.distributions.quadrature.specification import DensitySpecification, flush_underflow
from howfar.numerics.elementary import LN2
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.remainders import compute_expm1_remainder

_RATIO_ROUNDING_ERROR = 1e-14


def _order_densities(p: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the larger density, and the logarithm of its ratio to the smaller."""
    p, q = flush_underflow(p), flush_underflow(q)
    return np.exp(np.maximum(p, q)), np.fmax(abs(p - q), 0.0)


def _integrate_term(
    densities: tuple[DensitySpecification, ...], term: Term, *, is_quadratic: bool = True, unit: float = 1.0
) -> Integral:
    """Integrate a term that is linear or quadratic in the difference of the densities."""

    def compute_sensitivity(total: float) -> float:
        return math.sqrt(max(total, MAX_ERROR**2 * unit) * unit) if is_quadratic else unit

    def compute_tolerance(total: float) -> float:
        return TARGET_ERROR * total + _RATIO_ROUNDING_ERROR * compute_sensitivity(total)

    result = integrate_densities(
        densities, lambda partition: integrate_on_partition(partition, term, compute_tolerance)
    )
    total = result.totals[0]
    if total < math.inf:
        validate_accuracy(result.error, max(total, compute_sensitivity(total)))
    return result


def compute_entropy(p: DensitySpecification) -> float:
    """Return the entropy as a difference of two non-negative integrals, relative to ln(spread)."""
    level = 0.0 if p.discrete else math.log(p.spread)

    def integrate_part(sign: float) -> float:
        def compute_term(log: np.ndarray, log_distance: np.ndarray) -> np.ndarray:
            surprisal = log_distance - log - level
            # A smooth bound on |surprisal| keeps both parts free of kinks.
            magnitude = abs(surprisal) if p.discrete else np.hypot(surprisal, 1.0)
            return np.fmax(0.5 * np.exp(log) * (magnitude + sign * surprisal), 0.0)

        return float(_integrate_term((p,), compute_term, is_quadratic=False).totals[0])

    return level + integrate_part(1.0) - (0.0 if p.discrete else integrate_part(-1.0))


def compute_js(p: DensitySpecification, q: DensitySpecification) -> float:
    def compute_term(p: np.ndarray, q: np.ndarray, _: np.ndarray) -> np.ndarray:
        larger, log_ratio = _order_densities(p, q)
        log_ratio = np.minimum(log_ratio, 700.0)
        ratio, contrast = np.exp(-log_ratio), np.tanh(0.5 * log_ratio)
        near_value = 0.25 * (1 + ratio) * (contrast * log_ratio + np.log1p(-contrast * contrast))
        far_value = 0.5 * ((1 + ratio) * (LN2 - np.log1p(ratio)) - ratio * log_ratio)
        return larger * np.where(log_ratio < 1, near_value, far_value)

    return _clip_to_bound(LN2, _integrate_term((p, q), compute_term))


def _clip_to_bound(bound: float, integral: Integral) -> float:
    """Return the total, or `bound` if it is within rounding, so disjoint supports give exactly that."""
    total = integral.totals[0] / (0.5 * integral.totals[1:].sum())
    return bound if total > bound * (1 - 1e-15) else float(total)


def _compute_half_difference(p: np.ndarray, q: np.ndarray, _: np.ndarray) -> np.ndarray:
    larger, log_ratio = _order_densities(p, q)
    return -0.5 * larger * np.expm1(-log_ratio)


def compute_total_variation(p: DensitySpecification, q: DensitySpecification) -> float:
    return _clip_to_bound(1.0, _integrate_term((p, q), _compute_half_difference, is_quadratic=False))


def compute_ks(p: DensitySpecification, q: DensitySpecification) -> float:
    """Return the KS distance, attained where the densities cross and the nodes for |p − q| are dense."""
    integral = _integrate_term((p, q), _compute_half_difference, is_quadratic=False)
    panels, (order, (_, p_masses, q_masses)) = integral.panels, integral.sort_pieces()
    after = np.cumsum(p_masses - q_masses)
    before = np.empty_like(after)
    before[order] = after - (p_masses - q_masses)
    cumulative = (
        (panels.values[1] - panels.values[2])
        @ panels.rule.cumulative_weights
        * (panels.stop - panels.start)[:, None]
    )
    inside = before[: len(cumulative), None] + cumulative
    return min(1.0, float(max(abs(after).max(), abs(inside).max(initial=0.0))))


@Elementwise
def _compute_affinity_remainder(p: float, q: float, weight: float) -> float:
    """Return |p^(1−w) q^w − (1 − w) p − w q| from finite logarithms, for w ≤ ½; at w = 0, the KL term."""
    log_ratio = q - p
    if abs(log_ratio) < 1:
        remainder = compute_expm1_remainder(log_ratio)
        return math.exp(p) * (
            abs(compute_expm1_remainder(weight * log_ratio) - weight * remainder) if weight else remainder
        )
    change = math.exp(q) - math.exp(p)
    if not weight:
        return change - math.exp(p + math.log(abs(log_ratio))) * math.copysign(1.0, log_ratio)
    power = weight * log_ratio
    growth = math.exp(p + power) - math.exp(p) if power > 1 else math.exp(p) * math.expm1(power)
    return abs(growth - weight * change)


def _create_remainder_term(weight: float) -> Term:
    def compute_term(p: np.ndarray, q: np.ndarray, _: np.ndarray) -> np.ndarray:
        p = flush_underflow(p)
        q = flush_underflow(q) if weight > 0 else q
        q_only_value = (abs(weight) or 1.0) * np.exp(flush_underflow(q))
        return np.where(p == -np.inf, q_only_value, _compute_affinity_remainder(p, q, options=(weight,)))

    return compute_term


def compute_kl(p: DensitySpecification, q: DensitySpecification) -> float:
    return (
        math.inf
        if p.exceeds_support(q)
        else float(_integrate_term((p, q), _create_remainder_term(0.0)).totals[0])
    )


def _compute_affinity_minus_one(p: DensitySpecification, q: DensitySpecification, alpha: float) -> float:
    """Return ∫ p^α q^(1−α) − 1."""
    densities, weight = ((p, q), 1 - alpha) if alpha >= 0.5 else ((q, p), alpha)
    integral = _integrate_term(densities, _create_remainder_term(weight), unit=min(abs(weight), 1.0))
    return -_clip_to_bound(1.0, integral) if weight > 0 else float(integral.totals[0])


def compute_hellinger(p: DensitySpecification, q: DensitySpecification, squared: bool) -> float:
    square = 0.0 - _compute_affinity_minus_one(p, q, 0.5)
    return square if squared else math.sqrt(square)


def compute_log_affinity(p: DensitySpecification, q: DensitySpecification, alpha: float) -> float:
    if alpha > 1 and p.exceeds_support(q):
        return math.inf
    if alpha == 0:
        outside = _integrate_term(
            (p, q),
            lambda p, q, _: np.where(p == -np.inf, np.exp(flush_underflow(q)), 0.0),
            is_quadratic=False,
        )
        if outside.totals[0] < 0.5:
            return math.log1p(-outside.totals[0])
    elif alpha < 1 and (deviation := _compute_affinity_minus_one(p, q, alpha)) > -0.5:
        return math.log1p(deviation)
    result = peaks.compute_log_affinity(p, q, alpha)
    return math.log1p(_compute_affinity_minus_one(p, q, alpha)) if alpha > 1 and result < 0.5 else result
