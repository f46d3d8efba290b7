"""The distribution of loc + scale × Z, and the formulas that follow from those of the standard variable Z."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import (
    POSITIVE,
    REAL,
    are_equal_constants,
    compute_hypotenuse,
    multiply_by_count,
    promote_arrays,
)
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.numerics.array_formula import ArrayFormula
from howfar.numerics.elementary import log, where


class LocationScale(Univariate):
    """A location-scale family. A subclass describes its standard variable."""

    domains: ClassVar = {"loc": REAL, "scale": POSITIVE}
    standard_density: DensitySpecification
    standard_entropy: Array
    standard_moments: ClassVar[tuple[float, float] | None] = None
    """The mean and the standard deviation, if they are finite constants."""
    compute_tail_excess: ClassVar[Any] = None
    """For a symmetric Z with a closed form, E|t + Z| − t as a function of t ≥ 0."""
    loc: Array
    scale: Array

    def __init__(self, loc: Array, scale: Array) -> None:
        super().__init__(loc, scale)

    def specify_density(self) -> DensitySpecification:
        return self.standard_density.apply_location_scale(self.loc, self.scale)


@ArrayFormula
def _compute_entropy(standard_entropy: Array, loc: Array, scale: Array) -> Array:
    return standard_entropy + log(scale) + 0.0 * loc


register_formula("entropy", LocationScale)(lambda p: _compute_entropy(p.standard_entropy, p.loc, p.scale))


@ArrayFormula
def _compute_wasserstein_2(shift: Array, scale_difference: Array, mean: float, sd: float) -> Array:
    return compute_hypotenuse(shift + mean * scale_difference, sd * scale_difference)


def _compute_wasserstein_1(
    compute_tail_excess: Callable[[Array], Array], shift: Array, scale_difference: Array
) -> Array:
    shift, scale_difference = abs(shift), abs(scale_difference)
    changes_sign = shift < 50 * scale_difference
    t = where(changes_sign, shift, 0.0) / where(changes_sign, scale_difference, 1.0)
    return shift + where(changes_sign, scale_difference * compute_tail_excess(t), 0.0)


@register_formula("wasserstein", LocationScale, LocationScale)
def _evaluate_wasserstein(p: LocationScale, q: LocationScale, order: float) -> Array:
    """Return a norm of the displacement Δloc + Δscale × Z, if p and q have the same Z."""
    shape_names = [name for name in p.domains if name not in ("loc", "scale")]
    if type(p) is not type(q) or not all(
        are_equal_constants(getattr(p, x), getattr(q, x)) for x in shape_names
    ):
        return NotImplemented
    p_loc, q_loc, p_scale, q_scale, *shapes = promote_arrays(
        p.loc, q.loc, p.scale, q.scale, *(getattr(x, name) for x in (p, q) for name in shape_names)
    )
    shift, scale_difference = p_loc - q_loc + sum(0.0 * x for x in shapes), p_scale - q_scale
    if order == 2 and p.standard_moments:
        return _compute_wasserstein_2(shift, scale_difference, options=p.standard_moments)
    if order == 1 and (compute_tail_excess := type(p).compute_tail_excess):
        return ArrayFormula(partial(_compute_wasserstein_1, compute_tail_excess))(shift, scale_difference)
    if order == math.inf or are_equal_constants(p.scale, q.scale):
        return abs(shift) + multiply_by_count(abs(scale_difference), math.inf)
    return NotImplemented
