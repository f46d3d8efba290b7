"""Random permutations of sample labels, as matrices that reduce a permutation test to matrix products.

The labels of k samples are encoded as k − 1 orthonormal contrasts c, each summing to 0. The
between-sample sum of squares of a feature f is then Σ (c·f)², and that of a kernel K is Σ cᵀKc.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from howfar.inference.resampling.kernels.contrasts import fill_contrasts
from howfar.runtime.errors import InvalidParameterError
from howfar.runtime.threads import map_threads

MIN_ROW_COUNT = 2
_MAX_PERMUTATION_BATCH_SIZE = 1024
_BLOCK_BATCH_SIZE = 8


def validate_permutation_count(permutations: Any) -> int:
    """Return `permutations` as a positive int."""
    if isinstance(permutations, bool) or not hasattr(permutations, "__index__") or permutations < 1:
        raise InvalidParameterError("permutations", "an integer of at least 1", permutations)
    return operator.index(permutations)


def split_into_blocks(length: int, block_size: int) -> list[slice]:
    """Return consecutive slices of at most `block_size` that cover `range(length)`."""
    return [slice(start, min(start + block_size, length)) for start in range(0, length, block_size)]


def compute_tail_proportions(statistics: np.ndarray, tolerance: float) -> np.ndarray:
    """Return, for each statistic, the proportion that are at least as large, within `tolerance`."""
    return 1 - np.searchsorted(np.sort(statistics), statistics - tolerance) / len(statistics)


def compute_permutation_p_value(statistics: np.ndarray, tolerance: float) -> float:
    """Return (1 + exceedances)/(1 + permutations), where `statistics[0]` is the observed statistic."""
    return int(np.count_nonzero(statistics >= statistics[0] - tolerance)) / len(statistics)


@dataclass(frozen=True)
class PermutationBatch:
    """Permutations of `labels`, which are regenerated from their seeds on each use."""

    labels: np.ndarray
    seeds: np.ndarray
    """Shape (2, permutation_count)."""
    starts_with_observed: bool

    @property
    def contrast_indices(self) -> range:
        return range(self.labels.max())

    def describe_contrast(self, index: int) -> tuple[tuple[int, int], tuple[float, float]]:
        """Return the row counts before and through sample `index`, and the values for it and later ones."""
        sizes = np.bincount(self.labels).tolist()
        earlier, target, later = sum(sizes[:index]), sizes[index], sum(sizes[index + 1 :])
        values = math.sqrt(later / target / (target + later)), -math.sqrt(target / later / (target + later))
        return (earlier, earlier + target), values

    def compute_observed_contrast(self, index: int) -> np.ndarray:
        """Return contrast `index` of the observed labels."""
        return np.array([0.0, *self.describe_contrast(index)[1]])[np.sign(self.labels - index) + 1]

    def generate_contrasts(self, index: int, blocks: Sequence[slice], dtype: type) -> Iterator[np.ndarray]:
        """Yield contrast `index` for consecutive row blocks, with shape (block_size, permutation_count)."""
        slot_counts, values = self.describe_contrast(index)
        states, observed = self.seeds.copy(), self.compute_observed_contrast(index)
        open_slots = np.array(slot_counts, np.float64)[:, None].repeat(states.shape[1], axis=1)
        for rows in blocks:
            out: np.ndarray = np.empty((rows.stop - rows.start, states.shape[1]), dtype)
            fill_contrasts(states, open_slots, len(self.labels) - rows.start, *values, out)
            if self.starts_with_observed:
                out[:, 0] = observed[rows]
            yield out

    def sum_over_blocks(
        self, function: Callable[[slice, np.ndarray], np.ndarray], blocks: Sequence[slice], dtype: type
    ) -> Iterator[np.ndarray]:
        """Yield, for each contrast, the sum of `function(rows, contrast[rows])` over `blocks`."""
        for index in self.contrast_indices:
            total: Any = np.float64(0)
            contrasts = self.generate_contrasts(index, blocks, dtype)
            for start in range(0, len(blocks), _BLOCK_BATCH_SIZE):
                tasks = [(rows, next(contrasts)) for rows in blocks[start : start + _BLOCK_BATCH_SIZE]]
                total = sum(map_threads(lambda arguments: function(*arguments), tasks), total)
            yield np.asarray(total)


def generate_permutations(
    labels: np.ndarray, count: int, rng: np.random.Generator, batch_size: int = _MAX_PERMUTATION_BATCH_SIZE
) -> list[PermutationBatch]:
    """Return the observed labels and then `count` permutations, in batches that bound the memory."""
    seeds = rng.integers(1, 2**64, size=(2, count + 1), dtype=np.uint64)
    batches = split_into_blocks(count + 1, min(batch_size, _MAX_PERMUTATION_BATCH_SIZE))
    return [PermutationBatch(labels, seeds[:, batch], batch.start == 0) for batch in batches]
