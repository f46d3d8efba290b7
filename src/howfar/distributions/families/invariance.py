"""Divergences are invariant under a bijection of the outcomes, so a family can use another's formulas."""

from collections.abc import Callable
from typing import Any

from howfar.backends.arrays import Array
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import ADDITIVE_PRIMITIVES, dispatch_formula, register_delegate


def register_invariant_divergences(
    family: type, convert_pair: Callable[[Any, Any], tuple[Distribution, Distribution]], *other_names: str
) -> None:
    """Register the additive primitives, and `other_names`, as those of `convert_pair(p, q)`."""

    def compute_divergence(name: str, p: Any, q: Any, **options: Any) -> Array:
        return dispatch_formula(name, *convert_pair(p, q), **options)

    register_delegate(compute_divergence, (*ADDITIVE_PRIMITIVES, *other_names), family, family)
