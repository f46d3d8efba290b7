"""Density specifications of SciPy distributions, with corrections near poles and narrow peaks."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from howfar.distributions.adapters import scipy_corrections, scipy_internals
from howfar.distributions.quadrature.specification import (
    DensitySpecification,
    Points,
    specify_lattice_density,
)

# Where the spacing of floats exceeds this proportion of a peak's width, the density is interpolated.
_COARSE_SPACING_THRESHOLD = 1e-12
_QUARTILE_LEVELS = (0.25, 0.5, 0.75)
_SCAN_POINT_COUNT, _MAX_PEAK_COUNT = 10_000, 32


def _bind_shapes(function: Callable[..., np.ndarray], shapes: list[float]) -> Callable[..., np.ndarray]:
    # Methods that select elements by a mask may broadcast their parameters correctly only in one dimension.
    return lambda x: np.reshape(function(x.ravel(), *shapes), x.shape)


def specify_standard_density(family: Any, shapes: list[float]) -> DensitySpecification:
    """Return the density of a family of `scipy.stats` at loc 0 and scale 1."""
    name = scipy_corrections.get_family_name(family)
    if name in scipy_corrections.CIRCULAR_DENSITIES:
        return scipy_corrections.CIRCULAR_DENSITIES[name](*shapes)
    low, high = scipy_corrections.get_support(family, shapes)
    is_discrete = isinstance(family, stats.rv_discrete)
    is_custom = scipy_internals.get_class_name(family) is None
    generic_log_pdf = family.logpmf if is_discrete else family.logpdf
    log_pdf = _bind_shapes(scipy_corrections.LOG_DENSITIES.get(name, generic_log_pdf), shapes)
    if is_discrete:
        # Quantiles can take hours when a tail is heavy.
        mean, variance = map(float, family.stats(*shapes))
        center, spread = (mean, math.sqrt(variance)) if 0 <= variance < math.inf else (0.0, 1.0)
        density = specify_lattice_density(log_pdf, low, high, center, spread)
        return replace(density, has_exact_zeros=is_custom and high - low < 1000, has_loose_bounds=is_custom)
    # Without a formula for the CDF, SciPy integrates the density: slowly, and to about 1e-8 at best.
    has_cdf = scipy_internals.has_cdf_formula(family)
    quartiles, peaks = _scan_density(_bind_shapes(family.pdf, shapes), low, high) if is_custom else ((), ())
    if not is_custom or has_cdf or scipy_internals.has_quantile_formula(family):
        quartiles = tuple(map(float, family.ppf(_QUARTILE_LEVELS, *shapes)))
    density = specify_continuous_density(log_pdf, low, high, quartiles)
    density = replace(density, kinks=peaks, has_loose_bounds=is_custom)
    if isinstance(family, stats.rv_histogram):
        return replace(density, kinks=scipy_internals.get_bin_edges(family), has_exact_zeros=True)
    # The CDF of vonmises_line is a normal approximation for large concentrations.
    if has_cdf and name != "vonmises_line":
        density = replace(density, cdf=_bind_shapes(family.cdf, shapes))
    # A symmetric density may have a pole at 0, which its computed median misses by rounding.
    is_centered = low < 0 < high and abs(density.center) < 1e-6 * density.spread
    return replace(density, center=0.0) if is_centered else density


def _scan_density(pdf: Callable[..., np.ndarray], low: float, high: float) -> tuple[tuple[float, ...], ...]:
    """Return the approximate quartiles and the highest peaks of a density of which nothing else is known."""
    steps = np.geomspace(1e-6, 1e9, _SCAN_POINT_COUNT)
    origin = min(max(0.0, low), high)
    uniform_grid = np.linspace(low, high, _SCAN_POINT_COUNT) if high - low < math.inf else steps[:0]
    x = np.unique(np.concatenate([origin - steps, origin + steps, uniform_grid]))
    x = x[(low < x) & (x < high)]
    heights = np.nan_to_num(pdf(x), posinf=0.0)
    masses = np.cumsum(heights * np.gradient(x))
    quartiles = x[np.searchsorted(masses, np.multiply(_QUARTILE_LEVELS, masses[-1]))]
    # Only a peak that is distinctly above a neighboring point is narrow enough to be missed.
    middle, neighbors = heights[1:-1], np.array([heights[:-2], heights[2:]])
    is_peak = (middle >= neighbors.max(axis=0)) & (middle > (1 + 1e-4) * neighbors.min(axis=0))
    indices = 1 + np.flatnonzero(is_peak)
    indices = indices[np.argsort(-heights[indices])[:_MAX_PEAK_COUNT]]
    fine_grid = np.linspace(x[indices - 1], x[indices + 1], 257)
    peaks = fine_grid[pdf(fine_grid).argmax(axis=0), np.arange(len(indices))]
    return tuple(quartiles.tolist()), tuple(peaks.tolist())


def specify_continuous_density(
    log_pdf: Callable[..., np.ndarray], low: float, high: float, *quartiles: tuple[float, ...]
) -> DensitySpecification:
    """Wrap `log_pdf`. `quartiles` are those of the distribution, then of each component of a mixture."""
    power_laws: dict[float, tuple[float, float]] = {}
    is_coarse = any(
        math.ulp(median) > _COARSE_SPACING_THRESHOLD * (third - first) for first, median, third in quartiles
    )

    def compute_log_density(x: Points) -> np.ndarray:
        z, correction = x.anchor + x.offset, np.zeros(1)
        for bound, inward in ((low, 1.0), (high, -1.0)):
            is_near = x.anchor == bound
            if is_near.any():
                if bound not in power_laws:
                    power_laws[bound] = _fit_power_law(log_pdf, bound, inward)
                min_distance, power = power_laws[bound]
                # Evaluate at a representable distance from the bound, and extrapolate by the power law.
                distance = np.round(abs(x.offset) / min_distance) * min_distance if bound else abs(x.offset)
                z = np.where(is_near, bound + inward * np.maximum(distance, min_distance), z)
                if power:
                    extrapolation = power * (x.log_distance - np.log(abs(z - bound)))
                    correction = np.where(is_near, extrapolation, correction)
        if not is_coarse:
            return log_pdf(z) + correction + x.log_distance
        # Avoid the anchor itself, where the density may be discontinuous.
        step = np.copysign(np.spacing(abs(z)), x.offset)
        z = np.where(z == x.anchor, z + step, z)
        logs = log_pdf(z)
        linear = (log_pdf(z + step) - logs) * (((x.anchor - z) + x.offset) / step)
        return logs + np.where(np.isfinite(linear) & (correction == 0), linear, correction) + x.log_distance

    first, median, third = quartiles[0]
    center, spread = min(max(float(np.nan_to_num(median)), low), high), 0.5 * (third - first)
    return DensitySpecification(
        compute_log_density, low, high, center, spread if 0 < spread < math.inf else 1.0
    )


def _fit_power_law(log_pdf: Callable[..., np.ndarray], bound: float, inward: float) -> tuple[float, float]:
    """Return (d, a) such that the density is proportional to distance^a within d of `bound`; else a = 0."""
    for min_distance in [4 * math.ulp(bound)] if bound else [2.0**-960, 2.0**-240, 2.0**-80]:
        distances = min_distance * np.array([1.0, 16.0, 256.0] if bound else [1.0, 2.0**10, 2.0**20])
        logs = log_pdf(bound + inward * distances)
        inner, outer = np.diff(logs) / np.diff(np.log(distances))
        # The less mass lies that near to a pole, the less accurate its exponent needs to be.
        tolerance = max(1e-9, 1e-12 / (np.exp(logs[0]) * min_distance)) if -1 < inner < -0.1 else 1e-9
        if abs(inner - outer) < tolerance * max(1.0, abs(inner)):
            return min_distance, 0.0 if abs(inner) < 1e-12 else float(inner)
        if np.isfinite(inner):
            break
    return (math.ulp(bound) if bound else 0.0), 0.0
