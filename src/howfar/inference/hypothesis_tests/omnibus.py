"""The omnibus test: many statistics on the same permutations, combined into one exact p-value."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from howfar.distributions.samples import Samples
from howfar.distributions.variables import format_name_list
from howfar.inference.hypothesis_tests import component_statistics
from howfar.inference.hypothesis_tests.component_statistics import ComponentStatistic
from howfar.inference.hypothesis_tests.standardization import StandardizedVariables, standardize_variables
from howfar.inference.pooling.pooled_samples import PooledSamples, name_samples
from howfar.inference.resampling.designs.arguments import pool_with_design, warn_of_limitation
from howfar.inference.resampling.designs.base import SamplingDesign
from howfar.inference.resampling.permutations import (
    MIN_ROW_COUNT,
    PermutationBatch,
    compute_permutation_p_value,
    compute_tail_proportions,
    validate_permutation_count,
)
from howfar.measures.point_cloud_arrays import compute_signed_weights
from howfar.runtime.progress import track_progress
from howfar.runtime.threads import limit_blas_threads

KINDS = ("location", "spread", "correlation", "tails", "outliers", "shape", "local structure")
"""From specific to general. A specific difference also affects the more general statistics."""
_SIGNIFICANCE_LEVEL = 0.05
# The components are computed in float32, so statistics this close are tied.
_TIE_TOLERANCE = 1e-4
_DECISIVE_LOG_P_VALUE = 14.0
_TAIL_PROBABILITY, _REFERENCE_PROBABILITY = 0.02, 0.1


@dataclass(frozen=True)
class TwoSampleTest:
    """The result of `two_sample_test`.

    Attributes
    ----------
    statistic : float
        The log of the weighted mean of 1/p over the component statistics.
    pvalue : float
        The p-value of the null hypothesis that all samples share one distribution.
    kind : str or None
        The simplest kind of difference that explains the result; None if `pvalue` is above 0.05.
    columns : tuple
        The column, or pair of columns, in which that difference is concentrated, if there is one.
    pvalues : dict of str to float
        A p-value for each kind of difference, not adjusted for multiple testing.
    permutations : int
        The number of random permutations.
    note : str or None
        Set if the samples have too few independent units for any test to reject at the 5% level.

    Examples
    --------
    >>> import howfar
    >>> result = howfar.two_sample_test([1, 2, 3], [3, 2, 1])
    >>> result.pvalue, result.kind
    (1.0, None)
    """

    statistic: float
    pvalue: float
    kind: str | None
    columns: tuple[Any, ...]
    pvalues: dict[str, float]
    permutations: int
    note: str | None = None

    def __str__(self) -> str:
        location = (
            f" of column{'s' * (len(self.columns) > 1)} {format_name_list(self.columns)}"
            if self.columns
            else ""
        )
        conclusion = (
            f"the samples differ in {'the ' * bool(location)}{self.kind}{location}"
            if self.kind
            else "no difference found"
        )
        by_kind = ", ".join(f"{kind} {pvalue:.3g}" for kind, pvalue in self.pvalues.items())
        text = f"two-sample test: p = {self.pvalue:.3g}; {conclusion}\np by kind: {by_kind}"
        return f"{text}\n{self.note}" if self.note else text


def two_sample_test(
    x: Any,
    y: Any,
    *more: Any,
    permutations: int = 999,
    clusters: Any = None,
    serial: bool = False,
    rng: Any = None,
) -> TwoSampleTest:
    """Test whether samples share one distribution, and report the kind of difference.

    Statistics of location, spread, correlation, tails, outliers, shape and local structure each get a
    p-value. Their weighted sum of 1/p is ranked among the same permutations, so the test is exact.

    Parameters
    ----------
    x, y, *more : array_like or table
        Samples with one row per observation, and at least 2 rows each. Tables are matched by column name.
        Columns may contain numbers in any unit, dates, categories, free text and missing values.
        `Samples(values, weights)` gives the rows sampling weights.
    permutations : int, default=999
        The number of random permutations. The smallest possible p-value is 1/(1 + permutations).
    clusters : sequence of array_like, optional
        The cluster label of each row, one array per sample. Rows with equal labels may be dependent,
        also across samples.
    serial : bool, default=False
        Whether each sample is a time series, in the order of its rows.
    rng : int or numpy.random.Generator, optional
        The seed or generator for the permutations.

    Returns
    -------
    TwoSampleTest
        With `statistic`, `pvalue`, `kind`, `columns` and `pvalues`.

    Raises
    ------
    ValueError
        If a parameter is out of range, the columns or `clusters` do not match, or a sample has too few rows.
    TypeError
        If a sample or a column has an unsupported type.

    Examples
    --------
    >>> import howfar
    >>> import numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 300, 5))
    >>> result = howfar.two_sample_test(x, y * [1, 1, 1, 2, 1], rng=0)
    >>> result.pvalue, result.kind, result.columns
    (0.001, 'spread', (3,))
    """
    permutations, rng = validate_permutation_count(permutations), np.random.default_rng(rng)
    pooled, design = pool_with_design(name_samples(x, y, more), MIN_ROW_COUNT, clusters, serial)
    note = warn_of_limitation(design)
    variables = standardize_variables(pooled)
    if _have_identical_distributions(variables, pooled, design):
        return TwoSampleTest(0.0, 1.0, None, (), dict.fromkeys(KINDS, 1.0), permutations, note)
    with limit_blas_threads():
        order, blocks = component_statistics.partition_into_neighborhoods(variables, rng)
        variables = variables.select_rows(order)
        results = [
            _combine_components(
                _compute_components(variables, blocks, batches, permutations), variables, pooled
            )
            for batches in design.select_rows(order).generate_permutations(permutations, rng)
        ]
    pvalues = {kind: max(result.pvalues[kind] for result in results) for kind in results[0].pvalues}
    result = max(results, key=lambda result: (result.pvalue, -result.statistic))
    return replace(result, pvalues=pvalues, note=note)


def _combine_components(
    components: list[ComponentStatistic], variables: StandardizedVariables, pooled: PooledSamples
) -> TwoSampleTest:
    negative_log_p = np.array(
        [_compute_negative_log_p_values(component.statistics) for component in components]
    )
    weights = np.array([component.weight for component in components])
    weighted = negative_log_p + np.log(weights / weights.sum())[:, None]
    combined = np.logaddexp.reduce(weighted)
    pvalue = compute_permutation_p_value(combined, _TIE_TOLERANCE)
    kinds = np.array([component.kind for component in components])
    pvalues = {
        k: compute_permutation_p_value(np.logaddexp.reduce(weighted[kinds == k]), _TIE_TOLERANCE)
        for k in KINDS
        if k in kinds
    }
    kind, names = (
        _describe_difference(components, negative_log_p[:, 0], variables, pooled)
        if pvalue <= _SIGNIFICANCE_LEVEL
        else (None, ())
    )
    return TwoSampleTest(float(combined[0]), pvalue, kind, names, pvalues, len(combined) - 1)


def _have_identical_distributions(
    variables: StandardizedVariables, pooled: PooledSamples, design: SamplingDesign
) -> bool:
    """Return whether all samples contain the same rows in the same proportions."""
    if not len(variables.scores):
        return True
    if design.weights is not None:
        return False
    first, *others = parts = np.split(variables.scores.T, np.cumsum(pooled.sizes[:-1]))
    # Comparing the means decides nearly every case, without sorting the rows.
    if np.ptp([part.mean(axis=0, dtype=np.float64) for part in parts], axis=0).max() > 1e-9:
        return False
    return all(not len(compute_signed_weights(Samples(first), Samples(other))[1]) for other in others)


def _compute_components(
    variables: StandardizedVariables, blocks: list[slice], batches: Iterable[PermutationBatch], count: int
) -> list[ComponentStatistic]:
    results: list[list[ComponentStatistic]] = []
    with track_progress("Testing", 3 * (count + 1)) as advance:
        for batch in batches:
            results.append([])
            for generated in (
                component_statistics.generate_marginal_statistics(variables, batch),
                component_statistics.generate_pairwise_statistics(variables, batch),
                component_statistics.generate_kernel_statistics(variables, blocks, batch),
            ):
                results[-1].extend(generated)
                advance(batch.seeds.shape[1])
    return [
        parts[0]._replace(statistics=np.concatenate([part.statistics for part in parts], dtype=np.float64))
        for parts in zip(*results, strict=True)
    ]


def _compute_negative_log_p_values(statistics: np.ndarray) -> np.ndarray:
    """Return −ln p for each permutation.

    Ranks do not distinguish among extreme statistics, so the largest are extrapolated by an exponential tail.
    All permutations are treated symmetrically, so the test is exact regardless of how well the tail fits.
    """
    sorted_statistics = np.sort(statistics)
    reference, tail = (
        sorted_statistics[-math.ceil(probability * len(sorted_statistics)) - 1]
        for probability in (_REFERENCE_PROBABILITY, _TAIL_PROBABILITY)
    )
    tolerance = _TIE_TOLERANCE * max(abs(tail), abs(sorted_statistics[0]), 1e-3)
    negative_log_p = -np.log(compute_tail_proportions(np.minimum(statistics, tail), tolerance))
    scale = max(
        (tail - reference) / math.log(_REFERENCE_PROBABILITY / _TAIL_PROBABILITY),
        0.3 * sorted_statistics[:-1].std(),
        100 * tolerance,
    )
    return negative_log_p + np.maximum(statistics - tail, 0) / scale


def _describe_difference(
    components: list[ComponentStatistic],
    negative_log_p: np.ndarray,
    variables: StandardizedVariables,
    pooled: PooledSamples,
) -> tuple[str, tuple[Any, ...]]:
    """Return the simplest kind among the components with nearly the smallest p-value, and its columns."""
    # Shape and local structure respond to any large difference, so a decisive specific one has priority.
    specific = negative_log_p[[component.kind not in KINDS[-2:] for component in components]].max()
    largest = specific if specific > _DECISIVE_LOG_P_VALUE else negative_log_p.max()
    # A large shift affects every component, and their order is unreliable that far in the tail.
    thresholds = dict.fromkeys(KINDS, 0.6 * largest)
    thresholds["location"] = min(0.6 * largest, _DECISIVE_LOG_P_VALUE + 0.2 * largest)
    candidates = [
        component
        for component, value in zip(components, negative_log_p, strict=True)
        if value >= thresholds[component.kind]
    ]
    kind = min((component.kind for component in candidates), key=KINDS.index)
    indices = next(
        (list(c.variable_indices) for c in candidates if c.kind == kind and c.variable_indices), []
    )
    columns = variables.column_indices[indices]
    if kind == "location" and indices:
        if variables.types[indices[0]] == "missing":
            kind = "missing values"
        elif pooled.is_category[columns[0]]:
            kind = "frequencies"
    return kind, tuple(pooled.column_names[index] for index in columns)
