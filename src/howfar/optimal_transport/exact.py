"""Exact optimal transport between two weighted point clouds."""

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from howfar.backends.arrays import (
    Array,
    cast_like,
    convert_like,
    detach,
    get_namespace,
    is_traced,
    promote_to_float32,
    requires_gradient,
)
from howfar.distributions.samples import (
    Samples,
    convert_to_common_backend,
    convert_to_point_arrays,
    convert_to_sample_pair,
)
from howfar.geometry.distance_matrix import SquaredDistanceMatrix, compute_half_spans, rescale_points
from howfar.geometry.kernels.univariate import compute_monotone_plan
from howfar.numerics.power_means import compute_power_mean, compute_safe_root
from howfar.optimal_transport.kernels.pricing import MAX_COST
from howfar.optimal_transport.network_simplex import NetworkSimplexSolver, is_dense_problem
from howfar.optimal_transport.spanning_tree import REDUCED_COST_TOLERANCE
from howfar.optimal_transport.univariate import compute_univariate_distance
from howfar.optimal_transport.validation import validate_order, validate_problem_size
from howfar.optimal_transport.weighted_support import (
    WeightedSupport,
    compute_spatial_order,
    convert_supports_to_masses,
)
from howfar.runtime.errors import InvalidParameterError
from howfar.runtime.first_run import KernelPlan, shorten_first_run
from howfar.runtime.progress import track_progress

MAX_PAIR_COUNT = 2.5e9
MAX_POINT_COUNT = 1e6
_MAX_RELATIVE_ERROR = 1e-9
# The bound on a plan's suboptimality, as a fraction of the cost of an arc at the length cap.
_COST_ERROR_BOUND = (REDUCED_COST_TOLERANCE + 2) / MAX_COST
_MIN_LENGTH_CAP = 1e-150

_TREE_SIGNATURE = "SpanningTree(int32[1],int64[1],int64[1],int32[1],int32[1],int32[1],int32[1])"
KERNEL_PLAN = KernelPlan(
    interpreter_costs={},
    signatures={
        "howfar.optimal_transport.kernels.simplex:run_pivots": (
            f"{_TREE_SIGNATURE} int64 uint32[1] uint32[1] int64[1] int64 int64 int64"
        ),
        "howfar.optimal_transport.kernels.simplex:build_greedy_flow": (
            f"{_TREE_SIGNATURE} int64[1] int64 int64[1] int64[1] int64[1]"
        ),
        "howfar.geometry.kernels.distances:compute_paired_squared_distances": (
            "float64[2] float64[2] int64[1] int64[1]"
        ),
    },
    first_kernel="howfar.geometry.kernels.points:fill_point_hashes",
)


@dataclass(frozen=True)
class Transport:
    """The result of `transport`.

    Attributes
    ----------
    distance : float or scalar tensor
        The Wasserstein distance.
    plan : scipy.sparse.csr_array of shape (n, m)
        The mass moved from each point of x to each point of y. It sums to 1.
    order : float
        The order of the distance.
    """

    distance: float
    plan: Any = field(repr=False, compare=False)
    order: float


class _SparsePlan(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    masses: np.ndarray

    def convert_to_csr(self, row_count: int, column_count: int) -> Any:
        """Return the plan as a canonical CSR array."""
        matrix = copy.copy(_create_empty_csr(row_count, column_count))
        order = np.lexsort([self.columns, self.rows])
        matrix.data, matrix.indices = self.masses[order], self.columns[order].astype(np.intp, copy=False)
        matrix.indptr = self.rows[order].searchsorted(np.arange(row_count + 1))
        return matrix


# SciPy's constructors take longer than the solution of a small problem.
@functools.lru_cache(maxsize=8)
def _create_empty_csr(row_count: int, column_count: int) -> Any:
    from scipy.sparse import csr_array

    return csr_array((row_count, column_count))


def transport(x: Any, y: Any, order: float = 1) -> Transport:
    """Solve exact optimal transport: find the plan P that minimizes Σ P_ij ‖x_i − y_j‖^order.

    Parameters
    ----------
    x, y : array_like, tensor or Samples
        Points of shape (n, d) and (m, d), or (n,) and (m,); `Samples` may have weights.
    order : float, default 1
        At least 1. It may be inf for univariate samples.

    Returns
    -------
    Transport
        With the sparse `plan`, and `distance`, which is the order-th root of the minimum cost.

    Raises
    ------
    ValueError
        If an argument is invalid, or the distinct points exceed 2.5 billion pairs or a million per sample.
    TypeError
        If the input is traced, or if the weights of a point cloud require a gradient.
    RuntimeError
        If the solver does not converge.

    Examples
    --------
    >>> import howfar
    >>> result = howfar.transport([[0, 0], [4, 0]], [[4, 3], [0, 3]])
    >>> result.distance
    3.0
    >>> result.plan.toarray()
    array([[0. , 0.5],
           [0.5, 0. ]])
    """
    (p, q), order = convert_to_sample_pair(x, y), validate_order(order)
    if p.dimensions == 1:
        plan = _compute_univariate_plan(*_copy_to_host(p, q))
        distance = compute_univariate_distance("wasserstein", p, q, order)
    else:
        distance, plan = _solve_clouds(p, q, order, needs_plan=True)
    return Transport(distance, plan.convert_to_csr(p.size, q.size), order)


def compute_exact_distance(p: Samples, q: Samples, order: float) -> Array:
    """Return the distance of `transport` between two point clouds, without its plan."""
    return _solve_clouds(p, q, order, needs_plan=p.has_tensors or q.has_tensors)[0]


def _copy_to_host(p: Samples, q: Samples) -> tuple[Samples, Samples]:
    if not (p.has_tensors or q.has_tensors):
        return p, q
    if any(is_traced(array) for sample in (p, q) for array in (sample.values, sample.weights)):
        raise TypeError("Exact transport cannot run under jit or vmap. Use sinkhorn or sliced_wasserstein.")
    return p.copy_to_host(), q.copy_to_host()


def _compute_univariate_plan(p: Samples, q: Samples) -> _SparsePlan:
    p_order, q_order = p.values.argsort(kind="stable"), q.values.argsort(kind="stable")
    a = np.ones(p.size) if p.weights is None else p.weights[p_order]
    b = np.ones(q.size) if q.weights is None else q.weights[q_order]
    rows, columns, masses = compute_monotone_plan(a, b)
    return _SparsePlan(p_order[rows], q_order[columns], masses)


@shorten_first_run(KERNEL_PLAN)
def _solve_clouds(p: Samples, q: Samples, order: float, needs_plan: bool) -> tuple[Array, Any]:
    if order == math.inf:
        raise InvalidParameterError("order", "finite for multivariate samples", order)
    host_p, host_q = _copy_to_host(p, q)
    if requires_gradient(p.weights) or requires_gradient(q.weights):
        raise TypeError("Exact transport between point clouds has no gradient for the weights. Use sinkhorn.")
    x, y = convert_to_point_arrays(host_p, host_q)
    sources, sinks = WeightedSupport(x, host_p.weights), WeightedSupport(y, host_q.weights)
    sizes = len(sources.points), len(sinks.points)
    validate_problem_size("exact transport", *sizes, MAX_PAIR_COUNT, MAX_POINT_COUNT)
    distance, plan = _solve_supports(sources, sinks, order)
    if not needs_plan:
        return distance, None
    arcs, rows, masses = sources.split_arcs(plan.rows, plan.masses)
    arcs, columns, masses = sinks.split_arcs(plan.columns[arcs], masses)
    plan = _SparsePlan(rows[arcs], columns, masses)
    return _compute_tensor_distance(p, q, plan, order) if p.has_tensors or q.has_tensors else distance, plan


def _compute_tensor_distance(p: Samples, q: Samples, plan: _SparsePlan, order: float) -> Array:
    # By the envelope theorem the optimal plan is a constant for the first derivative.
    x, y = (sample.values for sample in convert_to_common_backend(p, q))
    offsets = promote_to_float32(x)[plan.rows] - promote_to_float32(y)[plan.columns]
    # In units of each offset's largest coordinate no square overflows or underflows.
    xp = get_namespace(x)
    units = detach(xp.max(abs(offsets), axis=-1))
    squares = xp.sum((offsets / xp.where(units > 0, units, 1.0)[:, None]) ** 2, axis=-1)
    lengths = units * compute_safe_root(squares, 2)
    return cast_like(compute_power_mean(lengths, convert_like(plan.masses, lengths), order), x)


def _solve_supports(
    sources: WeightedSupport, sinks: WeightedSupport, order: float
) -> tuple[float, _SparsePlan]:
    half_spans = compute_half_spans(sources.points, sinks.points)
    unit, (x, y, half_spans) = rescale_points(half_spans, sources.points, sinks.points, half_spans)
    cap = 2.02 * math.sqrt(half_spans.dot(half_spans)) or 1.0
    supply, demand = convert_supports_to_masses(sources, sinks)
    if is_dense_problem(len(x), len(y)):
        return _solve_with_adaptive_cap(SquaredDistanceMatrix(x, y, unit), supply, demand, order, cap)
    rows, columns = compute_spatial_order(x), compute_spatial_order(y)
    matrix = SquaredDistanceMatrix(x[rows], y[columns], unit).cache_if_expensive()
    with track_progress("Solving transport", None) as advance:
        distance, plan = _solve_with_adaptive_cap(matrix, supply[rows], demand[columns], order, cap, advance)
    return distance, _SparsePlan(rows[plan.rows], columns[plan.columns], plan.masses)


def _solve_with_adaptive_cap(
    matrix: SquaredDistanceMatrix,
    supply: np.ndarray,
    demand: np.ndarray,
    order: float,
    cap: float,
    advance: Callable[[float], None] | None = None,
) -> tuple[float, _SparsePlan]:
    """Solve with integer costs whose resolution is fine enough relative to the optimum.

    The resolution is a fixed fraction of the cost at the length cap. Longer arcs are clipped to the cap,
    which only decreases costs, so an optimal plan that uses none of them is optimal without clipping.
    The initial `cap` exceeds every length.
    """
    may_decrease_cap = True
    while True:
        rows, columns, flows = NetworkSimplexSolver(cap, order, advance).compute_plan(matrix, supply, demand)
        lengths, masses = np.sqrt(matrix.compute_elements(rows, columns)), flows / flows.sum()
        max_length = float(lengths[lengths.argmax()])
        if max_length >= cap:
            cap, may_decrease_cap = cap * 16 ** (1 / order), False
            continue
        distance = max_length and max_length * float(masses.dot((lengths / max_length) ** order)) ** (
            1 / order
        )
        is_precise = (distance / cap) ** order * order * _MAX_RELATIVE_ERROR >= _COST_ERROR_BOUND
        next_cap = max(distance * 1e4 ** (1 / order), max_length * 4 ** (1 / order), _MIN_LENGTH_CAP)
        if is_precise or distance == 0 or not may_decrease_cap or next_cap * 4 ** (1 / order) > cap:
            return distance * matrix.unit, _SparsePlan(rows, columns, masses)
        cap = next_cap
