"""Alignment of the outcomes of two distributions: by label, by support position, or by index."""

import math
from typing import TypeVar

import numpy as np

from howfar.backends.arrays import convert_to_tensors, get_namespace, is_abstract, is_tensor
from howfar.containers.labels import Labels, merge_labels, scatter_values
from howfar.distributions.categorical.storage import CategoricalStorage
from howfar.numerics.elementary import where

Storage = TypeVar("Storage", bound=CategoricalStorage)


def align_outcomes(p: Storage, q: Storage) -> tuple[Storage, Storage]:
    """Return p and q with the same outcomes in the same order."""
    p_size, q_size = p.size, q.size
    p_has_keys, q_has_keys = _has_keys(p), _has_keys(q)
    if not (p_has_keys and q_has_keys):
        keyed, size = (p, q_size) if p_has_keys else (q, p_size)
        if keyed.is_positional:
            validate_outcome_counts(p_size, q_size)
            return p, q
        if not set(keyed.get_outcome_keys()) <= set(range(size)):
            raise ValueError(
                f"{'p' if p_has_keys else 'q'} has labels and the other has none, so their outcomes "
                "cannot be matched. Pass both as dicts or Series, or both as arrays."
            )
    if is_abstract(p.support) or is_abstract(q.support):
        return _mask_unequal_support(p, q), q
    p_keys, q_keys = p.get_outcome_keys(), q.get_outcome_keys()
    if p_keys == q_keys and (p.labels is not None or len(set(p_keys)) == p_size):
        return p, q
    labels, p_indices, q_indices = merge_labels(p_keys, q_keys)
    return _scatter_outcomes(p, p_indices, labels), _scatter_outcomes(q, q_indices, labels)


def validate_outcome_counts(p_size: int, q_size: int) -> None:
    """Raise ValueError unless outcomes that are matched by index are equal in number."""
    if p_size != q_size:
        raise ValueError(f"p has {p_size} outcomes and q has {q_size}, but the counts must be equal.")


def _mask_unequal_support(p: Storage, q: Storage) -> Storage:
    """Return p, with NaN values if the supports differ. Traced supports cannot be aligned."""
    if p.support is None or q.support is None or p.support.shape != q.support.shape:
        raise ValueError(
            "While traced, p and q must have the same support, or supports that are NumPy arrays."
        )
    p_support, q_support, raw_values = convert_to_tensors(p.support, q.support, p.raw_values)
    return p.replace_fields(raw_values=where((p_support == q_support).all(), raw_values, math.nan))


def _has_keys(p: CategoricalStorage) -> bool:
    return p.labels is not None or p.support is not None


def _scatter_outcomes(p: Storage, indices: np.ndarray, labels: Labels) -> Storage:
    p.validate()
    if np.bincount(indices).max() > 1:
        # Positions may repeat, and then their weights are summed.
        weights, distinct_indices = p.weights, np.unique(indices)
        xp = get_namespace(weights)
        if is_tensor(weights):
            merged = xp.stack(
                [xp.sum(weights[..., indices == index], axis=-1) for index in distinct_indices], axis=-1
            )
        else:
            merged = np.zeros((*p.batch_shape, len(distinct_indices)))
            np.add.at(merged.T, np.searchsorted(distinct_indices, indices), weights.T.astype(np.float64))
        return _scatter_outcomes(
            p.replace_fields(raw_values=merged, prior=0, is_logits=False), distinct_indices, labels
        )
    raw_values = scatter_values(p.raw_values, indices, len(labels), -math.inf if p.is_logits else 0)
    prior = scatter_values(p.prior, indices, len(labels), 0) if np.ndim(p.prior) else p.prior
    return p.replace_fields(raw_values=raw_values, prior=prior, labels=labels, support=None)
