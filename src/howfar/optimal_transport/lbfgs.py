"""Solves batches of entropic transport problems on a device, without storing a matrix.

The plan is exp(row_scaling_i + column_scaling_j + rate x_i·y_j), where rate is 2 / reg. L-BFGS maximizes
the semi-dual over the column scaling, with Sinkhorn's step as its preconditioner, while reg is lowered
in stages. Each step is free of branches, so that JAX can compile it.
"""

import math
from typing import Any, NamedTuple

from howfar.backends.arrays import Array, get_tensor_backend

_HISTORY_LENGTH = 8
_INITIAL_RADIUS = 4.0
# The first reg, as a proportion of the cost of the independent plan, and the ratio between stages.
_FIRST_REG, _STAGE_RATIO = 0.04, 4.0
_STAGE_ERROR, _STAGE_SLOPE = 0.06, 9.0
# A column with less than this proportion of the mean mass cannot steer L-BFGS, and takes Sinkhorn's step.
_LIGHT_MASS_THRESHOLD = 1e-4
# It contracts every eigenvector of a symmetric problem by at least 3.
_SYMMETRIC_RELAXATION = 2 / 3


class Marginal(NamedTuple):
    """One side of the problems, as arrays of shape (batch, points)."""

    masses: Array
    log_masses: Array
    squared_norms: Array


class Scalings(NamedTuple):
    """A solution, in which the rows have their masses exactly. `error` and `noise` have shape (batch, 1)."""

    rows: Array
    columns: Array
    error: Array
    """The L1 error of the column masses."""
    noise: Array
    """The least error that the dtype can resolve."""
    iteration_count: Array
    is_running: Array


class _SearchState(NamedTuple):
    rows: Array
    columns: Array
    error: Array
    noise: Array
    iteration_count: Array
    is_running: Array
    rate: Array
    radius: Array
    """The most that any scaling may change in one step."""
    accepted: Array
    """(3, batch, m): the best column scaling, its relative mass error, and its log mass ratio."""
    accepted_rows: Array
    accepted_error: Array
    """Infinite at the start of a stage."""
    history: Array
    """(2, batch, history length, m): the latest steps, and the changes of the gradient over them."""
    inverse: Array
    """The inverse of the upper triangle of steps @ changes.T, with zeros for unused pairs."""


def dot_rows(u: Array, v: Array) -> Array:
    """Return the dot products along the last axis, which is kept with length 1."""
    return (u * v).sum(-1)[..., None]


def _estimate_noise(rows: Array, columns: Array, first: Marginal, second: Marginal) -> Array:
    """Return the error of the masses that the rounding of these scalings causes."""
    epsilon = float(get_tensor_backend(rows).namespace.finfo(rows.dtype).eps)
    return (dot_rows(first.masses, abs(rows)) + dot_rows(second.masses, abs(columns)) + 4) * (0.5 * epsilon)


def _compute_mass_errors(log_ratios: Array, masses: Array, xp: Any) -> Array:
    errors = xp.expm1(xp.where(log_ratios > 40, 40.0, log_ratios))
    # The masses sum to 1, so a common error is only rounding.
    return errors - dot_rows(masses, errors)


def _update_inverse(inverse: Array, products: Array, is_usable: Array, xp: Any) -> Array:
    """Drop the oldest pair and append the newest, given the products of all steps with the newest change."""
    curvature, kept = products[:, -1:], inverse[:, 1:, 1:]
    reciprocal = xp.where(is_usable[..., None] & (curvature > 1e-30), 1 / curvature, 0.0)
    column = xp.concat([-dot_rows(kept, products[:, None, :-1, 0]) * reciprocal, reciprocal], axis=1)
    return xp.concat([xp.concat([kept, xp.zeros_like(kept[:, :1])], axis=1), column], axis=2)


def _compute_direction(
    history: Array, inverse: Array, gradient: Array, diagonal: Array, masses: Array, xp: Any
) -> Array:
    """Apply the L-BFGS inverse Hessian in its compact form; inner products are weighted by `masses`."""
    steps, changes = history[0], history[1]
    weighted_steps, weighted_changes = history * masses[:, None]
    curvatures = dot_rows(weighted_steps, changes)
    # Scale the preconditioner to the newest curvature, but never below Sinkhorn's step.
    scale = curvatures[:, -1] / dot_rows(weighted_changes[:, -1] * diagonal, changes[:, -1])
    diagonal = diagonal * xp.where((inverse[:, -1, -1:] > 0) & (scale > 1) & (scale < 1e6), scale, 1.0)
    first = dot_rows(inverse, dot_rows(weighted_steps, gradient[:, None]).swapaxes(1, 2))
    direction = diagonal * (gradient - (first * changes).sum(1))
    second = dot_rows(
        inverse.swapaxes(1, 2),
        (curvatures * first - dot_rows(weighted_changes, direction[:, None])).swapaxes(1, 2),
    )
    return direction + (second * steps).sum(1)


def solve_scalings(
    scores: Any,
    first: Marginal,
    second: Marginal,
    final_rate: Array,
    tolerance: float,
    max_iterations: int,
) -> Scalings:
    """Iterate until the error is below `tolerance` or the noise, or `max_iterations` are spent.

    `scores` gives `compute_log_scaling`, and `final_rate` has shape (batch, 1).
    """
    backend = get_tensor_backend(final_rate)
    xp, masses = backend.namespace, second.masses
    independent_cost = dot_rows(first.masses, first.squared_norms) + dot_rows(masses, second.squared_norms)
    is_light = masses * masses.shape[-1] < _LIGHT_MASS_THRESHOLD
    stage_slope = 2 * _STAGE_SLOPE / independent_cost

    def take_step(state: _SearchState) -> _SearchState:
        columns, rate = state.columns, state.rate
        rows = scores.compute_log_scaling(rate, columns, first.log_masses)
        log_ratios = columns - scores.compute_log_scaling(rate, rows, second.log_masses, transposed=True)
        trial = xp.stack([columns, _compute_mass_errors(log_ratios, masses, xp), log_ratios])
        error, noise = dot_rows(masses, abs(trial[1])), _estimate_noise(rows, columns, first, second)

        change = trial[:2] - state.accepted[:2]
        gain = dot_rows(masses, change[0]) + dot_rows(first.masses, rows - state.accepted_rows)
        has_previous = state.accepted_error < math.inf
        is_accepted = ~has_previous | (gain > xp.where(error < 2 * state.accepted_error, -noise, noise))
        length = xp.max(xp.where(is_light, 0.0, abs(change[0])), axis=-1, keepdims=True)
        radius = xp.where(is_accepted, xp.maximum(state.radius, 2 * length), length / 4)
        radius = xp.where(has_previous, radius, _INITIAL_RADIUS)
        accepted = xp.where(is_accepted, trial, state.accepted)
        # A rejected step measures the curvature too.
        history = xp.concat([state.history[:, :, 1:], change[:, :, None]], axis=2)
        products = dot_rows(history[0], (masses * change[1])[:, None])
        inverse = _update_inverse(state.inverse * has_previous[..., None], products, has_previous, xp)

        bounded = xp.maximum(xp.where(accepted[2] > 40, 40.0, accepted[2]), -radius)
        diagonal = xp.where(abs(bounded) < 1e-6, 1.0, bounded / xp.expm1(bounded))
        direction = _compute_direction(history, inverse, accepted[1], diagonal, masses, xp)
        direction = xp.where(is_light, 0.0, direction - dot_rows(masses, direction))
        direction = direction * (radius / xp.maximum(xp.max(abs(direction), axis=-1, keepdims=True), radius))
        candidate = accepted[0] - xp.where(is_light, accepted[2], direction)

        is_final = 2 * rate > final_rate
        stage_error = stage_slope / rate
        target_error = xp.where(
            is_final, tolerance, xp.where(stage_error < _STAGE_ERROR, stage_error, _STAGE_ERROR)
        )
        is_unfinished = error > xp.maximum(target_error, noise)
        is_active = (is_unfinished | (~is_final & (error < math.inf))) & (
            state.iteration_count < max_iterations - 1
        )
        starts_stage = is_active & ~is_unfinished
        next_stage = second.log_masses + (columns - second.log_masses) * _STAGE_RATIO
        return _SearchState(
            rows,
            xp.where(is_active, xp.where(is_unfinished, candidate, next_stage), columns),
            xp.where(is_final, error, math.inf),
            noise,
            state.iteration_count + 1,
            is_active.any(),
            xp.where(
                starts_stage,
                xp.where(2 * _STAGE_RATIO * rate > final_rate, final_rate, rate * _STAGE_RATIO),
                rate,
            ),
            radius,
            accepted,
            xp.where(is_accepted, rows, state.accepted_rows),
            xp.where(starts_stage, math.inf, xp.where(is_accepted, error, state.accepted_error)),
            history,
            inverse,
        )

    stage_count = xp.round(
        xp.log2(final_rate * independent_cost * (_FIRST_REG / 2)) / math.log2(_STAGE_RATIO)
    )
    rate = final_rate / _STAGE_RATIO ** xp.where(stage_count > 0, stage_count, 0.0)
    initial_columns = second.log_masses - 0.5 * rate * second.squared_norms
    options, (batch_size, column_count) = backend.get_device_options(rate), masses.shape
    infinite, zero_rows = xp.full_like(rate, math.inf), xp.zeros_like(first.masses)
    state = _SearchState(
        *(zero_rows, initial_columns, infinite, infinite),
        *(xp.zeros((), dtype=xp.int32, **options), xp.ones((), dtype=xp.bool, **options), rate, infinite),
        *(xp.zeros((3, batch_size, column_count), dtype=rate.dtype, **options), zero_rows, infinite),
        xp.zeros((2, batch_size, _HISTORY_LENGTH, column_count), dtype=rate.dtype, **options),
        xp.zeros((batch_size, _HISTORY_LENGTH, _HISTORY_LENGTH), dtype=rate.dtype, **options),
    )
    return Scalings(*backend.repeat_while(take_step, state)[: len(Scalings._fields)])


def solve_symmetric_scalings(
    scores: Any, side: Marginal, rate: Array, tolerance: float, max_iterations: int
) -> Scalings:
    """Solve the problem of a cloud with itself, where relaxed Sinkhorn steps converge in a few iterations."""
    backend = get_tensor_backend(rate)
    xp, options = backend.namespace, backend.get_device_options(rate)

    def take_step(state: Scalings) -> Scalings:
        rows = scores.compute_log_scaling(rate, state.columns, side.log_masses)
        log_ratios = state.columns - rows
        error = dot_rows(side.masses, abs(log_ratios))
        is_active = (error > tolerance) & (error > state.noise) & (state.iteration_count < max_iterations - 1)
        columns = state.columns - _SYMMETRIC_RELAXATION * log_ratios * is_active
        return Scalings(rows, columns, error, state.noise, state.iteration_count + 1, is_active.any())

    # The mean of a start and its image is exact both for a tiny and for a huge reg.
    start = side.log_masses - 0.5 * rate * side.squared_norms
    start = 0.5 * (start + scores.compute_log_scaling(rate, start, side.log_masses))
    noise = 2 * _estimate_noise(start, start, side, side)
    counter, is_running = xp.zeros((), dtype=xp.int32, **options), xp.ones((), dtype=xp.bool, **options)
    return backend.repeat_while(take_step, Scalings(start, start, noise, noise, counter, is_running))
