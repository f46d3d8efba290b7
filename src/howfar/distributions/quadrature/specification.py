"""The description of a univariate distribution that quadrature needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from typing import NamedTuple

import numpy as np

from howfar.backends.arrays import Array
from howfar.numerics.compensated import add_with_error
from howfar.numerics.elementary import log, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.ratios import compute_fused_multiply_add
from howfar.numerics.remainders import compute_log1p_remainder


class Points(NamedTuple):
    """The points anchor + offset, stored separately so that no peak or pole is too narrow to resolve."""

    anchor: np.ndarray
    offset: np.ndarray
    log_distance: np.ndarray
    """ln |offset|, which stays finite where the offset underflows."""

    def subtract_origin(self, origin: float) -> np.ndarray:
        """Return x − origin."""
        return (self.anchor - origin) + self.offset

    def compute_log_distance(self, origin: float) -> np.ndarray:
        """Return ln |x − origin|."""
        return np.where(self.anchor == origin, self.log_distance, np.log(abs(self.subtract_origin(origin))))

    def compute_log_ratio(self, origin: float) -> np.ndarray:
        """Return ln(x/origin) for positive x and origin, with relative accuracy near `origin`."""
        change = self.subtract_origin(origin) / origin
        return np.where(
            abs(change) < 0.5, np.log1p(change), self.compute_log_distance(0.0) - math.log(origin)
        )


@dataclass(frozen=True)
class DensitySpecification:
    """The log-density of a single distribution, its support, and hints on where its mass is."""

    log_density: Callable[[Points], np.ndarray]
    """ln(density × distance from the anchor), inside the support."""
    low: float = -math.inf
    high: float = math.inf
    center: float = 0.0
    spread: float = 1.0
    """With `center`, the approximate location and width of the mass."""
    kinks: tuple[float, ...] = ()
    """Other points at which the density may not be smooth."""
    has_exact_zeros: bool = False
    """Whether a density of 0 inside the support is exact. Otherwise it has underflowed."""
    has_loose_bounds: bool = False
    """Whether the mass may end before `low` and `high`, as when a user's class leaves them unset."""
    cdf: Callable[[np.ndarray], np.ndarray] | None = None
    """An optional CDF, which saves integrating the density."""
    log_mass: Callable[[np.ndarray], np.ndarray] | None = None
    """For a discrete distribution, the logarithm of the probability of any number."""
    lattice_offset: float = 0.0
    """The outcomes of a discrete distribution are the integers described here plus this offset."""
    outcomes: np.ndarray | None = None
    """All outcomes of a discrete distribution that is not on the integers."""
    period: float | None = None
    """For a circular distribution, the period of `log_density`. `low` and `high` span one period."""

    @property
    def discrete(self) -> bool:
        return self.log_mass is not None

    def exceeds_support(self, other: "DensitySpecification") -> bool:
        """Return whether this distribution certainly has mass outside the bounds of `other`."""
        return not (self.has_exact_zeros or self.has_loose_bounds) and (
            self.low < other.low or self.high > other.high
        )

    def evaluate_log_density(self, x: Points) -> np.ndarray:
        """Evaluate `log_density` anywhere: −inf where the density is 0, and NaN where it underflows."""
        is_leftward = np.signbit(x.offset[..., :1])
        is_above = np.where(is_leftward, x.anchor > self.low, x.anchor >= self.low)
        is_inside = is_above & np.where(is_leftward, x.anchor <= self.high, x.anchor < self.high)
        if is_inside.all():
            return self.mark_underflow(self.log_density(x))
        values, rows = np.full(x.offset.shape, -np.inf), is_inside[:, 0]
        if rows.any():
            values[rows] = self.mark_underflow(self.log_density(Points(*(part[rows] for part in x))))
        return values

    def evaluate_log_mass(self, k: np.ndarray) -> np.ndarray:
        """Evaluate `log_mass` anywhere, with the conventions of `evaluate_log_density`."""
        assert self.log_mass is not None
        values, is_possible = np.full(k.shape, -np.inf), (self.low <= k) & (k <= self.high)
        is_possible &= True if self.outcomes is not None else k == np.floor(k)
        values[is_possible] = self.mark_underflow(self.log_mass(k[is_possible]))
        return values

    def mark_underflow(self, logs: np.ndarray) -> np.ndarray:
        """Replace non-finite logarithms with NaN, unless zeros of the density are exact."""
        return logs if self.has_exact_zeros else np.where(np.isfinite(logs), logs, np.nan)

    def apply_location_scale(self, loc: float, scale: float) -> "DensitySpecification":
        """Return the density of loc + scale × X."""
        if self.log_mass is not None:
            integer_shift, log_mass = math.floor(loc), self.log_mass
            bounds = self.low + integer_shift, self.high + integer_shift, self.center + integer_shift
            shifted = specify_lattice_density(lambda k: log_mass(k - integer_shift), *bounds, self.spread)
            return replace(
                shifted,
                lattice_offset=loc - integer_shift,
                has_exact_zeros=self.has_exact_zeros,
                has_loose_bounds=self.has_loose_bounds,
            )
        if loc == 0 and scale == 1:
            return self
        low, high, cdf = loc + scale * self.low, loc + scale * self.high, self.cdf

        def compute_log_density(x: Points) -> np.ndarray:
            head, tail = add_with_error(x.anchor, -loc)
            anchor = head / scale
            anchor_error = compute_fused_multiply_add(-anchor, scale, head) + tail
            # The bounds were rounded, but a pole there must stay exactly on them.
            is_at_bound = (x.anchor == low) | (x.anchor == high)
            anchor = np.where(is_at_bound, np.where(x.anchor == low, self.low, self.high), anchor)
            offset = (
                np.where(is_at_bound | ~np.isfinite(anchor_error), x.offset, x.offset + anchor_error) / scale
            )
            return self.log_density(Points(anchor, offset, x.log_distance - math.log(scale)))

        return DensitySpecification(
            *(compute_log_density, low, high, loc + scale * self.center, scale * self.spread),
            kinks=tuple(loc + scale * kink for kink in self.kinks),
            has_exact_zeros=self.has_exact_zeros,
            has_loose_bounds=self.has_loose_bounds,
            cdf=cdf and (lambda x: cdf((x - loc) / scale)),
            period=self.period and scale * self.period,
        )


def specify_lattice_density(
    log_mass: Callable[[np.ndarray], np.ndarray], low: float, high: float, center: float, spread: float
) -> DensitySpecification:
    """Return a distribution on the integers. Its density interpolates `log_mass`, to integrate long sums."""

    def compute_log_density(x: Points) -> np.ndarray:
        steps = np.floor(x.offset)
        left, right = log_mass(x.anchor + steps), log_mass(x.anchor + (steps + 1))
        return left + (x.offset - steps) * (right - left) + x.log_distance

    return DensitySpecification(
        compute_log_density, low, high, min(max(float(round(center)), low), high), spread, log_mass=log_mass
    )


def specify_finite_density(outcomes: np.ndarray, log_masses: np.ndarray) -> DensitySpecification:
    """Return a distribution on finitely many real outcomes, which may repeat."""
    outcomes, indices = np.unique(outcomes, return_inverse=True)
    logs = np.full(len(outcomes), -np.inf)
    np.logaddexp.at(logs, indices, log_masses)

    def get_log_mass(k: np.ndarray) -> np.ndarray:
        nearest = np.minimum(np.searchsorted(outcomes, k), len(outcomes) - 1)
        return np.where(outcomes[nearest] == k, logs[nearest], -np.inf)

    low, high = np.floor(outcomes[0]), np.ceil(outcomes[-1])
    return DensitySpecification(
        *(lambda x: np.full(x.offset.shape, -np.inf), low, high, low, 0.0),
        has_exact_zeros=True,
        log_mass=get_log_mass,
        outcomes=outcomes,
    )


def create_special_cdf(
    name: str, *shapes: float, low: float = -math.inf, high: float = math.inf
) -> Callable[..., np.ndarray]:
    """Return a CDF of `scipy.special`, which is imported on the first call."""
    return lambda x: getattr(import_module("scipy.special"), name)(
        *shapes, x.clip(low, high) if shapes else x
    )


@Elementwise
def compute_deviance_from_log(k: Array, log_x: Array, residual: Array) -> Array:
    """Return k ln(k/x) − k + x, from ln x and residual = k − x."""
    return where(
        abs(residual) < 0.3 * k, k * compute_log1p_remainder(-residual / k), k * (log(k) - log_x) - residual
    )


def flush_underflow(logs: np.ndarray) -> np.ndarray:
    """Replace NaN, which marks underflow, with the logarithm of 0."""
    return np.fmax(logs, -np.inf)
