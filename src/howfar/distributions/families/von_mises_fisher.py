"""The von Mises–Fisher distribution."""

from typing import ClassVar

import numpy as np

from howfar.backends.arrays import Array, is_traced, validate_elements
from howfar.backends.deferred_checks import call_holding_checks, read_checks
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import NON_NEGATIVE, Domain, Family, promote_arrays
from howfar.distributions.families.sphere import SpherePair, compute_sphere_entropy, register_sphere_family
from howfar.numerics.elementary import overload_in_kernels, sqrt, where
from howfar.numerics.loops import get_read_only_view
from howfar.numerics.ratios import compute_fused_multiply_add
from howfar.runtime.jit import kernel


class VonMisesFisher(Family):
    """The distribution of a unit vector x, with density proportional to exp(concentration × direction · x).

    Parameters
    ----------
    direction : array_like or tensor, shape (..., d)
        The mode, in d ≥ 2 dimensions. It is normalized. Leading axes are a batch.
    concentration : float, array_like or tensor
        From 0, which is uniform, to 1e300. It broadcasts with the batch of `direction`.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> p, q = howfar.VonMisesFisher([1, 0, 0], 100), howfar.VonMisesFisher([0, 1, 0], 100)
    >>> round(howfar.kl(p, q), 9)
    99.0
    """

    domains: ClassVar = {
        "direction": Domain(-1e15, 1e15, "finite (at most 1e15 in magnitude)"),
        "concentration": NON_NEGATIVE,
    }
    event_ranks: ClassVar = {"direction": 1}
    scipy_equivalents: ClassVar = {"vonmises_fisher_frozen": lambda mu, kappa: VonMisesFisher(mu, kappa)}
    direction: Array
    concentration: Array

    def __init__(self, direction: Array, concentration: Array) -> None:
        call_holding_checks(super().__init__, direction, concentration)
        norm = sqrt((self.direction**2).sum(-1))
        norm = validate_elements(norm > 1e-15, norm, "the norm of direction", "it must be above 1e-15.")
        read_checks()
        self.direction = self.direction + 0.0 * norm[..., None] if is_traced(norm) else self.direction


def _sum_products_in_kernel(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


def _subtract_multiple_in_kernel(y: np.ndarray, factor: float, x: np.ndarray) -> np.ndarray:
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = compute_fused_multiply_add(-factor, x[i], y[i])
    return out


@overload_in_kernels(_sum_products_in_kernel)
def _sum_products(x: Array, y: Array) -> Array:
    return (x * y).sum(-1)


@overload_in_kernels(_subtract_multiple_in_kernel)
def _subtract_multiple(y: Array, factor: Array, x: Array) -> Array:
    return compute_fused_multiply_add(-factor[..., None], x, y)


def _compute_half_angle(x: Array, y: Array) -> tuple[Array, Array]:
    """Return the squared sine and cosine of half the angle between two vectors."""
    x_square, y_square, product = _sum_products(x, x), _sum_products(y, y), _sum_products(x, y)
    # Two projections give the part of y across x to full relative accuracy, however small it is.
    across = _subtract_multiple(y, product / x_square, x)
    across = _subtract_multiple(across, _sum_products(across, x) / x_square, x)
    cosine = product / (sqrt(x_square) * sqrt(y_square))
    smaller = 0.5 * _sum_products(across, across) / y_square / (1 + where(cosine > 0, cosine, -cosine))
    return where(cosine > 0, smaller, 1 - smaller), where(cosine > 0, 1 - smaller, smaller)


_compute_single_half_angle = kernel(_compute_half_angle)


def _convert_pair(p: VonMisesFisher, q: VonMisesFisher) -> SpherePair:
    x, y = promote_arrays(p.direction, q.direction)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(
            f"p and q must have directions of equal length; got {x.shape[-1]} and {y.shape[-1]}."
        )
    if type(x) is np.ndarray and x.ndim == y.ndim == 1:
        sine_squared, cosine_squared = _compute_single_half_angle(
            get_read_only_view(x), get_read_only_view(y)
        )
    else:
        sine_squared, cosine_squared = _compute_half_angle(x, y)
    return SpherePair(p.concentration, q.concentration, sine_squared, cosine_squared, float(x.shape[-1]))


register_sphere_family(VonMisesFisher, _convert_pair)


@register_formula("entropy", VonMisesFisher)
def _compute_entropy(p: VonMisesFisher) -> Array:
    entropy = compute_sphere_entropy(p.concentration, float(p.direction.shape[-1]))
    entropy, direction = promote_arrays(entropy, p.direction)
    return entropy + 0.0 * direction[..., 0]
