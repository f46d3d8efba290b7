"""The base class of the families whose last parameter is a probability, which may be given as logits."""

from typing import ClassVar, Self

import numpy as np

from howfar.backends.arrays import Array, get_namespace, is_tensor, validate_elements
from howfar.backends.deferred_checks import read_checks
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.categorical.weights import WeightRows, convert_to_rows
from howfar.distributions.families.base import PROBABILITY
from howfar.distributions.families.counts import compute_sigmoid
from howfar.distributions.families.univariate import Univariate
from howfar.runtime.lazy import lazy_property


class ProbabilityFamily(Univariate):
    """A family with a success probability `p`."""

    alternative_parameters: ClassVar = {"p": "logits"}
    logits: Array = None
    """ln(p/(1 − p)), if the distribution was given by it. Unlike p, it is precise near 0 and 1."""

    @classmethod
    def from_logits(cls, logits: Array, *other_parameters: Array) -> Self:
        """Create the distribution from `logits` and the parameters that precede `p`."""
        *other_domains, (_, domain) = cls.domains.items()
        if domain is not PROBABILITY:
            distribution = cls(*other_parameters, compute_sigmoid(logits))
            distribution.logits = logits
            return distribution
        parameters = {
            name: other_domain.validate_parameter(value, name)
            for (name, other_domain), value in zip(other_domains, other_parameters, strict=True)
        }
        logits = validate_elements(logits == logits, logits, "logits", "it must be a number.")
        read_checks()
        return cls.from_parameters(**parameters, logits=logits)

    @lazy_property
    def p(self) -> Array:
        """The probability. It is derived from `logits` only for the formulas that need it."""
        return compute_sigmoid(self.logits)

    @property
    def parameters(self) -> dict[str, Array]:
        return super().parameters if self.logits is None else {**super().parameters, "logits": self.logits}

    def copy_to_host(self) -> Self:
        host = super().copy_to_host()
        if host.logits is not None:
            host.p = compute_sigmoid(host.logits)
        return host

    @property
    def complement(self) -> Array:
        """1 − p."""
        return 1 - self.p if self.logits is None else compute_sigmoid(-self.logits)

    @property
    def trial(self) -> Categorical:
        """One trial, with the outcomes failure and success."""
        if self.logits is not None:
            xp = get_namespace(self.logits)
            return Categorical(logits=xp.stack([xp.zeros_like(self.logits), self.logits], axis=-1))
        if is_tensor(self.p):
            return Categorical(get_namespace(self.p).stack([1 - self.p, self.p], axis=-1))
        pair = np.array((1 - self.p, self.p))
        return _ExactTrial.from_probabilities(pair if pair.ndim == 1 else np.moveaxis(pair, 0, -1), "p")


class _ExactTrial(Categorical):
    @lazy_property
    def rows(self) -> WeightRows:
        """The NumPy probabilities, with the rounding error of 1 − p."""
        values = convert_to_rows(self.raw_values)
        errors = np.zeros_like(values)
        errors[:, 0] = (1 - values[:, 0]) - values[:, 1]
        return WeightRows(values, errors)
