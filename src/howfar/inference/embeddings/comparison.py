"""`compare_embeddings`: the usual metrics of a generative model, from one pass over the pairs of rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_to_numpy,
    convert_to_tensors,
    detach,
    get_backend,
    get_namespace,
    get_tensor_backend,
    is_on_accelerator,
    is_tensor,
    validate_elements,
)
from howfar.backends.deferred_checks import read_checks
from howfar.containers.observations import convert_to_array
from howfar.inference.embeddings.frechet import MIN_ROW_COUNT, estimate_frechet
from howfar.inference.embeddings.permutation_test import compute_embedding_p_value
from howfar.inference.embeddings.reductions import (
    CenteredPoints,
    center_rows,
    choose_unit,
    compute_mean,
    reduce_between,
    reduce_within,
    split_rows,
)
from howfar.inference.resampling.permutations import validate_permutation_count
from howfar.optimal_transport.validation import validate_positive_integer
from howfar.runtime.errors import validate_open_unit_interval
from howfar.runtime.threads import limit_blas_threads

# From this many multiplications, products are in float32. Their rounding errors average out in the KID.
_FLOAT32_OPERATION_THRESHOLD = 2e10


@dataclass(frozen=True)
class EmbeddingComparison:
    """The result of `compare_embeddings`.

    Attributes
    ----------
    frechet : float
        The squared Fréchet distance between Gaussians with the populations' means and covariances, as in
        FID, with the bias of a finite sample removed. It is never negative.
    frechet_interval : tuple of float
        Its confidence interval.
    frechet_plugin : float
        The same distance between the samples' own means and covariances, which other libraries report.
    kid : float
        The unbiased squared MMD with the kernel (x·y/d + 1)³, over all rows. It can be negative.
    precision : float
        The fraction of generated rows inside the k-nearest-neighbor ball of any real row.
    recall : float
        The fraction of real rows inside the ball of any generated row.
    density : float
        The mean number of real balls that contain a generated row, divided by k.
    coverage : float
        The fraction of real balls that contain a generated row.
    pvalue : float
        The p-value of a permutation test that both samples share one distribution.
    k : int
        The number of neighbors.
    confidence : float
        The confidence level of `frechet_interval`.

    Examples
    --------
    >>> import howfar
    >>> import numpy as np
    >>> real, generated = np.random.default_rng(0).normal(size=(2, 300, 8))
    >>> howfar.compare_embeddings(real, generated + 100, rng=0).coverage
    0.0
    """

    frechet: float
    frechet_interval: tuple[float, float]
    frechet_plugin: float
    kid: float
    precision: float
    recall: float
    density: float
    coverage: float
    pvalue: float
    k: int
    confidence: float

    def __str__(self) -> str:
        low, high = self.frechet_interval
        return (
            f"Fréchet = {self.frechet:.4g} ({100 * self.confidence:g}% interval {low:.4g} to {high:.4g}; "
            f"plug-in {self.frechet_plugin:.4g}), KID = {self.kid:.4g}, p = {self.pvalue:.3g}\n"
            f"precision = {self.precision:.3f}, recall = {self.recall:.3f}, "
            f"density = {self.density:.3f}, coverage = {self.coverage:.3f} (k = {self.k})"
        )


def compare_embeddings(
    real: Any,
    generated: Any,
    k: int = 5,
    *,
    confidence: float = 0.95,
    permutations: int = 999,
    rng: Any = None,
) -> EmbeddingComparison:
    """Compute the Fréchet distance, KID, precision, recall, density, coverage and a p-value.

    Time grows with the number of pairs of rows, and memory with the number of rows.

    Parameters
    ----------
    real, generated : array_like or tensor, of shapes (n, d) and (m, d)
        One embedding per row, with at least 8 rows and more than `k`. There may be fewer rows than
        dimensions. A column of lists is accepted too.
    k : int, default=5
        The radius of a row's ball is the distance to its k-th nearest neighbor in its own sample.
    confidence : float, default=0.95
        The confidence level of the interval for the Fréchet distance.
    permutations : int, default=999
        The number of random permutations. The smallest possible p-value is 1/(1 + permutations).
    rng : int or numpy.random.Generator, optional
        The seed or generator. Only `frechet`, its interval and `pvalue` depend on it.

    Returns
    -------
    EmbeddingComparison
        Python floats, without gradients.

    Raises
    ------
    ValueError
        If a parameter is out of range, the dimensions differ, or a sample has too few rows, or a missing
        or infinite value.
    TypeError
        If a sample does not hold real numbers, or `k` is not an integer.

    Examples
    --------
    >>> import howfar
    >>> import numpy as np
    >>> real, generated = np.random.default_rng(0).normal(size=(2, 1000, 64))
    >>> result = howfar.compare_embeddings(real, generated, rng=0)
    >>> round(result.frechet_plugin, 1), result.frechet < 0.2, result.pvalue > 0.05
    (2.3, True, True)
    """
    k, permutations = validate_positive_integer(k, "k"), validate_permutation_count(permutations)
    confidence = validate_open_unit_interval(confidence, "confidence")
    x, y = _convert_embeddings(real, "real", k), _convert_embeddings(generated, "generated", k)
    x, y = convert_to_tensors(x, y) if is_tensor(x) != is_tensor(y) else (x, y)
    (n, dimension), m = x.shape, len(y)
    if y.shape[1] != dimension:
        raise ValueError(
            f"real has {dimension} dimensions and generated has {y.shape[1]}. Embed both with one model."
        )
    xp, rng, unit = get_namespace(x), np.random.default_rng(rng), choose_unit(x, y)
    center = (n * compute_mean(x) + m * compute_mean(y)) / (n + m)
    backend, is_large = get_backend(x), (n + m) ** 2 * dimension >= _FLOAT32_OPERATION_THRESHOLD
    dtype = xp.float32 if is_large and backend.has_exact_float32_products(x) else xp.float64
    with get_tensor_backend(x).enter_device(x) if is_tensor(x) else limit_blas_threads():
        frechet = estimate_frechet(x, y, unit, confidence, rng)
        p, q = (CenteredPoints.create(points, center, unit, dtype) for points in (x, y))
        pvalue = compute_embedding_p_value(p, q, permutations, rng)
        (x_squared_radii, x_sums), (y_squared_radii, y_sums) = reduce_within(p, k), reduce_within(q, k)
        real_balls, generated_balls, cross_sums = reduce_between(p, q, x_squared_radii, y_squared_radii, k)
    power_means = x_sums / (n * (n - 1)) + y_sums / (m * (m - 1)) - 2 * cross_sums / (n * m)
    return EmbeddingComparison(
        frechet=frechet.value,
        frechet_interval=(frechet.low, frechet.high),
        frechet_plugin=frechet.plugin,
        kid=_compute_kid(p, q, *power_means.tolist()),
        precision=float(real_balls.is_covered.mean()),
        recall=float(generated_balls.is_covered.mean()),
        density=int(real_balls.point_counts.sum()) / (k * m),
        coverage=float(np.mean(real_balls.point_counts > 0)),
        pvalue=pvalue,
        k=k,
        confidence=confidence,
    )


def _convert_embeddings(values: Any, name: str, k: int) -> Array:
    """Return a finite matrix, without copying an array."""
    if getattr(values, "ndim", 1) == 1 and hasattr(values, "to_numpy"):
        values = np.asarray(values)
    if isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1:
        values = values.tolist()
    points = convert_to_array(values, name)
    backend = get_backend(points)
    # The reductions write into their arrays, and need float64.
    stays_on_device = is_on_accelerator(points) and backend.has_mutable_arrays
    stays_on_device = stays_on_device and backend.get_widest_float_dtype(points) == backend.namespace.float64
    points = detach(points) if stays_on_device else convert_to_numpy(points)
    if not is_tensor(points) and points.dtype.kind in "Mm":
        raise TypeError(f"{name} must hold real numbers, not {points.dtype} values.")
    if points.ndim != 2 or not points.shape[1]:
        raise ValueError(f"{name} must have shape (rows, dimensions); got {tuple(points.shape)}.")
    if len(points) < max(MIN_ROW_COUNT, k + 1):
        raise ValueError(
            f"{name} must have at least {MIN_ROW_COUNT} rows, and more than k={k}; got {len(points)}."
        )
    xp = get_namespace(points)
    if not (xp.isfinite(points.min()) and xp.isfinite(points.max())):
        validate_elements(
            xp.isfinite(points), points, name, "embeddings must be finite. Drop such rows first."
        )
        read_checks()
    return points


def _compute_kid(p: CenteredPoints, q: CenteredPoints, quadratic_term: float, cubic_term: float) -> float:
    """Return the KID from the unbiased squared MMDs of s² and s³, with s as in `reductions`.

    The kernel is (offset + scale·s)³. Its constant term cancels, and its linear term needs only means.
    """
    difference = (compute_mean(p.source) - compute_mean(q.source)) / p.unit
    linear_term = float(difference @ difference)
    for points in (p.source, q.source):
        mean, count = compute_mean(points), len(points)
        blocks = (center_rows(points[rows], mean) / p.unit for rows in split_rows(count, points))
        linear_term -= sum(float((block * block).sum()) for block in blocks) / (count * (count - 1))
    dimension = len(p.center)
    scale = p.unit * p.unit / dimension
    offset = 1 + scale * float((p.center / p.unit) @ (p.center / p.unit))
    return scale * (3 * offset * (offset * linear_term + scale * quadratic_term) + scale * scale * cubic_term)
