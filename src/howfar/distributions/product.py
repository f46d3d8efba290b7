"""The product of independent variables, as torch's `Independent` defines it."""

from typing import Any, Self

from howfar.backends.arrays import Array, get_namespace
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import (
    ADDITIVE_PRIMITIVES,
    dispatch_formula,
    register_delegate,
    register_formula,
)


class IndependentProduct(Distribution):
    """Independent variables, which lie on the last `axis_count` batch axes of `factors`."""

    def __init__(self, factors: Distribution, axis_count: int) -> None:
        self.factors, self.axis_count = factors, axis_count

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.factors.batch_shape[: len(self.factors.batch_shape) - self.axis_count]

    def select(self, index: tuple[Any, ...]) -> Self:
        return type(self)(self.factors.select((*index, ...)), self.axis_count)


def _sum_over_factors(name: str, *products: IndependentProduct, **options: Any) -> Array:
    shapes = [product.factors.batch_shape[len(product.batch_shape) :] for product in products]
    if shapes[0] != shapes[-1]:
        raise ValueError(f"p and q must have the same event shape; got {shapes[0]} and {shapes[1]}.")
    terms = dispatch_formula(name, *(product.factors for product in products), **options)
    return terms if terms is NotImplemented or not shapes[0] else terms.sum(tuple(range(-len(shapes[0]), 0)))


register_delegate(_sum_over_factors, ["entropy"], IndependentProduct)
register_delegate(
    _sum_over_factors, (*ADDITIVE_PRIMITIVES, "cross_entropy"), IndependentProduct, IndependentProduct
)


@register_formula("wasserstein", IndependentProduct, IndependentProduct)
def _compute_wasserstein(p: IndependentProduct, q: IndependentProduct, order: float) -> Array:
    if order != 2 or p.axis_count != q.axis_count or not p.axis_count:
        return NotImplemented
    distances = dispatch_formula("wasserstein", p.factors, q.factors, order=order)
    if distances is NotImplemented:
        return distances
    return get_namespace(distances).linalg.vector_norm(distances, axis=tuple(range(-p.axis_count, 0)))
