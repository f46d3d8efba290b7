"""The densities of −X, |X|, exp(X) and ln X, which keep the resolution of poles and narrow peaks.

With `apply_location_scale` they compose every elementwise transform that the adapters support.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from howfar.distributions.quadrature.clenshaw_curtis import QuadratureError
from howfar.distributions.quadrature.specification import DensitySpecification, Points, flush_underflow


def _list_breakpoints(density: DensitySpecification) -> np.ndarray:
    return np.unique(
        [x for x in (density.low, density.high, density.center, *density.kinks) if math.isfinite(x)]
    )


def _find_nearest(breakpoints: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.searchsorted(0.5 * breakpoints[1:] + 0.5 * breakpoints[:-1], x)


def _evaluate_scattered(density: DensitySpecification, x: Points) -> np.ndarray:
    """Evaluate the density at points whose anchors and signs vary within a row."""
    return density.evaluate_log_density(Points(*(part.reshape(-1, 1) for part in x))).reshape(x.offset.shape)


def _create_image(
    density: DensitySpecification,
    log_density: Callable[[Points], np.ndarray],
    function: Callable[[Any], Any],
    spread: float,
) -> DensitySpecification:
    low, high = sorted(float(function(x)) for x in (density.low, density.high))
    center = float(function(density.center))
    if not (math.isfinite(center) and 0 < spread < math.inf):
        raise QuadratureError("a transform moves the mass beyond the range of a float")
    return DensitySpecification(
        *(log_density, low, high, center, spread),
        kinks=tuple(float(function(x)) for x in density.kinks),
        has_exact_zeros=density.has_exact_zeros,
        has_loose_bounds=density.has_loose_bounds,
    )


def apply_negation(density: DensitySpecification) -> DensitySpecification:
    """Return the density of −X."""
    return _create_image(
        density,
        lambda y: density.log_density(Points(-y.anchor, -y.offset, y.log_distance)),
        lambda x: 0.0 - x,
        density.spread,
    )


def apply_absolute_value(density: DensitySpecification) -> DensitySpecification:
    """Return the density of |X|."""
    halves = density, apply_negation(density)

    def compute_log_density(y: Points) -> np.ndarray:
        first, second = (half.evaluate_log_density(y) for half in halves)
        total = np.logaddexp(flush_underflow(first), flush_underflow(second))
        return np.where(total == -np.inf, first + second, total)

    folded = _create_image(density, compute_log_density, abs, density.spread)
    return replace(
        folded, low=0.0 if density.low < 0 < density.high else folded.low, kinks=(*folded.kinks, folded.low)
    )


def apply_exponential(density: DensitySpecification) -> DensitySpecification:
    """Return the density of exp(X)."""
    breakpoints = _list_breakpoints(density)
    images = np.exp(breakpoints)

    def compute_log_density(y: Points) -> np.ndarray:
        log_y = y.compute_log_distance(0.0)
        nearest = _find_nearest(breakpoints, log_y)
        anchor, image = breakpoints[nearest], images[nearest]
        change = ((y.anchor - image) + y.offset) / image
        offset = np.where(abs(change) < 0.5, np.log1p(change), log_y - anchor)
        # The distance from the anchor cancels in the end, so any positive one serves where it is 0.
        is_tiny = (y.anchor == image) & (abs(change) < 1e-17)
        log_distance = np.where(is_tiny, y.log_distance - anchor, np.log(abs(offset) + (offset == 0)))
        offset = np.where(is_tiny, np.copysign(offset, y.offset), offset)
        return (_evaluate_scattered(density, Points(anchor, offset, log_distance)) - log_distance) + (
            y.log_distance - log_y
        )

    return _create_image(
        density, compute_log_density, np.exp, float(np.exp(density.center)) * min(density.spread, 1.0)
    )


def apply_logarithm(density: DensitySpecification) -> DensitySpecification:
    """Return the density of ln X, for a non-negative X."""
    if density.low < 0:
        raise QuadratureError("a power is applied to a variable that can be negative")
    density = replace(density, center=density.center or density.spread)
    breakpoints = _list_breakpoints(density)
    breakpoints = breakpoints[breakpoints > 0]
    images = np.log(breakpoints)

    def compute_log_density(y: Points) -> np.ndarray:
        log_x = y.subtract_origin(0.0)
        nearest = _find_nearest(images, log_x)
        anchor, image = breakpoints[nearest], images[nearest]
        change = (y.anchor - image) + y.offset
        is_tiny = (y.anchor == image) & (abs(change) < 1e-17)
        # Far from every breakpoint, 0 is the more precise anchor.
        is_far = (change < -1) & (nearest == 0) & (density.low == 0)
        offset = np.where(is_far, np.exp(log_x), anchor * np.expm1(change))
        offset = np.where(is_tiny, np.copysign(offset, y.offset), offset)
        log_distance = np.where(
            is_far, log_x, np.where(is_tiny, y.log_distance + image, np.log(abs(offset) + (offset == 0)))
        )
        logs = _evaluate_scattered(density, Points(np.where(is_far, 0.0, anchor), offset, log_distance))
        return logs + (log_x - log_distance) + y.log_distance

    return _create_image(density, compute_log_density, np.log, min(density.spread / density.center, 1.0))
