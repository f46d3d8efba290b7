"""Consecutive blocks of time, as the slots in which the rows of a time-ordered table are counted."""

import functools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from howfar.inference.resampling.designs.base import SamplingDesign
from howfar.inference.resampling.designs.clustered import ClusteredDesign
from howfar.inference.resampling.designs.score_sums import ScoreSums
from howfar.inference.resampling.designs.serial import SerialDesign
from howfar.inference.resampling.designs.spectrum import InterleavedSums, SerialSums
from howfar.tables.accumulators.factory import AccumulatorFactory
from howfar.tables.accumulators.passes import SampleSet
from howfar.tables.accumulators.summaries import OrderedSummary, SampleSplit
from howfar.tables.column_types.formatters import create_formatter
from howfar.tables.comparison.design.passes import accumulate_values
from howfar.tables.schema.plans import ColumnSchema

_TOTAL_BLOCK_COUNT, _MAX_BLOCK_COUNT = 2**15, 1500
# With fewer days than the first count, blocks are quantiles; with fewer than the second, periods are too.
_MIN_BLOCK_DAY_COUNT, _MIN_PERIOD_DAY_COUNT = 16, 4
_QUANTILE_PERIOD_COUNT = 32
_MIN_RUN_PURITY, _MIN_RUN_LENGTH = 0.95, 8
# Samples are interleaved if they alternate this often, or if their distributions over time overlap this much.
_MIN_ALTERNATION_COUNT, _MIN_OVERLAP = 16, 0.25


def extract_times(name: str, chunk: pl.DataFrame) -> pl.Series:
    """Return the physical values. A row counter has the type id, which is stored as strings."""
    times = chunk.get_column(name)
    return times.cast(pl.Float64, strict=False) if times.dtype == pl.String else times.to_physical()


def summarize_times(samples: SampleSet, column: ColumnSchema) -> OrderedSummary:
    """Summarize a time column in a pass of its own."""
    dtype = pl.Float64() if column.dtype == pl.String else column.dtype
    accumulator = AccumulatorFactory(samples.row_counts).create_number_accumulator(dtype)
    return accumulate_values(
        samples, [column.name], functools.partial(extract_times, column.name), accumulator
    )


def are_interleaved(sizes: np.ndarray) -> bool:
    """Return whether two samples with `sizes` rows in each block cover the same stretch of time."""
    first, second = sizes[:, sizes.any(axis=0)] / sizes.sum(axis=1, keepdims=True)
    alternation_count = np.count_nonzero(np.diff(first > second))
    return bool(
        alternation_count >= _MIN_ALTERNATION_COUNT or np.minimum(first, second).sum() >= _MIN_OVERLAP
    )


def _find_runs(times: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """Number the stretches of time that one sample has to itself; None if the samples mix row by row.

    A local day can span two blocks, and a model would recognize the held-out part from the other.
    """
    ranks = np.unique(times, return_inverse=True)[1]
    mean_labels = np.bincount(ranks, labels) / np.bincount(ranks)
    runs = np.append(0, np.diff(mean_labels.round()) != 0).cumsum()
    is_pure = np.mean(mean_labels.round()[ranks] == labels) >= _MIN_RUN_PURITY
    return runs[ranks] if is_pure and _MIN_RUN_LENGTH * runs[-1] < len(times) else None


@dataclass(frozen=True)
class TimeBlocks:
    """Assigns rows to blocks on one time axis for all samples. The last slot holds the null times."""

    type: ClassVar[str] = "serial"

    column: ColumnSchema
    starts: np.ndarray
    period_starts: np.ndarray
    """A subset of `starts`. A period is a day, if the tables have enough of them."""
    day_length: int | None
    """In ticks; None if periods are not days."""
    is_single_period: np.ndarray
    """For each sample."""

    @classmethod
    def from_summary(cls, column: ColumnSchema, times: OrderedSummary) -> "TimeBlocks":
        edges, max_count = times.edges, min(_TOTAL_BLOCK_COUNT // len(times.samples), _MAX_BLOCK_COUNT)
        starts, is_single = edges[:: -(-len(edges) // max_count)], np.zeros(len(times.samples), bool)
        if isinstance(column.dtype, pl.Datetime):
            day_length = 86_400 * create_formatter(column).ticks_per_unit
            days = np.unique(edges // day_length)
            if len(days) >= _MIN_PERIOD_DAY_COUNT:
                has_many_days = len(days) >= _MIN_BLOCK_DAY_COUNT
                days = np.arange(days[0], days[-1] + 1) if days[-1] - days[0] < max_count else days
                days = days[:: -(-len(days) // max_count)] * day_length
                # A local day can span two dates in UTC.
                for index, sample in enumerate(times.samples):
                    if sample.row_count:
                        is_single[index] = (
                            np.ptp(sample.compute_quantiles(np.array([0.02, 0.98]))) < day_length
                        )
                return cls(
                    column, days if has_many_days else np.union1d(days, starts), days, day_length, is_single
                )
        return cls(column, starts, starts[:: -(-len(starts) // _QUANTILE_PERIOD_COUNT)], None, is_single)

    @property
    def slot_count(self) -> int:
        return len(self.starts) + 1

    def assign_slots(self, sample_index: int, chunk: pl.DataFrame) -> np.ndarray:
        times = extract_times(self.column.name, chunk)
        values = times.fill_null(self.starts[0].item()).to_numpy()
        if self.day_length and self.starts[-1] - self.starts[0] == (len(self.starts) - 1) * self.day_length:
            slots = ((values - self.starts[0]) // self.day_length).clip(0, len(self.starts) - 1)
        else:
            slots = self.starts[1:].searchsorted(values, "right")
        if times.has_nulls():
            slots[times.is_null().to_numpy()] = len(self.starts)
        return slots

    def create_sums(
        self, sizes: np.ndarray, sums: np.ndarray, split: SampleSplit, is_weighted: bool
    ) -> ScoreSums:
        """Pool arrays indexed by sample and slot into the two samples of `split`."""
        pooled = SerialSums(sizes, sums, self.is_single_period).pool_samples(*split)
        return InterleavedSums(pooled.sizes, pooled.sums) if are_interleaved(pooled.sizes) else pooled

    def create_row_design(
        self, rows: pl.DataFrame, labels: np.ndarray, weights: np.ndarray | None
    ) -> SamplingDesign:
        blocks, is_first = self.assign_slots(0, rows), labels == 0
        if are_interleaved(
            np.array([np.bincount(blocks, mask, self.slot_count) for mask in (is_first, ~is_first)])
        ):
            runs = _find_runs(extract_times(self.column.name, rows).to_numpy(), labels)
            return ClusteredDesign(
                labels, weights, np.unique(blocks, return_inverse=True)[1] if runs is None else runs
            )
        # A single period is one unit, in which no row can be held out.
        for label in range(labels.max() + 1):
            own = extract_times(self.column.name, rows.filter(labels == label)).drop_nulls().to_numpy()
            if self.day_length and len(own) and np.ptp(np.quantile(own, [0.02, 0.98])) < self.day_length:
                blocks[labels == label] = 0
        return SerialDesign(labels, weights, blocks)

    def format_period(self, index: int) -> str:
        """Name a period by its day, or by its first time and that of the next period."""
        bounds, formatter = self.period_starts[index : index + 2].tolist(), create_formatter(self.column)
        if self.day_length and bounds[-1] - bounds[0] <= self.day_length:
            return formatter.format_exact(bounds[:1])[0]
        return " to ".join([*formatter.format_short(bounds), "the end"][:2])
