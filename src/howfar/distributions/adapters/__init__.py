"""Conversion of SciPy, torch and scikit-learn distributions to howfar's distribution types."""

from typing import Any

from howfar.distributions.base import Distribution

_ADAPTED_MODULES = ("scipy.stats", "torch.distributions", "sklearn.mixture")


def is_foreign_distribution(value: Any) -> bool:
    """Return whether `value` is a distribution of SciPy, torch or scikit-learn."""
    return any(base.__module__.startswith(_ADAPTED_MODULES) for base in type(value).__mro__)


def adapt_distribution(value: Any) -> Distribution:
    """Return the equivalent family of a foreign distribution, or else a wrapper for quadrature."""
    libraries = {base.__module__.partition(".")[0] for base in type(value).__mro__}
    if "sklearn" in libraries:
        from howfar.distributions.adapters.from_sklearn import adapt_sklearn_mixture

        return adapt_sklearn_mixture(value)
    if "torch" in libraries:
        from howfar.distributions.adapters.from_torch import adapt_torch_distribution

        return adapt_torch_distribution(value)
    from howfar.distributions.adapters.from_scipy import adapt_scipy_distribution

    return adapt_scipy_distribution(value)
