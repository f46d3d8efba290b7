"""Lists of single distributions, stacked into one batch where that changes no result."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from howfar.all_pairs.sparse_rows import SparseRows
from howfar.backends.arrays import has_any_tensor
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.dispatch import dispatch_formula, register_formula
from howfar.distributions.families.base import Family
from howfar.distributions.samples import Samples


class DistributionList(Distribution):
    """Distributions with no batch form, such as samples of unequal sizes, evaluated a pair at a time."""

    def __init__(self, members: Sequence[Distribution]) -> None:
        self.members = members

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return (len(self.members),)

    def select(self, index: tuple[Any, ...]) -> Self:
        return type(self)(self.members[index[0]])


def stack_distributions(members: Sequence[Distribution]) -> Distribution:
    """Return one batch if the type of `members` has a "stack" formula that accepts them, else a list."""
    if len({type(member) for member in members}) == 1:
        batch = dispatch_formula("stack", members[0], members=members)
        if batch is not NotImplemented:
            return batch
    return DistributionList(members)


def stack_labeled_counts(members: Sequence[Any]) -> SparseRows | None:
    """Return labeled Categoricals as sparse rows over the union of their labels; None for other input.

    A prior prevents this, since it applies to the labels of each pair, not to all labels.
    """
    if not all(_is_labeled_counts(member) for member in members):
        return None
    from scipy.sparse import csr_array

    index_by_label: dict[Any, int] = {}
    outcomes = [
        index_by_label.setdefault(label, len(index_by_label)) for member in members for label in member.labels
    ]
    starts = np.cumsum([0, *(member.size for member in members)])
    return SparseRows(csr_array((np.concatenate([member.weights for member in members]), outcomes, starts)))


def _is_labeled_counts(p: Distribution) -> bool:
    return (
        isinstance(p, Categorical)
        and p.labels is not None
        and p.logits is None
        and not (p.is_tensor or p.prior)
    )


def _stack_arrays(arrays: Sequence[Any]) -> np.ndarray | None:
    """Stack the arrays on a new first axis; None if their shapes differ or a conversion would round."""
    if has_any_tensor(*arrays) or len({np.shape(array) for array in arrays}) > 1:
        return None
    dtypes = {np.result_type(array) for array in arrays}
    if len(dtypes) > 1 and not all(_is_exact_in_float64(array) for array in arrays):
        return None
    return np.array(arrays)


def _are_equal(a: Any, b: Any) -> bool:
    return a is b or (not has_any_tensor(a, b) and np.array_equal(a, b))


def _is_exact_in_float64(array: np.ndarray) -> bool:
    return array.dtype.kind in "fb" or (array.dtype.kind in "iu" and abs(array).max() <= 2**53)


@register_formula("stack", Family)
def _stack_family(first: Family, members: Sequence[Family]) -> Any:
    parameters = {
        name: _stack_arrays([getattr(member, name) for member in members]) for name in first.domains
    }
    if not parameters or any(values is None for values in parameters.values()):
        return NotImplemented
    return first.replace_parameters(parameters, (len(members),))


@register_formula("stack", Samples)
def _stack_samples(first: Samples, members: Sequence[Samples]) -> Any:
    if any(
        member.dimensions > 1 or (member.weights is None) != (first.weights is None) for member in members
    ):
        return NotImplemented
    values = _stack_arrays([member.values for member in members])
    weights = None if first.weights is None else _stack_arrays([member.weights for member in members])
    if values is None or (weights is None) != (first.weights is None):
        return NotImplemented
    return first.replace_arrays(values, weights)


@register_formula("stack", Categorical)
def _stack_categoricals(first: Categorical, members: Sequence[Categorical]) -> Any:
    def is_compatible(other: Categorical) -> bool:
        return (
            not other.is_tensor
            and (other.labels, other.logits is None) == (first.labels, first.logits is None)
            and _are_equal(other.prior, first.prior)
            and _are_equal(other.support, first.support)
        )

    if not all(map(is_compatible, members)):
        return NotImplemented
    values = _stack_arrays([member.raw_values for member in members])
    return NotImplemented if values is None else first.replace_fields(raw_values=values, is_plain_array=False)
