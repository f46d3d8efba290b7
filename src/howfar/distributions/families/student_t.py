"""Student's t distribution."""

import math
from typing import ClassVar

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.families.base import POSITIVE, REAL, Family
from howfar.distributions.families.location_scale import LocationScale
from howfar.distributions.quadrature.specification import DensitySpecification, Points, create_special_cdf
from howfar.numerics.array_formula import ArrayFormula
from howfar.numerics.log_gamma import HALF_LOG_TAU, compute_derivative_increment, compute_stirling_remainder


class StudentT(LocationScale):
    """Student's t distribution: for z = (x − loc)/scale, the density is ∝ (1 + z²/df)^(−(df + 1)/2).

    Parameters
    ----------
    df : float, array_like or tensor
        The degrees of freedom, from 1e-300 to 1e300.
    loc : float, array_like or tensor
        The mode, at most 1e300 in magnitude.
    scale : float, array_like or tensor
        From 1e-300 to 1e300. Arrays broadcast to a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.kl(howfar.StudentT(5), howfar.Normal(0, 1)), 9)
    0.124769194
    """

    domains: ClassVar = {"df": POSITIVE, "loc": REAL, "scale": POSITIVE}
    scipy_equivalents: ClassVar = {"t": lambda df, loc, scale: StudentT(df, loc, scale)}
    torch_equivalents: ClassVar = {"StudentT": lambda d: StudentT(d.df, d.loc, d.scale)}
    df: Array

    def __init__(self, df: Array, loc: Array = 0.0, scale: Array = 1.0) -> None:
        Family.__init__(self, df, loc, scale)

    @property
    def standard_density(self) -> DensitySpecification:  # type: ignore[override]
        df = self.df
        log_normalizer = _compute_stirling_terms(0.5 * df) - 0.5 * (df + 1) * math.log1p(1 / df)

        def compute_log_density(z: Points) -> np.ndarray:
            ratio = abs(z.subtract_origin(0.0)) / math.sqrt(df)
            logarithm = np.where(ratio < 1e100, np.log1p(ratio * ratio), 2 * np.log(ratio))
            return z.log_distance - 0.5 * (df + 1) * logarithm - log_normalizer

        return DensitySpecification(compute_log_density, cdf=create_special_cdf("stdtr", df))

    @property
    def standard_entropy(self) -> Array:
        return _compute_standard_entropy(0.5 * self.df)


def _compute_stirling_terms(x: Array) -> Array:
    """Return ln(√(2x) B(x, ½)) + (x + ½) ln(1 + 1/(2x)), which tends to ln √(2πe)."""
    return HALF_LOG_TAU + 0.5 + (compute_stirling_remainder(x) - compute_stirling_remainder(x + 0.5))


@ArrayFormula
def _compute_standard_entropy(x: Array) -> Array:
    return _compute_stirling_terms(x) + (x + 0.5) * compute_derivative_increment(x, 0.5)
