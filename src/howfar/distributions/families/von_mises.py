"""The von Mises distribution."""

import math
from typing import ClassVar

import numpy as np

from howfar.backends.arrays import Array, get_namespace
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import NON_NEGATIVE, REAL, promote_arrays
from howfar.distributions.families.sphere import SpherePair, compute_sphere_entropy, register_sphere_family
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.circular import specify_circular_density
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.numerics.compensated import add_with_error


class VonMises(Univariate):
    """The distribution of an angle, with density proportional to exp(concentration × cos(x − loc)).

    It is periodic, and `wasserstein` measures distances along the circle.

    Parameters
    ----------
    loc : float, array_like or tensor
        The mode, in radians.
    concentration : float, array_like or tensor
        From 0, which is uniform, to 1e300. Arrays broadcast to a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.kl(howfar.VonMises(0, 2), howfar.VonMises(0.5, 2)), 6)
    0.17084
    """

    domains: ClassVar = {"loc": REAL, "concentration": NON_NEGATIVE}
    scipy_equivalents: ClassVar = {"vonmises": lambda kappa, loc: VonMises(loc, kappa)}
    torch_equivalents: ClassVar = {"VonMises": lambda d: VonMises(d.loc, d.concentration)}
    loc: Array
    concentration: Array

    def __init__(self, loc: Array, concentration: Array) -> None:
        super().__init__(loc, concentration)

    def specify_density(self) -> DensitySpecification:
        from scipy.special import i0e

        kappa = self.concentration
        constant, spread = math.log(math.tau * i0e(kappa)), 1 / math.sqrt(1 + kappa)
        centered = specify_circular_density(
            lambda x: -2 * kappa * np.sin(x / 2) ** 2 - constant, -math.pi, spread
        )
        return centered.apply_location_scale(self.loc, 1.0)


def _convert_pair(p: VonMises, q: VonMises) -> SpherePair:
    p_loc, q_loc = promote_arrays(p.loc, q.loc)
    # Near a multiple of 2π the rounding error of the difference matters.
    angle, error = add_with_error(0.5 * p_loc, -0.5 * q_loc)
    xp = math if type(angle) is float else get_namespace(angle)
    sine, cosine, error_sine, error_cosine = xp.sin(angle), xp.cos(angle), xp.sin(error), xp.cos(error)
    sine, cosine = sine * error_cosine + cosine * error_sine, cosine * error_cosine - sine * error_sine
    return SpherePair(p.concentration, q.concentration, sine * sine, cosine * cosine, 2.0)


register_sphere_family(VonMises, _convert_pair)


@register_formula("entropy", VonMises)
def _compute_entropy(p: VonMises) -> Array:
    entropy, loc = promote_arrays(compute_sphere_entropy(p.concentration, 2.0), p.loc)
    return entropy + 0.0 * loc
