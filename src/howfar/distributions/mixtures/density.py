"""The density of a univariate mixture, with a breakpoint at every peak and bound of its components."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.quadrature.cdf_table import tabulate_density
from howfar.distributions.quadrature.circular import move_window
from howfar.distributions.quadrature.clenshaw_curtis import QuadratureError
from howfar.distributions.quadrature.pointwise import compute_quantiles
from howfar.distributions.quadrature.specification import (
    DensitySpecification,
    Points,
    flush_underflow,
    specify_lattice_density,
)
from howfar.numerics.log_gamma import HALF_LOG_TAU

_TERMS_PER_BLOCK = 2**16
# A normal component within this many standard deviations of a breakpoint is resolved by its panels.
_BREAKPOINT_RADIUS = 3.0
_NEGLIGIBLE_LEVEL = 1e-30


def _add_logs(logs: Iterator[np.ndarray]) -> np.ndarray:
    """Return ln Σ exp(logs). NaN marks underflow, and remains only where no term is finite."""
    total: Any = -np.inf
    underflows: Any = False
    for term in logs:
        total, underflows = np.logaddexp(total, flush_underflow(term)), underflows | np.isnan(term)
    return np.where(underflows & (total == -np.inf), np.nan, total)


def _align_circular(components: list[DensitySpecification]) -> list[DensitySpecification]:
    """Give the circular components one window: that of the components on a line, if they fit in it."""
    on_line = [each for each in components if each.period is None] or components[:1]
    window = replace(on_line[0], low=min(x.low for x in on_line), high=max(x.high for x in on_line))
    return [move_window(each, window) for each in components]


def specify_mixture_density(
    components: list[DensitySpecification], weights: np.ndarray
) -> DensitySpecification:
    """Return the mixture of `components` with positive `weights` that sum to 1."""
    if len({each.lattice_offset for each in components}) > 1:
        raise QuadratureError("the discrete components lie on different lattices")
    periods, components = {each.period for each in components}, _align_circular(components)
    terms, heaviest = list(zip(np.log(weights), components, strict=True)), components[int(weights.argmax())]
    low, high = min(each.low for each in components), max(each.high for each in components)
    points = {
        x for each in components for x in (each.low, each.high, each.center, *each.kinks) if math.isfinite(x)
    }
    by_low = sorted(components, key=lambda each: each.low)
    reached = np.maximum.accumulate([each.high for each in by_low])[:-1] + heaviest.discrete
    has_gaps = any(each.low > end for each, end in zip(by_low[1:], reached, strict=True))
    hints: dict[str, Any] = {
        "kinks": tuple(points),
        "has_exact_zeros": has_gaps or any(each.has_exact_zeros for each in components),
        "has_loose_bounds": any(each.has_loose_bounds for each in components),
    }
    if heaviest.discrete:
        density = specify_lattice_density(
            lambda k: _add_logs(log_weight + each.evaluate_log_mass(k) for log_weight, each in terms),
            *(low, high, heaviest.center, max(each.spread for each in components)),
        )
        return replace(density, lattice_offset=heaviest.lattice_offset, **hints)
    period, cdfs = (
        heaviest.period if len(periods) == 1 else None,
        [each.cdf for each in components if each.cdf],
    )

    def compute_log_density(x: Points) -> np.ndarray:
        # A periodic density is valid outside its window too.
        return _add_logs(
            log_weight + (each.log_density(x) if period else each.evaluate_log_density(x))
            for log_weight, each in terms
        )

    def compute_cdf(x: np.ndarray) -> Array:
        return sum(weight * cdf(x) for weight, cdf in zip(weights, cdfs, strict=True))

    return DensitySpecification(
        *(compute_log_density, low, high, heaviest.center, min(each.spread for each in components)),
        cdf=compute_cdf if len(cdfs) == len(components) else None,
        period=period,
        **hints,
    )


def specify_normal_mixture(means: np.ndarray, sds: np.ndarray, weights: np.ndarray) -> DensitySpecification:
    """Return a mixture of normals, evaluated together, so that a kernel density estimate may have many."""
    constants = np.log(weights) - np.log(sds) - HALF_LOG_TAU

    def compute_log_density(x: Points) -> np.ndarray:
        anchors, offsets = (np.broadcast_to(part, x.offset.shape).reshape(-1, 1) for part in x[:2])
        out, step = np.empty(len(anchors)), max(1, _TERMS_PER_BLOCK // len(means))
        for start in range(0, len(out), step):
            block = slice(start, start + step)
            logs = constants - 0.5 * (((anchors[block] - means) + offsets[block]) / sds) ** 2
            peak = logs.max(axis=1, keepdims=True)
            # Clipping avoids the slow path of exp at underflow.
            out[block] = peak[:, 0] + np.log(np.exp(np.maximum(logs - peak, -60.0)).sum(axis=1))
        return out.reshape(x.offset.shape) + x.log_distance

    # Components of about equal width share the breakpoint of their cell.
    octaves = np.floor(np.log2(sds))
    cells = np.column_stack([octaves, np.floor(means / (_BREAKPOINT_RADIUS * 2**octaves))])
    kinks = means[np.unique(cells, axis=0, return_index=True)[1]]
    return DensitySpecification(
        compute_log_density,
        center=float(means[weights.argmax()]),
        spread=float(sds.min()),
        kinks=tuple(kinks.tolist()),
    )


@np.errstate(all="ignore")
def find_clusters(components: list[DensitySpecification], weights: np.ndarray) -> list[np.ndarray]:
    """Return the indices of the components with weight, grouped from left to right at gaps without mass."""
    order = np.array(sorted(np.flatnonzero(weights), key=lambda i: components[i].center))
    centers, spreads = np.array([(components[i].center, components[i].spread) for i in order]).T
    if (
        any(each.period for each in components)
        or (np.diff(centers) < 10 * (spreads[1:] + spreads[:-1])).all()
    ):
        return [order]
    tables, level = [tabulate_density(components[i], deep=True) for i in order], np.array(_NEGLIGIBLE_LEVEL)
    starts = np.minimum.accumulate([compute_quantiles(table, level) for table in tables[::-1]])[::-1]
    ends = np.maximum.accumulate([-compute_quantiles(table.reflect_table(), level) for table in tables])
    return np.split(order, 1 + np.flatnonzero(ends[:-1] < starts[1:]))
