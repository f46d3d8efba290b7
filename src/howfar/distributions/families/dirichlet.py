"""The Dirichlet distribution."""

from typing import Any, ClassVar

from howfar.backends.arrays import Array
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import dispatch_formula, register_fallback
from howfar.distributions.families.beta import Beta
from howfar.distributions.families.dirichlet_base import DirichletBase


class Dirichlet(DirichletBase):
    """The distribution of proportions x that sum to 1, with density proportional to Π x^(alpha − 1).

    Parameters
    ----------
    alpha : array_like or tensor, shape (..., k)
        The concentrations of k ≥ 2 outcomes, from 1e-300 to 1e300. Leading axes are a batch.

    Raises
    ------
    ValueError
        If an entry of `alpha` is outside its range, or there are fewer than two outcomes.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.bhattacharyya(howfar.Dirichlet([1, 1, 1]), howfar.Dirichlet([100, 1, 1])), 12)
    2.906836202256
    """

    scipy_equivalents: ClassVar = {"dirichlet_frozen": lambda alpha: Dirichlet(alpha)}
    torch_equivalents: ClassVar = {"Dirichlet": lambda d: Dirichlet(d.concentration)}

    def __init__(self, alpha: Array) -> None:
        super().__init__(alpha)
        if self._batch_shape[-1:] < (2,):
            raise ValueError(
                f"alpha must have at least two outcomes on its last axis; got shape {self._batch_shape}."
            )
        self._batch_shape = self._batch_shape[:-1]


def _dispatch_as_beta(name: str, *distributions: Distribution, **options: Any) -> Array:
    """Replace each Dirichlet of two outcomes with the beta distribution of its first proportion."""
    if any(isinstance(each, Dirichlet) and each.alpha.shape[-1] > 2 for each in distributions):
        return NotImplemented
    converted = (
        Beta(each.alpha[..., 0], each.alpha[..., 1]) if isinstance(each, Dirichlet) else each
        for each in distributions
    )
    return dispatch_formula(name, *converted, **options)


register_fallback(_dispatch_as_beta, Dirichlet)
