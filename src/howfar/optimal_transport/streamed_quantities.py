"""The cost, plan and divergence of streamed entropic plans, and their gradients.

The operators take (x, y, a, b, reg) with one batch axis, as `CenteredProblems` does.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from howfar.backends.arrays import Array, cast_like, get_namespace, get_tensor_backend, is_traced
from howfar.backends.base import OutputSpecification
from howfar.backends.operators import Operator
from howfar.optimal_transport.lbfgs import dot_rows, solve_scalings, solve_symmetric_scalings
from howfar.optimal_transport.streamed_adjoint import compute_adjoint_gradients
from howfar.optimal_transport.streamed_plan import (
    CenteredCloud,
    CenteredProblems,
    StreamedPlan,
    create_scores,
)

# float32 serves while the rounding of the scores stays below this; JAX cannot change dtype on a value.
_MAX_NOISE, _MAX_TRACED_NOISE = 1e-4, 1e-3
# At a lower cost over reg, the dual objective cancels in float32.
_MIN_DIFFICULTY = 1e-2
# Rounding coordinates to 11 bits changes a score by about this, times its magnitude over √dimensions.
_HALF_PRECISION_ERROR = 1e-4


class _Settings:
    """The problems in the cheapest arithmetic that meets the tolerance."""

    def __init__(self, tensors: Sequence[Array], tolerance: float | None, max_iterations: int) -> None:
        self.backend = get_tensor_backend(*tensors)
        xp, x = self.backend.namespace, tensors[0]
        epsilon = float(xp.finfo(x.dtype).eps)
        self.tolerance, self.max_iterations = tolerance or 100 * epsilon, max_iterations
        self.max_noise = max(tolerance or 0.0, _MAX_TRACED_NOISE if is_traced(x) else _MAX_NOISE)
        self.problems, self.is_precise = CenteredProblems(*tensors), True
        if x.dtype.itemsize == 8 or is_traced(x):
            return
        least, most = xp.stack(self.backend.compute_min_max(self.problems.compute_difficulty())).tolist()
        self.is_precise = not _HALF_PRECISION_ERROR * (most + 1) / x.shape[-1] ** 0.5 <= (tolerance or 0.0)
        if 0 < least < _MIN_DIFFICULTY or 0.5 * epsilon * (most + 16) > (tolerance or _MAX_NOISE / 2):
            dtype = self.backend.get_widest_float_dtype(x)
            self.problems = CenteredProblems(*(xp.astype(tensor, dtype) for tensor in tensors))

    def create_plan(self, rows: Array, columns: Array) -> StreamedPlan:
        first, second = self.problems.first, self.problems.second
        scalings = (cast_like(scaling, first.points) for scaling in (rows, columns))
        return StreamedPlan(
            self.problems, first, second, create_scores(first, second, self.is_precise), *scalings
        )

    def solve_self_plan(self, cloud: CenteredCloud) -> StreamedPlan:
        scores = create_scores(cloud, cloud, self.is_precise)
        solution = solve_symmetric_scalings(scores, cloud.marginal, self.problems.rate, self.tolerance, 200)
        return StreamedPlan(self.problems, cloud, cloud, scores, solution.rows, solution.columns)


def _solve_problems(*arguments: Any) -> list[Array]:
    """Return the row and column scalings, which are NaN where the solve failed, and the number of passes."""
    settings = _Settings(arguments[:5], *arguments[5:])
    problems, xp = settings.problems, settings.backend.namespace
    solution = solve_scalings(
        create_scores(problems.first, problems.second, settings.is_precise),
        *(problems.first.marginal, problems.second.marginal, problems.rate),
        *(settings.tolerance, max(1, settings.max_iterations // 2)),
    )
    is_solved = (solution.error <= settings.tolerance) | (solution.error <= solution.noise)
    is_solved = is_solved & (solution.noise <= 2 * settings.max_noise)
    dtype = settings.backend.get_widest_float_dtype(problems.rate)
    scalings = [xp.where(is_solved, xp.astype(scaling, dtype), math.nan) for scaling in solution[:2]]
    return [*scalings, 2 * solution.iteration_count]


def _describe_scalings(x: Array, y: Array, a: Array, b: Array, *_: Any) -> list[OutputSpecification]:
    backend = get_tensor_backend(x)
    dtype = backend.get_widest_float_dtype(x)
    return [(a.shape, dtype), (b.shape, dtype), ((), backend.namespace.int32)]


def _convert_gradients(
    problems: CenteredProblems, gradients: list[Array], includes_offset: bool
) -> list[Array]:
    """Turn the gradients by the masses into those by the weights, and undo the centering."""
    for index, cloud, sign in ((2, problems.first, 2), (3, problems.second, -2)):
        if gradients[index] is not None:
            by_mass = gradients[index]
            if includes_offset:
                by_mass = by_mass + sign * (cloud.points * (problems.offset * problems.unit)).sum(-1)
            gradients[index] = (by_mass - dot_rows(cloud.marginal.masses, by_mass)) / cloud.total_weight
    return gradients


def _compute_divergence(settings: _Settings, plan: StreamedPlan, flags: tuple[bool, ...]) -> list[Array]:
    """Return the divergence of the centered clouds, and the flagged gradients, which need only the plans."""
    problems, gradients = settings.problems, [None] * 5
    self_plans = [settings.solve_self_plan(cloud) for cloud in (plan.first, plan.second)]
    value = plan.compute_value() - 0.5 * (self_plans[0].compute_value() + self_plans[1].compute_value())
    for index, self_plan in enumerate(self_plans):
        cloud, is_second = self_plan.first, index == 1
        if flags[index]:
            displacement = self_plan.compute_barycenters() - plan.compute_barycenters(is_second)
            offset = -problems.offset if is_second else problems.offset
            gradients[index] = 2 * cloud.marginal.masses[..., None] * (displacement * problems.unit + offset)
        if flags[2 + index]:
            # A column with almost no mass may be far from having it, until a Sinkhorn step.
            scaling = (
                plan.scores.compute_log_scaling(problems.rate, plan.rows, cloud.marginal.log_masses, True)
                if is_second
                else plan.rows
            )
            own = self_plan.compute_potential(cloud, self_plan.rows)
            gradients[2 + index] = plan.compute_potential(cloud, scaling) - own
    if flags[4]:
        cost = plan.compute_cost() - 0.5 * (self_plans[0].compute_cost() + self_plans[1].compute_cost())
        gradients[4] = (value - cost) / problems.reg
    return [value, *_convert_gradients(problems, gradients, True)]


def _evaluate_quantity(*arguments: Any) -> list[Array]:
    """Return the named quantity; for "divergence", also the flagged gradients."""
    tensors, (rows, columns, tolerance, name, flags) = arguments[:5], arguments[5:]
    settings, (x, y, a, b, _) = _Settings(tensors, tolerance, 0), tensors
    plan, xp = settings.create_plan(rows, columns), settings.backend.namespace
    if name == "plan":
        return [cast_like(plan.compute_dense(), x)]
    value, *gradients = (
        [plan.compute_cost()] if name == "cost" else _compute_divergence(settings, plan, flags)
    )
    value = value.clip(0.0, None) + (plan.problems.offset**2).sum(-1)
    if name == "divergence" and x.shape == y.shape:
        value = xp.where((x == y).all((1, 2))[:, None] & (a == b).all(1)[:, None], 0.0, value)
    return [cast_like(output, x) for output in (value[:, 0], *gradients) if output is not None]


def _describe_quantity(*arguments: Any) -> list[OutputSpecification]:
    (x, y), (name, flags) = arguments[:2], arguments[-2:]
    shapes = [(len(x), x.shape[1], y.shape[1]) if name == "plan" else (len(x),)]
    shapes += [
        tensor.shape for tensor, flag in zip(arguments, flags, strict=False) if flag and name == "divergence"
    ]
    return [(shape, x.dtype) for shape in shapes]


def _differentiate_plan(*arguments: Any) -> list[Array]:
    """Return the gradients of Σ cotangent × cost or × plan, according to the shape of the cotangent."""
    tensors, (rows, columns, cotangent, tolerance) = arguments[:5], arguments[5:]
    settings, is_cost = _Settings(tensors, tolerance, 0), cotangent.ndim == 1
    settings.is_precise = True
    plan = settings.create_plan(rows, columns)
    gradients = compute_adjoint_gradients(plan, None if is_cost else cast_like(cotangent, plan.rows))
    gradients = [cast_like(g, cotangent) for g in _convert_gradients(plan.problems, gradients, is_cost)]
    return [_scale_members(gradient, cotangent) for gradient in gradients] if is_cost else gradients


def _scale_members(gradient: Array, cotangent: Array) -> Array:
    return gradient * cotangent.reshape(-1, *[1] * (gradient.ndim - 1))


_SOLVE_PROBLEMS = Operator(_solve_problems, _describe_scalings)
_EVALUATE_QUANTITY = Operator(_evaluate_quantity, _describe_quantity)
_DIFFERENTIATE_PLAN = Operator(
    _differentiate_plan, lambda *arguments: [(x.shape, x.dtype) for x in arguments[:5]]
)


def _create_backward(
    name: str, tolerance: float | None, flags: tuple[bool, ...]
) -> Callable[..., list[Array]]:
    def compute_gradients(cotangent: Array, *residuals: Array) -> list[Array]:
        if name != "divergence":
            return _DIFFERENTIATE_PLAN((*residuals, cotangent), tolerance)
        return [
            _scale_members(residuals[sum(flags[:k])], cotangent) if flag else None
            for k, flag in enumerate(flags)
        ]

    return compute_gradients


class StreamedSolution:
    """A solved batch of problems, whose quantities are computed on request."""

    def __init__(self, tensors: Sequence[Array], tolerance: float | None, max_iterations: int) -> None:
        xp = get_namespace(*tensors)
        # Copies, since an optimizer may update the points before the caller reads a quantity.
        self._tensors, self._tolerance = [tensor * 1 for tensor in tensors], tolerance
        *self._scalings, pass_count = _SOLVE_PROBLEMS(self._tensors, tolerance, max_iterations)
        self.pass_counts = xp.broadcast_to(pass_count, tensors[0].shape[:1])
        self.is_solved = ~xp.isnan(self._scalings[0][:, 0]).any()

    def compute_quantity(self, name: str) -> Array:
        """Return "cost", "plan" or "divergence", with a leading batch axis and with gradients."""
        backend, operands = get_tensor_backend(*self._tensors), [*self._tensors, *self._scalings]
        flags = backend.get_gradient_flags(*self._tensors)
        value, *gradients = _EVALUATE_QUANTITY(operands, self._tolerance, name, flags)
        residuals = gradients if name == "divergence" else operands
        return backend.attach_backward(
            value, _create_backward(name, self._tolerance, flags), self._tensors, residuals
        )
