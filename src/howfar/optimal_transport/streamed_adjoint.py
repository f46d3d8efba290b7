"""The gradients of an entropic plan and of its cost on a device, by implicit differentiation."""

import math
from typing import Any, NamedTuple

from howfar.backends.arrays import Array, get_tensor_backend, is_traced
from howfar.optimal_transport.lbfgs import dot_rows
from howfar.optimal_transport.newton import NotConvergedError
from howfar.optimal_transport.streamed_plan import StreamedPlan, compute_softmax, get_row_block_size

_MAX_ITERATION_COUNT = 5000


class _ConjugateGradientState(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    squared_norm: Array
    iteration_count: Array
    is_running: Array


def _solve_column_effects(plan: StreamedPlan, target: Array) -> Array:
    """Solve β − E_column[E_row[β]] = target, which is symmetric under the column masses."""
    backend, masses = get_tensor_backend(target), plan.second.marginal.masses
    xp, options = backend.namespace, backend.get_device_options(target)
    epsilon = float(xp.finfo(target.dtype).eps)
    target = target - dot_rows(masses, target)
    initial_norm = dot_rows(masses * target, target)

    def average_twice(values: Array) -> Array:
        return plan.compute_means(plan.compute_means(values[..., None]), transposed=True)[..., 0]

    def take_step(state: _ConjugateGradientState) -> _ConjugateGradientState:
        # The damping bounds the effects between parts of the plan that exchange no mass.
        image = (1 + 10 * epsilon) * state.direction - average_twice(state.direction)
        image = image - dot_rows(masses, image)
        is_active = state.squared_norm > (100 * epsilon) ** 2 * initial_norm
        length = xp.where(is_active, state.squared_norm / dot_rows(masses * image, state.direction), 0.0)
        residual = state.residual - length * image
        squared_norm = dot_rows(masses * residual, residual)
        direction = residual + xp.where(is_active, squared_norm / state.squared_norm, 0.0) * state.direction
        is_running = is_active.any() & (state.iteration_count < _MAX_ITERATION_COUNT)
        solution = state.solution + length * state.direction
        return _ConjugateGradientState(
            solution, residual, direction, squared_norm, state.iteration_count + 1, is_running
        )

    counter, is_running = xp.zeros((), dtype=xp.int32, **options), xp.ones((), dtype=xp.bool, **options)
    state = _ConjugateGradientState(xp.zeros_like(target), target, target, initial_norm, counter, is_running)
    state = backend.repeat_while(take_step, state)
    has_failed = state.iteration_count > _MAX_ITERATION_COUNT
    if not is_traced(has_failed) and has_failed:
        raise NotConvergedError(
            "The gradient of the plan did not converge. Increase reg, or use .divergence."
        )
    # One more step gives the columns without mass their effect too.
    return xp.where(has_failed, math.nan, target + average_twice(state.solution))


def compute_adjoint_gradients(plan: StreamedPlan, cotangent: Array | None) -> list[Array]:
    """Return the gradients of Σ cotangent × P, or without `cotangent` of the cost.

    They are by the points, by the masses (up to a constant) and by `reg`. The masses' are the row and
    column effects in a least-squares fit to the cotangent, weighted by P.
    """
    problems, first, second = plan.problems, plan.first, plan.second
    backend, y = get_tensor_backend(second.points), second.points
    xp, squared_unit = backend.namespace, problems.squared_unit[..., None]
    arrays = [first.points, first.marginal.masses, *([] if cotangent is None else [cotangent])]
    block_size = max(1, get_row_block_size(*plan.columns.shape) // 2)

    def expand_block(x: Array, *cotangent: Array) -> tuple[Array, Array, Array, Array]:
        """Return the conditional plan, the costs, the cotangent less its row means, and those means."""
        weights = compute_softmax(x, y, problems.rate, plan.columns)[0]
        norms = (x * x).sum(-1)[..., None] + second.marginal.squared_norms[:, None]
        costs = (norms - 2 * x @ xp.matrix_transpose(y)) * squared_unit
        values = cotangent[0] if cotangent else costs
        means = dot_rows(weights, values)
        return weights, costs, values - means, means

    def sum_target(_: int, x: Array, masses: Array, *cotangent: Array) -> tuple[Any, ...]:
        weights, _, deviations, _ = expand_block(x, *cotangent)
        block = masses[..., None] * weights
        return (), [(block * deviations).sum(1), block.sum(1)]

    target, column_masses = backend.map_row_blocks(sum_target, arrays, block_size, axis=1)[1]
    column_effects = _solve_column_effects(plan, target / column_masses.clip(1e-37, None))

    def sum_gradients(_: int, x: Array, masses: Array, *cotangent: Array) -> tuple[Any, ...]:
        weights, costs, deviations, means = expand_block(x, *cotangent)
        mean_effects = dot_rows(weights, column_effects[:, None])
        block = masses[..., None] * weights
        by_cost = block * (column_effects[:, None] - mean_effects - deviations) / problems.reg[..., None]
        by_reg = -(by_cost * costs).sum((1, 2))[..., None] / problems.reg
        by_cost = by_cost if cotangent else by_cost + block
        x = x + problems.offset / problems.unit
        by_x = by_cost.sum(2)[..., None] * x - by_cost @ y
        by_y = by_cost.sum(1)[..., None] * y - xp.matrix_transpose(by_cost) @ x
        return [by_x, (means - mean_effects)[..., 0]], [by_y, by_reg]

    (by_x, row_effects), (by_y, by_reg) = backend.map_row_blocks(sum_gradients, arrays, block_size, axis=1)
    return [2 * problems.unit * by_x, 2 * problems.unit * by_y, row_effects, column_effects, by_reg]
