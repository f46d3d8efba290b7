"""The conversion of the arguments of `pairwise` and `nearest` to two compatible one-axis batches."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from howfar.all_pairs.configured_measure import ConfiguredMeasure
from howfar.all_pairs.sparse_rows import SparseRows
from howfar.all_pairs.stacking import DistributionList, stack_distributions, stack_labeled_counts
from howfar.all_pairs.tiling import are_numpy_categoricals
from howfar.backends.arrays import Array, get_namespace, is_on_accelerator, is_tensor, is_traced
from howfar.backends.deferred_checks import call_holding_checks, read_checks
from howfar.containers.adapters import is_data_frame, is_sparse_array
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.alignment import align_outcomes, validate_outcome_counts
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.categorical.weights import SUM_TOLERANCE
from howfar.distributions.samples import Samples
from howfar.measures.dispatch import convert_known_distribution

_ROW_TYPES = (list, tuple, np.ndarray)


def read_batches(p: Any, q: Any, measure: ConfiguredMeasure) -> tuple[Distribution, Distribution]:
    """Return `p` and `q` as validated batches. If `q` is None, both are the same object."""
    batches = call_holding_checks(_convert_batches, p, q, measure)
    read_checks()
    return batches


def _convert_batches(p: Any, q: Any, measure: ConfiguredMeasure) -> tuple[Distribution, Distribution]:
    p_batch = _read_batch(p, "p", measure)
    q_batch = p_batch if q is None else _read_batch(q, "q", measure)
    if (
        measure.takes_samples
        and _may_be_probabilities(p, p_batch)
        and (q is None or _may_be_probabilities(q, q_batch))
    ):
        raise ValueError(
            f"Every row sums to 1, so for {measure.name} the rows could be probabilities or observations. "
            "Pass Categorical(p, support=positions) or Samples(p, axis=1)."
        )
    if isinstance(p_batch, SparseRows) or isinstance(q_batch, SparseRows):
        return _convert_to_sparse_pair(p_batch, q_batch)
    if _requires_list(p_batch, measure) or _requires_list(q_batch, measure):
        return _convert_to_list_pair(p_batch, q_batch, measure)
    if isinstance(p_batch, Categorical) and isinstance(q_batch, Categorical) and not measure.takes_samples:
        p_batch, q_batch = align_outcomes(p_batch, q_batch)
    for batch in (p_batch, q_batch)[: 1 if q is None else 2]:
        if isinstance(batch, Categorical) and is_on_accelerator(batch.raw_values):
            batch.validate()
    return p_batch, p_batch if q is None else q_batch


def compute_first_entry(measure: ConfiguredMeasure, p: Distribution, q: Distribution) -> Array | None:
    """Evaluate the first pair, so that the measure validates options and types that a fast path would not.

    Returns None for an empty batch, and for probability vectors, which need no further validation.
    """
    are_vectors = isinstance(p, SparseRows) or (are_numpy_categoricals(p, q) and measure.factored_measure)
    if are_vectors or 0 in p.batch_shape + q.batch_shape:
        return None
    return measure(_get_member(p, 0), _get_member(q, 0))


def _get_member(batch: Distribution, index: int) -> Distribution:
    return batch.members[index] if isinstance(batch, DistributionList) else batch.select((index,))


def _read_batch(value: Any, name: str, measure: ConfiguredMeasure) -> Distribution:
    if isinstance(value, str):
        raise TypeError(
            f"{name} is the string {value!r:.60}. To choose a measure, write measure={value!r:.60}."
        )
    if isinstance(value, list | tuple) and value and all(map(is_sparse_array, value)):
        from scipy.sparse import vstack

        value = vstack([row.reshape(-1, row.shape[-1]) for row in value], "csr")
    if is_sparse_array(value):
        if measure.takes_samples:
            raise TypeError(
                f"{measure.name} requires the positions of outcomes, but {name} is sparse, so its rows are "
                "counts. Use js, hellinger or total_variation, or Categorical(weights, support=positions)."
            )
        return SparseRows.from_sparse(value, name)
    members = _split_collection(value, measure.takes_samples)
    if members is not None:
        return stack_distributions(
            [_read_member(member, f"{name}[{index}]", measure) for index, member in enumerate(members)]
        )
    batch = _convert_to_distribution(value, name, measure, axis=-1)
    if len(batch.batch_shape) > 1:
        raise ValueError(
            f"{name} is a batch of shape {batch.batch_shape}, but it must have one axis, with a "
            "distribution in each row. Reshape it first."
        )
    return batch if batch.batch_shape else stack_distributions([_read_member(batch, name, measure)])


def _split_collection(value: Any, takes_samples: bool) -> list[Any] | None:
    """Return the items of a collection of distributions; None for a numeric array or one distribution."""
    if isinstance(value, Distribution | Mapping) or is_data_frame(value) or not hasattr(value, "__iter__"):
        return None
    if hasattr(value, "shape"):
        if is_tensor(value) or len(value.shape) > 1:
            return list(value) if takes_samples and len(value.shape) == 3 else None
        if not value.shape or np.asarray(value[:1]).dtype != object:
            return None
    members = list(value)
    if members and _is_scalar(members[0]) and hasattr(value, "__len__"):
        return None
    if isinstance(value, list | tuple) and members and all(type(row) in _ROW_TYPES for row in members):
        # NumPy would promote rows of different dtypes, which loses digits of large integers and times.
        layouts = {(row.shape, row.dtype) if type(row) is np.ndarray else len(row) for row in members}
        return None if len(layouts) == 1 and _is_vector(members[0]) else members
    return members


def _is_scalar(value: Any) -> bool:
    return value.ndim == 0 if is_tensor(value) else np.isscalar(value)


def _is_vector(row: Any) -> bool:
    # np.ndim would convert a list to an array, which fails for tensors that require a gradient.
    if type(row) is np.ndarray:
        return row.ndim == 1
    return not row or (not isinstance(row[0], list | tuple) and np.ndim(row[0]) == 0)


def _convert_to_distribution(
    value: Any, name: str, measure: ConfiguredMeasure, axis: int | None
) -> Distribution:
    distribution = convert_known_distribution(value)
    if distribution is not None:
        return distribution
    if measure.takes_samples and not isinstance(value, Mapping):
        return Samples(value, axis=axis, name=name)
    return Categorical.from_probabilities(value, name)


def _read_member(value: Any, name: str, measure: ConfiguredMeasure) -> Distribution:
    member = _convert_to_distribution(value, name, measure, axis=None)
    if member.batch_shape:
        raise ValueError(f"{name} is a batch of shape {member.batch_shape}, but it must be one distribution.")
    # `select` validates a bare vector now, while an error can still give its index.
    return member.select(()) if isinstance(member, Categorical) else member


def _may_be_probabilities(argument: Any, batch: Distribution) -> bool:
    """Return whether `batch` came from bare rows that are also valid probability vectors."""
    first_item = argument[0] if isinstance(argument, list | tuple) and argument else argument
    if not isinstance(batch, Samples) or isinstance(first_item, Samples) or is_traced(batch.values):
        return False
    values, xp = batch.values, get_namespace(batch.values)
    if batch.size < 2 or 0 in values.shape or not xp.isdtype(values.dtype, "real floating"):
        return False
    return all(
        bool(rows.min() >= 0 and abs(rows.sum(-1) - 1).max() <= SUM_TOLERANCE and (rows % 1).any())
        for rows in (values[:1], values)
    )


def _requires_list(batch: Distribution, measure: ConfiguredMeasure) -> bool:
    # Weights on multivariate positions are point clouds, which have no batch form.
    is_cloud = isinstance(batch, Categorical) and batch.support is not None and batch.support.ndim == 2
    return isinstance(batch, DistributionList) or (is_cloud and measure.takes_samples)


def _convert_to_list_pair(
    p: Distribution, q: Distribution, measure: ConfiguredMeasure
) -> tuple[Distribution, Distribution]:
    batches = (p,) if q is p else (p, q)
    members = [_get_member(batch, index) for batch in batches for index in range(batch.batch_shape[0])]
    sparse_rows = None if measure.takes_samples or not members else stack_labeled_counts(members)
    combined = sparse_rows or DistributionList(members)
    if q is p:
        return combined, combined
    (p_count,) = p.batch_shape
    return combined.select((slice(p_count),)), combined.select((slice(p_count, None),))


def _convert_to_sparse_pair(p: Distribution, q: Distribution) -> tuple[Distribution, Distribution]:
    def convert_batch(batch: Distribution, name: str) -> SparseRows:
        if isinstance(batch, SparseRows):
            return batch
        if not isinstance(batch, Categorical) or batch.is_tensor or batch.is_logits:
            raise TypeError(
                f"To be compared with sparse rows, {name} must be rows of probabilities or weights, "
                "without logits or gradients."
            )
        if batch.labels is not None:
            raise ValueError(f"{name} has labels and sparse rows have none. Pass {name} as an array.")
        return SparseRows.from_categorical(batch)

    p_rows, q_rows = convert_batch(p, "p"), convert_batch(q, "q")
    validate_outcome_counts(p_rows.size, q_rows.size)
    return p_rows, q_rows
