"""Entropic optimal transport and its debiased divergence."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_to_tensors,
    get_namespace,
    get_tensor_backend,
    is_tensor,
    is_traced,
    validate_elements,
)
from howfar.backends.deferred_checks import read_checks
from howfar.distributions.samples import (
    Samples,
    broadcast_sample_pairs,
    convert_sample_argument,
    convert_to_point_arrays,
)
from howfar.optimal_transport.entropic_device import solve_on_device
from howfar.optimal_transport.entropic_plan import EntropicPlan, EntropicProblem, StoppingCriteria
from howfar.optimal_transport.validation import (
    validate_positive_integer,
    validate_positive_number,
    validate_problem_size,
)

MAX_PAIR_COUNT = 4e8
# On the host, a gradient holds several dense matrices.
MAX_TENSOR_PAIR_COUNT = 1e8
_DEFAULT_TOLERANCE = 1e-9


@dataclass(frozen=True, repr=False, eq=False)
class Sinkhorn:
    """The result of `sinkhorn`. For a batch, every attribute has the batch shape as its leading axes.

    Attributes
    ----------
    cost, iterations, plan, divergence
        Each is computed on first access, unless the solve has given it already.
    """

    _compute_quantity: Callable[[str], Array]
    _cache: dict[str, Array] = field(default_factory=dict)

    @property
    def cost(self) -> Array:
        """Σ P_ij ‖x_i − y_j‖², without the entropic penalty."""
        return self._get_quantity("cost")

    @property
    def iterations(self) -> Array:
        """The number of passes over all pairs of points."""
        return self._get_quantity("iterations")

    @property
    def plan(self) -> Array:
        """The dense (n, m) array P, which sums to 1."""
        return self._get_quantity("plan")

    @property
    def divergence(self) -> Array:
        """OT(x, y) − OT(x, x)/2 − OT(y, y)/2, including the penalty; 0 only for equal distributions."""
        return self._get_quantity("divergence")

    def _get_quantity(self, name: str) -> Array:
        # torch.compile cannot trace functools.cached_property on Python 3.11.
        if name not in self._cache:
            self._cache[name] = self._compute_quantity(name)
        return self._cache[name]

    def __repr__(self) -> str:
        return f"Sinkhorn(cost={self.cost}, iterations={self.iterations})"


def sinkhorn(
    x: Any, y: Any, reg: Any, *, tolerance: float | None = None, max_iterations: int = 5000
) -> Sinkhorn:
    """Solve entropic optimal transport between two point clouds, or between batches of them.

    The plan P minimizes OT = Σ P_ij ‖x_i − y_j‖² + reg KL(P | a ⊗ b), where a and b are the weights.

    Parameters
    ----------
    x, y : array_like, tensor or Samples
        Points of shape (n, d) and (m, d), or (n,) and (m,); `Samples` may have weights. The leading
        axes of shapes (..., n, d) and (..., m, d) are a batch, and broadcast.
    reg : float or scalar tensor
        The regularization strength, in units of squared distance.
    tolerance : float, optional
        The maximum L1 error of the plan's marginals. The default is 1e-9; for tensors it is 10 times
        the dtype's epsilon, and at most 1e-6; on a GPU it is 100 times that of float32 or float64.
    max_iterations : int, default 5000
        The maximum number of passes over all pairs.

    Returns
    -------
    Sinkhorn
        With the attributes `cost`, `plan`, `divergence` and `iterations`.

    Raises
    ------
    ValueError
        If an argument is invalid, the batch shapes do not broadcast, or one problem of NumPy
        arrays has more than 400 million pairs of points.
    RuntimeError
        If the solver does not converge.

    Examples
    --------
    >>> import howfar
    >>> x, y = [[0, 0], [1, 0]], [[0, 2], [1, 2]]
    >>> result = howfar.sinkhorn(x, y, reg=0.1)
    >>> round(result.cost, 4), round(result.divergence, 4)
    (4.0, 4.0)
    >>> howfar.sinkhorn([x, y], y, reg=0.1).divergence.round(4)
    array([4., 0.])
    """
    tolerance = None if tolerance is None else validate_positive_number(tolerance, "tolerance")
    max_iterations = validate_positive_integer(max_iterations, "max_iterations")
    if not is_tensor(reg):
        reg = validate_positive_number(reg, "reg")
    elif reg.ndim:
        raise ValueError(f"reg must be a single number; got shape {tuple(reg.shape)}.")
    else:
        reg = validate_elements((reg > 0) & (reg < np.inf), reg, "reg", "it must be positive and finite.")
    x, y = convert_sample_argument(x, "x"), convert_sample_argument(y, "y")
    compute = solve_on_device(x, y, reg, tolerance, max_iterations, MAX_TENSOR_PAIR_COUNT)
    if compute is not None:
        return Sinkhorn(compute)

    batch_shape, pairs = broadcast_sample_pairs(x, y)
    read_checks()
    validate_problem_size("sinkhorn", pairs[0][0].size, pairs[0][1].size, MAX_PAIR_COUNT)
    has_tensors = is_tensor(reg) or any(sample.has_tensors for sample in pairs[0])
    solve = _solve_tensors if has_tensors else _solve_arrays
    solutions = [solve(p, q, reg, tolerance, max_iterations) for p, q in pairs]
    compute = functools.partial(_stack_quantity, solutions, batch_shape) if batch_shape else solutions[0]
    return Sinkhorn(compute, {name: compute(name) for name in ("cost", "iterations")})


def _stack_quantity(
    solutions: list[Callable[[str], Array]], batch_shape: tuple[int, ...], name: str
) -> Array:
    values = [compute(name) for compute in solutions]
    xp = get_namespace(values[0])
    stacked = xp.stack(values)
    return xp.reshape(stacked, (*batch_shape, *stacked.shape[1:]))


def _get_weights(sample: Samples) -> Array:
    return np.ones(sample.size) if sample.weights is None else sample.weights


class _Solution:
    """The quantities of one solved problem, and their gradients, in NumPy."""

    def __init__(self, problem: EntropicProblem, criteria: StoppingCriteria) -> None:
        self.problem, self._criteria = problem, criteria
        self._cross_plan = EntropicPlan(problem, criteria)
        self._self_plans: list[EntropicPlan] = []

    def _solve_self_plans(self) -> list[EntropicPlan]:
        if not self._self_plans:
            x, y, a, b, reg = self.problem
            max_size = max(len(x), len(y))
            validate_problem_size("the Sinkhorn divergence", max_size, max_size, MAX_PAIR_COUNT)
            problems = EntropicProblem(x, x, a, a, reg), EntropicProblem(y, y, b, b, reg)
            self._self_plans = [EntropicPlan(problem, self._criteria) for problem in problems]
        return self._self_plans

    def compute_quantity(self, name: str) -> Any:
        if name == "plan":
            return self._cross_plan.compute_plan()
        if name != "divergence":
            return getattr(self._cross_plan, name)
        if self.problem.is_symmetric():
            return 0.0
        return max(self._cross_plan.value - sum(plan.value for plan in self._solve_self_plans()) / 2, 0.0)

    def compute_gradient(self, name: str, cotangent: np.ndarray) -> list[np.ndarray]:
        if name == "plan":
            return list(self._cross_plan.compute_plan_gradient(cotangent))
        if name == "cost":
            return [cotangent * gradient for gradient in self._cross_plan.compute_cost_gradient()]
        first, second = (plan.compute_value_gradient() for plan in self._solve_self_plans())
        self_gradients = EntropicProblem(
            first.x + first.y,
            second.x + second.y,
            first.a + first.b,
            second.a + second.b,
            first.reg + second.reg,
        )
        pairs = zip(self._cross_plan.compute_value_gradient(), self_gradients, strict=True)
        return [cotangent * (cross_gradient - self_gradient / 2) for cross_gradient, self_gradient in pairs]


def _solve_arrays(
    p: Samples, q: Samples, reg: float, tolerance: float | None, max_iterations: int
) -> Callable[[str], Array]:
    """Solve one problem, and return the function that computes its quantities by name."""
    # Copies, since the caller may modify its arrays before it reads the divergence.
    arrays = map(np.array, (*convert_to_point_arrays(p, q), _get_weights(p), _get_weights(q)))
    criteria = StoppingCriteria(tolerance or _DEFAULT_TOLERANCE, max_iterations)
    return _Solution(EntropicProblem._make([*arrays, reg]), criteria).compute_quantity


def _solve_tensors(
    p: Samples, q: Samples, reg: Any, tolerance: float | None, max_iterations: int
) -> Callable[[str], Array]:
    """Return the function that computes the quantities by name, on the host and with gradients.

    Unless the tensors are traced, "iterations" must be requested after another quantity.
    """
    validate_problem_size("sinkhorn on tensors", p.size, q.size, MAX_TENSOR_PAIR_COUNT)
    x, y, a, b, reg = convert_to_tensors(p.values, q.values, _get_weights(p), _get_weights(q), reg)
    xp = get_namespace(x)
    tensors = xp.reshape(x, (p.size, -1)), xp.reshape(y, (q.size, -1)), a, b, reg
    criteria = StoppingCriteria(tolerance or min(10 * float(xp.finfo(x.dtype).eps), 1e-6), max_iterations)
    cached_solutions: list[_Solution] = []

    def solve_cached(*arrays: np.ndarray) -> _Solution:
        # Each quantity and each gradient is a separate host call, usually for the same problem.
        problem = EntropicProblem._make([*arrays[:4], float(arrays[4])])
        for solution in cached_solutions[:]:
            if all(map(np.array_equal, solution.problem, problem)):
                return solution
        if not (problem.a.any() and problem.b.any()):
            raise ValueError("weights must have at least one positive element; got only zeros.")
        cached_solutions[:] = [solution := _Solution(problem, criteria)]
        return solution

    def compute_quantity(name: str) -> Array:
        if name == "iterations" and not any(map(is_traced, tensors)):
            return cached_solutions[0].compute_quantity(name)
        return get_tensor_backend(x).call_on_host(
            lambda *arrays: solve_cached(*arrays).compute_quantity(name),
            lambda cotangent, *arrays: solve_cached(*arrays).compute_gradient(name, cotangent),
            (p.size, q.size) if name == "plan" else (),
            *tensors,
        )

    return compute_quantity
