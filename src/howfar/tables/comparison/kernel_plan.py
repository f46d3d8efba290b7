"""How `compare` runs its kernels when they are not in the cache."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.runtime.first_run import KernelPlan

_BINNING = "howfar.inference.models.kernels.binning"
_BOOSTING = "howfar.inference.models.boosted_logistic.kernels.boosting"
_COUNT_TABLES = "howfar.inference.contingency.kernels.count_tables"
_DESIGN_MATRIX = "howfar.inference.models.boosted_logistic.kernels.design_matrix"
_HASHING = "howfar.containers.kernels.hashing"
_ORDERED_BINS = "howfar.inference.contingency.kernels.ordered_bins"
_PRECISION = "howfar.tables.schema.kernels.precision"
_SEGMENTS = "howfar.tables.comparison.multivariate.kernels.segments"
_UNIVARIATE = "howfar.geometry.kernels.univariate"
_TERM_SIGNATURE = "uint16[2] int64[1] float32[2] int64[2] int64[1] float64[1] float64[1]"


def _create_linear_cost(element_cost: float, call_cost: float = 10) -> Callable[..., float]:
    """Return a cost function that is linear in the size of the first argument."""
    return lambda first, *_: call_cost + element_cost * first.size


def _estimate_term_cost(factors: np.ndarray, _: Any, __: Any, terms: np.ndarray, *rest: Any) -> float:
    table_count = int(np.count_nonzero(terms[:, 0]))
    return 15 * len(terms) + (0.004 * len(terms) + 0.008 * table_count) * factors.shape[1]


def _estimate_moment_cost(totals: np.ndarray, *_: Any) -> float:
    computed_totals = totals[np.diff(totals, prepend=0) != 0]
    return 0.5 * len(totals) + (60 + 0.7 * np.sqrt(computed_totals)).sum()


def _estimate_string_cost(states: np.ndarray, views: np.ndarray, *_: Any) -> float:
    return (20 + 0.02 * len(states)) * (3 + int((views[:, 0] & 0xFFFFFFFF).max()) / 8)


KERNEL_PLAN = KernelPlan(
    interpreter_costs={
        "howfar.tables.sources.kernels.leading_zeros:_find_leading_zero": _create_linear_cost(0.003),
        f"{_PRECISION}:has_noisy_decimal": _create_linear_cost(0.01),
        f"{_PRECISION}:_fill_slots": _create_linear_cost(0.06, 60),
        f"{_PRECISION}:fill_digit_counts": _create_linear_cost(30),
        f"{_PRECISION}:fill_rounded": _create_linear_cost(6),
        f"{_HASHING}:absorb_words": _create_linear_cost(0.006),
        f"{_HASHING}:absorb_floats": _create_linear_cost(0.008),
        f"{_HASHING}:absorb_strings": _estimate_string_cost,
        f"{_COUNT_TABLES}:fill_null_moments": _estimate_moment_cost,
        f"{_COUNT_TABLES}:fill_deviances": _create_linear_cost(0.15, 20),
        f"{_COUNT_TABLES}:compute_fisher_p_value": lambda a, b, *_: 20 * math.sqrt(a + b + 1),
        f"{_COUNT_TABLES}:compute_chi_square_tail": _create_linear_cost(10),
        f"{_ORDERED_BINS}:mark_quantile_bin_starts": lambda _, count, bin_count, *rest: 30 + 2 * bin_count,
        f"{_ORDERED_BINS}:_mark_exclusive_run_edges": lambda _, __, count, *rest: 0.1 * count,
        f"{_ORDERED_BINS}:merge_ordered_counts": lambda counts, _, pairs, *rest: (
            len(pairs) * (600 + 0.1 * counts.shape[1])
        ),
        f"{_UNIVARIATE}:compute_plan_distance": _create_linear_cost(0),
        f"{_UNIVARIATE}:_compute_plan_cost": lambda x, y, *_: 100 + 0.06 * max(len(x), len(y)),
        # It skips most values, unless the samples are nearly identical.
        f"{_UNIVARIATE}:compute_sorted_ks": lambda x, y, *_: 0.1 * (len(x) + len(y)),
        f"{_BINNING}:fill_edge_counts": lambda values, _, depth, *rest: (6 + 0.008 * len(values)) * depth,
        f"{_BINNING}:fill_bin_codes": _create_linear_cost(0.06, 50),
        f"{_DESIGN_MATRIX}:add_term_derivatives": _estimate_term_cost,
        f"{_DESIGN_MATRIX}:add_term_scores": lambda *arguments: _estimate_term_cost(*arguments) / 2,
        f"{_BOOSTING}:grow_tree": lambda codes, *_: 200 + 0.1 * len(codes),
        f"{_BOOSTING}:_fill_histogram": lambda codes, rows, *_: (10 + 0.015 * len(rows)) * codes.shape[1],
        f"{_BOOSTING}:_find_best_split": lambda _, is_category, *rest: 35 * len(is_category),
        f"{_BOOSTING}:add_tree_scores": lambda codes, *_: 100 + 0.2 * len(codes),
        f"{_SEGMENTS}:count_rows_by_bin": lambda codes, _, rows, *rest: (
            (6 + 0.01 * len(rows)) * codes.shape[1]
        ),
        f"{_SEGMENTS}:find_best_bin_ranges": lambda _, __, ___, spans, *rest: (
            35 * len(spans) + 0.035 * np.diff(spans).sum()
        ),
    },
    # Those that cost the interpreter most, in the order of their first call.
    signatures={
        f"{_DESIGN_MATRIX}:add_term_derivatives": f"{_TERM_SIGNATURE} float64[1]",
        f"{_DESIGN_MATRIX}:add_term_scores": _TERM_SIGNATURE,
        f"{_SEGMENTS}:find_best_bin_ranges": (
            "int64[3] uint16[2] float64[2] int64[2] int64 int64 float64[1] float64[1] int64[1]"
        ),
        f"{_SEGMENTS}:count_rows_by_bin": "uint8[2] uint8[1] int64[1] int64[1]",
        f"{_COUNT_TABLES}:fill_null_moments": "float64[1] float64[1] float64[1] bool float64[1] float64[1]",
        f"{_BINNING}:fill_bin_codes": "float64[1] float64[1] uint8[1]",
        f"{_BOOSTING}:grow_tree": (
            "uint8[2] bool[1] float64[1] float64[1] float64 uint32[1] uint32[1] float64[2] int64[2] int64[2] "
            "float64[2]"
        ),
        f"{_BOOSTING}:add_tree_scores": "uint8[2] int64[2] float64[1] float64[1]",
    },
)
