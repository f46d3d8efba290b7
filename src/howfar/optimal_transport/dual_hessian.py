"""The linear systems of entropic transport, for Newton's method and for gradients."""

import numpy as np

from howfar.geometry.distance_matrix import partition_rows
from howfar.optimal_transport.kernels.softmax import multiply_by_gram_matrix
from howfar.runtime.threads import map_threads

_MAX_DIRECT_COLUMN_COUNT = 150
_MAX_DIRECT_PAIR_COUNT = 200_000
_MAX_CG_ITERATIONS = 2_000


class DualHessian:
    """The Jacobian of the column marginal c with respect to the log column scaling.

    It is H = diag(c) − Sᵀ diag(masses) S, where S (n, m) is the plan with each row normalized.
    """

    def __init__(
        self,
        probabilities: np.ndarray,
        masses: np.ndarray,
        column_marginal: np.ndarray,
        gram_diagonal: np.ndarray,
    ) -> None:
        """`probabilities` is S, and `gram_diagonal` is the diagonal of Sᵀ diag(masses) S."""
        self._probabilities, self._masses, self._gram_diagonal = probabilities, masses, gram_diagonal
        self._partitions = partition_rows(len(probabilities), probabilities.shape[1] / 5)
        # Summing the stored probabilities keeps H positive semidefinite, regardless of their rounding.
        stored_marginal = self._multiply_by_gram_matrix(np.ones(len(column_marginal)))
        self._column_marginal = np.where(
            stored_marginal > column_marginal / 2, stored_marginal, column_marginal
        )

    def solve(self, target: np.ndarray, damping: float, relative_tolerance: float) -> np.ndarray:
        """Solve ((1 − damping) H + damping diag(c)) z = target, to a relative L1 residual."""
        n, m = self._probabilities.shape
        if m <= _MAX_DIRECT_COLUMN_COUNT and n * m <= _MAX_DIRECT_PAIR_COUNT:
            return self._solve_directly(target, damping)
        return self._solve_by_conjugate_gradients(target, damping, relative_tolerance)

    def _solve_directly(self, target: np.ndarray, damping: float) -> np.ndarray:
        probabilities = self._probabilities.astype(np.float64, copy=False)
        matrix = (probabilities.T * self._masses) @ probabilities
        matrix *= ((damping - 1) / self._column_marginal)[:, None]
        matrix.flat[:: len(matrix) + 1] += 1
        return np.linalg.solve(matrix, target / self._column_marginal)

    def _solve_by_conjugate_gradients(
        self, target: np.ndarray, damping: float, relative_tolerance: float
    ) -> np.ndarray:
        # The lower bound allows for the rounding of the stored probabilities.
        diagonal = np.maximum(
            self._column_marginal - (1 - damping) * self._gram_diagonal, 1e-7 * self._column_marginal
        )
        solution, residual = np.zeros(len(target)), target.copy()
        direction = residual / diagonal
        residual_norm, tolerance = residual @ direction, relative_tolerance * np.abs(target).sum()
        for _ in range(_MAX_CG_ITERATIONS):
            if np.abs(residual).sum() <= tolerance:
                break
            product = self._column_marginal * direction - (1 - damping) * self._multiply_by_gram_matrix(
                direction
            )
            curvature = direction @ product
            if not curvature > 0:
                break
            solution += residual_norm / curvature * direction
            residual -= residual_norm / curvature * product
            preconditioned = residual / diagonal
            residual_norm, previous_norm = residual @ preconditioned, residual_norm
            direction = preconditioned + residual_norm / previous_norm * direction
        return solution

    def _multiply_by_gram_matrix(self, vector: np.ndarray) -> np.ndarray:
        first, *others = map_threads(
            lambda rows: multiply_by_gram_matrix(self._probabilities[rows], self._masses[rows], vector),
            self._partitions,
        )
        return sum(others, first)
