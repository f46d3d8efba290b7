"""The exponential distribution."""

import math
from typing import ClassVar

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import dispatch_formula, register_formula
from howfar.distributions.families.base import POSITIVE, Family, multiply_by_count, promote_arrays
from howfar.distributions.families.gamma import Gamma, get_relative_scales
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.ratios import compute_ratio_remainder


class Exponential(Gamma):
    """The exponential distribution with mean `scale`, which is `Gamma(1, scale)`.

    Parameters
    ----------
    scale : float, array_like or tensor
        The mean, which is 1/rate, from 1e-300 to 1e300. An array gives a batch.

    Raises
    ------
    ValueError
        If an entry of `scale` is outside its range.

    Examples
    --------
    >>> import howfar
    >>> howfar.wasserstein(howfar.Exponential(1), howfar.Exponential(3))
    2.0
    """

    domains: ClassVar = {"scale": POSITIVE}
    scipy_equivalents: ClassVar = {"expon": lambda scale: Exponential(scale)}
    torch_equivalents: ClassVar = {"Exponential": lambda d: Exponential.from_rate(d.rate)}
    shape = 1.0

    def __init__(self, scale: Array) -> None:
        Family.__init__(self, scale)


@Elementwise
def _compute_kl(p_scale: Array, q_scale: Array) -> Array:
    return compute_ratio_remainder(q_scale, p_scale, p_scale - q_scale)


@_compute_kl.register_derivatives
def _differentiate_kl(p_scale: float, q_scale: float) -> tuple[float, float]:
    change = (p_scale - q_scale) / q_scale
    return change / p_scale, -change / q_scale


register_formula("kl", Exponential, Exponential)(lambda p, q: _compute_kl(*get_relative_scales(p, q)))


@register_formula("wasserstein", Exponential, Exponential)
def _compute_wasserstein(p: Exponential, q: Exponential, order: float) -> Array:
    p_scale, q_scale = promote_arrays(p.scale, q.scale)
    norm = math.exp(math.lgamma(1 + order) / order) if order < math.inf else math.inf
    return multiply_by_count(abs(p_scale - q_scale), norm)


def compute_exponential_log_affinity(p_scale: Array, q_scale: Array, alpha: float) -> Array:
    """Return the log affinity of two exponential distributions, which is a term of other families'."""
    p, q = Exponential.from_parameters(scale=p_scale), Exponential.from_parameters(scale=q_scale)
    return dispatch_formula("log_affinity", p, q, alpha=alpha)
