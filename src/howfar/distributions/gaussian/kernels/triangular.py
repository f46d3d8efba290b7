"""Cholesky factors and triangular solves for stacks of matrices so small that a LAPACK call dominates."""

import math

import numpy as np

from howfar.runtime.jit import kernel


@kernel
def factor_stack(matrices: np.ndarray, roots: np.ndarray, is_definite: np.ndarray) -> None:
    """Write each matrix's Cholesky factor over zeros in `roots`, and whether it has one."""
    count, size, _ = matrices.shape
    for index in range(count):
        is_definite[index] = True
        for i in range(size):
            for j in range(i + 1):
                residual = matrices[index, i, j]
                for k in range(j):
                    residual -= roots[index, i, k] * roots[index, j, k]
                if j < i:
                    roots[index, i, j] = residual / roots[index, j, j]
                else:
                    is_definite[index] &= residual > 0
                    roots[index, i, i] = math.sqrt(abs(residual))


@kernel
def solve_stack(roots: np.ndarray, right_hand_sides: np.ndarray) -> None:
    """Replace each right-hand side B by L⁻¹B."""
    count, size, column_count = right_hand_sides.shape
    for index in range(count):
        for i in range(size):
            for column in range(column_count):
                residual = right_hand_sides[index, i, column]
                for k in range(i):
                    residual -= roots[index, i, k] * right_hand_sides[index, k, column]
                right_hand_sides[index, i, column] = residual / roots[index, i, i]
