"""Conversion of information from nats to other units."""

import math
import numbers
from typing import Any

from howfar.backends.arrays import Array
from howfar.runtime.errors import InvalidParameterError


def convert_from_nats(nats: Array, base: Any) -> Array:
    """Convert `nats` to logarithms in `base`; None keeps nats."""
    if base is None:
        return nats
    if not isinstance(base, numbers.Real) or not 1 < float(base) < math.inf:
        raise InvalidParameterError("base", "a finite number above 1", base, "Use 2 for bits.")
    return nats / math.log(base)
