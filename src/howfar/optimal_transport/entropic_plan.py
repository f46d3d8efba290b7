"""A solved entropic transport problem in NumPy: its plan, its costs and their gradients."""

from typing import NamedTuple

import numpy as np

from howfar.backends.arrays import Array
from howfar.geometry.distance_matrix import SquaredDistanceMatrix, compute_half_spans, rescale_points
from howfar.optimal_transport.dual_hessian import DualHessian
from howfar.optimal_transport.newton import NewtonSolver, NotConvergedError
from howfar.runtime.progress import track_progress

# A point of zero weight gets this mass, so that it has a potential and its weight has a gradient.
_MIN_MASS = 1e-200


class EntropicProblem(NamedTuple):
    """Points, unnormalized weights and `reg`; or a gradient with respect to each of them."""

    x: Array
    y: Array
    a: Array
    b: Array
    reg: Array

    def swap_samples(self) -> "EntropicProblem":
        return EntropicProblem(self.y, self.x, self.b, self.a, self.reg)

    def is_symmetric(self) -> bool:
        return np.array_equal(self.x, self.y) and np.array_equal(self.a, self.b)


class StoppingCriteria(NamedTuple):
    tolerance: float
    max_iterations: int


def _normalize_weights(weights: np.ndarray) -> np.ndarray:
    weights = weights / weights.max()
    return np.maximum(weights / weights.sum(), _MIN_MASS)


class EntropicPlan:
    """The plan P that minimizes `value` = Σ P C + reg KL(P | a ⊗ b), where C is the squared distance."""

    def __init__(self, problem: EntropicProblem, criteria: StoppingCriteria) -> None:
        # The unknowns belong to the columns, so those should be the smaller side.
        self._is_swapped = len(problem.y) > len(problem.x)
        self._problem = problem = problem.swap_samples() if self._is_swapped else problem
        self._a, self._b = a, b = _normalize_weights(problem.a), _normalize_weights(problem.b)
        # Translating a cloud adds a constant to the cost of every plan, so each is centered on its own mean.
        x, y = problem.x - problem.x[a.argmax()], problem.y - problem.y[b.argmax()]
        self._offset = (problem.x[a.argmax()] - problem.y[b.argmax()]) + (a @ x - b @ y)
        self._x, self._y = x - a @ x, y - b @ y
        self._unit, (x, y) = rescale_points(compute_half_spans(self._x, self._y), self._x, self._y)
        # Outside this range the plan is constant to float64 precision, or cannot be computed.
        self._reg = min(max(problem.reg / self._unit / self._unit, 1e-200), 1e200)
        self._matrix = SquaredDistanceMatrix(x, y)
        independent_cost = float(a @ np.einsum("ij,ij->i", x, x) + b @ np.einsum("ij,ij->i", y, y))
        with track_progress("Solving entropic transport", None) as advance:
            solver = NewtonSolver(self._matrix.cache_if_expensive(), a, b, criteria.max_iterations, advance)
            if problem.is_symmetric():
                solution = solver.solve_symmetric(self._reg, criteria.tolerance)
            else:
                solution = solver.solve(self._reg, independent_cost, criteria.tolerance)
        self.iterations = solver.iterations
        self._row_potentials, self._column_potentials = (
            -solution.log_normalizers,
            solution.log_column_scaling - np.log(b),
        )
        dual = self._reg * float(a @ self._row_potentials + b @ self._column_potentials)
        # The value lies between these bounds, which are tight where a huge reg causes cancellation.
        value = min(max(dual, solution.cost), independent_cost)
        self._penalty = (value - solution.cost) * self._unit * self._unit
        self.cost = solution.cost * self._unit * self._unit + sum(d * d for d in self._offset.tolist())
        self.value = self.cost + self._penalty

    def _compute_density(self) -> np.ndarray:
        """Return P / (a ⊗ b)."""
        density = np.empty(self._matrix.shape)

        def process_block(partition_index: int, rows: slice, block: np.ndarray) -> None:
            out = np.multiply(block, -1 / self._reg, out=density[rows])
            out += self._column_potentials
            out += self._row_potentials[rows, None]
            np.exp(out.clip(max=700, out=out), out=out)

        self._matrix.visit_row_blocks(process_block)
        return density

    def _apply_weights(self, density: np.ndarray) -> np.ndarray:
        density *= np.where(self._problem.b > 0, self._b, 0.0)
        density *= np.where(self._problem.a > 0, self._a, 0.0)[:, None]
        return density

    def compute_plan(self) -> np.ndarray:
        plan = self._apply_weights(self._compute_density())
        return plan.T if self._is_swapped else plan

    def compute_value_gradient(self) -> EntropicProblem:
        """Return the gradient of `value`. By the envelope theorem the plan is a constant in it."""
        density, reg = self._compute_density(), self._problem.reg
        # The row marginal is exact, but a column of negligible mass may have a large relative error.
        column_gradient = reg * (self._column_potentials - np.log(np.maximum(self._a @ density, 1e-300)))
        row_gradient, column_gradient = self._add_offset_terms(reg * self._row_potentials, column_gradient)
        return self._apply_chain_rule(
            self._apply_weights(density), row_gradient, column_gradient, self._penalty / reg
        )

    def compute_cost_gradient(self) -> EntropicProblem:
        costs = self._compute_costs()
        cost_gradient, row_gradient, column_gradient = self._solve_adjoint(costs)
        reg_gradient = -np.vdot(cost_gradient, costs) / self._problem.reg
        cost_gradient += self._apply_weights(self._compute_density())
        return self._apply_chain_rule(
            cost_gradient, *self._add_offset_terms(row_gradient, column_gradient), reg_gradient
        )

    def compute_plan_gradient(self, cotangent: np.ndarray) -> EntropicProblem:
        """Return the gradient of Σ cotangent × P."""
        cost_gradient, row_gradient, column_gradient = self._solve_adjoint(
            cotangent.T if self._is_swapped else cotangent
        )
        return self._apply_chain_rule(
            cost_gradient,
            row_gradient,
            column_gradient,
            -np.vdot(cost_gradient, self._compute_costs()) / self._problem.reg,
        )

    def _compute_costs(self) -> np.ndarray:
        return self._matrix.compute_dense() * (self._unit * self._unit)

    def _add_offset_terms(
        self, row_gradient: np.ndarray, column_gradient: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Restore the terms of the cost that centering removed."""
        return row_gradient + 2 * self._x @ self._offset, column_gradient - 2 * self._y @ self._offset

    def _solve_adjoint(self, cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the gradient of Σ cotangent × P with respect to the costs, row masses and column masses.

        The last two are the row and column effects in a least-squares fit to the cotangent, weighted by P.
        """
        a, b, density = self._a, self._b, self._compute_density()
        probabilities = density * b
        row_means = np.einsum("ij,ij->i", probabilities, cotangent)
        residuals = cotangent - row_means[:, None]
        target = np.einsum("i,ij,ij->j", a, probabilities, residuals)
        column_marginal = np.maximum(a @ probabilities, _MIN_MASS)
        hessian = DualHessian(
            probabilities, a, column_marginal, np.einsum("i,ij,ij->j", a, probabilities, probabilities)
        )
        column_gradient = hessian.solve(target - b * target.sum(), 1e-13, 1e-11)
        row_correction = probabilities @ column_gradient
        residuals += row_correction[:, None]
        solve_error = np.einsum("i,ij,ij->j", a, probabilities, residuals) - column_marginal * column_gradient
        if np.abs(solve_error).sum() > 1e-7 * np.einsum("i,ij,ij->", a, probabilities, np.abs(cotangent)):
            raise NotConvergedError(
                "The gradient of the plan did not converge. Increase reg, or use .divergence."
            )
        # This also defines the effect of the columns of negligible mass.
        column_gradient = np.einsum("i,ij,ij->j", a, density, residuals) / np.maximum(a @ density, 1e-300)
        residuals -= column_gradient
        residuals *= self._apply_weights(density)
        residuals /= -self._problem.reg
        return residuals, row_means - row_correction, column_gradient

    def _apply_chain_rule(
        self,
        cost_gradient: np.ndarray,
        row_gradient: np.ndarray,
        column_gradient: np.ndarray,
        reg_gradient: float,
    ) -> EntropicProblem:
        """Convert the gradient with respect to costs and masses to that with respect to the arguments."""
        x, y = self._x + self._offset, self._y
        gradient = EntropicProblem(
            2 * (cost_gradient.sum(axis=1)[:, None] * x - cost_gradient @ y),
            2 * (cost_gradient.sum(axis=0)[:, None] * y - cost_gradient.T @ x),
            (row_gradient - self._a @ row_gradient) / self._problem.a.sum(),
            (column_gradient - self._b @ column_gradient) / self._problem.b.sum(),
            reg_gradient,
        )
        return gradient.swap_samples() if self._is_swapped else gradient
