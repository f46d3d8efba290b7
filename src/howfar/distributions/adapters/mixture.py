"""The public mixture, whose components may come from other libraries."""

from typing import Any

from howfar.backends.arrays import Array
from howfar.distributions.adapters import adapt_distribution, is_foreign_distribution
from howfar.distributions.mixtures.mixture import FiniteMixture


class Mixture(FiniteMixture):
    """The distribution that draws from one of its `components`, chosen with probabilities `weights`.

    Parameters
    ----------
    components : list of distributions, or one batch
        howfar, SciPy or torch distributions of the same variable. Those of a list may differ in family.
        The last axis of a batch holds the components, and any other axes are a batch of mixtures.
    weights : array_like or tensor, shape (..., k), optional
        Non-negative weights, which are normalized. They are equal by default.

    Raises
    ------
    TypeError
        If a component is not a distribution with a density.
    ValueError
        If there is no component, discrete and continuous components are mixed, a weight is invalid, or
        the shapes do not match.

    Examples
    --------
    >>> import howfar
    >>> p = howfar.Mixture(howfar.Normal([0, 1000], 0.001))
    >>> q = howfar.Mixture([howfar.Normal(0, 0.001), howfar.Uniform(5, 6)], weights=[1, 3])
    >>> round(howfar.total_variation(p, q), 9)
    0.75
    """

    def __init__(self, components: Any, weights: Array = None) -> None:
        is_list = isinstance(components, list | tuple)
        super().__init__(
            list(map(_adapt_if_foreign, components)) if is_list else _adapt_if_foreign(components), weights
        )


def _adapt_if_foreign(value: Any) -> Any:
    return adapt_distribution(value) if is_foreign_distribution(value) else value
