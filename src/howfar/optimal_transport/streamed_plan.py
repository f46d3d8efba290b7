"""Batches of entropic plans on a device, which are recomputed in blocks whenever they are applied."""

import math
from typing import Any, NamedTuple

from howfar.backends.arrays import Array, get_namespace, get_tensor_backend
from howfar.geometry.tensor_cloud import BLOCK_ELEMENT_COUNT
from howfar.numerics.elementary import where
from howfar.optimal_transport.lbfgs import Marginal, dot_rows

# A point without weight gets this mass, so that it has a potential and its weight a gradient.
_MIN_MASS = 1e-30


def get_row_block_size(batch_size: int, column_count: int) -> int:
    """Return how many rows of the plans the array formulas take at once."""
    return max(1, BLOCK_ELEMENT_COUNT // (batch_size * column_count))


def compute_softmax(x: Array, y: Array, rate: Array, bias: Array) -> tuple[Array, Array]:
    """Return the row-wise softmax of `rate * x @ y.T + bias`, and the log-sum-exp of each row."""
    xp = get_namespace(x)
    scores = (x * rate[..., None]) @ xp.matrix_transpose(y) + bias[:, None]
    largest = xp.max(scores, axis=-1, keepdims=True)
    weights = xp.exp(scores - largest)
    totals = weights.sum(-1)
    return weights / totals[..., None], largest[..., 0] + xp.log(totals)


class ArrayScores:
    """The array formulas of `TritonScores`."""

    def __init__(self, x: Array, y: Array) -> None:
        self._points = x, y

    def _map_softmax(self, function: Any, rate: Array, bias: Array, transposed: bool) -> Array:
        x, y = self._points[::-1] if transposed else self._points
        return get_tensor_backend(x).map_row_blocks(
            lambda _, block: ([function(*compute_softmax(block, y, rate, bias))], ()),
            [x],
            get_row_block_size(*bias.shape),
            axis=1,
        )[0][0]

    def compute_log_scaling(
        self, rate: Array, bias: Array, log_masses: Array, transposed: bool = False
    ) -> Array:
        return log_masses - self._map_softmax(lambda _, log_sums: log_sums, rate, bias, transposed)

    def compute_means(self, rate: Array, bias: Array, values: Array, transposed: bool = False) -> Array:
        return self._map_softmax(lambda weights, _: weights @ values, rate, bias, transposed)


class CenteredCloud(NamedTuple):
    """One side of the problems, centered on its mean."""

    points: Array
    """Shape (batch, n, d), in multiples of the problem's unit."""
    marginal: Marginal
    total_weight: Array


class CenteredProblems:
    """Points (batch, n, d) and (batch, m, d), weights (batch, n) and (batch, m), and `reg` (batch, 1).

    Moving a cloud adds a constant to the cost of every plan, so each is centered on its own mean.
    """

    def __init__(self, x: Array, y: Array, a: Array, b: Array, reg: Array) -> None:
        xp = get_namespace(x)
        totals = [weights.sum(-1)[..., None] for weights in (a, b)]
        masses = [weights / total + _MIN_MASS for weights, total in zip((a, b), totals, strict=True)]
        # Subtracting a point first keeps a large common offset out of the means.
        shifted = [points - points[:, :1] for points in (x, y)]
        means = [(w[..., None] * points).sum(1)[:, None] for w, points in zip(masses, shifted, strict=True)]
        centered = [points - mean for points, mean in zip(shifted, means, strict=True)]
        extent = xp.maximum(*(xp.max(abs(points), axis=(1, 2), keepdims=True) for points in centered))
        self.offset = (x[:, :1] - y[:, :1]) + (means[0] - means[1])
        """Shape (batch, 1, d), like `unit` (batch, 1, 1)."""
        self.unit = 0.25 * where(extent > 0, extent, 4.0)
        self.reg, self.squared_unit = reg, self.unit[..., 0] ** 2
        self.rate = (2 * self.squared_unit / reg).clip(1e-30, 1e30)
        self.first, self.second = (
            CenteredCloud(points, Marginal(w, xp.log(w), (points * points).sum(-1)), total)
            for points, w, total in zip(
                [points / self.unit for points in centered], masses, totals, strict=True
            )
        )

    def compute_difficulty(self) -> Array:
        """Return the cost of the independent plan over `reg`, which is the magnitude of the scores."""
        first, second = self.first.marginal, self.second.marginal
        spread = dot_rows(first.masses, first.squared_norms) + dot_rows(second.masses, second.squared_norms)
        return 0.5 * self.rate * spread


def create_scores(first: CenteredCloud, second: CenteredCloud, is_precise: bool = True) -> Any:
    """Return the fastest implementation of the scores between two clouds."""
    if get_tensor_backend(first.points).can_use_triton(first.points, second.points):
        from howfar.optimal_transport.kernels.triton_softmax import TritonScores

        return TritonScores(first.points, second.points, is_precise)
    return ArrayScores(first.points, second.points)


class StreamedPlan:
    """The plans exp(rows_i + columns_j + rate x_i·y_j) between two centered clouds."""

    def __init__(
        self,
        problems: CenteredProblems,
        first: CenteredCloud,
        second: CenteredCloud,
        scores: Any,
        rows: Array,
        columns: Array,
    ) -> None:
        self.problems, self.first, self.second, self.scores = problems, first, second, scores
        self.rows, self.columns = rows, columns

    def compute_potential(self, cloud: CenteredCloud, scaling: Array) -> Array:
        """Return the dual potential of each point, in units of cost and in the widest dtype."""
        backend = get_tensor_backend(scaling)
        wide = backend.namespace.astype(scaling, backend.get_widest_float_dtype(scaling))
        excess = (wide - cloud.marginal.log_masses) * (2 / self.problems.rate)
        return (excess + cloud.marginal.squared_norms) * self.problems.squared_unit

    def compute_value(self) -> Array:
        """Return the cost plus the penalty, as the dual objective, with shape (batch, 1)."""
        sides = (self.first, self.rows), (self.second, self.columns)
        first, second = (
            dot_rows(c.marginal.masses, self.compute_potential(c, scaling)) for c, scaling in sides
        )
        return first + second

    def compute_means(self, values: Array, transposed: bool = False) -> Array:
        """Return the mean of `values` (batch, m, k) under each row of the plan, or each column."""
        xp = get_namespace(values)
        scale = xp.max(abs(values), axis=(1, 2), keepdims=True) + math.ulp(1.0) ** 2
        bias = self.rows if transposed else self.columns
        return self.scores.compute_means(self.problems.rate, bias, values / scale, transposed) * scale

    def compute_barycenters(self, transposed: bool = False) -> Array:
        """Return the mean of the centered points to which each point sends its mass."""
        bias, points = (self.rows, self.first.points) if transposed else (self.columns, self.second.points)
        return self.scores.compute_means(self.problems.rate, bias, points, transposed)

    def compute_cost(self) -> Array:
        """Return Σ P_ij ‖x_i − y_j‖² of the centered clouds, with shape (batch, 1)."""
        marginal = self.first.marginal
        mean_norms = self.compute_means(self.second.marginal.squared_norms[..., None])[..., 0]
        row_costs = (
            marginal.squared_norms + mean_norms - 2 * (self.first.points * self.compute_barycenters()).sum(-1)
        )
        return dot_rows(marginal.masses, row_costs).clip(0.0, None) * self.problems.squared_unit

    def compute_dense(self) -> Array:
        """Return the plans, with shape (batch, n, m). A point without weight has exactly no mass."""
        a, b = (
            where(w > 2 * _MIN_MASS, w, 0.0)
            for w in (self.first.marginal.masses, self.second.marginal.masses)
        )
        weights = compute_softmax(self.first.points, self.second.points, self.problems.rate, self.columns)[0]
        return weights * a[..., None] * (b > 0)[:, None]
