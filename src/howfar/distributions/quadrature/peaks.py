"""The measures that one distant peak can determine: a large log affinity, and the maximum log ratio."""

import math
from functools import partial

import numpy as np

from howfar.distributions.quadrature.clenshaw_curtis import (
    MAX_ERROR,
    TARGET_ERROR,
    Panels,
    QuadratureError,
    refine_panels,
    validate_accuracy,
)
from howfar.distributions.quadrature.integrals import Integral, integrate_densities, integrate_on_partition
from howfar.distributions.quadrature.partition import Partition, Term, generate_partitions
from howfar.distributions.quadrature.specification import DensitySpecification, flush_underflow
from howfar.distributions.quadrature.tails import evaluate_grids, find_known_indices

_LOG_UNDERFLOW_THRESHOLD = -700.0


def _may_exceed_maximum(panels: Panels, tolerance: float) -> np.ndarray:
    values = flush_underflow(panels.values[0])
    steps = np.nan_to_num(abs(np.diff(values)), nan=0.0, posinf=0.0)
    maximum = values.max()
    bound = (np.maximum(values[:, 1:], values[:, :-1]) + steps).max(axis=1)
    # Next to a zero or an unknown value, the slope of the function is unknown.
    is_at_discontinuity = (
        (values.max(axis=1) == maximum) & (values.min(axis=1) == -np.inf) & math.isfinite(maximum)
    )
    return (bound > maximum + max(tolerance, 1e-12 * abs(maximum))) | is_at_discontinuity


def _find_maximum(partition: Partition, term: Term, tolerance: float) -> tuple[float, Panels | None]:
    """Return the maximum of the term to within `tolerance`, and the panels refined around it."""
    maximum = float(flush_underflow(partition.evaluate_atoms(term).values[0]).max(initial=-np.inf))
    if not partition.grids:
        return maximum, None
    evaluate_integrand = partition.create_integrand(term)
    labels = np.concatenate([np.full(len(grid.nodes) - 1, grid.label) for grid in partition.grids])
    start, stop = (np.concatenate([grid.nodes[part] for grid in partition.grids]) for part in np.s_[:-1, 1:])
    panels = refine_panels(
        evaluate_integrand,
        Panels.from_integrand(evaluate_integrand, labels, start, stop),
        partial(_may_exceed_maximum, tolerance=tolerance),
    )
    return max(maximum, float(flush_underflow(panels.values[0]).max())), panels


def _is_unbounded(partition: Partition, term: Term) -> bool:
    """Return whether the term increases toward an open end without slowing, as far as it is known."""
    if not partition.grids:
        return False

    def evaluate_integrand(label: np.ndarray, coordinate: np.ndarray) -> np.ndarray:
        x = partition.compute_points(label, coordinate)
        p, q = (density.evaluate_log_density(x) for density in partition.densities)
        return np.stack([term(p, q, x.log_distance), q])

    for grid, values in zip(
        partition.grids, evaluate_grids(evaluate_integrand, partition.grids), strict=True
    ):
        for direction in grid.open_ends:
            indices = find_known_indices(grid, values[:1], direction)
            if len(indices) < 3:
                continue
            earlier, later = np.diff(values[0, indices[-3:]])
            if later > 0.3 * MAX_ERROR * max(1.0, abs(values[0, indices[-1]])):
                next_index = min(max(indices[-1] + direction, 0), len(grid.nodes) - 1)
                if np.isnan(values[1, next_index]) and values[1, indices[-1]] > 10 * _LOG_UNDERFLOW_THRESHOLD:
                    raise QuadratureError(
                        "the density of q underflows while its ratio to p is still decreasing"
                    )
                if later >= 0.99 * earlier:
                    return True
    return False


def _mask_rounding_noise(value: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Return NaN where the difference of two large logarithms is only their rounding error."""
    return np.where(np.isfinite(p) & (abs(p) > 1e5 * np.maximum(1.0, abs(value))), np.nan, value)


def _compute_log_term(alpha: float, p: np.ndarray, q: np.ndarray, _: np.ndarray) -> np.ndarray:
    if alpha == 0:
        return np.where(p == -np.inf, p, flush_underflow(q))
    if alpha < 1:
        return flush_underflow(alpha * p + (1 - alpha) * q)
    return np.where(
        flush_underflow(p) == -np.inf, -np.inf, _mask_rounding_noise(p + (alpha - 1) * (p - q), p)
    )


def compute_log_affinity(p: DensitySpecification, q: DensitySpecification, alpha: float) -> float:
    """Integrate p^α q^(1−α) around its peak, which may lie where neither distribution has mass."""
    log_term, peak, panels = partial(_compute_log_term, alpha), 0.0, None

    def integrate_partition(partition: Partition) -> Integral | None:
        nonlocal peak, panels
        diverges = alpha > 1 and _is_unbounded(partition, log_term)
        peak, panels = (math.inf, None) if diverges else _find_maximum(partition, log_term, tolerance=1.0)
        if alpha < 1 and partition.grids:
            _validate_no_underflow(partition, alpha, peak)
        if math.isinf(peak):
            return integrate_on_partition(partition, lambda p, q, _: np.zeros(p.shape), lambda total: 1.0)
        # Rounding would dominate the shape of a very high peak, and only its height matters then.
        temperature, target_error = max(1.0, 1e-12 * abs(peak)), min(TARGET_ERROR * max(1.0, abs(peak)), 0.1)
        return integrate_on_partition(
            partition,
            lambda *logs: np.exp((log_term(*logs) - peak) / temperature),
            lambda total: target_error * total,
            initial_panels=panels,
        )

    result = integrate_densities((p, q), integrate_partition)
    total = result.totals[0]
    if math.isinf(peak) or total == math.inf:
        return peak if math.isinf(peak) else math.inf
    if panels and (panels.values[0][np.isnan(panels.values[0]).any(axis=1)] > peak - 25).any():
        raise QuadratureError("the ratio of the densities cannot be computed near the peak of the integrand")
    validate_accuracy(result.error, total * max(1.0, abs(peak)))
    return peak + math.log(total)


def _validate_no_underflow(partition: Partition, alpha: float, peak: float) -> None:
    """Raise if the regions where a density underflows might contribute to the affinity."""

    def evaluate_integrand(label: np.ndarray, coordinate: np.ndarray) -> np.ndarray:
        x = partition.compute_points(label, coordinate)
        return np.stack(
            [
                *(density.evaluate_log_density(x) - x.log_distance for density in partition.densities),
                x.log_distance,
            ]
        )

    *logs, log_distance = np.hstack(evaluate_grids(evaluate_integrand, partition.grids))
    # A density that underflows is bounded by the smallest one that does not.
    p, q = (
        np.where(np.isnan(log), log[np.isfinite(log)].min(initial=_LOG_UNDERFLOW_THRESHOLD), log)
        for log in logs
    )
    bounds = np.where(p == -np.inf, p, alpha * p + (1 - alpha) * q + log_distance)
    if (bounds[np.isnan(logs[1] + (logs[0] if alpha else 0.0))] > peak - 30).any():
        raise QuadratureError("the densities underflow where they overlap")


def compute_max_log_ratio(p: DensitySpecification, q: DensitySpecification) -> float:
    """Return ln sup p/q."""

    def compute_lower_bound(rounding: float, p: np.ndarray, q: np.ndarray, _: np.ndarray) -> np.ndarray:
        unmatched_value = np.where(np.isnan(p), -np.inf, np.inf)
        return np.where(p == -np.inf, p, np.where(q == -np.inf, unmatched_value, p - q - rounding * abs(p)))

    if p.exceeds_support(q):
        return math.inf
    *_, partition = generate_partitions(p, q)
    maximum, panels = _find_maximum(partition, partial(compute_lower_bound, 2e-15), TARGET_ERROR)
    if maximum == math.inf or _is_unbounded(partition, partial(compute_lower_bound, 2e-15)):
        return math.inf
    if panels and (np.isnan(panels.values[0]) & (panels.values[1] > 1e-40)).any():
        raise QuadratureError("the density of q underflows where p has mass")
    error_bound = maximum - _find_maximum(partition, partial(compute_lower_bound, 4e-15), TARGET_ERROR)[0]
    if error_bound > MAX_ERROR * max(1.0, maximum):
        # Either the ratio increases until rounding dominates it, or it has a peak that cannot be resolved.
        if _is_unbounded(partition, lambda p, q, _: _mask_rounding_noise(p - q, p)):
            return math.inf
        validate_accuracy(error_bound, max(1.0, maximum))
    return max(0.0, maximum + error_bound)
