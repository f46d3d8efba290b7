"""Distributions on a circle. Quadrature integrates over a window of one period, which operands must share."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from howfar.distributions.quadrature.specification import DensitySpecification, Points


def specify_circular_density(
    log_pdf: Callable[[np.ndarray], np.ndarray], low: float, spread: float
) -> DensitySpecification:
    """Return the density of an angle with its mode at 0, on the window from `low` to `low` + 2π."""

    def compute_log_density(x: Points) -> np.ndarray:
        # Reducing the anchor first keeps the precision of the offset near every image of the mode.
        return log_pdf((x.anchor - math.tau * np.round(x.anchor / math.tau)) + x.offset) + x.log_distance

    return DensitySpecification(compute_log_density, low, low + math.tau, 0.0, spread, period=math.tau)


def wrap_values(values: np.ndarray, density: DensitySpecification) -> np.ndarray:
    """Shift each value by whole periods into the window of `density`, if that is circular."""
    if density.period is None:
        return values
    is_inside = (density.low <= values) & (values <= density.high)
    return np.where(is_inside, values, density.low + (values - density.low) % density.period)


def move_window(density: DensitySpecification, other: DensitySpecification) -> DensitySpecification:
    """Move the window of a circular density over the support of `other`, if that fits in one period."""
    if density.period is None or other.high - other.low > density.period * (1 + 1e-10):
        return density
    high = other.low + density.period
    is_full_period = high - other.high < 1e-12 * density.period + 4 * math.ulp(high)
    moved = replace(density, low=other.low, high=other.high if is_full_period else high)
    return replace(
        moved,
        center=float(wrap_values(np.array(density.center), moved)),
        kinks=tuple(wrap_values(np.array(density.kinks), moved).tolist()),
    )


def align_windows(p: DensitySpecification, q: DensitySpecification) -> list[DensitySpecification]:
    """Return the pair for a density measure, which does not depend on where the circle is cut."""
    q = move_window(q, p)
    return [move_window(p, q), q]


def align_periods(p: DensitySpecification, q: DensitySpecification) -> list[DensitySpecification]:
    """Return the pair for a geometric measure, with a circular one shifted by periods toward the other."""
    if q.period is not None:
        return [p, q.apply_location_scale(q.period * round((p.center - q.center) / q.period), 1.0)]
    return [p, q] if p.period is None else align_periods(q, p)[::-1]


def align_on_circle(p: DensitySpecification, q: DensitySpecification) -> list[DensitySpecification] | None:
    """Return the pair in one window for transport along the circle, or None if it has no common circle."""
    if p.period and p.period == q.period:
        # Cutting opposite the midpoint keeps the mass of concentrated distributions together.
        low = p.center + 0.5 * math.remainder(q.center - p.center, p.period) - 0.5 * p.period
        window = replace(p, low=low, high=low + p.period)
        return [move_window(p, window), move_window(q, window)]
    periods = [each.period for each in (p, q) if each.period]
    fits = len(periods) == 1 and max(p.high - p.low, q.high - q.low) <= periods[0] * (1 + 1e-10)
    if not fits or p.discrete or q.discrete:
        return None
    return [move_window(p, q), q] if p.period else [p, move_window(q, p)]
