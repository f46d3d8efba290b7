"""Univariate families. Each specifies its density, and quadrature supplies the measures without a formula."""

from abc import abstractmethod
from typing import Any

from howfar.backends.arrays import Array
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import register_delegate, register_fallback
from howfar.distributions.families.base import Family
from howfar.distributions.quadrature.specification import DensitySpecification


class Univariate(Family):
    """A family of distributions of one real or integer variable."""

    is_univariate = True
    discrete = False

    @abstractmethod
    def specify_density(self) -> DensitySpecification:
        """Return the density of a single distribution, whose parameters are floats."""

    def find_parameter_owner(self, name: str, index: tuple[int, ...]) -> tuple[Any, str]:
        """Return the single distribution to which an entry of a parameter belongs, and its name there."""
        return self, name


def compute_by_quadrature(name: str, *distributions: Distribution, **options: Any) -> Array:
    """Compute a primitive numerically. The import is deferred, since closed forms do not need it."""
    from howfar.distributions.quadrature.evaluation import evaluate_measure

    return evaluate_measure(name, distributions, options)


register_delegate(compute_by_quadrature, ["entropy"], Univariate)
register_fallback(compute_by_quadrature, Univariate)
