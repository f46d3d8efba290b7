"""Validation and scaling of the weights column."""

import functools
from dataclasses import dataclass

import numpy as np
import polars as pl

from howfar.tables.accumulators.passes import SampleSet


@dataclass(frozen=True)
class RowWeights:
    """The weights of a table, scaled like those of `scale_weights`."""

    name: str
    scales: np.ndarray
    effective_sizes: np.ndarray
    """Kish's, per sample."""

    def extract_weights(self, sample_index: int, chunk: pl.DataFrame) -> np.ndarray:
        return chunk.get_column(self.name).to_numpy() * self.scales[sample_index]


def _summarize_weights(name: str, sample_index: int, chunk: pl.DataFrame) -> np.ndarray:
    """Return the invalid count, the minimum, the maximum, the sum and the Euclidean norm."""
    weights = chunk.get_column(name).to_numpy()
    valid = weights[(weights >= 0) & (weights < np.inf)]
    maximum = valid.max(initial=0)
    norm = np.linalg.norm(valid / (maximum or 1)) * maximum
    return np.array([len(weights) - len(valid), valid.min(initial=np.inf), maximum, valid.sum(), norm])


def _merge_weights(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    functions = np.add, np.minimum, np.maximum, np.add, np.hypot
    return np.array([merge(*pair) for merge, *pair in zip(functions, first, second, strict=True)])


def measure_weights(samples: SampleSet, name: str) -> RowWeights | None:
    """Return the weights in column `name`, or None if they are constant within every sample."""
    summaries = samples.reduce_chunks(functools.partial(_summarize_weights, name), _merge_weights, [name])
    invalid_counts, minima, maxima, sums, norms = np.transpose(summaries)
    for sample_name, invalid_count, total in zip(samples.names, invalid_counts, sums, strict=True):
        if invalid_count:
            raise ValueError(
                f"weights={name!r} must be finite and non-negative numbers, but {invalid_count:,.0f} in "
                f"{sample_name} are missing, negative or not numbers. Use 0 to exclude a row."
            )
        if not 0 < total < np.inf:
            raise ValueError(
                f"weights={name!r} must have a positive, finite sum; got {total:g} in {sample_name}."
            )
    if (minima == maxima).all():
        return None
    effective_sizes = (sums / norms) ** 2
    return RowWeights(name, effective_sizes / sums, effective_sizes)
