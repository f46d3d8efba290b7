"""How often keys or whole rows repeat. Their hashes exist only while a table is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from howfar.tables.accumulators.keys import KeyCounts
from howfar.tables.column_types.key_duplicates import summarize_duplicates


@dataclass(frozen=True, eq=False)
class DuplicateSketch:
    """The number of rows, in a sample of the distinct keys, whose key has each multiplicity."""

    kind: ClassVar[str] = "duplicates"

    multiplicities: np.ndarray
    row_counts: np.ndarray
    is_merged: bool = False
    """Whether profiles were merged, so that keys that repeat across them are not counted."""

    @classmethod
    def from_keys(cls, keys: KeyCounts, row_count: int) -> "DuplicateSketch":
        return cls(*summarize_duplicates([keys], np.array([row_count])).samples[0])

    @property
    def repeat_count(self) -> float:
        """The number of sampled rows that repeat the key of an earlier row."""
        return float((self.row_counts - self.row_counts / self.multiplicities).sum())

    @classmethod
    def merge_sketches(cls, sketches: Sequence["DuplicateSketch"]) -> "DuplicateSketch":
        values, codes = np.unique(
            np.concatenate([one.multiplicities for one in sketches]), return_inverse=True
        )
        row_counts = np.bincount(codes, np.concatenate([one.row_counts for one in sketches]).round())
        return cls(values, row_counts.astype(float), len(sketches) > 1 or sketches[0].is_merged)

    def compact_sketch(self, show_values: bool = False) -> "DuplicateSketch":
        return self

    def serialize_sketch(self) -> dict[str, Any]:
        return {
            "multiplicities": self.multiplicities,
            "row_counts": self.row_counts,
            "is_merged": self.is_merged,
        }

    @classmethod
    def deserialize_sketch(cls, fields: dict[str, Any]) -> "DuplicateSketch":
        values, row_counts = fields["multiplicities"], fields["row_counts"]
        if values.shape != row_counts.shape or not (values >= 1).all():
            raise ValueError("the multiplicities of a duplicate sketch are inconsistent")
        return cls(values, row_counts, bool(fields["is_merged"]))
