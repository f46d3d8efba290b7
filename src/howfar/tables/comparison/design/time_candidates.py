"""Time columns of which the samples cover different periods."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from howfar.tables.accumulators.summaries import ColumnSummary

if TYPE_CHECKING:
    from howfar.tables.comparison.design.time_blocks import TimeBlocks

_PROBE_COUNT = 256
# If rows are split at random, a row of the larger sample separates at least half of the adjacent pairs.
_MAX_SEPARATED_PROPORTION, _MIN_Z_SCORE = 0.35, 3.3


class TimeCandidate(NamedTuple):
    blocks: "TimeBlocks"
    is_successive: bool
    """Whether the samples follow each other, instead of alternating."""


def find_time_candidate(summary: ColumnSummary) -> TimeCandidate | None:
    """Test whether rows that are adjacent in time are in one sample. File order plays no part."""
    if summary.column.type != "datetime":
        return None
    times = summary.features["values"]
    *_, smaller, larger = sorted(times.samples, key=lambda sample: sample.row_count)
    count = min(_PROBE_COUNT, smaller.row_count - 1)
    if count < 1:
        return None
    ranks = np.arange(count) * (smaller.row_count - 1) // count
    before = larger.count_rows_below(smaller.get_values_at(ranks))
    separated_count = np.count_nonzero(
        larger.count_rows_below(smaller.get_values_at(ranks + 1), True) > before
    )
    if separated_count > min(
        _MAX_SEPARATED_PROPORTION * count, (count - _MIN_Z_SCORE * math.sqrt(count)) / 2
    ):
        return None
    from howfar.tables.comparison.design.time_blocks import TimeBlocks

    return TimeCandidate(TimeBlocks.from_summary(summary.column, times), not summary.values_counted)
