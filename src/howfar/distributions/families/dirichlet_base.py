"""The closed forms that the Dirichlet and beta distributions share.

Throughout, `a` and `b` are the concentrations of p and q, with the outcomes on the last axis.
"""

import math
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from howfar.backends.arrays import Array, detach, get_namespace, has_any_tensor
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.affinities import register_exponential_family
from howfar.distributions.families.base import POSITIVE, Family, promote_arrays
from howfar.distributions.families.dirichlet_rows import compute_blend_kl, compute_blend_kl_gradients
from howfar.distributions.families.kernels import dirichlet as kernels
from howfar.distributions.families.kernels.gamma_terms import (
    compute_bregman_of_totals,
    compute_deviance,
    compute_gamma_kl,
    compute_proportion_shift,
)
from howfar.numerics.compensated import add_with_error
from howfar.numerics.elementary import log, where
from howfar.numerics.elementwise import Elementwise, evaluate_on_tensors
from howfar.numerics.log_gamma import (
    compute_derivative_increment,
    compute_gamma_entropy,
    compute_stirling_and_derivative,
    compute_stirling_remainder,
)


class DirichletBase(Family):
    """A batch of concentration vectors `alpha`, with shape (..., k)."""

    domains: ClassVar = {"alpha": POSITIVE}
    alpha: Array

    @classmethod
    def from_validated(cls, alpha: Array) -> Self:
        """Create the distribution without validating `alpha`."""
        self = cls.__new__(cls)
        self.alpha, self._batch_shape = alpha, tuple(alpha.shape[:-1])
        return self

    def select(self, index: tuple[Any, ...]) -> Self:
        return self.from_validated(self.alpha[(*index, ...)])


def _get_concentrations(p: DirichletBase, q: DirichletBase) -> tuple[Array, ...]:
    a, b = p.alpha, q.alpha
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(
            f"p and q must have the same number of outcomes; got {a.shape[-1]} and {b.shape[-1]}."
        )
    return (a, b) if type(a) is type(b) is np.ndarray else promote_arrays(a, b)


def _sum_compensated(alpha: Array) -> tuple[Array, Array]:
    """Return the sum over the outcomes and its rounding error, each with shape (..., 1)."""

    def sum_outcomes(values: Array) -> Array:
        return values.sum(-1)[..., None]

    # A dominant entry is added last, so that the sum of the others can be recovered from the two parts.
    others = where(alpha > 0.75 * sum_outcomes(alpha), 0.0, alpha)
    splitter = 4 * detach(sum_outcomes(others))
    high_parts = (others + splitter) - splitter
    subtotal, subtotal_error = add_with_error(sum_outcomes(high_parts), sum_outcomes(others - high_parts))
    total, error = add_with_error(sum_outcomes(alpha - others), subtotal)
    return total, error + subtotal_error


def _compute_kl_by_formula(start: float, end: float, a: Array, b: Array) -> Array:
    (a_total, a_error), (b_total, b_error) = _sum_compensated(a), _sum_compensated(b)
    terms = compute_gamma_kl(a, b, a_total, b_total, a_error, b_error, start, end)
    difference = (b_total - a_total) + (b_error - a_error)
    kl = terms.sum(-1) - compute_bregman_of_totals(a_total, b_total, difference, start, end)[..., 0]
    kl = where(kl == kl, kl, math.inf)  # Both parts have overflowed.
    # `where` in the terms may have masked the NaN that marks an invalid traced value.
    return where(get_namespace(a).isnan(a_total + b_total)[..., 0], math.nan, kl)


def _compute_blend_kl(p: DirichletBase, q: DirichletBase, start: float, end: float) -> Array:
    a, b = _get_concentrations(p, q)
    if has_any_tensor(a):
        functions = _compute_kl_by_formula, compute_blend_kl, compute_blend_kl_gradients
        by_formula, by_kernel, backward = (partial(function, start, end) for function in functions)
        return evaluate_on_tensors(by_formula, by_kernel, a, b, backward=backward)
    return compute_blend_kl(start, end, a, b)


register_exponential_family(DirichletBase, _compute_blend_kl)


@register_formula("entropy", DirichletBase)
def _compute_entropy(p: DirichletBase) -> Array:
    total_term = compute_gamma_entropy(p.alpha.sum(-1), options=(p.alpha.shape[-1] - 1.0,))
    return compute_gamma_entropy(p.alpha, options=(0.0,)).sum(-1) - total_term


@Elementwise
def _compute_cross_entropy_terms(
    a: Array, b: Array, a_total: Array, b_total: Array, a_error: Array, b_error: Array
) -> Array:
    shift = compute_proportion_shift(a, b, a_total, b_total, a_error, b_error)
    mean_term = compute_deviance(b, a, a_total, b_total, shift)
    dispersion_term = (b - 1.0) * compute_derivative_increment(a, (a_total - a) + a_error)
    return mean_term + dispersion_term + (log(a) - log(a_total)) + compute_stirling_and_derivative(b)[0]


@register_formula("cross_entropy", DirichletBase, DirichletBase)
def _compute_cross_entropy(p: DirichletBase, q: DirichletBase) -> Array:
    a, b = _get_concentrations(p, q)
    (a_total, a_error), (b_total, b_error) = _sum_compensated(a), _sum_compensated(b)
    terms = _compute_cross_entropy_terms(a, b, a_total, b_total, a_error, b_error)
    return terms.sum(-1) - compute_stirling_remainder(b_total[..., 0])


@Elementwise
def _compute_max_log_ratio_minus_kl(
    a: Array, b: Array, a_total: Array, b_total: Array, a_error: Array, b_error: Array, total_excess: Array
) -> Array:
    is_bounded = (a >= b) & (total_excess >= 0)
    has_excess = is_bounded & (a > b)
    excess = where(has_excess, a - b, 0.0)
    shift = where(is_bounded, compute_proportion_shift(a, b, a_total, b_total, a_error, b_error), 0.0)
    deviance = compute_deviance(
        where(has_excess, excess, a), a, a_total, where(has_excess, total_excess, a_total), -shift
    )
    deviance = where(has_excess, deviance, shift)
    value = deviance + excess * compute_derivative_increment(a, (a_total - a) + a_error)
    return where(is_bounded, value, math.inf)


@register_formula("max_log_ratio", DirichletBase, DirichletBase)
def _compute_max_log_ratio(p: DirichletBase, q: DirichletBase) -> Array:
    a, b = _get_concentrations(p, q)
    (a_total, a_error), (b_total, b_error) = _sum_compensated(a), _sum_compensated(b)
    total_excess = (a - b).sum(-1)[..., None]
    terms = _compute_max_log_ratio_minus_kl(a, b, a_total, b_total, a_error, b_error, total_excess)
    return _compute_blend_kl(p, q, 1.0, 0.0) + terms.sum(-1)


def _append_totals(alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows with their totals appended, ½ ln B of each, and a bound on its rounding error."""
    rows = np.column_stack([alpha, alpha.sum(axis=1)])
    log_gammas = kernels.compute_log_gammas(rows)
    magnitudes = ((rows + 3) * np.log(rows + 3) + abs(np.log(rows))).sum(axis=1)
    errors = np.where(rows[:, -1] < 1e100, 2e-16 * math.sqrt(rows.shape[1]) * magnitudes, np.inf)
    return rows, 0.5 * (log_gammas[:, :-1].sum(axis=1) - log_gammas[:, -1]), errors


@register_formula("all_pairs", DirichletBase, DirichletBase)
@np.errstate(all="ignore")
def _create_all_pairs_block(
    p: DirichletBase, q: DirichletBase, measure: str, squared: bool = False, **options: Any
) -> Any:
    """Evaluate ½ ln B(a) + ½ ln B(b) − ln B((a + b)/2) directly, with NaN where it cancels too much."""
    a, b = _get_concentrations(p, q)
    if measure not in ("bhattacharyya", "hellinger") or has_any_tensor(a):
        return NotImplemented
    (a, a_half, a_errors), (b, b_half, b_errors) = _append_totals(a), _append_totals(b)

    def compute_block(rows: slice, columns: slice) -> np.ndarray:
        out = np.empty((len(a[rows]), len(b[columns])))
        kernels.compute_bhattacharyya_block(
            *(a[rows], a_half[rows], a_errors[rows]),
            *(b[columns].T.copy(), b_half[columns], b_errors[columns], out),
        )
        if measure == "bhattacharyya":
            return out
        return -np.expm1(-out) if squared else np.sqrt(-np.expm1(-out))

    return compute_block
