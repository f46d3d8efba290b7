"""Validation of two samples, and the choice of confidence bounds for their distance."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from howfar.distributions.samples import Samples
from howfar.geometry.median_distance import compute_median_distance
from howfar.inference.intervals.base import ConfidenceBounds
from howfar.inference.intervals.cdf_bounds import CdfDifference, KSBounds, WassersteinBounds
from howfar.inference.intervals.finite_sample_bounds import BoundedDifferenceBounds, BoundedWassersteinBounds
from howfar.inference.intervals.kernel_bounds import KernelBounds
from howfar.inference.resampling.designs.arguments import pool_with_design
from howfar.inference.resampling.designs.base import SamplingDesign
from howfar.measures.geometric import energy, ks, mmd, wasserstein
from howfar.optimal_transport.validation import validate_positive_number
from howfar.runtime.errors import InvalidParameterError
from howfar.runtime.threads import limit_blas_threads

MIN_ROW_COUNT = 10
_MEASURES: dict[str, Callable[..., Any]] = {
    "wasserstein": wasserstein,
    "ks": ks,
    "energy": energy,
    "mmd": mmd,
}
_MAX_DISTANCES = {"ks": 1.0, "mmd": math.sqrt(2)}
_TAIL_ASSUMPTION = (
    "The upper bound assumes that no rare values lie far outside the observed range; "
    "pass bounds=(low, high) for a guarantee."
)
_CONSTANT_ASSUMPTION = "The samples do not vary, so an upper bound requires bounds=(low, high)."


@dataclass(frozen=True)
class DistanceBounds:
    """A plug-in distance, and its confidence bounds clipped to the range of the measure."""

    measure: str
    value: float
    bounds: ConfidenceBounds
    max_distance: float
    assumption: str | None
    bandwidth: float | None

    def compute_lower_bound(self, error_rate: float) -> float:
        with limit_blas_threads():
            return float(min(max(self.bounds.compute_lower_bound(error_rate), 0), self.value))

    def compute_upper_bound(self, error_rate: float) -> float:
        return float(max(min(self.bounds.compute_upper_bound(error_rate), self.max_distance), self.value))


def create_distance_bounds(
    function_name: str,
    x: Any,
    y: Any,
    measure: Any,
    bounds: Any,
    bandwidth: Any,
    clusters: Any,
    serial: Any,
    rng: Any,
) -> DistanceBounds:
    """Take the arguments of `compute_interval`; `function_name` is for error messages."""
    name = next(
        (name for name, function in _MEASURES.items() if measure is function or measure == name), None
    )
    if name is None:
        raise InvalidParameterError("measure", "'wasserstein', 'ks', 'energy' or 'mmd'", measure)
    if bandwidth is not None and name != "mmd":
        raise InvalidParameterError("bandwidth", "None unless measure is 'mmd'", bandwidth)
    pooled, design = pool_with_design({"x": x, "y": y}, MIN_ROW_COUNT, clusters, serial)
    points, seed = pooled.build_finite_matrix(function_name), int(np.random.default_rng(rng).integers(2**63))
    if name in ("wasserstein", "ks") and (len(pooled.values) > 1 or pooled.is_category.any()):
        found = "categories" if len(pooled.values) == 1 else f"{len(pooled.column_names)} columns"
        raise ValueError(f"measure={name!r} requires one numeric column; got {found}. Use 'energy' or 'mmd'.")
    _validate_design(design)
    if name == "mmd":
        bandwidth = (
            compute_median_distance(points)
            if bandwidth is None
            else validate_positive_number(bandwidth, "bandwidth")
        )
    parts = np.split(points[:, 0] if points.shape[1] == 1 else points, pooled.sizes[:1])
    weights = [None, None] if design.weights is None else np.split(design.weights, pooled.sizes[:1])
    value = float(
        _MEASURES[name](*map(Samples, parts, weights), **({"bandwidth": bandwidth} if bandwidth else {}))
    )

    max_distance, sizes = _MAX_DISTANCES.get(name, math.inf), design.effective_sizes
    assumption = None if name in _MAX_DISTANCES else _TAIL_ASSUMPTION
    method: ConfidenceBounds
    if bounds is not None:
        diameter, assumption = _validate_bounds(bounds, points, design), None
        max_distance = {"wasserstein": diameter, "energy": math.sqrt(2 * diameter)}.get(name, max_distance)
        method = BoundedDifferenceBounds(value, max_distance, sizes)
        if name == "wasserstein":
            method = BoundedWassersteinBounds(value, diameter, sizes, np.sort(parts[0]), np.sort(parts[1]))
    elif all((part == part[0]).all() for part in parts):
        method, assumption = (
            BoundedDifferenceBounds(value, max_distance, sizes),
            assumption and _CONSTANT_ASSUMPTION,
        )
    elif name in ("wasserstein", "ks"):
        difference = CdfDifference.from_values(points[:, 0], design)
        method = (KSBounds if name == "ks" else WassersteinBounds)(value, difference, seed)
    else:
        with limit_blas_threads():
            method = KernelBounds.from_points(value, points, design, bandwidth, seed)
    return DistanceBounds(name, value, method, max_distance, assumption, bandwidth)


def _validate_design(design: SamplingDesign) -> None:
    if limitation := design.describe_limitation():
        raise ValueError(f"The samples cannot bound their distance. {limitation}")
    if design.effective_sizes.min() < MIN_ROW_COUNT / 2:
        raise ValueError(
            f"The weights leave an effective sample size of {design.effective_sizes.min():.2g}, "
            f"but at least {MIN_ROW_COUNT // 2} is required."
        )


def _validate_bounds(bounds: Any, points: np.ndarray, design: SamplingDesign) -> float:
    """Return the diameter of the box `bounds`."""
    if not design.is_independent:
        raise ValueError("bounds= requires independent rows of equal weight; no guarantee holds for others.")
    error = InvalidParameterError(
        "bounds", "(low, high), finite numbers or one per column, with low < high", bounds
    )
    try:
        low, high = (np.broadcast_to(np.asarray(limit, np.float64), points.shape[1:]) for limit in bounds)
    except (TypeError, ValueError):
        raise error from None
    if not (np.isfinite([low, high]).all() and (low < high).all()):
        raise error
    if (is_outside := (points < low) | (points > high)).any():
        raise InvalidParameterError(
            "bounds", f"a range that contains the value {points[is_outside][0]}", bounds
        )
    return math.hypot(*(high - low))
