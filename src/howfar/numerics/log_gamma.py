"""ln Γ without its leading terms: s(x) = ln Γ(x) − x ln x + x, which is asymptotic to −½ ln x.

The x ln x terms of a divergence between gamma or Dirichlet distributions sum to `compute_kl_term`, which
leaves s. Each function applies the recurrence up to X = x + 3, where ln Γ(X) is Stirling's formula plus
Q(1/X²)/X for a polynomial Q. They are branch-free, and work in kernels and on tensors.
"""

from howfar.backends.arrays import Array
from howfar.numerics.elementary import log, log1p, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.polynomials import compute_divided_differences, evaluate_polynomial
from howfar.numerics.ratios import compute_fast_kl_term, compute_positive_log_ratio, compute_ratio_remainder
from howfar.runtime.jit import jitable

HALF_LOG_TAU = 0.9189385332046727
HALF_LOG_TAU_ERROR = 7.223936088184323e-17
"""The exact constant minus `HALF_LOG_TAU`."""

# Highest power first. Its second derivative in X interpolates the true one at Chebyshev nodes.
_Q = (
    -0.6791582694807224,
    0.6485727950941498,
    -0.29950906392542975,
    0.0932011461387609,
    -0.023879485518817557,
    0.006122568971454623,
    -0.001906783726589797,
    0.0008414686279732882,
    -0.0005952331631254725,
    0.0007936507408280856,
    -0.002777777777475929,
    0.08333333333333263,
)


@jitable
def compute_digamma_remainder(x: Array) -> Array:
    """Return ψ(x) − ln(x + 3)."""
    u = 1.0 / (x + 3.0)
    z = u * u
    value, derivative, _ = compute_divided_differences(_Q, z, z)
    return -(1.0 / x + 1.0 / (x + 1.0) + 1.0 / (x + 2.0)) - 0.5 * u - z * (value + 2.0 * z * derivative)


@jitable
def compute_trigamma(x: Array) -> Array:
    """Return ψ′(x)."""
    u, first, second, third = 1.0 / (x + 3.0), 1.0 / x, 1.0 / (x + 1.0), 1.0 / (x + 2.0)
    z = u * u
    value, derivative, half_curvature = compute_divided_differences(_Q, z, z)
    series = 2.0 * u * (value + z * (5.0 * derivative + 4.0 * z * half_curvature))
    return first * first + second * second + third * third + u + z * (0.5 + series)


@jitable
def compute_stirling_and_derivative(x: Array) -> tuple[Array, Array]:
    """Return s(x), and s′(x) = ψ(x) − ln x."""
    u, step = 1.0 / (x + 3.0), log1p(3.0 / x)
    ratio = (x + 1.0) * u * ((x + 2.0) * u)
    s = (x * step - 3.0) + step + 0.5 * log(u / (ratio * ratio)) + HALF_LOG_TAU
    return s + u * evaluate_polynomial(_Q, u * u), step + compute_digamma_remainder(x)


@Elementwise
def compute_stirling_remainder(x: Array) -> Array:
    """Return s(x)."""
    return compute_stirling_and_derivative(x)[0]


@Elementwise
def compute_gamma_entropy(x: Array, digamma_count: float) -> Array:
    """Return the entropy of Gamma(x, 1), plus digamma_count × ψ(x)."""
    s, derivative = compute_stirling_and_derivative(x)
    return s - x * derivative + (1.0 + digamma_count) * (log(x) + derivative)


@jitable
def compute_derivative_increment(x: Array, difference: Array) -> Array:
    """Return s′(x + difference) − s′(x), for difference ≥ 0."""
    y = x + difference
    u, v = 1.0 / (x + 3.0), 1.0 / (y + 3.0)
    z, w = u * u, v * v
    # The series adds −z (Q + 2 z Q′) to s′. Its divided difference follows from those of Q.
    (_, z_derivative, z_divided), (w_value, w_derivative, w_divided) = (
        compute_divided_differences(_Q, z, w),
        compute_divided_differences(_Q, w, z),
    )
    divided = z_derivative + (w - z) * z_divided
    series = (u + v) * (
        w_value + z * divided + 2.0 * ((z + w) * w_derivative + z * z * (z_divided + w_divided))
    )
    steps = difference / y / x + difference / (y + 1.0) / (x + 1.0) + difference / (y + 2.0) / (x + 2.0)
    return steps - log1p(3.0 * (difference * v) / x) + difference * v * u * (0.5 + series)


@Elementwise
def compute_digamma(x: Array) -> Array:
    """Return ψ(x)."""
    return log(x + 3.0) + compute_digamma_remainder(x)


@compute_digamma.register_derivatives
def _differentiate_digamma(x: float) -> tuple[float]:
    return (compute_trigamma(x),)


@Elementwise
def compute_digamma_increment(x: Array, difference: Array) -> Array:
    """Return ψ(x + difference) − ψ(x), for difference ≥ 0."""
    log_ratio = compute_positive_log_ratio(x + difference, x, difference)
    return log_ratio + compute_derivative_increment(x, difference)


@compute_digamma_increment.register_derivatives
def _differentiate_digamma_increment(x: float, difference: float) -> tuple[float, float]:
    by_difference = compute_trigamma(x + difference)
    return by_difference - compute_trigamma(x), by_difference


@compute_stirling_remainder.register_derivatives
def _differentiate_stirling_remainder(x: float) -> tuple[float]:
    return (compute_stirling_and_derivative(x)[1],)


@compute_gamma_entropy.register_derivatives
def _differentiate_gamma_entropy(x: float, digamma_count: float) -> tuple[float]:
    return (1.0 + (1.0 + digamma_count - x) * compute_trigamma(x),)


@jitable
def compute_stirling_bregman(x: Array, y: Array, difference: Array) -> Array:
    """Return s(y) − s(x) − (y − x) s′(x), with difference = y − x, to a relative error of about 5e-15."""
    u, v = 1.0 / (x + 3.0), 1.0 / (y + 3.0)
    z, step = u * u, difference * u
    value, derivative, divided_difference = compute_divided_differences(_Q, z, v * v)
    curvature = v * (divided_difference * (u + v) * (u + v) + derivative) + 2.0 * u * derivative
    series = step * (difference * v) * u * (v * curvature + value + 2.0 * z * derivative)
    steps = (
        compute_ratio_remainder(x, y, difference)
        + compute_ratio_remainder(x + 1.0, y + 1.0, difference)
        + compute_ratio_remainder(x + 2.0, y + 2.0, difference)
    )
    shifted = 2.5 * compute_ratio_remainder(x + 3.0, y + 3.0, difference)
    return steps - shifted - compute_fast_kl_term(y, x * u * (y + 3.0), 3.0 * step) + series


@jitable
def compute_log_gamma(x: float) -> float:
    """Return ln Γ(x) for x below 1e100, to a few ulps of (x + 3) ln(x + 3) + |ln x|."""
    shifted = x + 3.0
    u = 1.0 / shifted
    remainder = HALF_LOG_TAU + u * evaluate_polynomial(_Q, u * u) - log(x * (x + 1.0) * (x + 2.0))
    return (shifted - 0.5) * log(shifted) - shifted + remainder


@jitable
def compute_log_factorial_remainder(k: Array) -> Array:
    """Return ln k! − k ln k + k."""
    positive = where(k > 0, k, 1.0)
    return where(k > 0, compute_stirling_and_derivative(positive)[0] + log(positive), 0.0)
