"""Multiple dispatch: find the formula for a measure from the types of the distributions.

A distribution type registers a few primitives, and the measures are derived from them:

    entropy(p)                  kl(p, q)
    log_affinity(p, q, alpha)   ln ∫ p^α q^(1−α) for 0 ≤ α < inf, α ≠ 1; ln Q(p > 0) at α = 0
    max_log_ratio(p, q)         ln sup p/q

A formula registered under a measure's own name (`hellinger`, `cross_entropy`, ...) takes precedence over
the derivation. Formulas return nats, in the broadcast batch shape.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

from howfar.backends.compilation import is_compiling
from howfar.distributions.base import Distribution

ADDITIVE_PRIMITIVES = ("kl", "log_affinity", "max_log_ratio")
"""The primitives that are sums over independent variables."""
DENSITY_PRIMITIVES = (*ADDITIVE_PRIMITIVES, "js", "total_variation")
"""The primitives from which every density measure of a pair is derived."""
GEOMETRIC_PRIMITIVES = ("wasserstein", "ks", "energy")
"""The primitives that depend on the positions of the outcomes."""

Formula = TypeVar("Formula", bound=Callable[..., Any])
Candidates: TypeAlias = tuple[tuple[tuple[type, ...], Callable[..., Any]], ...]

_formulas: dict[tuple[str, tuple[type, ...]], list[Callable[..., Any]]] = {}
# torch.compile bypasses this cache, since it would recompile when an entry is added.
_candidate_cache: dict[tuple[str, tuple[type, ...]], Candidates] = {}


class UnsupportedMeasureError(TypeError):
    """The measure has no exact or error-controlled method for these distribution types."""


def register_formula(name: str, *types: type) -> Callable[[Formula], Formula]:
    """Return a decorator that registers a formula for `types` and their subclasses.

    The formula may return `NotImplemented` to defer to the next most specific one.
    """

    def register(function: Formula) -> Formula:
        _formulas.setdefault((name, types), []).append(function)
        _candidate_cache.clear()
        return function

    return register


def register_delegate(delegate: Callable[..., Any], names: Iterable[str], *types: type) -> None:
    """Register `delegate(name, *distributions, **options)` as the formula of each of `names`."""
    for name in names:
        register_formula(name, *types)(functools.partial(delegate, name))


def register_fallback(
    fallback: Callable[..., Any],
    distribution_type: type,
    names: tuple[str, ...] = (*DENSITY_PRIMITIVES, *GEOMETRIC_PRIMITIVES),
) -> None:
    """Register a delegate for every pair in which either distribution is a `distribution_type`."""
    register_delegate(fallback, names, distribution_type, Distribution)
    register_delegate(fallback, names, Distribution, distribution_type)


def find_candidates(name: str, *types: type) -> Candidates:
    """Return the applicable (signature, formula) pairs, by increasing total distance in the MROs."""
    ancestors = itertools.product(*(enumerate(each.__mro__) for each in types))
    nearest_first = sorted(ancestors, key=lambda pairs: sum(depth for depth, _ in pairs))
    signatures = [tuple(ancestor for _, ancestor in pairs) for pairs in nearest_first]
    return tuple((each, function) for each in signatures for function in _formulas.get((name, each), ()))


def dispatch_formula(name: str, *distributions: Any, **options: Any) -> Any:
    """Return the result of the most specific formula that applies, or `NotImplemented`."""
    types = tuple(map(type, distributions))
    if is_compiling():
        candidates = find_candidates(name, *types)
    elif (name, types) in _candidate_cache:
        candidates = _candidate_cache[name, types]
    else:
        candidates = _candidate_cache[name, types] = find_candidates(name, *types)
    for _, function in candidates:
        result = function(*distributions, **options)
        if result is not NotImplemented:
            return result
    return NotImplemented


def get_disjoint_value(name: str, alpha: float = 0.0, squared: bool = False) -> float:
    """Return the value of a density measure between distributions with disjoint supports."""
    if name == "log_affinity":
        return math.copysign(math.inf, alpha - 1)
    return {"js": math.log(2), "total_variation": 1.0, "hellinger": 1.0}.get(name, math.inf)
