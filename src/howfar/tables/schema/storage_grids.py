"""The coarser grid, such as float32 or 10 decimals, on which one table's floats were stored.

It is inferred from each table's sample of distinct values, and all tables are then rounded to it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from howfar.tables.schema.float_noise import infer_noise_roundings
from howfar.tables.schema.kernels.precision import fill_digit_counts
from howfar.tables.schema.rounding import MAX_RELATIVE_NOISE, Rounding, measure_scale
from howfar.tables.schema.statistics import ValueRange, make_kernel_input, sort_distinct

_MAX_SPACING_TO_SPREAD = 1e-3
# Fewer digits or decimals are a choice of precision, like cents, and not a limit of the storage.
_STORAGE_PRECISIONS = range(6, 16)
_PROBE_SIZE = 64
_FLOAT32 = Rounding("binary", 32)
_MAX_FLOAT32_DIGITS = 9


class StoredNumbers(NamedTuple):
    """The numbers of one column in one table that has some."""

    table_name: str
    value_range: ValueRange
    dtype_bits: int | None
    """16 or 32, if the dtype is a narrower float than float64."""


def infer_roundings(tables: Sequence[StoredNumbers]) -> tuple[list[Rounding], list[str]]:
    """Return the roundings to apply in order, and a note for each that is due to one table's storage."""
    samples = [table.value_range.sample for table in tables]
    roundings, notes = [], []
    grids = _detect_grids(tables) if len(tables) > 1 else []
    # Binary before decimal and fine before coarse, so that it does not matter which table is the copy.
    for grid in sorted(filter(None, set(grids)), key=lambda one: (one.kind != "binary", -one.precision, one)):
        is_source = [own == grid for own in grids]
        if all(is_source) and grid.kind == "binary":
            # The shortest text of a float32 is not yet its value.
            is_source = [_is_on_grid(grid, sample) for sample in samples]
        if all(is_source) or not any(is_source):
            continue
        sources = [table for table, is_own in zip(tables, is_source, strict=True) if is_own]
        others = np.concatenate(
            [sample for sample, is_own in zip(samples, is_source, strict=True) if not is_own]
        )
        is_changed = not _is_on_grid(grid, others)
        is_reversible = any(table.dtype_bits for table in sources) and _is_shortest_text(grid, others)
        if is_reversible or (is_changed and _is_fine_enough(grid, samples)):
            roundings.append(grid)
            samples = [sort_distinct(grid.round_values(sample)) for sample in samples]
            if is_changed:
                names = " and ".join(table.table_name for table in sources)
                notes.append(f"rounded to {grid}, the precision stored in {names}.")
    ranges = [table.value_range for table in tables]
    has_noise = not roundings and any(own.has_noise for own in ranges)
    return roundings + infer_noise_roundings(ranges, samples, has_noise), notes


def _take_probe(sample: np.ndarray) -> np.ndarray:
    return make_kernel_input(sample[:: len(sample) // _PROBE_SIZE + 1])


def _is_on_grid(grid: Rounding, values: np.ndarray) -> bool:
    return bool((np.abs(grid.round_values(values) - values) <= 4e-16 * np.abs(values)).all())


def _is_shortest_text(grid: Rounding, values: np.ndarray) -> bool:
    """Return whether each value is the shortest decimal form of a float of the binary `grid`."""
    values = _take_probe(values)
    # The first value usually decides.
    for probe in values[:1], values:
        with np.errstate(over="ignore"):
            shortest = probe.astype(f"float{grid.precision}").astype(str).astype(np.float64)
        if (np.abs(shortest - probe) > MAX_RELATIVE_NOISE * np.abs(probe)).any():
            return False
    return True


def _is_fine_enough(grid: Rounding, samples: Sequence[np.ndarray]) -> bool:
    magnitude, spread = measure_scale(samples)
    return grid.compute_spacing(magnitude) <= _MAX_SPACING_TO_SPREAD * spread


def _count_digits(values: np.ndarray) -> list[list[int]]:
    """Return the sorted counts of significant digits, and those of decimals."""
    counts = np.empty((2, len(values)), np.int64)
    fill_digit_counts(values, *counts)
    counts.sort()
    return counts.tolist()


def _detect_grids(tables: Sequence[StoredNumbers]) -> list[Rounding | None]:
    probes = [_take_probe(table.value_range.sample) for table in tables]
    counts = list(map(_count_digits, probes))
    has_long_values = any(digits and digits[-1] > _MAX_FLOAT32_DIGITS for digits, _ in counts)
    return [
        _detect_grid(table, probe, digits, decimals, has_long_values)
        for table, probe, (digits, decimals) in zip(tables, probes, counts, strict=True)
    ]


def _detect_grid(
    table: StoredNumbers, probe: np.ndarray, digits: list[int], decimals: list[int], has_long_values: bool
) -> Rounding | None:
    """Return the storage grid on which a table demonstrably lies, if it is coarser than float64.

    `digits` and `decimals` are the sorted counts for `probe`. `has_long_values` says whether any table has
    more digits than the text of a float32.
    """
    if table.dtype_bits:
        return Rounding("binary", table.dtype_bits)
    if not digits or max(digits[-1], decimals[-1]) < _STORAGE_PRECISIONS[0]:
        return None
    max_digits, max_decimals, median_digits = digits[-1], decimals[-1], digits[len(digits) // 2]
    # Short decimals such as 0.5 and 0.1 fit float32 by chance, as values or as text; so do a few integers.
    is_long = max_digits >= 8 and (len(probe) >= 8 or not table.value_range.is_integer)
    may_be_text = has_long_values and median_digits >= 7 and max_digits <= _MAX_FLOAT32_DIGITS
    if is_long and (_is_on_grid(_FLOAT32, probe) or (may_be_text and _is_shortest_text(_FLOAT32, probe))):
        return _FLOAT32
    full_digit_count, full_decimal_count = digits.count(max_digits), decimals.count(max_decimals)
    # A few float64 values have 15 digits by chance.
    min_full_count = max(len(probe) / 4, 8 if median_digits >= 14 else 1)
    if table.value_range.is_integer or max(full_digit_count, full_decimal_count) < min_full_count:
        return None
    if full_decimal_count >= full_digit_count and max_decimals in _STORAGE_PRECISIONS and median_digits <= 14:
        return Rounding("decimals", max_decimals)
    # Within one decade, 7 digits cannot be told from a price with two decimals.
    is_evident = full_digit_count > full_decimal_count or max_digits >= 12
    return Rounding("digits", max_digits) if is_evident and max_digits in _STORAGE_PRECISIONS else None
