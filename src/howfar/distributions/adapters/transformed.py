"""The distribution of a transformed variable, as torch's `TransformedDistribution` defines it."""

import math
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import DENSITY_PRIMITIVES, dispatch_formula, register_delegate
from howfar.distributions.families.base import (
    are_equal_constants,
    convert_to_host,
    select_broadcast,
    select_parameter,
)
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.product import IndependentProduct
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.distributions.quadrature.transforms import (
    apply_absolute_value,
    apply_exponential,
    apply_logarithm,
    apply_negation,
)

Step: TypeAlias = tuple[str, dict[str, Array]]
"""The name of an elementwise transform, and its parameters."""


def _apply_affine(density: DensitySpecification, loc: float, scale: float) -> DensitySpecification:
    if not 0 < abs(scale) < math.inf or not math.isfinite(loc):
        raise ValueError(
            f"A transform must have a finite loc and a finite, non-zero scale; got {loc} and {scale}."
        )
    return (density if scale > 0 else apply_negation(density)).apply_location_scale(loc, abs(scale))


def _apply_softplus(density: DensitySpecification) -> DensitySpecification:
    return apply_logarithm(_apply_affine(apply_exponential(density), 1.0, 1.0))


def _apply_sigmoid(density: DensitySpecification) -> DensitySpecification:
    return apply_exponential(apply_negation(_apply_softplus(apply_negation(density))))


STEP_FUNCTIONS: dict[str, Callable[..., DensitySpecification]] = {
    "AbsTransform": apply_absolute_value,
    "AffineTransform": _apply_affine,
    "ExpTransform": apply_exponential,
    "ExpTransform.inv": apply_logarithm,
    "PowerTransform": lambda density, exponent: apply_exponential(
        _apply_affine(apply_logarithm(density), 0.0, exponent)
    ),
    "SigmoidTransform": _apply_sigmoid,
    "SoftplusTransform": _apply_softplus,
    "TanhTransform": lambda density: _apply_affine(
        _apply_sigmoid(_apply_affine(density, 0.0, 2.0)), -1.0, 2.0
    ),
}


class TransformedVariable(Univariate):
    """A continuous univariate `base` after elementwise `steps`."""

    def __init__(self, base: Any, steps: list[Step], batch_shape: tuple[int, ...]) -> None:
        self.base, self.steps, self._batch_shape = base, steps, batch_shape

    @property
    def parameters(self) -> dict[str, Array]:
        own = {f"{i}.{name}": x for i, (_, values) in enumerate(self.steps) for name, x in values.items()}
        return own | {f"base.{name}": x for name, x in self.base.parameters.items()}

    def _replace_steps(self, convert: Callable[[str, Array], Array]) -> list[Step]:
        return [
            (kind, {name: convert(f"{i}.{name}", x) for name, x in values.items()})
            for i, (kind, values) in enumerate(self.steps)
        ]

    def replace_parameters(self, parameters: dict[str, Array], batch_shape: tuple[int, ...]) -> Self:
        base_parameters = {name: parameters[f"base.{name}"] for name in self.base.parameters}
        base = self.base.replace_parameters(base_parameters, self.base.batch_shape)
        return type(self)(base, self._replace_steps(lambda name, _: parameters[name]), batch_shape)

    def select(self, index: tuple[Any, ...]) -> Self:
        steps = self._replace_steps(lambda _, x: select_parameter(x, self.batch_shape, index))
        return type(self)(
            select_broadcast(self.base, self.batch_shape, index),
            steps,
            np.shape(np.broadcast_to(0, self.batch_shape)[index]),
        )

    def copy_to_host(self) -> Self:
        return type(self)(
            self.base.copy_to_host(), self._replace_steps(lambda _, x: convert_to_host(x)), self.batch_shape
        )

    def find_parameter_owner(self, name: str, index: tuple[int, ...]) -> tuple[Any, str]:
        return self.base.find_parameter_owner(name[5:], index) if name.startswith("base.") else (self, name)

    def specify_density(self) -> DensitySpecification:
        density = self.base.specify_density()
        for kind, values in self.steps:
            density = STEP_FUNCTIONS[kind](density, **values)
        return density

    def __repr__(self) -> str:
        return f"TransformedDistribution({self.base!r}, [{', '.join(kind for kind, _ in self.steps)}])"


class TransformedVector(Distribution):
    """A `base` after torch's bijective `transforms`, of which only equality is known."""

    def __init__(self, base: Distribution, transforms: list[Any]) -> None:
        self.base, self.transforms = base, transforms

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.base.batch_shape

    def select(self, index: tuple[Any, ...]) -> Self:
        return type(self)(self.base.select(index), self.transforms)


def contains_transformed_vector(distribution: Any) -> bool:
    """Return whether only torch's own methods can give the density of `distribution`."""
    parts = (
        [distribution.factors]
        if isinstance(distribution, IndependentProduct)
        else getattr(distribution, "parts", ())
    )
    return isinstance(distribution, TransformedVector) or any(map(contains_transformed_vector, parts))


def _has_same_steps(p: TransformedVariable, q: TransformedVariable) -> bool:
    return len(p.steps) == len(q.steps) and all(
        kind == other_kind != "AbsTransform"
        and all(
            x is other_values[name] or are_equal_constants(x, other_values[name])
            for name, x in values.items()
        )
        for (kind, values), (other_kind, other_values) in zip(p.steps, q.steps, strict=True)
    )


def _compare_bases(name: str, p: Any, q: Any, **options: Any) -> Array:
    """Return the divergence of the bases, which a bijection that is applied to both preserves."""
    is_shared = _has_same_steps(p, q) if isinstance(p, TransformedVariable) else p.transforms == q.transforms
    has_base_shapes = (p.batch_shape, q.batch_shape) == (p.base.batch_shape, q.base.batch_shape)
    return (
        dispatch_formula(name, p.base, q.base, **options) if is_shared and has_base_shapes else NotImplemented
    )


register_delegate(_compare_bases, (*DENSITY_PRIMITIVES, "ks"), TransformedVariable, TransformedVariable)
register_delegate(_compare_bases, DENSITY_PRIMITIVES, TransformedVector, TransformedVector)
