"""The energy test and the MMD test."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from howfar.backends.arrays import Array, convert_to_numpy, get_namespace, is_tensor
from howfar.distributions.samples import Samples, create_samples
from howfar.geometry.distance_matrix import SquaredDistanceMatrix
from howfar.geometry.median_distance import compute_median_distance
from howfar.inference.hypothesis_tests.device_distance_tests import (
    MAX_DEVICE_CONTRAST_SIZE,
    compute_device_median_distance,
    compute_device_statistics,
    convert_device_samples,
)
from howfar.inference.pooling.pooled_samples import name_samples
from howfar.inference.resampling.designs.arguments import pool_with_design, warn_of_limitation
from howfar.inference.resampling.designs.base import IndependentDesign, SamplingDesign
from howfar.inference.resampling.permutations import (
    MIN_ROW_COUNT,
    PermutationBatch,
    compute_permutation_p_value,
    generate_permutations,
    split_into_blocks,
    validate_permutation_count,
)
from howfar.measures.geometric import energy, mmd
from howfar.optimal_transport.validation import validate_positive_number
from howfar.runtime.threads import limit_blas_threads

MAX_EXACT_ROW_COUNT = 20_000
LANDMARK_COUNT = 1_000
_ROW_BATCH_SIZE = 512
_MAX_CONTRAST_SIZE = 25_000_000
# Statistics this close, relative to their mean, differ only by rounding.
_TIE_TOLERANCE, _FLOAT32_TIE_TOLERANCE = 1e-11, 5e-5


@dataclass(frozen=True)
class PermutationTest:
    """The result of `energy_test` or `mmd_test`.

    Attributes
    ----------
    measure : {"energy", "mmd"}
        The distance that was tested.
    statistic : float
        The distance between two samples; for more, its root mean square over pairs, weighted by n·m.
    pvalue : float
        (1 + exceedances)/(1 + permutations).
    permutations : int
        The number of random permutations.
    bandwidth : float or None
        The bandwidth of the kernel of `mmd_test`.
    landmarks : int or None
        The number of landmarks, if the permutations were ranked by a Nyström approximation.
    note : str or None
        Set if the samples have too few independent units for any test to reject at the 5% level.

    Examples
    --------
    >>> import howfar
    >>> print(howfar.energy_test([1, 2], [1, 2], rng=0))
    energy = 0, p = 1 (999 permutations)
    """

    measure: str
    statistic: float
    pvalue: float
    permutations: int
    bandwidth: float | None = None
    landmarks: int | None = None
    note: str | None = None

    def __str__(self) -> str:
        details = [f"{self.permutations:,} permutations"]
        details += [f"bandwidth {self.bandwidth:.4g}"] if self.bandwidth else []
        details += [f"{self.landmarks:,} landmarks"] if self.landmarks else []
        text = f"{self.measure} = {self.statistic:.4g}, p = {self.pvalue:.3g} ({', '.join(details)})"
        return f"{text}\n{self.note}" if self.note else text


def energy_test(
    x: Any,
    y: Any,
    *more: Any,
    permutations: int = 999,
    exact: bool = False,
    clusters: Any = None,
    serial: bool = False,
    rng: Any = None,
) -> PermutationTest:
    """Test whether samples share one distribution, by a permutation test of their `energy` distance.

    Parameters
    ----------
    x, y, *more : array_like or table
        Samples with one row per observation, and at least 2 rows each. Tables are matched by column name.
        `Samples(values, weights)` gives the rows sampling weights.
    permutations : int, default=999
        The number of random permutations. The smallest possible p-value is 1/(1 + permutations).
    exact : bool, default=False
        Whether to use all pairs at any size. Otherwise, above 20,000 pooled rows, the permutations are
        ranked by a Nyström approximation with 1,000 landmarks, which preserves the type I error rate.
        With one column the test is always exact.
    clusters : sequence of array_like, optional
        The cluster label of each row, one array per sample. Rows with equal labels may be dependent,
        also across samples.
    serial : bool, default=False
        Whether each sample is a time series, in the order of its rows.
    rng : int or numpy.random.Generator, optional
        The seed or generator for the permutations.

    Returns
    -------
    PermutationTest
        Its `statistic` is always the exact distance.

    Raises
    ------
    ValueError
        If a parameter is out of range, the columns or `clusters` do not match, or a sample has too few
        rows, or a missing or infinite value.
    TypeError
        If a sample or a column has an unsupported type.

    Examples
    --------
    >>> import howfar
    >>> import numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 3))
    >>> howfar.energy_test(x, y + 0.5, rng=0).pvalue
    0.001
    """
    return _run_test("energy", name_samples(x, y, more), None, permutations, exact, clusters, serial, rng)


def mmd_test(
    x: Any,
    y: Any,
    *more: Any,
    bandwidth: float | None = None,
    permutations: int = 999,
    exact: bool = False,
    clusters: Any = None,
    serial: bool = False,
    rng: Any = None,
) -> PermutationTest:
    """Test whether samples share one distribution, by a permutation test of their Gaussian-kernel `mmd`.

    Parameters
    ----------
    x, y, *more : array_like or table
        Samples with one row per observation, and at least 2 rows each. Tables are matched by column name.
        `Samples(values, weights)` gives the rows sampling weights.
    bandwidth : float, optional
        σ in the kernel exp(−d²/2σ²). The default is the median nonzero distance between the pooled rows.
    permutations : int, default=999
        The number of random permutations. The smallest possible p-value is 1/(1 + permutations).
    exact : bool, default=False
        Whether to use all pairs at any size. Otherwise, above 20,000 pooled rows, the permutations are
        ranked by a Nyström approximation with 1,000 landmarks, which preserves the type I error rate.
    clusters : sequence of array_like, optional
        The cluster label of each row, one array per sample. Rows with equal labels may be dependent,
        also across samples.
    serial : bool, default=False
        Whether each sample is a time series, in the order of its rows.
    rng : int or numpy.random.Generator, optional
        The seed or generator for the permutations.

    Returns
    -------
    PermutationTest
        Its `statistic` is always the exact distance.

    Raises
    ------
    ValueError
        If a parameter is out of range, the columns or `clusters` do not match, or a sample has too few
        rows, or a missing or infinite value.
    TypeError
        If a sample or a column has an unsupported type.

    Examples
    --------
    >>> import howfar
    >>> import numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 3))
    >>> howfar.mmd_test(x, 1.5 * y, rng=0).pvalue
    0.001
    """
    return _run_test("mmd", name_samples(x, y, more), bandwidth, permutations, exact, clusters, serial, rng)


def _run_test(
    measure: str,
    samples: dict[str, Any],
    bandwidth: float | None,
    permutations: int,
    exact: bool,
    clusters: Any,
    serial: bool,
    rng: Any,
) -> PermutationTest:
    permutations, rng = validate_permutation_count(permutations), np.random.default_rng(rng)
    parts = convert_device_samples(samples.values()) if clusters is None and serial is False else None
    design: SamplingDesign
    if parts is None:
        pooled, design = pool_with_design(samples, MIN_ROW_COUNT, clusters, serial)
        points = pooled.build_finite_matrix(f"{measure}_test")
        parts = np.split(points, np.cumsum(pooled.sizes[:-1]))
    else:
        points = get_namespace(parts[0]).concat(parts)
        design = IndependentDesign(np.repeat(np.arange(len(parts)), list(map(len, parts))))
    if bandwidth is not None:
        bandwidth = validate_positive_number(bandwidth, "bandwidth")
    elif measure == "mmd":
        bandwidth = (compute_device_median_distance if is_tensor(points) else compute_median_distance)(points)
    is_univariate = bandwidth is None and points.shape[1] == 1
    is_exact = exact or is_univariate or is_tensor(points) or len(points) <= MAX_EXACT_ROW_COUNT
    landmarks = None if is_exact else LANDMARK_COUNT
    order = (
        convert_to_numpy(get_namespace(points).argsort(points[:, 0]))
        if is_univariate
        else rng.permutation(len(points))
    )
    if is_tensor(points):
        batches = generate_permutations(
            design.labels[order], permutations, rng, max(MAX_DEVICE_CONTRAST_SIZE // len(points), 1)
        )
        statistics = compute_device_statistics(points, order, bandwidth, batches)
        tolerance = _TIE_TOLERANCE if points.dtype.itemsize == 8 else _FLOAT32_TIE_TOLERANCE
        pvalue = compute_permutation_p_value(statistics, tolerance * abs(statistics.mean()))
    else:
        pvalue = _compute_p_value(
            points[order], design.select_rows(order), bandwidth, permutations, landmarks, rng
        )
    statistic = _average_over_pairs(
        energy if bandwidth is None else partial(mmd, bandwidth=bandwidth), parts, design.weights
    )
    note = warn_of_limitation(design, stack_level=4)
    return PermutationTest(measure, statistic, pvalue, permutations, bandwidth, landmarks, note)


def _average_over_pairs(
    distance: Callable[..., float], parts: list[Array], weights: np.ndarray | None
) -> float:
    samples = [create_samples(part, "x") for part in parts]
    if weights is not None:
        samples = list(map(Samples, parts, np.split(weights, np.cumsum(list(map(len, parts[:-1]))))))
    pairs = list(itertools.combinations(samples, 2))
    total = sum(p.size * q.size for p, q in pairs)
    return math.hypot(*(float(distance(p, q)) * math.sqrt(p.size * q.size / total) for p, q in pairs))


def _compute_p_value(
    points: np.ndarray,
    design: SamplingDesign,
    bandwidth: float | None,
    permutations: int,
    landmarks: int | None,
    rng: np.random.Generator,
) -> float:
    """Return the p-value on the host. Univariate energy needs sorted rows."""
    distances = SquaredDistanceMatrix.from_points(points)
    decay_rate = 0.0 if bandwidth is None else distances.compute_decay_rate(bandwidth)
    batch_size = permutations + 1
    if bandwidth is None and points.shape[1] == 1:
        compute_statistics = partial(
            _compute_univariate_statistics, np.diff(distances.x[:, 0], append=distances.x[-1, 0])
        )
    elif landmarks:
        compute_statistics = partial(compute_nystrom_statistics, distances, decay_rate, landmarks)
    else:
        compute_statistics = partial(_compute_exact_statistics, distances, decay_rate)
        batch_size = max(_MAX_CONTRAST_SIZE // len(points), 1)
    with limit_blas_threads():
        return design.compute_p_value(compute_statistics, permutations, rng, _TIE_TOLERANCE, batch_size)


def _compute_univariate_statistics(spacings: np.ndarray, batch: PermutationBatch) -> np.ndarray:
    """Return ∫ (F − G)² for each permutation, from the spacings of the sorted values."""
    total, blocks = np.zeros(batch.seeds.shape[1]), split_into_blocks(len(spacings), _ROW_BATCH_SIZE // 8)
    for index in batch.contrast_indices:
        running_sum = 0.0
        for rows, values in zip(blocks, batch.generate_contrasts(index, blocks, np.float64), strict=True):
            values[0] += running_sum
            running_sum = np.cumsum(values, axis=0, out=values)[-1]
            total += spacings[rows] @ values**2
    return total


def _compute_exact_statistics(
    distances: SquaredDistanceMatrix, decay_rate: float, batch: PermutationBatch
) -> np.ndarray:
    def sum_tile(values: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
        products = distances.compute_similarities(rows, columns, decay_rate) @ values[columns]
        return np.einsum("ij,ij->j", values[rows], products) * (1 if rows == columns else 2)

    total = np.zeros(batch.seeds.shape[1])
    for index in batch.contrast_indices:
        (values,) = batch.generate_contrasts(index, [slice(0, distances.shape[0])], np.float64)
        total += sum(distances.map_tiles(partial(sum_tile, values), "Permutations"))
    return total


def compute_nystrom_statistics(
    distances: SquaredDistanceMatrix, decay_rate: float, count: int, batch: PermutationBatch
) -> np.ndarray:
    """Return cᵀKc for each permutation, with K projected on `count` evenly spaced rows (Nyström's method)."""
    step = max(distances.shape[0] // count, 1)
    landmarks = slice(0, step * count, step)
    gram = distances.compute_similarities(landmarks, landmarks, decay_rate)
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_kept = eigenvalues > 1e-9 * abs(eigenvalues[-1])
    whitener = (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])).T

    def project_block(rows: slice, contrast: np.ndarray) -> np.ndarray:
        return distances.compute_similarities(landmarks, rows, decay_rate) @ contrast

    all_sums = batch.sum_over_blocks(
        project_block, split_into_blocks(distances.shape[0], _ROW_BATCH_SIZE), np.float64
    )
    return np.sum([((whitener @ sums) ** 2).sum(axis=0) for sums in all_sums], axis=0)
