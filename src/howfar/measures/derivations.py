"""Density measures in terms of the primitives, for types that have no direct formula.

Each function works in nats, and returns `NotImplemented` if a primitive that it needs is missing.
"""

import math

from howfar.backends.arrays import Array
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import dispatch_formula
from howfar.numerics.elementary import expm1, sqrt, where

# Above this a Rényi divergence equals its limit to rounding, and alpha times a logarithm may overflow.
_INFINITE_ALPHA_THRESHOLD = 1e200


def derive_cross_entropy(p: Distribution, q: Distribution) -> Array:
    """Return kl(p, q) + entropy(p)."""
    divergence = dispatch_formula("kl", p, q)
    entropy = NotImplemented if divergence is NotImplemented else dispatch_formula("entropy", p)
    if entropy is NotImplemented:
        return entropy
    # An infinite divergence gives inf even if the entropy of p is -inf.
    return divergence + where(divergence == math.inf, 0.0, entropy)


def derive_psi(p: Distribution, q: Distribution) -> Array:
    """Return kl(p, q) + kl(q, p)."""
    forward = dispatch_formula("kl", p, q)
    reverse = NotImplemented if forward is NotImplemented else dispatch_formula("kl", q, p)
    return reverse if reverse is NotImplemented else forward + reverse


def derive_bhattacharyya(p: Distribution, q: Distribution) -> Array:
    """Return the negated log affinity of order 1/2."""
    log_affinity = dispatch_formula("log_affinity", p, q, alpha=0.5)
    return log_affinity if log_affinity is NotImplemented else 0.0 - log_affinity


def derive_hellinger(p: Distribution, q: Distribution, squared: bool) -> Array:
    """Return 1 − exp(−bhattacharyya(p, q)), or its square root."""
    distance = dispatch_formula("bhattacharyya", p, q)
    distance = derive_bhattacharyya(p, q) if distance is NotImplemented else distance
    if distance is NotImplemented:
        return distance
    # The subtraction from 1 cancels when p is close to q, so use expm1.
    square = 0.0 - expm1(-distance)
    # The square root has no finite gradient at 0.
    return square if squared else where(square <= 0, 0.0, sqrt(where(square <= 0, 1.0, square)))


def derive_renyi(p: Distribution, q: Distribution, alpha: float) -> Array:
    """Return the log affinity divided by alpha − 1, or its limit at 1 or inf."""
    if alpha == 1:
        return dispatch_formula("kl", p, q)
    if alpha >= _INFINITE_ALPHA_THRESHOLD:
        return dispatch_formula("max_log_ratio", p, q)
    log_affinity = dispatch_formula("log_affinity", p, q, alpha=alpha)
    return log_affinity if log_affinity is NotImplemented else log_affinity / (alpha - 1) + 0.0
