"""Solves entropic transport by Newton's method on the column potentials, decreasing `reg` in stages.

Every iteration rebuilds the plan from the potentials in the log domain, so nothing underflows and
the row marginal is always exact. A fully damped step is a Sinkhorn iteration.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from howfar.geometry.distance_matrix import SquaredDistanceMatrix
from howfar.optimal_transport.dual_hessian import DualHessian
from howfar.optimal_transport.kernels.softmax import compute_row_softmax

_EPSILON = np.finfo(np.float64).eps
_INITIAL_RELATIVE_REG = 0.04
"""As a fraction of the mean cost."""
_STAGE_RATIO = 4
_STAGE_TOLERANCE = 0.02
_STAGE_TOLERANCE_SLOPE = 3.0
_MAX_ROUNDING_ERROR = 1e-6
_MIN_DAMPING = 1e-14
_MIN_MASS = 1e-250
_INITIAL_DAMPING_FACTOR = 0.3


class NotConvergedError(RuntimeError):
    """Entropic transport did not converge to the requested tolerance."""


class NewtonIterate(NamedTuple):
    """The plan a_i exp(log_column_scaling_j − log_normalizer_i − square_ij / reg), with row marginal a."""

    log_column_scaling: np.ndarray
    log_normalizers: np.ndarray
    column_marginal: np.ndarray
    gram_diagonal: np.ndarray
    """See `DualHessian`."""
    cost: float


class NewtonSolver:
    """Solves one problem, whose masses `a` and `b` are positive and each sum to 1."""

    def __init__(
        self,
        matrix: SquaredDistanceMatrix,
        a: np.ndarray,
        b: np.ndarray,
        max_iterations: int,
        advance: Callable[[float], None],
    ) -> None:
        self._matrix, self._transposed = matrix, matrix.transpose()
        self._a, self._b, self._log_a, self._log_b = a, b, np.log(a), np.log(b)
        # These only determine the step direction, so single precision costs no accuracy.
        self._probabilities = np.empty(matrix.shape, np.float32)
        self._max_iterations, self._advance = max_iterations, advance
        self.iterations = 0

    def solve(self, reg: float, mean_cost: float, tolerance: float) -> NewtonIterate:
        stages = [reg]
        while stages[-1] * _STAGE_RATIO**0.5 < _INITIAL_RELATIVE_REG * mean_cost:
            stages.append(stages[-1] * _STAGE_RATIO)
        row_potentials = np.zeros(len(self._a))
        for stage in reversed(stages):
            # Misplaced mass is harder to move in each later stage.
            stage_tolerance = (
                None if stage == reg else min(_STAGE_TOLERANCE, _STAGE_TOLERANCE_SLOPE * stage / mean_cost)
            )
            iterate = self._run_stage(
                self._fit_column_scaling(row_potentials / stage, stage), stage, tolerance, stage_tolerance
            )
            row_potentials = -stage * iterate.log_normalizers
        return iterate

    def solve_symmetric(self, reg: float, tolerance: float) -> NewtonIterate:
        """Solve for a cloud against itself, where averaging the row and column potentials needs no stages."""
        log_column_scaling = self._log_b
        for _ in range(4):
            log_column_scaling = (
                log_column_scaling
                + self._log_b
                - self._evaluate_iterate(log_column_scaling, reg).log_normalizers
            ) / 2
        return self._run_stage(log_column_scaling, reg, tolerance, None)

    def _fit_column_scaling(self, row_potentials: np.ndarray, reg: float) -> np.ndarray:
        """Return the log column scaling that gives the exact column marginal for these row potentials."""
        probabilities = self._probabilities.reshape(self._transposed.shape)
        transposed_iterate = _compute_iterate(
            self._transposed, reg, self._log_a + row_potentials, self._b, probabilities
        )
        log_column_scaling = self._log_b - transposed_iterate.log_normalizers
        return log_column_scaling - log_column_scaling @ self._b

    def _evaluate_iterate(self, log_column_scaling: np.ndarray, reg: float) -> NewtonIterate:
        if self.iterations == self._max_iterations:
            raise NotConvergedError(
                f"sinkhorn did not converge within max_iterations={self.iterations}. "
                "Increase max_iterations or reg, or use transport, which is exact."
            )
        self.iterations += 1
        self._advance(1)
        return _compute_iterate(self._matrix, reg, log_column_scaling, self._a, self._probabilities)

    def _run_stage(
        self, log_column_scaling: np.ndarray, reg: float, tolerance: float, stage_tolerance: float | None
    ) -> NewtonIterate:
        """Iterate until the marginal error is within `stage_tolerance` or, if that is None, `tolerance`."""
        iterate, damping_factor = self._evaluate_iterate(log_column_scaling, reg), _INITIAL_DAMPING_FACTOR
        while True:
            error = self._compute_marginal_error(iterate)
            magnitude = self._b @ abs(iterate.log_column_scaling) + self._a @ abs(iterate.log_normalizers)
            rounding_error = 4 * _EPSILON * (magnitude + 4)
            if rounding_error > _MAX_ROUNDING_ERROR:
                raise NotConvergedError(
                    "reg is too small relative to the squared distances for float64. "
                    "Increase reg, or use transport(x, y, order=2), which is the limit as reg tends to 0."
                )
            target_error = stage_tolerance or self._compute_target_error(iterate, reg, tolerance)
            target_error = max(rounding_error, target_error)
            if error <= target_error:
                return iterate
            if self._b @ (iterate.column_marginal < _MIN_MASS) > error / 4:
                # Where the marginal has underflowed, only a column-wise pass gives the step length.
                iterate = self._evaluate_iterate(self._fit_column_scaling(-iterate.log_normalizers, reg), reg)
                continue
            # Newton's step for the logarithm of the marginal, which is more stable far from the solution.
            column_marginal = np.maximum(iterate.column_marginal, _MIN_MASS)
            log_residual = self._log_b - np.log(column_marginal)
            target = column_marginal * (log_residual - column_marginal @ log_residual)
            # The damping decreases with the error, and with each step that needed no backtracking.
            damping = min(1.0, max(damping_factor * error, _MIN_DAMPING))
            relative_tolerance = min(0.1, max(error**0.5, target_error / error / 2))
            hessian = DualHessian(self._probabilities, self._a, column_marginal, iterate.gram_diagonal)
            step = hessian.solve(target, damping, relative_tolerance)
            iterate, backtrack_count = self._search_line(iterate, step - step @ self._b, reg, rounding_error)
            if backtrack_count:
                damping_factor = min(damping_factor * 4**backtrack_count, 1 / error)
            else:
                damping_factor = max(damping_factor / 4, _EPSILON)

    def _compute_marginal_error(self, iterate: NewtonIterate) -> float:
        return float(np.abs(iterate.column_marginal - self._b).sum())

    def _compute_target_error(self, iterate: NewtonIterate, reg: float, tolerance: float) -> float:
        """Return the marginal error at which the cost is accurate too: misplaced mass costs its potential."""
        potentials = iterate.log_column_scaling - self._log_b
        spread = reg * float(self._b @ np.abs(potentials - self._b @ potentials))
        return tolerance / max(1.0, spread / (100 * max(iterate.cost, reg)))

    def _search_line(
        self, iterate: NewtonIterate, step: np.ndarray, reg: float, rounding_error: float
    ) -> tuple[NewtonIterate, int]:
        """Shorten `step` until it increases the dual objective; return the iterate and backtrack count."""
        backtrack_count = 0
        while True:
            trial = self._evaluate_iterate(iterate.log_column_scaling + step, reg)
            gain = self._b @ step - self._a @ (trial.log_normalizers - iterate.log_normalizers)
            if gain > rounding_error or (
                gain > -rounding_error
                and self._compute_marginal_error(trial) < 2 * self._compute_marginal_error(iterate)
            ):
                return trial, backtrack_count
            step, backtrack_count = step / 4, backtrack_count + 1


def _compute_iterate(
    matrix: SquaredDistanceMatrix,
    reg: float,
    log_column_scaling: np.ndarray,
    masses: np.ndarray,
    probabilities: np.ndarray,
) -> NewtonIterate:
    row_statistics = np.empty((len(masses), 2))
    column_statistics = np.zeros((len(matrix.partitions), 2, len(log_column_scaling)))

    def process_block(partition_index: int, rows: slice, block: np.ndarray) -> None:
        compute_row_softmax(
            block,
            1 / reg,
            log_column_scaling,
            masses[rows],
            probabilities[rows],
            row_statistics[rows],
            column_statistics[partition_index],
        )

    matrix.visit_row_blocks(process_block)
    column_marginal, gram_diagonal = column_statistics.sum(axis=0)
    return NewtonIterate(
        log_column_scaling,
        row_statistics[:, 0],
        column_marginal,
        gram_diagonal,
        float(masses @ row_statistics[:, 1]),
    )
