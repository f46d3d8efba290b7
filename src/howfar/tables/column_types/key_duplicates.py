"""Compare how often keys repeat: the distribution, over rows, of the multiplicity of the row's key."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from howfar.inference.contingency.counts import ContingencyTable
from howfar.inference.contingency.distance import DistanceEstimate, estimate_distance
from howfar.inference.contingency.p_values import compute_g_test_p_value
from howfar.tables.accumulators.keys import KeyCounts
from howfar.tables.accumulators.summaries import SamplePair, SampleSplit
from howfar.tables.column_types.changes import ChangeDescription, compute_effect_size
from howfar.tables.column_types.formatters import NumberFormatter, format_percentages, join_with_arrow

# Multiplicities up to this have one bin each. Larger ones are split once, at this multiple of the lower
# median, so that 28 and 31 rows per key are alike while a doubling is not.
_MAX_EXACT_MULTIPLICITY, _LAST_EDGE_RATIO = 8, 1.5
# A key with more than this proportion of a sketch is a heavy hitter, which sampling by hash misrepresents.
_HEAVY_HITTER_PROPORTION = 1e-3
_HEAVY_HITTER_Z_SCORE = 6


class Multiplicities(NamedTuple):
    """The distinct multiplicities of one sample's keys, and the number of sampled rows with each."""

    values: np.ndarray
    row_counts: np.ndarray

    @property
    def design_effect(self) -> float:
        """Kish's design effect if all rows of a key are perfectly dependent."""
        return float(self.values @ self.row_counts / self.row_counts.sum())

    @property
    def mean(self) -> float:
        """The number of rows per key."""
        return float(self.row_counts.sum() / (self.row_counts / self.values).sum())

    @property
    def median(self) -> float:
        return self.values[self.row_counts.cumsum().searchsorted(self.row_counts.sum() / 2)]

    def compute_cdf(self, edges: np.ndarray) -> np.ndarray:
        return (self.values <= edges[:, None]) @ self.row_counts / self.row_counts.sum()

    def compute_thinned_cdf(self, edges: np.ndarray, fraction: float) -> np.ndarray:
        """Return the CDF after keeping a random `fraction` < 1 of the rows.

        A row's multiplicity m becomes 1 + Binomial(m - 1, fraction).
        """
        trial_counts, successes = self.values - 1, np.arange(_MAX_EXACT_MULTIPLICITY - 1)[:, None]
        ratios = np.maximum(trial_counts - successes, 0) / (successes + 1) * fraction / (1 - fraction)
        pmf = np.vstack([(1 - fraction) ** trial_counts, ratios]).cumprod(axis=0)
        # Beyond the exact bins, an overestimate is enough: it can only make the test conservative.
        means = self.values * fraction
        is_below = means - 2 * np.sqrt(means) <= edges[_MAX_EXACT_MULTIPLICITY:, None]
        cdfs = np.maximum.accumulate(np.vstack([pmf.cumsum(axis=0), is_below]))
        return cdfs @ self.row_counts / self.row_counts.sum()


def _estimate_design_effect(*samples: Multiplicities) -> float:
    """Return the number of rows that count as one observation.

    It comes from the less clustered sample, or duplicates would discount the evidence of themselves. If
    that sample's multiplicities are heavy-tailed, a much larger one in the other sample is expected.
    """
    less, more = sorted(samples, key=lambda sample: sample.design_effect)
    dispersion = less.design_effect / less.mean
    # The extra 1 allows for the negative correlation between the parts of a key that is split.
    return min(less.design_effect * dispersion**3, more.design_effect) + 1


@dataclass(frozen=True)
class DuplicateSummary:
    """The multiplicities of the keys in each sample."""

    samples: tuple[Multiplicities, ...]
    sizes: np.ndarray
    has_shared_keys: bool
    keys: Sequence[KeyCounts]
    """For the detection of clusters."""

    def _build_table(self, split: SampleSplit, is_test: bool) -> ContingencyTable | None:
        """Return effective row counts by multiplicity; None if there are too few keys or no duplicates.

        Multiplicities cannot be pooled, so the largest sample of each set stands for it.
        """
        indices = sorted((max(own, key=self.sizes.__getitem__) for own in split), key=self.sizes.__getitem__)
        smaller, larger = (self.samples[index] for index in indices)
        if not len(smaller.values) or max(smaller.values[-1], larger.values[-1]) == 1:
            return None
        last_edge = math.floor(_LAST_EDGE_RATIO * min(smaller.median, larger.median))
        edges = np.union1d(np.arange(1, _MAX_EXACT_MULTIPLICITY + 1), last_edge)
        smaller_cdf, larger_cdf = smaller.compute_cdf(edges), larger.compute_cdf(edges)
        fraction = self.sizes[indices[0]] / self.sizes[indices[1]]
        if self.has_shared_keys and fraction < 1:
            # Keys from one population repeat more in a larger sample. Every CDF from that of whole
            # keys to that of a subsample of rows is consistent with no change; use the nearest.
            thinned_cdf = np.maximum(larger.compute_thinned_cdf(edges, fraction), larger_cdf)
            larger_cdf = smaller_cdf.clip(larger_cdf, thinned_cdf)
        design_effect = _estimate_design_effect(smaller, larger)
        # The test counts a key at most once, except that a very frequent key is strong evidence by itself.
        divisors = np.maximum(design_effect, np.append(0, edges) + 1) if is_test else design_effect
        table = ContingencyTable(
            *(
                (np.diff(cdf, prepend=0, append=1).clip(0) * sample.row_counts.sum() / divisors).round()
                for sample, cdf in ((smaller, smaller_cdf), (larger, larger_cdf))
            )
        )
        return table.select_bins(table.pooled_counts > 0) if min(table.sizes) else None

    def compute_p_value(self, split: SampleSplit) -> float | None:
        table = self._build_table(split, is_test=True)
        return None if table is None else compute_g_test_p_value(table)

    def compute_distance(self, split: SampleSplit, other_bins: ContingencyTable) -> DistanceEstimate | None:
        """Estimate the distance among non-null rows; effective counts are not on the scale of the others."""
        table = self._build_table(split, is_test=False)
        return None if table is None else estimate_distance(table)

    def describe_change(self, pair: SamplePair) -> ChangeDescription:
        samples = [self.samples[index] for index in pair]
        rates = [1 - sample.compute_cdf(np.ones(1)).item() for sample in samples]
        means = [sample.mean for sample in samples]
        extent = f" in {join_with_arrow(format_percentages(*rates))} of rows" * (rates[0] != rates[1])
        mean_change = join_with_arrow(NumberFormatter().format_short(means))
        size = max(compute_effect_size(*rates), compute_effect_size(min(means) / max(means), 1))
        return ChangeDescription(size, f"duplicate keys{extent}, {mean_change} rows per key")


def summarize_duplicates(samples: Sequence[KeyCounts], sizes: np.ndarray) -> DuplicateSummary:
    """Summarize the keys of samples that have `sizes` non-null rows."""
    multiplicities = tuple(map(_count_multiplicities, samples, sizes))
    has_shared_keys = False
    if any(sample.values.max(initial=1) > 1 for sample in multiplicities):
        hashes = np.sort(np.concatenate([keys.hashes for keys in samples]))
        has_shared_keys = bool((hashes[1:] == hashes[:-1]).any())
    return DuplicateSummary(multiplicities, sizes, has_shared_keys, samples)


def _count_multiplicities(keys: KeyCounts, size: float) -> Multiplicities:
    values, key_counts = (array.astype(float) for array in np.unique(keys.counts, return_counts=True))
    row_counts = values * key_counts
    if keys.is_complete:
        return Multiplicities(values, row_counts)
    # The rows of heavy hitters are estimated as those that the other sampled keys do not account for.
    fraction = float(keys.hashes[-1]) / 2**64
    is_light = values <= max(_HEAVY_HITTER_PROPORTION * fraction * size, values[0])
    values, row_counts = values[is_light], row_counts[is_light]
    deficit = fraction * size - row_counts.sum()
    if deficit > _HEAVY_HITTER_Z_SCORE * math.sqrt(values @ row_counts):
        values, row_counts = (
            np.append(values, max(deficit / fraction, values[-1])),
            np.append(row_counts, deficit),
        )
    return Multiplicities(values, row_counts)
