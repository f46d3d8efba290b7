"""The p-value and the distance of one column under a dependent or weighted design."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from howfar.inference.contingency.counts import NO_BINS
from howfar.inference.contingency.distance import DistanceEstimate
from howfar.inference.contingency.p_values import combine_dependent_p_values
from howfar.inference.resampling.designs.binned import compute_binned_p_value, estimate_binned_distance
from howfar.tables.accumulators.summaries import SampleSplit
from howfar.tables.comparison.columns import ColumnComparison, average_pair_distances, list_pairs
from howfar.tables.comparison.design.cluster_units import ClusterUnits
from howfar.tables.comparison.design.digests import ColumnDigest, OrderedBins
from howfar.tables.comparison.design.slot_counts import OTHER_BIN_COUNT, FeatureCounts

# All pairs of 20 groups. An estimate under a design takes about a millisecond.
_MAX_ESTIMATED_PAIR_COUNT = 190


@dataclass(frozen=True)
class ColumnStatistics:
    digest: ColumnDigest
    features: Sequence[FeatureCounts]

    def compute_p_value(self, split: SampleSplit) -> float | None:
        p_values = [
            compute_binned_p_value(one.create_sums(split), isinstance(one.bins, OrderedBins), OTHER_BIN_COUNT)
            for one in self.features
        ]
        p_values += [feature.compute_p_value(split) for feature in self.digest.aggregates]
        return combine_dependent_p_values((1, p_value) for p_value in p_values)

    def estimate_distances(self, split: SampleSplit) -> list[DistanceEstimate]:
        estimates = [
            estimate_binned_distance(
                one.create_sums(split), isinstance(one.bins, OrderedBins), OTHER_BIN_COUNT
            )
            for one in self.features
        ]
        aggregates = (feature.compute_distance(split, NO_BINS) for feature in self.digest.aggregates)
        return [*estimates, *filter(None, aggregates)]

    def compute_lower_bound(self, split: SampleSplit, error_rate: float) -> float:
        return max(estimate.compute_lower_bound(error_rate) for estimate in self.estimate_distances(split))

    def _estimate_pairs(self, pairs: np.ndarray, row_distances: np.ndarray) -> np.ndarray:
        """Return (distance, low, high) of each pair, given the matrix of distances for independent rows.

        Of many pairs, those at evenly spaced quantiles of `row_distances` are estimated, and the others
        are interpolated at their own quantile. That is accurate enough only for a mean over pairs.
        """
        guides = row_distances[*pairs.T]
        ranks = (
            np.linspace(0, len(pairs) - 1, min(len(pairs), _MAX_ESTIMATED_PAIR_COUNT)).round().astype(np.intp)
        )
        indices = guides.argsort(kind="stable")[ranks]
        exact = np.array(
            [
                max(self.estimate_distances(([first], [second])), key=lambda estimate: estimate.low)[:3]
                for first, second in pairs[indices].tolist()
            ]
        )
        knots, knot_indices, counts = np.unique(guides[indices], return_inverse=True, return_counts=True)
        estimates = np.column_stack(
            [
                np.interp(guides, knots, np.bincount(knot_indices, values) / counts)
                for values in np.sort(exact.T)
            ]
        )
        estimates[indices] = exact
        return estimates

    def revise_comparison(self, comparison: ColumnComparison, row_counts: Sequence[int]) -> ColumnComparison:
        """Replace the p-value and the distances that `compare_column` computed for independent rows."""
        indices, design = list(range(len(row_counts))), self.features[0].design
        splits = [([index], indices[:index] + indices[index + 1 :]) for index in indices]
        splits = splits[:1] if len(indices) == 2 else splits
        if len(indices) > 3:
            splits.append((indices[: len(indices) // 2], indices[len(indices) // 2 :]))
        p_value = combine_dependent_p_values((1, self.compute_p_value(split)) for split in splits) or 1.0
        # Only shared units and weights can make the row-level test too conservative.
        if not design.weights and not (isinstance(design.units, ClusterUnits) and design.units.shared_count):
            p_value = max(p_value, comparison.result.p_value or 0)
        pairs = list_pairs(len(indices))
        estimates = self._estimate_pairs(pairs, comparison.distances[0])
        (hellinger, low, high), distances = average_pair_distances(estimates, np.array(row_counts))
        low = low if p_value <= 0.05 else 0.0
        result = replace(comparison.result, hellinger=hellinger, low=low, high=high, p_value=p_value)
        is_interpolated = len(pairs) > _MAX_ESTIMATED_PAIR_COUNT
        return ColumnComparison(result, comparison.distances if is_interpolated else distances)
