"""The statistics from which a column's type is inferred.

They merge exactly, so neither the row order nor the chunk boundaries can change a type.
"""

import functools
import math
import operator
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from howfar.tables.schema.kernels.precision import ValueSampler, has_noisy_decimal
from howfar.tables.sources.parsing.fast_path import MAX_VERSION_COUNT

MAX_CATEGORY_COUNT = 10_000
"""The texts of a column with more distinct values are not listed."""
MAX_EXAMPLE_COUNT = 6
# Distinct values are counted exactly up to this number, and with a standard error of 0.8% beyond it.
_SKETCH_SIZE = 16_384

Mergeable = TypeVar("Mergeable")


def merge_all(summaries: Iterable[Mergeable]) -> Mergeable:
    """Merge one or more summaries with `|`."""
    return functools.reduce(operator.or_, summaries)


@dataclass(frozen=True, eq=False)
class ValueRange:
    """The range of some numbers, or of some times in seconds, with a sample of the numbers."""

    low: float = math.inf
    high: float = -math.inf
    is_integer: bool = True
    """Whether all values are integers, however they are written."""
    sample: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Up to 2,048 distinct values in ascending order, as `ValueSampler` selects them."""
    has_noise: bool = False
    """Whether any value is a few ulp off a short decimal."""

    @classmethod
    def from_values(
        cls, low: float, high: float, is_integer: bool, pieces: Iterable[np.ndarray]
    ) -> "ValueRange":
        """Create a range with a sample of the float64 values in `pieces`, in which NaN denotes null."""
        sampler, has_noise = ValueSampler(), False
        for values in map(make_kernel_input, pieces):
            has_noise = has_noise or (not is_integer and has_noisy_decimal(values, values.view(np.uint64)))
            sampler.add_values(values)
        return cls(low, high, is_integer, sort_distinct(sampler.get_values()), has_noise)

    def __or__(self, other: "ValueRange") -> "ValueRange":
        bounds = min(self.low, other.low), max(self.high, other.high), self.is_integer and other.is_integer
        sample = np.concatenate([self.sample, other.sample])
        if len(self.sample) and len(other.sample):
            sample = ValueRange.from_values(*bounds[:2], True, [sample]).sample
        return ValueRange(*bounds, sample, self.has_noise or other.has_noise)

    def is_within(self, low: float, high: float) -> bool:
        """Return whether all values lie in [low, high]."""
        return low <= self.low and self.high <= high

    @property
    def width(self) -> float:
        return self.high - self.low


def make_kernel_input(values: np.ndarray) -> np.ndarray:
    """Return a read-only float64 view, like Polars' own, so that each kernel is compiled only once."""
    view = np.ascontiguousarray(values, np.float64).view()
    view.flags.writeable = False
    return view


def sort_distinct(values: np.ndarray) -> np.ndarray:
    """Return the distinct values in ascending order, many times as fast as `np.unique`."""
    values = np.sort(values)
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return values[is_first]


@dataclass(frozen=True)
class DistinctSketch:
    """A k-minimum-values sketch: the smallest hashes of some values, which give their distinct count."""

    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))

    @classmethod
    def from_hashes(cls, hashes: np.ndarray) -> "DistinctSketch":
        """Create the sketch of uint64 `hashes`."""
        if len(hashes) > 4 * _SKETCH_SIZE:
            smallest = sort_distinct(hashes[hashes < np.uint64(2**65 * _SKETCH_SIZE // len(hashes))])
            if len(smallest) >= _SKETCH_SIZE:
                return cls(smallest[:_SKETCH_SIZE])
        return cls(sort_distinct(hashes)[:_SKETCH_SIZE].copy())

    def __or__(self, other: "DistinctSketch") -> "DistinctSketch":
        if not len(self.hashes) or not len(other.hashes):
            return self if len(self.hashes) else other
        return DistinctSketch.from_hashes(np.concatenate([self.hashes, other.hashes]))

    @property
    def distinct_count(self) -> float:
        if len(self.hashes) < _SKETCH_SIZE:
            return len(self.hashes)
        return (_SKETCH_SIZE - 1) * 2.0**64 / float(self.hashes[-1])

    def estimate_containment(self, other: "DistinctSketch") -> float:
        """Return the proportion of this sketch's distinct values that also occur in `other`."""
        is_complete = len(other.hashes) < _SKETCH_SIZE
        comparable = self.hashes if is_complete else self.hashes[self.hashes <= other.hashes[-1]]
        return float(np.isin(comparable, other.hashes, assume_unique=True).mean()) if len(comparable) else 0.0


_EMPTY_RANGE = ValueRange()


@dataclass
class TypeStatistics:
    """The statistics of one column of one table."""

    row_count: int = 0
    format_counts: Counter[str] = field(default_factory=Counter)
    """The number of values in each format of `numbers` and `dates`, or else in the format "string"."""
    examples: dict[str, list[str]] = field(default_factory=dict)
    """The alphabetically first texts of each format."""
    flags: set[str] = field(default_factory=set)
    """Any of: parsed (not kept as text), unnormalized; categorical, float16, float32 (by dtype); for numbers
    non_date (not like 20240131); and for dates zoned, unzoned, dotted, short_year; for short
    lists fractional."""
    ranges: dict[str, ValueRange] = field(default_factory=dict)
    """Those of the numbers under the decimal marks "." and ",", and that of the "dates"."""
    second_decimals: int = 0
    """The decimals that the seconds of its times need: 0, 3, 6 or 9."""
    unit_counts: Counter[str] = field(default_factory=Counter)
    null_tokens: set[str] = field(default_factory=set)
    text_counts: Counter[str] | None = field(default_factory=Counter)
    """The texts that the fast path did not parse, or None if they are too many."""
    sketch: DistinctSketch = field(default_factory=DistinctSketch)
    """The sketch of those texts."""
    version_texts: frozenset[str] | None = frozenset()
    """Its decimal numbers as they are written, or None unless they may be versions."""
    shape_counts: Counter[str] = field(default_factory=Counter)
    """The number of texts that are "multiword", a "number_list", or one word with a "decimal" number."""
    word_count: int = 0
    list_widths: Counter[int] = field(default_factory=Counter)
    """The number of lists of numbers of each length."""

    def count_formats(self, formats: Collection[str]) -> int:
        """Return the number of values in any of `formats`."""
        return sum(count for name, count in self.format_counts.items() if name in formats)

    def get_range(self, key: str = ".") -> ValueRange:
        """Return one of `ranges`, or an empty range."""
        return self.ranges.get(key, _EMPTY_RANGE)

    @property
    def value_count(self) -> int:
        """The number of rows that are not null."""
        return self.format_counts.total()

    @property
    def has_integer_format(self) -> bool:
        """Whether all its numbers are written as integers."""
        return not self.count_formats(("float", "point", "comma", "duration"))

    def __or__(self, other: "TypeStatistics") -> "TypeStatistics":
        sketch = self.sketch | other.sketch
        first, second = self.text_counts, other.text_counts
        text_counts = first + second if first and second else first or second
        versions = None
        if self.version_texts is not None and other.version_texts is not None:
            versions = self.version_texts | other.version_texts
        return TypeStatistics(
            row_count=self.row_count + other.row_count,
            format_counts=self.format_counts + other.format_counts,
            examples={
                name: sorted({*self.examples.get(name, ()), *other.examples.get(name, ())})[
                    :MAX_EXAMPLE_COUNT
                ]
                for name in self.examples | other.examples
            },
            flags=self.flags | other.flags,
            ranges={key: self.get_range(key) | other.get_range(key) for key in self.ranges | other.ranges},
            second_decimals=max(self.second_decimals, other.second_decimals),
            unit_counts=self.unit_counts + other.unit_counts,
            null_tokens=self.null_tokens | other.null_tokens,
            text_counts=text_counts if len(sketch.hashes) <= MAX_CATEGORY_COUNT else None,
            sketch=sketch,
            version_texts=versions if len(versions or ()) <= MAX_VERSION_COUNT else None,
            shape_counts=self.shape_counts + other.shape_counts,
            word_count=self.word_count + other.word_count,
            list_widths=self.list_widths + other.list_widths,
        )
