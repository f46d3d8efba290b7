"""Rounding to a grid, and the scale of a column against which a grid counts as fine."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from howfar.tables.schema.kernels.precision import fill_rounded
from howfar.tables.schema.statistics import make_kernel_input

LAST_BITS = 16 * 2.0**-52
"""A relative difference of 16 ulp."""
MAX_RELATIVE_NOISE = 2e-12
"""pandas' CSV parser is off by up to 1e-12 on values near 1e-4."""


class Rounding(NamedTuple):
    """Rounding to a grid. `precision` counts bits, digits or decimals, or bounds a residue that becomes 0."""

    kind: Literal["binary", "digits", "decimals", "truncated", "residue"]
    precision: float

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Return the float64 `values` on this grid."""
        if self.kind == "residue":
            return np.where(np.abs(values) <= self.precision, 0.0, values)
        if self.kind == "binary":
            with np.errstate(over="ignore"):
                rounded = values.astype(f"float{self.precision}").astype(np.float64)
            return np.where(np.isinf(rounded), values, rounded)
        if self.kind == "truncated":
            # A float of seconds can lie just below the multiple that it stands for.
            return np.trunc(np.round(values * 10**self.precision, 6)) / 10**self.precision
        rounded = np.empty(len(values))
        fill_rounded(make_kernel_input(values), int(self.precision), self.kind == "digits", rounded)
        return rounded

    def compute_spacing(self, magnitude: float) -> float:
        """Return the approximate spacing of the grid at `magnitude`."""
        if self.kind == "binary":
            return magnitude * float(np.finfo(f"float{self.precision}").eps)
        decade = math.floor(math.log10(magnitude)) + 1 if self.kind == "digits" else 0
        return 10.0 ** (decade - self.precision)

    def __str__(self) -> str:
        if self.kind == "binary":
            return f"float{self.precision}"
        return f"{self.precision} {'significant digits' if self.kind == 'digits' else 'decimals'}"


def measure_scale(samples: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return the median magnitude, and the widest interdecile range, of sorted distinct values.

    If each table is constant apart from its last bits, the magnitude serves as the spread.
    """
    samples = [sample for sample in samples if len(sample)]
    magnitudes = np.sort(np.abs(np.concatenate(samples)))
    magnitude = max(float(magnitudes[len(magnitudes) // 2]), 1e-300)
    spread = max(
        float(sample[-1 - len(sample) // 10]) - float(sample[len(sample) // 10]) for sample in samples
    )
    return magnitude, spread if spread > LAST_BITS * magnitude else magnitude
