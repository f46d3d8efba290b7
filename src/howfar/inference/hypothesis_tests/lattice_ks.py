"""The one-sample Kolmogorov–Smirnov test against a distribution on the integers, by enumeration."""

import numpy as np

from howfar.distributions.quadrature.lattice import generate_windows
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.inference.hypothesis_tests.ks_p_values import (
    PValue,
    compute_discrete_p_value,
    compute_highest_breakpoint,
)

ROUNDING_ERROR = 1e-14
"""A one-sided statistic up to this is 0."""


def compare_with_lattice(
    values: np.ndarray, density: DensitySpecification, direction: int
) -> tuple[float, PValue] | None:
    """Return the statistic and the p-value; None if too many outcomes would have to be enumerated."""
    n, x = len(values), np.sort(values).astype(np.float64, copy=False)
    if density.lattice_offset:
        shifted = x - density.lattice_offset
        x = np.where(abs(shifted - shifted.round()) <= 4 * np.spacing(abs(x) + 1), shifted.round(), shifted)
    for outcomes, masses, is_complete in generate_windows(density):
        levels = np.zeros(len(masses) + 2)
        masses.cumsum(out=levels[1:-1])
        # Only a complete window shows that the probabilities of a user's own class sum to 1.
        is_lower_part = outcomes[0] == density.low and not density.has_loose_bounds and levels[-2] < 1
        if not (is_complete or (is_lower_part and x[-1] <= outcomes[-1])):
            continue
        # The upper tail is the last increment.
        levels[-1] = levels[-2] if is_complete else 1.0
        levels /= levels[-1]
        # G is constant between outcomes, so G − F is largest at one, and F − G just before one.
        excess = max((x.searchsorted(outcomes, "left") / n - levels[:-2]).max(), 1 - levels[-2])
        deficit = (levels[1:-1] - x.searchsorted(outcomes, "right") / n).max()
        distance = float(max(excess * (direction >= 0), deficit * (direction <= 0)))
        if direction and distance <= ROUNDING_ERROR:
            return 0.0, PValue(1.0, True)
        # The tail acts as one jump if the band is constant on it.
        if is_complete or compute_highest_breakpoint(distance, n, direction) < levels[-2]:
            return distance, compute_discrete_p_value(
                distance, n, levels, np.ones(len(levels) - 1, bool), direction
            )
    return None
