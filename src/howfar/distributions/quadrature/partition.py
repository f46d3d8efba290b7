"""The partition of the real line for the distributions being integrated.

Each bound of a support and each center is a breakpoint. The interval on either side of one, up to the
midpoint to the next, is parametrized by the logarithm of the distance from it, so that peaks of any width,
poles and heavy tails are smooth. Discrete distributions are summed near the breakpoints, and integrated
beyond. Labels increase from left to right: 3i and 3i + 2 beside breakpoint i, and 3i + 1 for sums at it.
"""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from howfar.distributions.quadrature.clenshaw_curtis import Integrand, QuadratureError
from howfar.distributions.quadrature.specification import DensitySpecification, Points, flush_underflow
from howfar.distributions.quadrature.tails import EvaluationGrid, PointMasses

Term: TypeAlias = Callable[..., np.ndarray]
"""Maps the log-densities, followed by the log distance, to the integrand."""

_OUTWARD_STEPS = np.array([1.0, 2, 3, 4, 8, 16, 32, 64, 128, 200, 290])
_INWARD_STEPS = 2.0 ** np.arange(100, -1, -1)
_INWARD_STEP_COUNT_WITHOUT_POLE = 11
_MAX_LOG_DISTANCE = 690.0
# Beyond the first of these distances from a breakpoint, an integral is as accurate as the sum.
SMOOTHING_RADIUS, _MAX_SUM_RADIUS = 2**17, 2**19


class Partition:
    """The breakpoints and their grids. For discrete distributions, sums extend `radius` from each."""

    def __init__(self, densities: tuple[DensitySpecification, ...], radius: int | None = None) -> None:
        self.densities, self.radius = densities, radius
        self._bounds = {bound for density in densities for bound in (density.low, density.high)}
        breakpoints = self._bounds.union(*((density.center, *density.kinks) for density in densities))
        self.breakpoints = np.array(sorted(point for point in breakpoints if math.isfinite(point)))
        self.grids = [
            grid for label in range(3 * len(self.breakpoints)) for grid in self._generate_grid(label)
        ]

    def _generate_grid(self, label: int) -> Iterator[EvaluationGrid]:
        breakpoints, index, side = self.breakpoints, label // 3, label % 3 - 1
        anchor = breakpoints[index]
        neighbor = breakpoints[index + side] if 0 <= index + side < len(breakpoints) else side * math.inf
        if not side or not any(
            density.low <= min(anchor, neighbor) and max(anchor, neighbor) <= density.high
            for density in self.densities
        ):
            return
        length = math.log(abs(neighbor - anchor)) - math.log(2)
        scales = [
            math.log(size)
            for size in (*(density.spread for density in self.densities), breakpoints[-1] - breakpoints[0])
            if size > 0
        ]
        first = min(*scales, length) if self.radius is None else math.log(self.radius + 0.5)
        if self.radius is not None and abs(neighbor - anchor) <= 2 * self.radius + 1:
            return
        last = max([*scales, first])
        logs = np.concatenate([np.arange(first, last, 1.0), [last], last + _OUTWARD_STEPS])
        logs = np.append(logs[logs < min(length, _MAX_LOG_DISTANCE)], [length] * math.isfinite(length))
        inner = first - _INWARD_STEPS[0 if anchor in self._bounds else -_INWARD_STEP_COUNT_WITHOUT_POLE :]
        inner = inner if self.radius is None else inner[:0]
        logs = np.concatenate([inner, logs])
        open_ends = (-side,) * (self.radius is None) + (side,) * math.isinf(length)
        start_index = min(len(inner), len(logs) - 1)
        yield EvaluationGrid(
            label, side * logs[::side], start_index if side > 0 else len(logs) - 1 - start_index, open_ends
        )

    def compute_points(self, label: np.ndarray, coordinate: np.ndarray) -> Points:
        side = label % 3 - 1.0
        return Points(self.breakpoints[label // 3], side * np.exp(side * coordinate), side * coordinate)

    def create_integrand(self, term: Term) -> Integrand:
        """Return the integrand whose rows are the term and then each density."""

        def evaluate_integrand(label: np.ndarray, coordinate: np.ndarray) -> np.ndarray:
            x = self.compute_points(label, coordinate)
            return _stack_rows(
                term, [density.evaluate_log_density(x) for density in self.densities], x.log_distance
            )

        return evaluate_integrand

    def evaluate_atoms(self, term: Term) -> PointMasses:
        """Return the rows of the integrand at each outcome that is summed."""
        if self.radius is None:
            return PointMasses(np.empty(0, int), np.empty(0), np.empty((1 + len(self.densities), 0)))
        if abs(self.breakpoints).max() > 2**53 - self.radius:
            raise QuadratureError("the counts exceed 2**53")
        windows = [point + np.arange(-self.radius, self.radius + 1.0) for point in self.breakpoints]
        k = np.unique(
            np.concatenate(
                windows + [density.outcomes for density in self.densities if density.outcomes is not None]
            )
        )
        k = k[(min(self._bounds) <= k) & (k <= max(self._bounds))]
        nearest = np.searchsorted(0.5 * (self.breakpoints[1:] + self.breakpoints[:-1]), k)
        return PointMasses(
            3 * nearest + 1,
            k,
            _stack_rows(term, [density.evaluate_log_mass(k) for density in self.densities], np.zeros(1)),
        )


def _stack_rows(term: Term, logs: list[np.ndarray], log_distance: np.ndarray) -> np.ndarray:
    return np.stack([term(*logs, log_distance), *(np.exp(flush_underflow(log)) for log in logs)])


def generate_partitions(*densities: DensitySpecification) -> Iterator[Partition]:
    """Yield the partition for these densities and, for discrete ones, others with larger radii."""
    if not densities[0].discrete:
        yield Partition(densities)
        return
    radius = min(int(12 * max(density.spread for density in densities)) + 64, _MAX_SUM_RADIUS)
    yield Partition(densities, radius)
    # This suffices for an exponential tail.
    if 8 * radius < SMOOTHING_RADIUS:
        yield Partition(densities, 8 * radius)
    if radius < SMOOTHING_RADIUS:
        yield Partition(densities, SMOOTHING_RADIUS)
