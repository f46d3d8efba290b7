"""Error-free transformations of sums and products. The products are for kernels only."""

from howfar.numerics.elementary import fma
from howfar.runtime.jit import jitable


@jitable
def add_with_error(a: float, b: float) -> tuple[float, float]:
    """Return (s, e), where s is the rounded a + b and s + e is exactly a + b (TwoSum)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@jitable
def multiply_with_error(a: float, b: float) -> tuple[float, float]:
    """Return (p, e), where p is the rounded a b and p + e is exactly a b, barring underflow (TwoProduct)."""
    product = a * b
    return product, fma(a, b, -product)


@jitable
def subtract_products(a: float, b: float, c: float, d: float) -> float:
    """Return a b − c d to within 2 ulp, regardless of cancellation."""
    product, error = multiply_with_error(c, d)
    return fma(a, b, -product) - error
