"""The Wishart distribution.

In the basis that diagonalizes both scale matrices, each divergence is a sum of d terms of the gamma family.
Throughout, a and b are half the degrees of freedom of p and q, and term j has the shapes a − j/2 and b − j/2.
"""

import copy
import math
import re
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np

from howfar.backends.arrays import (
    Array,
    cast_like,
    convert_to_real_array,
    convert_to_tensors,
    get_namespace,
    is_tensor,
    validate_elements,
)
from howfar.backends.deferred_checks import read_checks
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.affinities import register_exponential_family
from howfar.distributions.families.base import (
    Domain,
    broadcast_batch_shapes,
    cast_to_widest_float,
    format_parameter,
    get_shape,
    ignore_float_errors,
    promote_arrays,
    select_parameter,
)
from howfar.distributions.families.gamma import compute_gamma_blend_kl
from howfar.distributions.gaussian.multivariate_normal import MultivariateNormal
from howfar.distributions.gaussian.triangular import compute_log_determinant, mask_matrices, solve_triangular
from howfar.numerics.elementary import LN2, log1p, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.log_gamma import compute_digamma, compute_gamma_entropy, compute_stirling_and_derivative
from howfar.numerics.ratios import compute_fused_multiply_add, compute_ratio_remainder, interpolate_linearly
from howfar.numerics.remainders import compute_kl_term


def _adapt_torch_wishart(d: Any, parameter: str) -> "Wishart":
    """Reuse the conversion of torch's normal, which has the same three parametrizations."""
    matrix = getattr(d, parameter)
    centered = SimpleNamespace(loc=0.0 * matrix[..., 0], **{parameter: matrix})
    equivalents = MultivariateNormal.torch_equivalents
    normal = equivalents.get(f"MultivariateNormal({parameter})", equivalents["MultivariateNormal"])(centered)
    return Wishart(d.df, normal)


class Wishart(Distribution):
    """The distribution of the sum of `df` outer products of centered normal vectors with covariance `scale`.

    Parameters
    ----------
    df : float, array_like or tensor
        The degrees of freedom, above d − 1 and at most 1e100. It need not be an integer.
    scale : array_like or tensor, shape (..., d, d)
        A symmetric positive definite matrix. Leading axes are a batch, which broadcasts with `df`.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.hellinger(howfar.Wishart(4, [[1]]), howfar.Wishart(4, [[4]])), 12)
    0.6
    """

    scipy_equivalents: ClassVar = {"wishart_frozen": lambda df, scale: Wishart(df, scale)}
    torch_equivalents: ClassVar = {
        "Wishart": partial(_adapt_torch_wishart, parameter="covariance_matrix"),
        "Wishart(scale_tril)": partial(_adapt_torch_wishart, parameter="scale_tril"),
        "Wishart(precision_matrix)": partial(_adapt_torch_wishart, parameter="precision_matrix"),
    }

    def __init__(self, df: Array, scale: Array) -> None:
        self.normal = scale if isinstance(scale, MultivariateNormal) else _create_centered_normal(scale)
        if self.normal.moments.cov.supports is not None:
            raise ValueError("scale must be positive definite, but it is singular.")
        low = self.normal.dimension - 1
        df = Domain(
            1e-100, 1e100, f"above {low}, one less than the size of scale, and at most 1e100"
        ).validate_parameter(df, "df")
        checked = validate_elements(
            df > low, df, "df", f"it must be above {low}, one less than the size of scale."
        )
        read_checks()
        self.df = checked if is_tensor(df) else df
        self._batch_shape = broadcast_batch_shapes(
            {"df": get_shape(df), "the batch of scale": self.normal.batch_shape}
        )

    @property
    def scale(self) -> Array:
        """The scale matrix, with shape (..., d, d)."""
        return self.normal.cov

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._batch_shape

    def select(self, index: tuple[Any, ...]) -> Self:
        selected = copy.copy(self)
        selected.df = select_parameter(self.df, self.batch_shape, index)
        selected.normal = self.normal.replace_moments(
            self.normal.moments.select_batch(self.batch_shape, index)
        )
        selected._batch_shape = get_shape(selected.df)
        return selected

    def __repr__(self) -> str:
        return f"Wishart(df={format_parameter(self.df)}, scale={format_parameter(self.scale)})"


def _create_centered_normal(scale: Array) -> MultivariateNormal:
    scale = convert_to_real_array(scale, "scale")
    if scale.ndim < 2 or not 0 < scale.shape[-1] == scale.shape[-2]:
        raise ValueError(f"scale must be a square matrix or a batch of them; got shape {tuple(scale.shape)}.")
    try:
        return MultivariateNormal(np.zeros(scale.shape[-1]), scale)
    except ValueError as error:
        raise ValueError(re.sub(r"\bcov\b", "scale", str(error))) from None


def _convert_parameters(*wisharts: Wishart) -> tuple[Array, ...]:
    """Return the offsets j/2, then df/2 (..., 1), the scale and its factor of each, in the widest dtype."""
    sizes = [each.normal.dimension for each in wisharts]
    if sizes[0] != sizes[-1]:
        raise ValueError(f"p and q must have scale matrices of equal size; got {sizes[0]} and {sizes[1]}.")
    values = [x for each in wisharts for x in (each.df, *each.normal.moments.cov[:2])]
    offsets, *values = promote_arrays(
        0.5 * np.arange(sizes[0]),
        *(cast_to_widest_float(x) if is_tensor(x) else np.asarray(x) for x in values),
    )
    return offsets, *(x if i % 3 else 0.5 * x[..., None] for i, x in enumerate(values))


def _cast_result(value: Array, *wisharts: Wishart) -> Array:
    if not is_tensor(value):
        return value
    return cast_like(
        value, convert_to_tensors(*(x for each in wisharts for x in (each.df, each.scale) if is_tensor(x)))[0]
    )


def _compute_mean_ratios(
    a: Array, p_scale: Array, p_root: Array, b: Array, q_scale: Array, q_root: Array
) -> tuple[Array, Array]:
    """Return the eigenvalues m of (b q_scale)⁻¹ (a p_scale), and m − 1, each without cancellation."""
    xp, a_factor, b_factor = get_namespace(p_scale), a[..., None], b[..., None]
    product = q_scale * b_factor
    difference = compute_fused_multiply_add(p_scale, a_factor, -product) - compute_fused_multiply_add(
        q_scale, b_factor, -product
    )
    difference, p_root, q_root = xp.broadcast_arrays(difference / b_factor, p_root, q_root)

    def solve_stack(right_hand_sides: Array) -> Array:
        shape = (-1, *q_root.shape[-2:])
        return solve_triangular(q_root.reshape(shape), right_hand_sides.reshape(shape)).reshape(q_root.shape)

    change = solve_stack(solve_stack(difference).mT)
    is_near = (change * change).sum((-2, -1)) < 0.25
    excess = xp.linalg.eigvalsh(mask_matrices(is_near, change, 0.0))
    ratios = (a / b) * xp.linalg.svdvals(solve_stack(p_root)) ** 2
    is_near = xp.asarray(is_near)[..., None]
    return where(is_near, 1 + excess, ratios), where(is_near, excess, ratios - 1)


@Elementwise
def _compute_ratio_remainder(x: Array, y: Array, increase: Array) -> Array:
    return compute_ratio_remainder(x, y, increase)


def _compute_blend_kl(p: Wishart, q: Wishart, start: float, end: float) -> Array:
    offsets, a, p_scale, p_root, b, q_scale, q_root = _convert_parameters(p, q)
    with ignore_float_errors(a):
        ratios, excess = _compute_mean_ratios(a, p_scale, p_root, b, q_scale, q_root)
        x, y = interpolate_linearly(a, b, start), interpolate_linearly(a, b, end)
        x_rate, y_rate = (interpolate_linearly(a + 0 * ratios, b * ratios, w) for w in (start, end))
        is_proper = (y > offsets) & (y_rate > 0)
        y, y_rate = where(is_proper, y, x), where(is_proper, y_rate, x_rate)
        mean_change = where(is_proper, (start - end) * (a / x_rate) * (b / y) * excess, 0.0)
        mean_terms = y * _compute_ratio_remainder(1.0, (x / y) * (y_rate / x_rate), mean_change)
        shape_terms = compute_gamma_blend_kl(a - offsets, b - offsets, a, b, options=(start, end))
        shape_terms = shape_terms + offsets * _compute_ratio_remainder(
            x, y, where(is_proper, (end - start) * (a - b), 0.0)
        )
        return _cast_result(where(is_proper, mean_terms + shape_terms, math.inf).sum(-1), p, q)


register_exponential_family(Wishart, _compute_blend_kl)


@register_formula("max_log_ratio", Wishart, Wishart)
def _compute_max_log_ratio(p: Wishart, q: Wishart) -> Array:
    """Add to the KL the excess of the log ratio at its maximum over its mean under p."""
    offsets, a, p_scale, p_root, b, q_scale, q_root = _convert_parameters(p, q)
    with ignore_float_errors(a):
        excess = b * _compute_mean_ratios(a, p_scale, p_root, b, q_scale, q_root)[1]
        power = a - b + 0 * excess
        # Within rounding of 0, the difference of the inverse scales is singular.
        is_bounded = where(
            power > 0,
            power - excess > 1e-15 * a,
            (power == 0) & (excess <= 1e-15 * abs(excess).sum(-1)[..., None]),
        )
        power, excess = where(is_bounded, power, 0.0), where(is_bounded, excess, 0.0)
        log_gap = -log1p(-offsets / a) - compute_stirling_and_derivative(a - offsets)[1]
        terms = compute_kl_term(power, abs(power - excess), excess) + power * log_gap
        return _compute_blend_kl(p, q, 1.0, 0.0) + _cast_result(
            where(is_bounded, terms, math.inf).sum(-1), p, q
        )


@register_formula("entropy", Wishart)
def _compute_entropy(p: Wishart) -> Array:
    offsets, a, _, root = _convert_parameters(p)
    d, shapes = root.shape[-1], a - offsets
    terms = compute_gamma_entropy(shapes, options=(0.0,)) + (0.5 * (d - 1) - offsets) * compute_digamma(
        shapes
    )
    constant = 0.25 * d * (d - 1) * (1 + math.log(math.pi))
    return _cast_result(
        terms.sum(-1) + constant + 0.5 * (d + 1) * (compute_log_determinant(root) + d * LN2), p
    )
