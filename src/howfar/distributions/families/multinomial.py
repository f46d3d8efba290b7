"""The multinomial distribution."""

import copy
import math
from typing import Any, ClassVar, Self

import numpy as np

from howfar.backends.arrays import Array, get_namespace
from howfar.backends.deferred_checks import read_checks
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.dispatch import (
    DENSITY_PRIMITIVES,
    get_disjoint_value,
    register_delegate,
    register_formula,
)
from howfar.distributions.families.base import (
    COUNT,
    broadcast_batch_shapes,
    format_parameter,
    get_shape,
    promote_arrays,
    select_parameter,
)
from howfar.distributions.families.counts import compute_mean_surprisal
from howfar.distributions.families.dirichlet import Dirichlet
from howfar.distributions.families.trials import register_repeated_trials


class Multinomial(Distribution):
    """The counts of each outcome in `n` independent draws from `Categorical(weights)`.

    Two multinomial distributions with different `n` have disjoint supports.

    Parameters
    ----------
    n : int, array_like or tensor
        The number of draws, from 0 to 2**53. It broadcasts with the batch of `weights`.
    weights : array_like, tensor, dict or Categorical
        Non-negative weights with the outcomes on the last axis. They are normalized.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> howfar.kl(howfar.Multinomial(10, [1, 0]), howfar.Multinomial(10, [1, 1]), base=2)
    10.0
    """

    scipy_equivalents: ClassVar = {"multinomial_frozen": lambda n, p: Multinomial(n, p)}
    torch_equivalents: ClassVar = {
        "Multinomial": lambda d: Multinomial(d.total_count, d.probs),
        "Multinomial(logits)": lambda d: Multinomial(d.total_count, Categorical(logits=d.logits)),
    }

    def __init__(self, n: Array, weights: Any) -> None:
        self.n = COUNT.validate_parameter(n, "n")
        self.trial = weights if isinstance(weights, Categorical) else Categorical(weights)
        read_checks()
        broadcast_batch_shapes({"n": get_shape(self.n), "the batch of weights": self.trial.batch_shape})

    @property
    def batch_shape(self) -> tuple[int, ...]:
        trial_shape = self.trial.batch_shape
        return trial_shape if type(self.n) is float else np.broadcast_shapes(self.n.shape, trial_shape)

    def select(self, index: tuple[Any, ...]) -> Self:
        selected, trial_shape = copy.copy(self), self.trial.batch_shape
        selected.n = select_parameter(self.n, self.batch_shape, index)
        if trial_shape:
            rows = np.broadcast_to(np.arange(math.prod(trial_shape)).reshape(trial_shape), self.batch_shape)[
                index
            ]
            selected.trial = self.trial.select(np.unravel_index(rows, trial_shape))
        return selected

    def __repr__(self) -> str:
        return f"Multinomial(n={format_parameter(self.n)}, weights={self.trial!r})"


def _handle_unequal_counts(name: str, is_equal: Array, value: Array, **options: Any) -> Array:
    return get_namespace(value).where(is_equal, value, get_disjoint_value(name, **options))


register_repeated_trials(Multinomial, _handle_unequal_counts)


@register_formula("entropy", Multinomial)
def _compute_entropy(p: Multinomial) -> Array:
    """Add the entropy of the most probable outcome's count and that of the others given their total.

    Conditional on their total, the counts are distributed as independent Poisson counts.
    """
    n, probabilities = promote_arrays(p.n, p.trial.probabilities)
    xp = get_namespace(probabilities)
    probabilities = xp.sort(probabilities, axis=-1)
    others, largest = probabilities[..., :-1], probabilities[..., -1]
    remainder = xp.sum(others, axis=-1)
    per_outcome = compute_mean_surprisal(n if type(n) is float else n[..., None], others, as_poisson=True)
    given_total = xp.sum(per_outcome, axis=-1) - compute_mean_surprisal(n, remainder, as_poisson=True)
    return compute_mean_surprisal(n, xp.minimum(remainder, largest)) + given_total


def _compare_with_dirichlet(name: str, p: Any, q: Any, **options: Any) -> Array:
    """Return the value for disjoint supports, in the array library of the parameters."""
    values = np.full(np.broadcast_shapes(p.batch_shape, q.batch_shape), get_disjoint_value(name, **options))
    return promote_arrays(
        values, *(d.alpha if isinstance(d, Dirichlet) else d.trial.weights for d in (p, q))
    )[0]


register_delegate(_compare_with_dirichlet, DENSITY_PRIMITIVES, Multinomial, Dirichlet)
register_delegate(_compare_with_dirichlet, DENSITY_PRIMITIVES, Dirichlet, Multinomial)
