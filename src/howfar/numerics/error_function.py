"""The error function. Unlike the C library's, the version for kernels vectorizes."""

import math

from howfar.backends.arrays import Array, get_backend
from howfar.numerics.elementary import exp, overload_in_kernels, where
from howfar.numerics.polynomials import evaluate_polynomial

# A Chebyshev fit to exp(x²) erfc(x) in (x − 3)/(x + 3), for x from 0 to 6.
_SCALED_COMPLEMENT = (
    -4.3467315650851116e-08,
    -2.3322413971649342e-07,
    -1.7994814418495857e-07,
    1.3783131014997014e-06,
    2.15999199926125e-06,
    -8.00034899502031e-06,
    -1.2880345629263893e-05,
    6.40547297526309e-05,
    4.5257896718230964e-05,
    -0.000597061270957075,
    0.0007077463001023247,
    0.004269136275613737,
    -0.024392499315876497,
    0.07166583719995719,
    -0.15011593650078778,
    0.245603801712306,
    -0.3262335600430373,
    0.17900115118139,
)


def _approximate_erf(x: float) -> float:
    size = where(abs(x) > 6.0, 6.0, abs(x))
    complement = exp(-x * x) * evaluate_polynomial(_SCALED_COMPLEMENT, (size - 3.0) / (size + 3.0))
    return where(x == 0, 0.0, math.copysign(1.0 - complement, x))


@overload_in_kernels(_approximate_erf)
def compute_erf(x: Array) -> Array:
    """Return erf(x), in a kernel with an absolute error of 4e-16."""
    return get_backend(x).erf(x)
