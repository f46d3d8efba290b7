"""Objects of `torch.distributions`, converted with their tensors so that gradients flow.

Only the parameters that an object was created from are read. torch derives the others in the same low
precision and caches them, so they are also stale after an optimizer step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.backends.arrays import Array, is_tensor
from howfar.distributions.adapters.discovery import TORCH_EQUIVALENTS
from howfar.distributions.adapters.transformed import (
    STEP_FUNCTIONS,
    Step,
    TransformedVariable,
    TransformedVector,
)
from howfar.distributions.base import Distribution, Equivalents
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.dispatch import UnsupportedMeasureError, register_fallback
from howfar.distributions.families.base import get_shape
from howfar.distributions.families.logistic import Logistic
from howfar.distributions.families.normal import Normal
from howfar.distributions.families.univariate import Univariate, compute_by_quadrature
from howfar.distributions.mixtures.mixture import FiniteMixture
from howfar.distributions.product import IndependentProduct
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.numerics.elementary import log, log1p

# In order of preference, since `expand` also copies the cached parameters.
_ALTERNATIVE_PARAMETERS = ("logits", "scale_tril", "precision_matrix")


def find_given_alternative(distribution: Any) -> str | None:
    """Return the name of the alternative parameter that a torch distribution was created from, if any.

    This is the only use of the private attributes of `torch.distributions`.
    """
    attributes = list(vars(getattr(distribution, "_categorical", distribution)))
    # The base constructor sets `_batch_shape` after the given parameters, and before any cached one.
    given = attributes[: attributes.index("_batch_shape")] if "_batch_shape" in attributes else attributes
    for name in _ALTERNATIVE_PARAMETERS:
        if name in given:
            return name
    return None


def _wrap_scipy(name: str, *shapes: Array, loc: Array = 0.0, scale: Array = 1.0) -> Univariate:
    from scipy import stats

    from howfar.distributions.adapters.scipy_wrappers import ScipyFamily

    return ScipyFamily(getattr(stats, name), shapes, loc, scale)


def _adapt_mixture(d: Any) -> FiniteMixture:
    selector = d.mixture_distribution
    weights = selector.logits.softmax(-1) if find_given_alternative(selector) else selector.probs
    return FiniteMixture(adapt_torch_distribution(d.component_distribution), weights)


def _flatten_transforms(transforms: list[Any]) -> list[Any]:
    flat = []
    for transform in transforms:
        inner = getattr(
            transform, "parts", [transform.base_transform] if hasattr(transform, "base_transform") else None
        )
        flat += [transform] if inner is None else _flatten_transforms(inner)
    return flat


def _describe_step(transform: Any) -> Step:
    name = type(transform).__name__
    if name == "_InverseTransform":
        return f"{type(transform.inv).__name__}.inv", {}
    values = {key: getattr(transform, key) for key in ("loc", "scale", "exponent") if hasattr(transform, key)}
    return name, {key: x if is_tensor(x) else float(x) for key, x in values.items()}


def _adapt_transformed(d: Any) -> Distribution:
    """Transform each variable by itself if the steps are elementwise; otherwise keep torch's transforms."""
    base, transforms = adapt_torch_distribution(d.base_dist), _flatten_transforms(d.transforms)
    steps, axis_count = list(map(_describe_step, transforms)), len(d.event_shape)
    factors: Any = base.factors if isinstance(base, IndependentProduct) else base
    if not transforms:
        return base
    if factors.is_univariate and not factors.discrete and all(kind in STEP_FUNCTIONS for kind, _ in steps):
        while type(factors) is Normal and steps and steps[0][0] == "AffineTransform":
            loc, scale = steps.pop(0)[1].values()
            factors = Normal(loc + scale * factors.mean, abs(scale) * factors.sd)
        shapes = [get_shape(x) for _, values in steps for x in values.values()]
        shape = np.broadcast_shapes(factors.batch_shape, *shapes)
        # torch does not expand the base to the shape of a transform's parameters.
        factors = TransformedVariable(factors, steps, shape) if steps else factors
        return IndependentProduct(factors, axis_count) if axis_count else factors
    if all(transform.bijective for transform in transforms):
        return TransformedVector(base, transforms)
    raise UnsupportedMeasureError(
        "A TransformedDistribution with these transforms has no density, since they are not bijective."
    )


def _adapt_relaxed_logit(d: Any) -> Logistic:
    logits = d.logits if find_given_alternative(d) else log(d.probs) - log1p(-d.probs)
    return Logistic(logits / d.temperature, 1 / d.temperature)


_OTHER_EQUIVALENTS: Equivalents = {
    "MixtureSameFamily": _adapt_mixture,
    "TransformedDistribution": _adapt_transformed,
    "LogitRelaxedBernoulli": _adapt_relaxed_logit,
    "Independent": lambda d: IndependentProduct(
        adapt_torch_distribution(d.base_dist), d.reinterpreted_batch_ndims
    ),
    **dict.fromkeys(("Categorical", "OneHotCategorical"), lambda d: Categorical(d.probs)),
    **dict.fromkeys(
        ("Categorical(logits)", "OneHotCategorical(logits)"), lambda d: Categorical(logits=d.logits)
    ),
}
# Families without closed forms: torch's parameter names, and a constructor that takes them in float64.
_QUADRATURE_EQUIVALENTS: dict[str, tuple[str, Callable[..., Univariate]]] = {
    "FisherSnedecor": ("df1 df2", lambda df1, df2: _wrap_scipy("f", df1, df2)),
    "GeneralizedPareto": (
        "loc scale concentration",
        lambda loc, scale, c: _wrap_scipy("genpareto", c, loc=loc, scale=scale),
    ),
    "HalfCauchy": ("scale", lambda scale: _wrap_scipy("halfcauchy", scale=scale)),
}


class TorchFamily(Univariate):
    """A torch family without closed forms. Its tensors are converted on the host, in float64."""

    def __init__(self, key: str, distribution: Any) -> None:
        self._name, (names, self._constructor) = key.partition("(")[0], _QUADRATURE_EQUIVALENTS[key]
        self._parameter_names = names.split()
        for name in self._parameter_names:
            setattr(self, name, getattr(distribution, name))
        self._batch_shape, self.discrete = tuple(distribution.batch_shape), distribution.support.is_discrete

    @property
    def parameters(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self._parameter_names}

    def copy_to_host(self) -> Any:
        return self._constructor(*super().copy_to_host().parameters.values())

    def specify_density(self) -> DensitySpecification:
        return self.copy_to_host().specify_density()

    def __repr__(self) -> str:
        return self._name + super().__repr__().removeprefix("TorchFamily")


register_fallback(compute_by_quadrature, TorchFamily, ("hellinger",))


def adapt_torch_distribution(value: Any) -> Distribution:
    """Convert an object of `torch.distributions`, or raise TypeError if it is not supported."""
    alternative = find_given_alternative(value)
    for base in type(value).__mro__:
        if base.__module__.startswith("torch."):
            for key in (f"{base.__name__}({alternative})", base.__name__):
                if constructor := TORCH_EQUIVALENTS.get(key) or _OTHER_EQUIVALENTS.get(key):
                    return constructor(value)
                if key in _QUADRATURE_EQUIVALENTS:
                    return TorchFamily(key, value)
    raise UnsupportedMeasureError(
        f"torch's {type(value).__name__} has no exact or error-controlled method. "
        "Use estimate_divergence, or draw a sample from each distribution and compare the samples."
    )
