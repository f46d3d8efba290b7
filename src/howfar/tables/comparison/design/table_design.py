"""`TableDesign`: the sampling design of the tables in a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

# A comparison of independent rows starts faster without these modules.
if TYPE_CHECKING:
    from howfar.inference.resampling.designs.base import SamplingDesign
    from howfar.tables.comparison.design.cluster_units import ClusterUnits
    from howfar.tables.comparison.design.time_blocks import TimeBlocks
    from howfar.tables.comparison.design.weights import RowWeights

GATE_NOTE = (
    "fail_above= judges the rows as they are. Its bounds leave out the variation between periods, "
    "so they can exceed the distances above."
)


@dataclass(frozen=True)
class TableDesign:
    """By default, independent rows of equal weight."""

    units: "ClusterUnits | TimeBlocks | None" = None
    weights: "RowWeights | None" = None
    is_detected: bool = True
    reason: str = "no clusters or serial dependence were detected"
    period_counts: tuple[int, ...] | None = None
    outlying_periods: Sequence[dict[str, Any]] = ()
    notes: tuple[str, ...] = ()

    @property
    def is_independent(self) -> bool:
        """Whether the rows are independent and of equal weight."""
        return self.units is None and self.weights is None

    @property
    def is_serial(self) -> bool:
        return self.units is not None and self.units.type == "serial"

    @property
    def column_names(self) -> list[str]:
        """The stored columns that `create_row_design` reads."""
        names = list(self.units.column.stored_names) if self.units else []
        return [*names, self.weights.name] if self.weights else names

    def drop_dependence(self) -> "TableDesign":
        return replace(self, units=None)

    def create_row_design(self, frames: Sequence[pl.DataFrame]) -> "SamplingDesign":
        """Return the design of the concatenated `frames`, one per sample, which have `column_names`."""
        from howfar.inference.resampling.designs.base import IndependentDesign, scale_weights
        from howfar.inference.resampling.designs.clustered import WeightedDesign

        labels = np.repeat(np.arange(len(frames)), [frame.height for frame in frames])
        if self.is_independent:
            return IndependentDesign(labels)
        rows = pl.concat([pl.DataFrame(list(map(frame.get_column, self.column_names))) for frame in frames])
        weights = (
            scale_weights(rows.get_column(self.weights.name).to_numpy(), labels) if self.weights else None
        )
        if self.units is None:
            return WeightedDesign(labels, weights, np.arange(len(labels)))
        return self.units.create_row_design(rows, labels, weights)

    def to_dict(self) -> dict[str, Any]:
        """Return the report's `design`."""
        unit_counts = getattr(self.units, "unit_counts", self.period_counts)
        return {
            "type": self.units.type if self.units else "independent",
            "column": self.units.column.name if self.units else None,
            "detected": self.is_detected,
            "unit_count": list(unit_counts) if unit_counts else None,
            "shared_unit_count": getattr(self.units, "shared_count", None),
            "reason": self.reason,
            "weights": self.weights.name if self.weights else None,
            "effective_sample_size": self.weights.effective_sizes.tolist() if self.weights else None,
            "outlying_periods": list(self.outlying_periods),
        }
