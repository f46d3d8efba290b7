"""Identities for the log affinity ln ∫ p^α q^(1−α) that several families use."""

from collections.abc import Callable
from typing import Any

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import ignore_float_errors


def order_by_weight(p: Any, q: Any, alpha: float) -> tuple[Any, Any, float]:
    """Return (p, q, w) for the affinity written as ∫ p^(1−w) q^w with w ≤ ½, which keeps a small w exact."""
    return (p, q, 1.0 - alpha) if alpha >= 0.5 else (q, p, alpha)


def register_exponential_family(
    family: type, compute_blend_kl: Callable[[Any, Any, float, float], Array]
) -> None:
    """Register KL and the log affinity of an exponential family.

    A blend of weight w has the natural parameters w θ_p + (1 − w) θ_q. `compute_blend_kl(p, q, start, end)`
    is the KL from the blend of weight `start` to that of weight `end`, or inf if the latter is improper.
    The log affinity is a sum of two such terms of equal sign, so it has no cancellation.
    """

    @register_formula("kl", family, family)
    def compute_kl(p: Any, q: Any) -> Array:
        return compute_blend_kl(p, q, 1.0, 0.0)

    @register_formula("log_affinity", family, family)
    def compute_log_affinity(p: Any, q: Any, alpha: float) -> Array:
        if alpha > 1:
            kl = compute_kl(p, q)
            with ignore_float_errors(kl):
                return compute_blend_kl(p, q, 1.0, alpha) + (alpha - 1) * kl
        q_term = (alpha - 1) * compute_blend_kl(p, q, alpha, 0.0)
        return q_term - alpha * compute_blend_kl(p, q, alpha, 1.0) if alpha else q_term
