"""Formulas that span several distribution types. Their modules are imported when a pair first needs them."""

from functools import partial
from typing import Any

from howfar.backends.arrays import Array, is_tensor, requires_gradient
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import UnsupportedMeasureError, register_formula
from howfar.distributions.families.base import POSITIVE
from howfar.distributions.families.univariate import Univariate, compute_by_quadrature


@register_formula("kl", Univariate, Univariate)
def _compute_mixed_kl(p: Univariate, q: Univariate) -> Array:
    from howfar.distributions.families.mixed_pairs import compute_mixed_kl

    return compute_mixed_kl(p, q)


@register_formula("energy", Distribution, Distribution)
def _compute_gaussian_energy(p: Distribution, q: Distribution) -> Array:
    from howfar.distributions.mixtures import gaussian

    if not (gaussian.is_gaussian_mixture(p) and gaussian.is_gaussian_mixture(q)):
        return NotImplemented
    return gaussian.evaluate_gaussian_pairs(gaussian.compute_gaussian_energy, p, q)


@register_formula("mmd", Distribution, Distribution)
def _compute_density_mmd(
    p: Distribution, q: Distribution, bandwidth: Array, kernel: str = "gaussian", **_: Any
) -> Array:
    from howfar.distributions.mixtures import gaussian

    are_gaussian = gaussian.is_gaussian_mixture(p) and gaussian.is_gaussian_mixture(q)
    if not (are_gaussian or p.is_univariate or q.is_univariate):
        return NotImplemented
    if kernel != "gaussian":
        raise UnsupportedMeasureError(
            f"mmd of a parametric distribution needs kernel='gaussian'; got {kernel!r}."
        )
    if bandwidth is None:
        raise UnsupportedMeasureError(
            "mmd of a parametric distribution needs bandwidth=, since its default needs observations."
        )
    if is_tensor(bandwidth):
        bandwidth = POSITIVE.validate_parameter(bandwidth, "bandwidth")
    if are_gaussian:
        return gaussian.evaluate_gaussian_pairs(
            partial(gaussian.compute_gaussian_mmd, bandwidth=bandwidth), p, q
        )
    if requires_gradient(bandwidth):
        raise UnsupportedMeasureError("mmd by quadrature has no gradient for bandwidth. Pass it as a float.")
    return compute_by_quadrature("mmd", p, q, bandwidth=float(bandwidth))
