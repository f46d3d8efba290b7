"""Least-squares regression of several targets on mixed columns, with terms that are selected in blocks.

A block that explains part of any target is used for all targets. So the product of two targets' errors,
which biases a test of conditional independence, is small unless both are too rough for every block.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from howfar.inference.models.binning import compute_bin_codes, compute_bin_edges
from howfar.inference.models.boosted_logistic.trees import BoostedTrees
from howfar.inference.models.kernels.binning import BIN_COUNT
from howfar.runtime.threads import map_threads

_MAX_KURTOSIS = 12
_MAX_INDICATOR_COUNT = 32
_MIN_ROWS_PER_TERM, _MAX_TERM_COUNT = 3, 700
_MAX_ROUND_COUNT = 4
# Per round: the columns that are offered splines, the products, and the targets that are offered more.
_SPLINE_COLUMN_COUNT, _PRODUCT_COUNT, _LEADING_TARGET_COUNT = 10, 24, 4
_SPLINE_KNOT_COUNTS = (3, 9, 33)
_KINK_COLUMN_COUNT, _KINK_OFFSETS = 4, np.array([-1, -0.2, 0, 0.2, 1])
_RADIAL_COLUMN_COUNT, _RADIAL_CENTER_COUNTS = 6, (48, 120, 300)
_SELECTION_Z_SCORE = 3.3
# Once a relation is known to be nonlinear, a large block can hide much error below that threshold.
_LARGE_BLOCK_SIZE, _LARGE_BLOCK_Z_SCORE = 20, 0.5
# A term is dropped if its mean square over all rows is this many times that over the training rows.
_MAX_EXTRAPOLATION = 20
_BLOCK_ROW_COUNT = 4096
_MIN_SCREENED_TERM_COUNT = 50
_TINY = 1e-300


def standardize_numbers(values: np.ndarray) -> np.ndarray:
    """Return z-scores, compressed by asinh if the tails are heavy; 0 for a missing value.

    Ranks would add sampling noise that is a common function of a confounder, and so looks like dependence.
    """
    is_finite = np.isfinite(values)
    finite = values[is_finite]
    if not len(finite) or finite.min() == finite.max():
        return np.sign(np.nan_to_num(values)) * ~is_finite
    scores = np.nan_to_num(values / 2 - np.median(finite / 2), nan=0.0, posinf=np.inf, neginf=-np.inf)
    scores = (scores / abs(scores[is_finite]).max()).clip(-1, 1)
    if np.mean(scores**4) > _MAX_KURTOSIS * np.mean(scores**2) ** 2:
        scores = np.arcsinh(scores / max(np.median(abs(scores[scores != 0])), _TINY))
    return (scores - scores.mean()) / scores.std()


def encode_indicators(levels: np.ndarray, max_count: int, min_row_count: int = 2) -> np.ndarray:
    """Return indicators (count, row_count) of the frequent levels. Of two, one determines the other."""
    _, indices, counts = np.unique(levels, return_inverse=True, return_counts=True)
    frequent = np.argsort(-counts, kind="stable")[int(len(counts) <= 2) :][:max_count]
    return (indices == frequent[counts[frequent] >= min_row_count, None]).astype(np.float64)


def compute_squared_error_derivatives(
    scores: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the derivatives for `BoostedTrees` of a normal likelihood with the residuals' variance."""
    residuals = targets - scores
    precision = 1 / max(float(np.mean(residuals**2)), 1e-12)
    return residuals * precision, np.full(len(targets), precision)


@dataclass(frozen=True)
class BinnedRows:
    codes: np.ndarray
    is_category: np.ndarray

    def predict_by_trees(self, targets: np.ndarray, train_rows: np.ndarray) -> np.ndarray:
        """Fit boosted trees to `targets`, of unit scale and one per training row, and score all rows."""
        training = BinnedRows(self.codes[:, train_rows], self.is_category)
        priorities = training.compute_relevances(targets[:, None])
        trees = BoostedTrees(
            training, targets, np.zeros(len(targets)), priorities, compute_squared_error_derivatives
        )
        return trees.predict_scores(self)

    def compute_relevances(self, targets: np.ndarray) -> np.ndarray:
        """Return each column's largest z-score in an analysis of variance of a column of `targets`."""
        standardized = (targets / np.sqrt(np.mean(targets**2, axis=0) + _TINY)).T
        relevances = np.zeros(len(self.codes))
        for index, codes in enumerate(self.codes):
            bins = codes.astype(np.intp)
            bins = bins if self.is_category[index] or bins.max() < 32 else (bins + 15) // 16
            counts = np.bincount(bins)
            statistic = max((np.bincount(bins, own) ** 2 / counts.clip(1)).sum() for own in standardized)
            relevances[index] = (statistic - np.count_nonzero(counts)) / math.sqrt(
                2 * np.count_nonzero(counts)
            )
        return relevances


class Regressors:
    """The encodings of `values` (column_count, row_count), in the format of `PooledSamples`."""

    def __init__(self, values: np.ndarray, is_category: np.ndarray) -> None:
        self.values, self.is_category = values, is_category
        self.numbers = np.zeros(values.shape)
        """Standardized; 0 for a categorical column."""
        codes, terms = np.empty(values.shape, np.uint8), []
        for index, column in enumerate(values):
            if is_category[index]:
                codes[index] = np.nan_to_num(column + 1).clip(max=BIN_COUNT - 1)
                terms.append(encode_indicators(column, _MAX_INDICATOR_COUNT))
            else:
                codes[index] = compute_bin_codes(column, compute_bin_edges(column))
                self.numbers[index] = standardize_numbers(column)
                terms.append(np.vstack([self.numbers[index], encode_indicators(np.isnan(column), 1)]))
        self.binned = BinnedRows(codes, is_category)
        self.term_columns = np.repeat(np.arange(len(values)), list(map(len, terms)))
        linear_terms = np.vstack(terms).T
        self.linear_terms = (linear_terms - linear_terms.mean(axis=0)) / (linear_terms.std(axis=0) + _TINY)
        """Standardized numbers and indicators, with shape (row_count, term_count)."""


def _map_row_blocks(task: Callable[[slice], Any], row_count: int) -> list[Any]:
    """The blocks do not depend on the thread count, and so neither does any rounding."""
    return map_threads(
        task, [slice(start, start + _BLOCK_ROW_COUNT) for start in range(0, row_count, _BLOCK_ROW_COUNT)]
    )


def _multiply_columns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return `first.T @ second` of two tall matrices."""
    return functools.reduce(np.add, _map_row_blocks(lambda rows: first[rows].T @ second[rows], len(first)))


def _multiply_rows(matrix: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return `matrix @ coefficients` of a tall matrix."""
    product = np.empty((len(matrix), *coefficients.shape[1:]))
    _map_row_blocks(lambda rows: np.matmul(matrix[rows], coefficients, out=product[rows]), len(matrix))
    return product


def _find_whitening_axes(gram: np.ndarray) -> np.ndarray:
    """Return the combinations of some terms that are orthonormal under their `gram` matrix, largest first."""
    variances, axes = np.linalg.eigh(gram)
    is_kept = variances > 1e-9
    return np.ascontiguousarray((axes[:, is_kept] / np.sqrt(variances[is_kept]))[:, ::-1])


class ConditionalMeanModel:
    """An orthonormal basis of functions of the regressors, which grows with each call of `fit_targets`."""

    def __init__(
        self, regressors: Regressors, rng: np.random.Generator, is_training: np.ndarray | None = None
    ):
        self._regressors, self._rng = regressors, rng
        row_count = regressors.values.shape[1]
        self._rows = np.arange(row_count) if is_training is None else np.flatnonzero(is_training)
        self._train: np.ndarray | slice = slice(None) if is_training is None else self._rows
        self._max_term_count = min(len(self._rows) // _MIN_ROWS_PER_TERM, _MAX_TERM_COUNT)
        self._buffer = np.empty((row_count, self._max_term_count + 1), order="F")
        # Selecting the training rows of the basis would cost more than each product with it.
        training_shape = len(self._rows), self._max_term_count + 1
        self._training_buffer = self._buffer if is_training is None else np.empty(training_shape, order="F")
        self._buffer[:, 0] = self._training_buffer[:, 0] = len(self._rows) ** -0.5
        self._term_count = 1
        self._hidden_degrees_of_freedom, self._is_nonlinear = 0, False
        self._radial_center_counts = list(_RADIAL_CENTER_COUNTS)
        self._relevant_columns = np.zeros(len(regressors.values))
        self._targets = self._residuals = np.empty((row_count, 0))

    @property
    def variance_inflation(self) -> float:
        """The factor by which the training residuals understate the variance of the errors."""
        return 1 / max(1 - (self._term_count + self._hidden_degrees_of_freedom) / len(self._rows), 0.25)

    def project_targets(self, targets: np.ndarray) -> np.ndarray:
        """Return the fit of `targets` (row_count, target_count) in the present basis, at all rows."""
        basis, training_basis = (
            buffer[:, : self._term_count] for buffer in (self._buffer, self._training_buffer)
        )
        return _multiply_rows(basis, _multiply_columns(training_basis, targets[self._train]))

    def add_linear_terms(self, targets: np.ndarray) -> None:
        """Add all linear terms, or those most correlated with `targets` if they would fill the basis."""
        terms, centered = (
            self._regressors.linear_terms,
            targets[self._train] - targets[self._train].mean(axis=0),
        )
        correlations = abs(terms[self._train].T @ centered) / (centered.std(axis=0) + _TINY)
        selected = np.argsort(-correlations.max(axis=1), kind="stable")[: self._max_term_count * 2 // 3]
        np.maximum.at(
            self._relevant_columns,
            self._regressors.term_columns,
            correlations.max(axis=1) ** 2 / len(centered),
        )
        self._append_terms(self._orthonormalize_block(terms[:, selected]))

    def fit_targets(self, targets: np.ndarray, max_round_count: int = _MAX_ROUND_COUNT) -> np.ndarray:
        """Add the blocks that explain `targets`, and return the fit. Only the training rows are read."""
        self._targets = targets
        self._residuals = (targets - self.project_targets(targets))[self._train]
        for _ in range(max_round_count):
            initial_count = self._term_count
            for block, columns, hidden_degrees in self._generate_blocks():
                statistic = self._add_if_significant(block, hidden_degrees)
                self._relevant_columns[columns] += statistic
            if self._term_count == initial_count:
                break
        return self.project_targets(targets)

    def find_neighbors(self, count: int) -> np.ndarray:
        """Return the `count` nearest other rows of each row, in the columns that explain the targets."""
        from scipy.spatial import KDTree

        regressors, columns = self._regressors, self._select_relevant_columns(True)
        points = (regressors.numbers + regressors.binned.codes * regressors.is_category[:, None] * 10.0)[
            columns
        ].T
        # The noise spreads the neighbors over all equal rows.
        points = points + self._rng.uniform(0, 1e-6, points.shape)
        return KDTree(points).query(points, range(2, count + 2))[1]

    def _select_relevant_columns(self, is_eligible: np.ndarray | bool) -> np.ndarray:
        relevances = (self._relevant_columns + _TINY) * is_eligible
        columns = np.argsort(-relevances, kind="stable")[: min(_RADIAL_COLUMN_COUNT, (relevances > 0).sum())]
        significant = columns[relevances[columns] > _SELECTION_Z_SCORE**2]
        return significant if len(significant) > 1 else columns

    def _generate_blocks(self) -> Iterator[tuple[np.ndarray, list[int], int]]:
        """Yield terms, the columns that they involve, and any degrees of freedom spent to construct them."""
        regressors, train = self._regressors, self._train
        training = BinnedRows(regressors.binned.codes[:, train], regressors.is_category)
        for column in np.argsort(-training.compute_relevances(self._residuals))[
            :_SPLINE_COLUMN_COUNT
        ].tolist():
            if regressors.is_category[column]:
                yield from self._generate_level_means(column)
            else:
                yield from (
                    (block, [column], 0) for block in self._generate_splines(regressors.numbers[column])
                )
        yield from self._generate_products()
        explained = 1 - self._residuals.var(axis=0) / (self._targets[train].var(axis=0) + _TINY)
        leading = np.argsort(-explained, kind="stable")[:_LEADING_TARGET_COUNT]
        for target in leading:
            # A function of the present fit: a link function, as in a single-index model.
            fit = self.project_targets(self._targets[:, [target]])[:, 0]
            yield from ((block, [], 0) for block in self._generate_splines(fit))
        if self._is_nonlinear:
            yield from ((block, [], 0) for block in self._generate_kinks())
        yield from ((block, [], 0) for block in self._generate_radial_terms())
        for target in leading:
            residuals = self._residuals[:, target]
            scores = regressors.binned.predict_by_trees(residuals / (residuals.std() + _TINY), self._rows)
            if scores.any():
                yield scores[:, None], [], 0

    def _generate_splines(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield cubic B-splines of increasing resolution; the finest only if the previous ones were used."""
        from scipy.interpolate import BSpline

        initial_count, sorted_values = self._term_count, np.sort(values[self._train])
        low, high = sorted_values[[0, -1]]
        for count in _SPLINE_KNOT_COUNTS if high - low > 1e-9 else ():
            if count == _SPLINE_KNOT_COUNTS[-1] and self._term_count == initial_count:
                return
            ranks = (1 - np.cos(np.linspace(0, np.pi, count))) / 2 * (len(sorted_values) - 1)
            knots = np.pad(np.unique(sorted_values[ranks.round().astype(np.intp)]), 3, mode="edge")
            yield BSpline(knots, np.eye(len(knots) - 4), 3)(values.clip(low, high))

    def _generate_level_means(self, column: int) -> Iterator[tuple[np.ndarray, list[int], int]]:
        """Yield the residuals' means by level, for a column with too many levels for indicators."""
        levels = np.nan_to_num(self._regressors.values[column] + 1).astype(np.intp)
        counts = np.bincount(levels[self._train], minlength=levels.max() + 1)
        if np.count_nonzero(counts > 1) > _MAX_INDICATOR_COUNT:
            sums = np.array([np.bincount(levels[self._train], own, len(counts)) for own in self._residuals.T])
            yield (sums * (counts > 1) / counts.clip(1)).T[levels], [], int((counts > 1).sum())

    def _generate_products(self) -> Iterator[tuple[np.ndarray, list[int], int]]:
        """Yield the products of two linear terms that correlate most with the residuals."""
        columns = self._regressors.term_columns
        candidates = np.argsort(-self._relevant_columns[columns], kind="stable")[:100]
        terms = self._regressors.linear_terms[:, candidates]
        training, columns = terms[self._train], columns[candidates]
        statistics, squares = np.zeros((len(candidates),) * 2), (training**2).T @ training**2 + 1
        for residuals in self._residuals.T[: 3 * _LEADING_TARGET_COUNT]:
            products = training.T * residuals @ training
            statistics = np.maximum(statistics, products**2 / squares / (residuals.var() + _TINY))
        statistics *= columns[:, None] < columns
        threshold = 2 * math.log(len(candidates) + 1) + _SELECTION_Z_SCORE**2
        for index in np.argsort(-statistics, axis=None)[:_PRODUCT_COUNT]:
            first, second = divmod(index, len(candidates))
            if statistics[first, second] > threshold:
                yield terms[:, [first]] * terms[:, [second]], [columns[first], columns[second]], 0

    def _generate_kinks(self) -> Iterator[np.ndarray]:
        """Yield oblique kinks, as in a maximum or an absolute difference, which smooth terms fit poorly."""
        regressors = self._regressors
        columns = self._select_relevant_columns(~regressors.is_category)[:_KINK_COLUMN_COUNT]
        for first, second in itertools.combinations(regressors.numbers[columns], 2):
            for direction in first - second, first + second:
                kinks = abs(direction[:, None] - _KINK_OFFSETS)
                yield np.hstack([kinks, kinks[:, [len(_KINK_OFFSETS) // 2]] * regressors.numbers[columns].T])

    def _generate_radial_terms(self) -> Iterator[np.ndarray]:
        """Yield Gaussian kernels of the relevant numeric columns, for smooth interactions of any form."""
        columns = self._select_relevant_columns(~self._regressors.is_category)
        points = self._regressors.numbers[columns].T
        # Each size is added once, since new centers would always seem to explain a little more.
        for count in self._radial_center_counts[:] if len(columns) > 1 else ():
            initial_count, count = self._term_count, min(count, self._max_term_count // 2)
            centers = points[self._rng.choice(self._rows, count, replace=False)]
            exponents = points @ (-2 * centers.T)
            exponents += (points**2).sum(axis=1)[:, None]
            exponents += (centers**2).sum(axis=1)
            exponents *= -(count ** (1 / len(columns))) / 5 / len(columns)
            yield np.exp(exponents, out=exponents)
            if self._term_count == initial_count:
                return
            del self._radial_center_counts[0]

    def _orthonormalize_block(self, block: np.ndarray) -> np.ndarray:
        block = block / (np.linalg.norm(block[self._train], axis=0) + 1e-100)
        block -= self.project_targets(block)
        training = block[self._train]
        block = _multiply_rows(block, _find_whitening_axes(_multiply_columns(training, training)))
        is_stable = np.einsum("ij,ij->j", block, block) * len(self._rows) < _MAX_EXTRAPOLATION * len(block)
        block = block if is_stable.all() else block[:, is_stable]
        return block[:, : self._max_term_count - self._term_count]

    def _append_terms(self, block: np.ndarray) -> None:
        # The first projection leaves rounding errors, which the normalization has amplified.
        block = block - self.project_targets(block)
        terms = slice(self._term_count, self._term_count + block.shape[1])
        self._buffer[:, terms] = block
        if self._training_buffer is not self._buffer:
            self._training_buffer[:, terms] = block[self._train]
        self._term_count += block.shape[1]

    def _compute_thresholds(self, term_counts: Any, hidden_degrees: int) -> Any:
        """Return the chi-squared statistic at which a block of so many terms is added."""
        degrees = np.maximum(term_counts, hidden_degrees)
        is_lenient = self._is_nonlinear & (term_counts >= _LARGE_BLOCK_SIZE)
        z_scores = np.where(is_lenient, _LARGE_BLOCK_Z_SCORE, _SELECTION_Z_SCORE)
        # Wilson and Hilferty's approximation of the chi-squared quantile.
        return degrees * (1 - 2 / (9 * degrees) + z_scores * np.sqrt(2 / (9 * degrees))) ** 3

    def _may_be_significant(self, block: np.ndarray, variances: np.ndarray, hidden_degrees: int) -> bool:
        """Test every subset of the orthonormal terms of `block`, by products of the training rows alone."""
        training = block[self._train]
        training = training / (np.linalg.norm(training, axis=0) + 1e-100)
        projections = _multiply_columns(self._training_buffer[:, : self._term_count], training)
        axes = _find_whitening_axes(_multiply_columns(training, training) - projections.T @ projections)
        # The residuals are orthogonal to the basis, so the block need not be.
        statistics = (axes.T @ (training.T @ self._residuals)) ** 2 / variances
        best_sums = np.sort(statistics, axis=0)[::-1].cumsum(axis=0).max(axis=1)
        return bool(
            (best_sums >= self._compute_thresholds(np.arange(len(best_sums)) + 1, hidden_degrees)).any()
        )

    def _add_if_significant(self, block: np.ndarray, hidden_degrees: int) -> float:
        """Return the largest chi-squared statistic over the targets if the block is added, and else 0."""
        variances = np.mean(self._residuals**2, axis=0) * self.variance_inflation + 1e-20
        # Most small blocks are rejected, and then cost a third as much.
        is_screened = block.shape[1] < _LARGE_BLOCK_SIZE and self._term_count > _MIN_SCREENED_TERM_COUNT
        if is_screened and not self._may_be_significant(block, variances, hidden_degrees):
            return 0.0
        block = self._orthonormalize_block(block)
        coefficients = block[self._train].T @ self._residuals
        statistic = float(((coefficients**2).sum(axis=0) / variances).max())
        if not block.shape[1] or statistic < self._compute_thresholds(block.shape[1], hidden_degrees):
            return 0.0
        self._append_terms(block)
        self._is_nonlinear = True
        self._hidden_degrees_of_freedom = max(self._hidden_degrees_of_freedom, hidden_degrees)
        self._residuals = self._residuals - block[self._train] @ coefficients
        return statistic
