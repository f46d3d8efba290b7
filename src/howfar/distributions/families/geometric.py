"""The geometric distribution."""

from typing import Any, ClassVar

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import Family
from howfar.distributions.families.negative_binomial import (
    SUCCESS_PROBABILITY,
    NegativeBinomial,
    compute_log_complement,
)
from howfar.numerics.array_formula import ArrayFormula


def _convert_scipy_geometric(p: Array, loc: Array) -> Any:
    """SciPy's geom counts the success too, so it is equivalent only at loc=-1."""
    return Geometric(p) if np.shape(loc) == () and loc == -1 else None


class Geometric(NegativeBinomial):
    """The number of failures before the first success, which is `NegativeBinomial(1, p)`.

    Parameters
    ----------
    p : float, array_like or tensor
        The success probability, from 1e-300 to 1. An array gives a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> howfar.entropy(howfar.Geometric(0.5), base=2)
    2.0
    """

    domains: ClassVar = {"p": SUCCESS_PROBABILITY}
    scipy_equivalents: ClassVar = {"geom": _convert_scipy_geometric}
    torch_equivalents: ClassVar = {
        "Geometric": lambda d: Geometric(d.probs),
        "Geometric(logits)": lambda d: Geometric.from_logits(d.logits),
    }
    n = 1.0

    def __init__(self, p: Array) -> None:
        Family.__init__(self, p)


@ArrayFormula
def _compute_entropy(p: Array, complement: Array) -> Array:
    return -(compute_log_complement(complement, p) + complement * (compute_log_complement(p, complement) / p))


register_formula("entropy", Geometric)(lambda p: 0.0 + _compute_entropy(p.p, p.complement))
