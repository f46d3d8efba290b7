"""The beta distribution."""

import math
from typing import Any, ClassVar

import numpy as np

from howfar.backends.arrays import Array, get_namespace
from howfar.distributions.dispatch import ADDITIVE_PRIMITIVES, dispatch_formula, register_delegate
from howfar.distributions.families.base import POSITIVE, promote_arrays
from howfar.distributions.families.dirichlet_base import DirichletBase
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.specification import (
    DensitySpecification,
    Points,
    compute_deviance_from_log,
    create_special_cdf,
)
from howfar.numerics.compensated import add_with_error
from howfar.numerics.log_gamma import compute_stirling_remainder
from howfar.numerics.ratios import compute_fused_multiply_add


class Beta(Univariate):
    """The beta distribution, with density proportional to x^(a − 1) (1 − x)^(b − 1) on (0, 1).

    Parameters
    ----------
    a, b : float, array_like or tensor
        The shape parameters, from 1e-300 to 1e300. Arrays broadcast to a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.total_variation(howfar.Beta(2, 1), howfar.Beta(1, 2)), 9)
    0.5
    """

    domains: ClassVar = {"a": POSITIVE, "b": POSITIVE}
    scipy_equivalents: ClassVar = {"beta": lambda a, b: Beta(a, b), "arcsine": lambda: Beta(0.5, 0.5)}
    torch_equivalents: ClassVar = {"Beta": lambda d: Beta(d.concentration1, d.concentration0)}
    a: Array
    b: Array

    def __init__(self, a: Array, b: Array) -> None:
        super().__init__(a, b)

    @property
    def alpha(self) -> Array:
        """The concentrations of the equivalent Dirichlet distribution, with shape (..., 2)."""
        if type(self.a) is type(self.b) is float:
            return np.array((self.a, self.b))
        a, b = promote_arrays(self.a, self.b)
        xp = get_namespace(a)
        return xp.stack(xp.broadcast_arrays(a, b), axis=-1)

    def specify_density(self) -> DensitySpecification:
        a, b = self.a, self.b
        total, total_error = add_with_error(a, b)
        constant = compute_stirling_remainder(total) - compute_stirling_remainder(a)
        constant -= compute_stirling_remainder(b)

        def compute_log_density(x: Points) -> np.ndarray:
            log_x, log_complement = x.compute_log_distance(0.0), x.compute_log_distance(1.0)
            residual = compute_fused_multiply_add(x.anchor, -total, a) - total_error * x.anchor
            residual = residual - total * x.offset
            deviance = compute_deviance_from_log(a, math.log(total) + log_x, residual)
            deviance = deviance + compute_deviance_from_log(b, math.log(total) + log_complement, -residual)
            smaller, larger = np.minimum(log_x, log_complement), np.maximum(log_x, log_complement)
            return (x.log_distance - smaller) - larger + constant - deviance

        spread = math.sqrt(a / total) * math.sqrt(b / total / (total + 1))
        cdf = create_special_cdf("betainc", a, b, low=0.0, high=1.0) if total < 1e5 else None
        return DensitySpecification(compute_log_density, 0.0, 1.0, a / total, spread, cdf=cdf)


def _dispatch_as_dirichlet(name: str, *betas: Beta, **options: Any) -> Array:
    return dispatch_formula(name, *(DirichletBase.from_validated(beta.alpha) for beta in betas), **options)


register_delegate(_dispatch_as_dirichlet, ["entropy"], Beta)
register_delegate(_dispatch_as_dirichlet, (*ADDITIVE_PRIMITIVES, "cross_entropy", "all_pairs"), Beta, Beta)
