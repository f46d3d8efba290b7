"""The logistic distribution."""

import math
from typing import ClassVar

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.families.location_scale import LocationScale
from howfar.distributions.quadrature.specification import DensitySpecification, Points, create_special_cdf
from howfar.numerics.elementary import exp, log1p


def _compute_log_density(z: Points) -> np.ndarray:
    distance = abs(z.subtract_origin(0.0))
    return z.log_distance - distance - 2 * np.log1p(np.exp(-distance))


class Logistic(LocationScale):
    """The logistic distribution, with CDF 1/(1 + exp(−(x − loc)/scale)).

    Parameters
    ----------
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
    >>> howfar.entropy(howfar.Logistic(0, 1))
    2.0
    """

    scipy_equivalents: ClassVar = {
        "logistic": lambda loc, scale: Logistic(loc, scale),
        "Logistic": lambda: Logistic(0.0, 1.0),
    }
    standard_density = DensitySpecification(_compute_log_density, cdf=create_special_cdf("expit"))
    standard_entropy = 2.0
    standard_moments = (0.0, math.pi / math.sqrt(3))

    @staticmethod
    def compute_tail_excess(t: Array) -> Array:
        return 2 * log1p(exp(-t))
