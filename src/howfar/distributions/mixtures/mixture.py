"""The mixture distribution."""

import copy
import itertools
import math
from typing import Any, Self

import numpy as np

from howfar.backends.arrays import Array, has_any_tensor, validate_elements
from howfar.backends.deferred_checks import call_holding_checks, read_checks
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.dispatch import register_delegate, register_fallback, register_formula
from howfar.distributions.families.base import (
    NON_NEGATIVE,
    broadcast_batch_shapes,
    convert_to_host,
    find_own_index,
    format_parameter,
    get_shape,
    select_broadcast,
)
from howfar.distributions.families.normal import Normal
from howfar.distributions.families.univariate import compute_by_quadrature
from howfar.distributions.gaussian.belief import Belief
from howfar.distributions.gaussian.multivariate_normal import MultivariateNormal
from howfar.distributions.mixtures.density import (
    find_clusters,
    specify_mixture_density,
    specify_normal_mixture,
)
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.distributions.samples import Samples
from howfar.numerics.elementary import sqrt
from howfar.numerics.power_means import compute_power_mean


class FiniteMixture(Distribution):
    """A weighted list of distributions, or the last axis of one batch. `howfar.Mixture` documents it."""

    def __init__(self, components: Any, weights: Array = None) -> None:
        self.is_stacked = not isinstance(components, list | tuple)
        if self.is_stacked:
            self.parts = (_convert_component(components, "components"),)
            shape = self.parts[0].batch_shape
            if not shape:
                raise ValueError("components must be a list or a batch; got a single distribution.")
            shapes, count = {"the batch of components": shape[:-1]}, shape[-1]
        else:
            self.parts = tuple(_convert_component(x, f"components[{i}]") for i, x in enumerate(components))
            shapes = {f"components[{i}]": part.batch_shape for i, part in enumerate(self.parts)}
            count = len(self.parts)
        if not count:
            raise ValueError("components must not be empty.")
        if len({part.discrete if part.is_univariate else None for part in self.parts}) > 1:
            raise ValueError(
                "components must be all discrete, all continuous or all multivariate, so that the mixture "
                "has a density. For excess zeros in counts, use the component Poisson(0)."
            )
        self.weights = _normalize_weights(np.ones(count) if weights is None else weights, count)
        self._batch_shape = broadcast_batch_shapes(
            shapes | {"the batch of weights": tuple(self.weights.shape[:-1])}
        )

    @property
    def components(self) -> Any:
        """The list or the batch of components."""
        return self.parts[0] if self.is_stacked else list(self.parts)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._batch_shape

    @property
    def size(self) -> int:
        """The number of components."""
        return self.weights.shape[-1]

    @property
    def is_univariate(self) -> bool:  # type: ignore[override]
        return self.parts[0].is_univariate

    @property
    def discrete(self) -> bool:
        return self.parts[0].discrete

    def get_component(self, index: Any) -> Any:
        """Return one component of a single mixture."""
        return self.parts[0].select((index,)) if self.is_stacked else self.parts[index]

    def select(self, index: tuple[Any, ...]) -> Self:
        selected, shape = copy.copy(self), self.batch_shape
        selected.parts = tuple(
            select_broadcast(part, shape, index, int(self.is_stacked)) for part in self.parts
        )
        selected.weights = self.weights[find_own_index(tuple(self.weights.shape[:-1]), shape, index)]
        selected._batch_shape = np.shape(np.broadcast_to(0, shape)[index])
        return selected

    @property
    def parameters(self) -> dict[str, Array]:
        """For univariate components, the weights and their parameters, with names such as "0.mean"."""
        named = {f"{i}.{name}": x for i, part in enumerate(self.parts) for name, x in part.parameters.items()}
        return {"weights": self.weights, **named}

    def replace_parameters(self, parameters: dict[str, Array], batch_shape: tuple[int, ...]) -> Self:
        """Return a copy with other `parameters` of the same shapes, which are not validated."""
        other = copy.copy(self)
        other.weights = parameters["weights"]
        other.parts = tuple(
            part.replace_parameters(
                {name: parameters[f"{i}.{name}"] for name in part.parameters}, part.batch_shape
            )
            for i, part in enumerate(self.parts)
        )
        return other

    def find_parameter_owner(self, name: str, index: tuple[int, ...]) -> tuple[Any, str]:
        """Return the single distribution to which an entry of a parameter belongs, and its name there."""
        if name == "weights":
            return self, name
        part_index, _, name = name.partition(".")
        if not self.is_stacked:
            return self.parts[int(part_index)].find_parameter_owner(name, index)
        return self.get_component(index[0] if index else 0).find_parameter_owner(name, index[1:])

    def copy_to_host(self) -> Self:
        """Return the same univariate mixture with NumPy arrays instead of tensors."""
        if not self.is_univariate:
            raise TypeError("The mixture must be univariate, but its components are multivariate.")
        other = copy.copy(self)
        other.weights, other.parts = (
            convert_to_host(self.weights),
            tuple(part.copy_to_host() for part in self.parts),
        )
        return other

    def specify_density(self) -> DensitySpecification:
        """Return the density of a single univariate mixture without tensors."""
        indices, batch = np.flatnonzero(self.weights), self.parts[0]
        weights = self.weights[indices] / self.weights.sum()
        if self.is_stacked and type(batch) is Normal:
            means, sds = (np.broadcast_to(x, self.size)[indices] for x in (batch.mean, batch.sd))
            return specify_normal_mixture(means, sds, weights)
        return specify_mixture_density([self.get_component(i).specify_density() for i in indices], weights)

    def __repr__(self) -> str:
        return f"Mixture({self.components!r}, weights={format_parameter(self.weights)})"


def _convert_component(component: Any, name: str) -> Any:
    if not isinstance(component, Distribution) or isinstance(component, Samples | Categorical):
        raise TypeError(
            f"{name} must be a parametric distribution; got {type(component).__name__}. "
            "To mix probability vectors or samples, combine their weights."
        )
    if isinstance(component, Belief):
        raise TypeError(
            f"{name} is a Belief, but a mixture has no named variables. "
            "Pass MultivariateNormal(belief.mean, belief.cov)."
        )
    if isinstance(component, MultivariateNormal) and component.dimension == 1:
        return Normal(component.mean[..., 0], sqrt(component.cov[..., 0, 0]))
    return component


def _normalize_weights(weights: Array, count: int) -> Array:
    weights = call_holding_checks(NON_NEGATIVE.validate_parameter, weights, "weights")
    if get_shape(weights)[-1:] != (count,):
        raise ValueError(
            f"weights must have one entry for each of the {count} components; got shape {get_shape(weights)}."
        )
    total = weights.sum(-1)
    total = validate_elements(total > 0, total, "the sum of weights", "it must be positive.")
    read_checks()
    return weights / total[..., None]


register_delegate(compute_by_quadrature, ["entropy"], FiniteMixture)
register_fallback(compute_by_quadrature, FiniteMixture)


@register_formula("wasserstein", FiniteMixture, FiniteMixture)
def _compute_wasserstein_by_cluster(p: FiniteMixture, q: FiniteMixture, order: float) -> Array:
    """Transport each cluster of components by itself, if both mixtures split into clusters of equal weight.

    Otherwise the rounding error of the cumulative weights would be transported across the gap.
    """
    if order == math.inf or not all(
        each.is_univariate
        and not (each.batch_shape or has_any_tensor(*each.parameters.values()))
        and each.size <= 200
        for each in (p, q)
    ):
        return NotImplemented
    p_clusters, q_clusters = (
        find_clusters([each.get_component(i).specify_density() for i in range(each.size)], each.weights)
        for each in (p, q)
    )
    p_levels, q_levels = (
        np.cumsum([each.weights[indices].sum() for indices in clusters]) / each.weights.sum()
        for each, clusters in ((p, p_clusters), (q, q_clusters))
    )
    tolerance = 1e-15 * np.minimum(p_levels, 1 - p_levels + 0.1)
    matches = np.argwhere(abs(p_levels[:-1, None] - q_levels[:-1]) <= tolerance[:-1, None]) + 1
    if not len(matches) or (np.diff(matches, axis=0) <= 0).any():
        return NotImplemented
    distances, masses = [], []
    for (p_start, q_start), (p_stop, q_stop) in itertools.pairwise([(0, 0), *matches.tolist(), (None, None)]):
        groups = (
            (p, np.concatenate(p_clusters[p_start:p_stop])),
            (q, np.concatenate(q_clusters[q_start:q_stop])),
        )
        pair = [
            FiniteMixture([each.get_component(i) for i in indices], each.weights[indices])
            for each, indices in groups
        ]
        distances.append(compute_by_quadrature("wasserstein", *pair, order=order))
        masses.append(p.weights[groups[0][1]].sum() / p.weights.sum())
    return (
        math.inf
        if math.inf in distances
        else float(compute_power_mean(np.array(distances), np.array(masses), order))
    )
