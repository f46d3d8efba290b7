"""The inverse gamma distribution."""

import math
from typing import ClassVar

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import POSITIVE, promote_arrays
from howfar.distributions.families.gamma import Gamma
from howfar.distributions.families.invariance import register_invariant_divergences
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.specification import (
    DensitySpecification,
    Points,
    compute_deviance_from_log,
    create_special_cdf,
)
from howfar.numerics.elementary import log
from howfar.numerics.log_gamma import compute_gamma_entropy, compute_stirling_remainder
from howfar.numerics.ratios import compute_fused_multiply_add


class InverseGamma(Univariate):
    """The inverse gamma distribution, with density proportional to x^(−shape − 1) exp(−scale/x).

    Parameters
    ----------
    shape, scale : float, array_like or tensor
        Both from 1e-300 to 1e300. Arrays broadcast to a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.hellinger(howfar.InverseGamma(2, 1), howfar.InverseGamma(2, 4)), 12)
    0.6
    """

    domains: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    scipy_equivalents: ClassVar = {"invgamma": lambda a, scale: InverseGamma(a, scale)}
    torch_equivalents: ClassVar = {"InverseGamma": lambda d: InverseGamma(d.concentration, d.rate)}
    shape: Array
    scale: Array

    def __init__(self, shape: Array, scale: Array) -> None:
        super().__init__(shape, scale)

    def specify_density(self) -> DensitySpecification:
        shape, scale, constant = self.shape, self.scale, compute_stirling_remainder(self.shape)

        def compute_log_density(x: Points) -> np.ndarray:
            log_x = x.compute_log_distance(0.0)
            # shape − scale/x, without the cancellation near the mode.
            residual = (
                compute_fused_multiply_add(x.anchor, shape, -scale) + shape * x.offset
            ) / x.subtract_origin(0.0)
            residual = np.where(np.isfinite(residual), residual, shape - np.exp(math.log(scale) - log_x))
            return (
                (x.log_distance - log_x)
                - constant
                - compute_deviance_from_log(shape, math.log(scale) - log_x, residual)
            )

        compute_survival = create_special_cdf("gammaincc", shape)
        center = scale / max(shape, 1.0)
        return DensitySpecification(
            *(compute_log_density, 0.0, math.inf, center, center / math.sqrt(max(shape, 1.0))),
            cdf=(lambda x: compute_survival(scale / x.clip(1e-300 * scale))) if shape < 1e5 else None,
        )


@register_formula("entropy", InverseGamma)
def _compute_entropy(p: InverseGamma) -> Array:
    shape, scale = promote_arrays(p.shape, p.scale)
    return compute_gamma_entropy(shape, options=(-2.0,)) + log(scale)


def _convert_to_gammas(p: InverseGamma, q: InverseGamma) -> tuple[Gamma, Gamma]:
    """Return the distributions of p.scale × q.scale/X, whose parameters need no rounding."""
    return Gamma.from_parameters(shape=p.shape, scale=q.scale), Gamma.from_parameters(
        shape=q.shape, scale=p.scale
    )


register_invariant_divergences(InverseGamma, _convert_to_gammas, "js", "total_variation", "ks")
