"""The design that the arguments `clusters=` and `serial=` and the weights of `Samples` declare."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from howfar.backends.arrays import convert_to_numpy
from howfar.distributions.samples import Samples
from howfar.inference.pooling.pooled_samples import PooledSamples, pool_samples
from howfar.inference.resampling.designs.base import IndependentDesign, SamplingDesign, scale_weights
from howfar.inference.resampling.designs.clustered import ClusteredDesign, WeightedDesign
from howfar.inference.resampling.designs.serial import SerialDesign
from howfar.runtime.errors import InvalidParameterError

_MAX_SCORE_COUNT, _MAX_LEVEL_COUNT = 256, 4


def pool_with_design(
    samples: Mapping[str, Any], min_row_count: int, clusters: Any, serial: Any, tokenize_text: bool = True
) -> tuple[PooledSamples, SamplingDesign]:
    """Return `pool_samples` of the named samples, which may be weighted `Samples`, and their design."""
    unweighted = {name: remove_weights(sample) for name, sample in samples.items()}
    pooled = pool_samples(unweighted, min_row_count, tokenize_text)
    return pooled, create_design(pooled, list(map(get_weights, samples.values())), clusters, serial)


def get_weights(sample: Any) -> np.ndarray | None:
    """Return the weights of a single `Samples`; None for equal weights and for any other container."""
    if not isinstance(sample, Samples) or sample.weights is None or sample.batch_shape:
        return None
    weights = convert_to_numpy(sample.weights).astype(np.float64)
    return weights if np.ptp(weights) else None


def remove_weights(sample: Any) -> Any:
    if get_weights(sample) is None:
        return sample
    unweighted = sample.replace_arrays(sample.values, None)
    unweighted.columns = sample.columns
    return unweighted


def create_design(
    pooled: PooledSamples, weights: Sequence[np.ndarray | None], clusters: Any = None, serial: Any = False
) -> SamplingDesign:
    """Validate the arguments, and return their design. `weights` has one entry per sample."""
    if serial not in (True, False):
        raise InvalidParameterError("serial", "True or False", serial)
    if serial and clusters is not None:
        raise ValueError("Pass clusters= or serial=True, not both. For several series, make each a cluster.")
    labels, scaled = pooled.labels, None
    if any(own is not None for own in weights):
        parts = [
            np.ones(size) if own is None else own for own, size in zip(weights, pooled.sizes, strict=True)
        ]
        scaled = scale_weights(np.concatenate(parts), labels)
    if serial:
        return SerialDesign(labels, scaled, np.arange(len(labels))).fit_scores(compute_rank_scores(pooled))
    if clusters is not None:
        return ClusteredDesign(labels, scaled, _encode_clusters(clusters, pooled))
    return (
        IndependentDesign(labels)
        if scaled is None
        else WeightedDesign(labels, scaled, np.arange(len(labels)))
    )


def warn_of_limitation(design: SamplingDesign, stack_level: int = 3) -> str | None:
    """Warn the caller of a public function if no test can reject, and return the message."""
    note = design.describe_limitation()
    if note:
        warnings.warn(note, stacklevel=stack_level)
    return note


def compute_rank_scores(pooled: PooledSamples) -> np.ndarray:
    """Return scores in which dependence shows: ranks, their spread, nulls and the frequent categories."""
    scores = []
    for values, is_category in zip(pooled.values[:_MAX_SCORE_COUNT], pooled.is_category, strict=False):
        is_missing = np.isnan(values)
        if is_category:
            scores += [values == level for level in range(_MAX_LEVEL_COUNT)]
        else:
            _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
            ranks = ((counts.cumsum() - counts / 2) / len(values) - 0.5)[indices]
            scores += [ranks, abs(ranks)]
        scores.append(is_missing)
    return np.array([score for score in scores if score.min() < score.max()], float).reshape(
        -1, len(pooled.labels)
    )


def _encode_clusters(clusters: Any, pooled: PooledSamples) -> np.ndarray:
    """Return the unit index of each pooled row. Equal labels in different samples are one unit."""
    names = pooled.sample_names
    if len(names) == 1 and not (isinstance(clusters, tuple | list) and len(clusters) == 1):
        clusters = [clusters]
    if isinstance(clusters, str | Mapping) or not hasattr(clusters, "__len__") or len(clusters) != len(names):
        constraint = f"{len(names)} sequences of labels, one per sample, such as (x_labels, y_labels)"
        raise InvalidParameterError("clusters", constraint, clusters)
    arrays = {f"clusters[{index}]": labels for index, labels in enumerate(clusters)}
    labels = pool_samples(arrays, 0, tokenize_text=False)
    for array_name, count, name, size in zip(arrays, labels.sizes, names, pooled.sizes, strict=True):
        if count != size or len(labels.values) != 1:
            raise ValueError(
                f"{array_name} must have one label for each of the {size} rows of {name}; "
                f"got shape ({count}, {len(labels.values)})."
            )
    if (is_missing := np.isnan(labels.values[0])).any():
        sample = labels.labels[row := is_missing.argmax()]
        raise ValueError(
            f"clusters[{sample}] has a missing label in row {row - sum(pooled.sizes[:sample])}. "
            "Give a row that belongs to no cluster a label of its own."
        )
    return np.unique(labels.values[0], return_inverse=True)[1]
