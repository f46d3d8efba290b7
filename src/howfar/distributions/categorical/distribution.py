"""The distribution over a finite set of outcomes."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_to_real_array,
    get_namespace,
    is_abstract,
    is_on_accelerator,
    is_tensor,
    validate_elements,
)
from howfar.backends.deferred_checks import read_checks
from howfar.containers.labels import normalize_labels
from howfar.distributions.categorical.alignment import align_outcomes
from howfar.distributions.categorical.kernels import vector_measures as measures
from howfar.distributions.categorical.kernels.vector_measures import VectorMeasure
from howfar.distributions.categorical.pairs import compute_vector_measure
from howfar.distributions.categorical.storage import CategoricalStorage
from howfar.distributions.categorical.validation import is_default_prior, validate_support
from howfar.distributions.dispatch import register_formula


class Categorical(CategoricalStorage):
    """A distribution with probabilities proportional to `weights + prior`, or to `exp(logits)`.

    Two distributions with labels, or with positions, are aligned on their union. An absent outcome
    has the weight 0, and the prior is added after the alignment.

    Parameters
    ----------
    weights : array_like, mapping, Series or frame, optional
        Finite, non-negative weights. A mapping, a pandas Series or a frame also gives labels.
    prior : float or array_like, default 0
        A pseudocount to add to each weight; without labels, optionally one for each outcome.
    logits : array_like, mapping, Series or frame, optional
        Unnormalized log-probabilities, each finite or -inf, instead of `weights`.
    support : array_like of shape (outcome_count,) or (outcome_count, dimension), optional
        The positions of the outcomes, which `wasserstein`, `ks` and `energy` require.
    axis : int, default -1
        The axis on which the outcomes lie. The other axes are a batch.

    Attributes
    ----------
    probabilities : ndarray or tensor
        The probability of each outcome, on the last axis.
    labels : tuple or None
        The label of each outcome.

    Raises
    ------
    TypeError
        Unless exactly one of `weights` and `logits` is given.
    ValueError
        If a value is out of range, a row has no possible outcome, or the shapes do not match.

    Examples
    --------
    >>> import howfar
    >>> pets = howfar.Categorical({"cat": 3, "dog": 5})
    >>> pets.probability("cat")
    0.375
    >>> howfar.total_variation(pets, {"dog": 5, "fish": 3})
    0.375
    """

    def __init__(
        self, weights: Any = None, prior: Any = 0, *, logits: Any = None, support: Any = None, axis: int = -1
    ) -> None:
        if (weights is None) == (logits is None):
            raise TypeError("Categorical requires exactly one of weights and logits=.")
        self._read_values(
            logits if weights is None else weights, "logits" if weights is None else "weights", axis
        )
        self.is_logits = weights is None
        if not is_default_prior(prior):
            if self.is_logits:
                raise ValueError("prior is added to each weight, so it cannot be combined with logits.")
            self.prior = self._validate_prior(prior)
        if support is not None:
            self.support = validate_support(support, self.raw_values.shape[-1])
        # On an accelerator the measure validates the values, which saves a pass and a synchronization.
        if not is_on_accelerator(self.raw_values) or self.support is not None or not is_default_prior(prior):
            self.validate()
            read_checks()

    @classmethod
    def from_probabilities(cls, values: Any, name: str, axis: int = -1) -> Self:
        """Wrap a bare argument of a measure, whose rows must sum to 1. Errors call it `name`.

        The kernels detect invalid values as they run, so an array is validated only after they fail.
        """
        self = cls.__new__(cls)
        self._read_values(values, name, axis)
        self.is_plain_array = not isinstance(values, Mapping)
        if self.labels is not None:
            self.validate()
        return self

    def _validate_prior(self, prior: Any) -> Array:
        if type(prior) in (int, float) and 0 <= prior < 2**53:
            # torch.compile can trace a Python number, but not NumPy's validation of it.
            return prior
        prior = convert_to_real_array(prior, "prior")
        if prior.ndim and (self.labels is not None or prior.shape != self.raw_values.shape[-1:]):
            raise ValueError(
                "prior must be one number or, without labels, one for each outcome; "
                f"got shape {tuple(prior.shape)}."
            )
        return validate_elements(
            (prior >= 0) & (prior < math.inf), prior, "prior", "it must be finite and at least 0."
        )

    @property
    def logits(self) -> Array | None:
        """The logits, if they were given."""
        return self.raw_values if self.is_logits else None

    @property
    def probabilities(self) -> Array:
        """The probability of each outcome, on the last axis."""
        weights = self.weights
        read_checks()
        if not is_tensor(weights):
            # Scaling by a power of two is exact, and keeps the sum in range.
            weights = weights.astype(np.float64, copy=False)
            weights = np.ldexp(weights, -np.frexp(weights.max(axis=-1, keepdims=True))[1])
        return weights / get_namespace(weights).sum(weights, axis=-1, keepdims=True)

    def probability(self, label: Hashable) -> Array:
        """Return the probability of one outcome.

        Parameters
        ----------
        label : hashable
            The outcome's label or support position; its index if the distribution has neither.

        Returns
        -------
        float, ndarray or tensor
            One probability for each member of the batch.

        Raises
        ------
        ValueError
            If no outcome has this label.

        Examples
        --------
        >>> import howfar
        >>> howfar.Categorical([1, 3], support=[10, 20]).probability(20)
        0.75
        """
        is_match = np.array([key == normalize_labels([label])[0] for key in self.get_outcome_keys()])
        if not is_match.any():
            text = ", ".join(map(repr, self.get_outcome_keys()[:8]))
            raise ValueError(
                f"label must be one of the outcomes; got {label!r}. The first outcomes are {text}."
            )
        probabilities = self.probabilities[..., np.flatnonzero(is_match)]
        total = get_namespace(probabilities).sum(probabilities, axis=-1)
        return float(total) if type(total) is np.float64 else total

    def __repr__(self) -> str:
        if (
            self.labels is not None
            and not self.batch_shape
            and len(self.labels) <= 12
            and not is_abstract(self.raw_values)
        ):
            text = repr(dict(zip(self.labels, self.raw_values.tolist(), strict=True)))
        else:
            text = (
                repr(self.raw_values)
                if self.is_tensor
                else np.array2string(self.raw_values, separator=", ", threshold=24)
            )
        prior = "" if is_default_prior(self.prior) else f", prior={self.prior}"
        support = "" if self.support is None else f", support={self.support!r}"
        return f"Categorical({'logits=' if self.is_logits else ''}{text}{prior}{support})"


@register_formula("entropy", Categorical)
def _compute_entropy(p: Categorical) -> Array:
    if p.support is not None:
        p, _ = align_outcomes(p, p)
    return compute_vector_measure(measures.ENTROPY, p, p)


@register_formula("hellinger", Categorical, Categorical)
def _compute_hellinger(p: Categorical, q: Categorical, squared: bool) -> Array:
    return compute_vector_measure(measures.SQUARED_HELLINGER if squared else measures.HELLINGER, p, q)


@register_formula("log_affinity", Categorical, Categorical)
def _compute_log_affinity(p: Categorical, q: Categorical, alpha: float) -> Array:
    if alpha == 0:
        return -compute_vector_measure(measures.NEGATIVE_LOG_SUPPORT_MASS, p, q, 1.0)
    if alpha == 0.5:
        return -compute_vector_measure(measures.BHATTACHARYYA, p, q, 0.5)
    if alpha < 0.5:
        return -compute_vector_measure(measures.CHERNOFF, q, p, alpha)
    return -compute_vector_measure(measures.CHERNOFF, p, q, 1 - alpha)


def register_vector_measure(name: str, measure: VectorMeasure) -> None:
    """Register `measure` as the formula `name` for two categorical distributions."""
    register_formula(name, Categorical, Categorical)(lambda p, q: compute_vector_measure(measure, p, q))


register_vector_measure("cross_entropy", measures.CROSS_ENTROPY)
register_vector_measure("kl", measures.KL)
register_vector_measure("psi", measures.PSI)
register_vector_measure("js", measures.JS)
register_vector_measure("total_variation", measures.TOTAL_VARIATION)
register_vector_measure("max_log_ratio", measures.MAX_LOG_RATIO)
