"""The probabilities of a distribution on the integers, by enumeration. It is far cheaper than quadrature."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from howfar.distributions.quadrature.specification import DensitySpecification, flush_underflow

_MAX_RADIUS = 2**18
_MASS_TOLERANCE, _NEGLIGIBLE_MASS = 1e-12, 1e-17


class LatticeWindow(NamedTuple):
    """Consecutive outcomes, without the `lattice_offset`, and their probabilities."""

    outcomes: np.ndarray
    masses: np.ndarray
    is_complete: bool
    """Whether all other outcomes together are negligible."""


def generate_windows(density: DensitySpecification) -> Iterator[LatticeWindow]:
    """Yield ever wider windows around the center of a discrete `density`."""
    radius = int(12 * min(density.spread, _MAX_RADIUS)) + 64
    while density.outcomes is None and radius <= min(_MAX_RADIUS, 2**53 - abs(density.center)):
        first, last = max(density.center - radius, density.low), min(density.center + radius, density.high)
        outcomes = np.arange(first, last + 1)
        with np.errstate(all="ignore"):
            masses = np.exp(flush_underflow(density.evaluate_log_mass(outcomes)))
        edge_mass = masses[0] * (first > density.low) + masses[-1] * (last < density.high)
        is_complete = radius * edge_mass <= _NEGLIGIBLE_MASS and abs(masses.sum() - 1) <= _MASS_TOLERANCE
        yield LatticeWindow(outcomes, masses, is_complete)
        radius *= 4
