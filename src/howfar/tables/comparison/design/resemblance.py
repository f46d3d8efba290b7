"""Whether rows of one cluster, or rows that are near in time, resemble each other.

It compares rows within a sample only, so a difference between the samples is no evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from howfar.inference.resampling.designs.spectrum import SerialSums
from howfar.tables.accumulators.passes import SampleSet, map_threads_if_large, run_accumulators
from howfar.tables.comparison.design.cluster_units import ClusterUnits
from howfar.tables.comparison.design.digests import ColumnDigest
from howfar.tables.comparison.design.time_blocks import TimeBlocks

_SIGNIFICANCE_LEVEL = 0.02
_CLIPPED_PROPORTION = 0.01
_CATEGORY_COUNT = 2
_LOW_FREQUENCY_COUNT = 12
# The F-test is unreliable for a score that fewer rows than this effectively deviate in.
_MIN_DEVIATING_ROW_COUNT = 30


class _Score(NamedTuple):
    """A cheap, bounded score: a clipped number, or the indicator of a category or of null."""

    name: str
    limits: tuple[float, float] | None = None
    label: Any = None

    def compute_values(self, chunk: pl.DataFrame) -> np.ndarray:
        values = chunk.get_column(self.name)
        if self.limits is None:
            mask = values.is_null() if self.label is None else values.eq_missing(self.label)
            return mask.to_numpy().astype(np.float64)
        low, high = self.limits
        numbers = values.to_physical().fill_null(strategy="zero").to_numpy()
        numbers = numbers.astype(np.float64, copy=False).clip(low, high)
        numbers -= low / 2 + high / 2
        if values.has_nulls():
            numbers *= values.is_not_null().to_numpy()
        numbers /= high / 2 - low / 2
        return numbers


def _create_scores(digest: ColumnDigest) -> list[_Score]:
    name = digest.column.name
    scores = [_Score(name)] if 0 < digest.null_rate < 1 else []
    if bins := digest.categorical.get("values"):
        scores += [_Score(name, label=label) for label in bins.labels[:-1].head(_CATEGORY_COUNT)]
    if "values" in digest.ordered:
        edges, counts = digest.ordered["values"]
        cdf = counts.sum(axis=0).cumsum() / counts.sum()
        low, high = edges[cdf.searchsorted([_CLIPPED_PROPORTION, 1 - _CLIPPED_PROPORTION]) // 2].astype(float)
        scores += [_Score(name, (low, high))] if -np.inf < low < high < np.inf else []
    return scores


@dataclass(frozen=True)
class _MomentAccumulator:
    """Sums each score by slot. The first row holds row counts, and the last column sums of squares."""

    units: ClusterUnits | TimeBlocks
    scores: Sequence[_Score]

    @property
    def columns(self) -> Sequence[str]:
        return [*self.units.column.stored_names, *(score.name for score in self.scores)]

    def summarize_chunk(self, sample_index: int, chunk: pl.DataFrame) -> np.ndarray:
        slots, length = self.units.assign_slots(sample_index, chunk), self.units.slot_count + 1

        def sum_score(score: _Score) -> np.ndarray:
            values = score.compute_values(chunk)
            sums = np.bincount(slots, values, length)
            sums[-1] = np.einsum("i,i", values, values)
            return sums

        sums = map_threads_if_large(sum_score, self.scores, [chunk.height])
        return np.array([np.bincount(slots, minlength=length), *sums])

    def merge_summaries(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first + second


def find_resembling_column(
    samples: SampleSet, units: ClusterUnits | TimeBlocks, digests: Sequence[ColumnDigest]
) -> str | None:
    """Return the column that varies most significantly between the `units`, if any does, by F-tests."""
    from scipy.special import fdtrc

    scores = [
        score for one in digests if one.column.name != units.column.name for score in _create_scores(one)
    ]
    if not scores:
        return None
    moments = np.array(run_accumulators(samples, [_MomentAccumulator(units, scores)])[0]).swapaxes(1, 2)
    sums = SerialSums(moments[:, :-1, 0], moments[:, :-1, 1:])
    total = moments[:, -1, 1:].sum(axis=0) - sums.totals @ sums.means**2
    residual_count = int(sums.totals.sum()) - len(sums.totals)
    if isinstance(units, ClusterUnits):
        between = (sums.compute_deviations() ** 2 / sums.sizes.clip(1)[..., None]).sum(axis=(0, 1))
        tests = [(between, int(np.count_nonzero(sums.sizes)) - len(sums.totals))]
    else:
        powers = sums.coefficients[: residual_count // 3] ** 2
        tests = [(part.sum(axis=0), len(part)) for part in (powers[:_LOW_FREQUENCY_COUNT], powers)]
    is_testable = total >= np.minimum(_MIN_DEVIATING_ROW_COUNT, residual_count / 50)
    p_values = np.ones(len(scores))
    for between, count in tests:
        if 0 < count < residual_count:
            ratios = between / count / np.maximum((total - between) / (residual_count - count), 1e-12)
            p_values = np.minimum(
                p_values, np.where(is_testable, fdtrc(count, residual_count - count, ratios), 1)
            )
    index = min(range(len(scores)), key=lambda index: (p_values[index], scores[index].name))
    return scores[index].name if p_values[index] * len(tests) * len(scores) <= _SIGNIFICANCE_LEVEL else None
