"""The candidate terms of the regression, in groups. `kernels.design_matrix` defines a term."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from howfar.inference.models.boosted_logistic.features import Features
from howfar.inference.models.boosted_logistic.kernels.design_matrix import (
    add_term_derivatives,
    add_term_scores,
)

# Rows times pairs that are screened exactly. Above this, a cheaper statistic preselects the pairs.
_PAIR_BUDGET = 20_000_000
_MIN_PAIR_COUNT, _MAX_PAIR_COUNT = 300, 2_000
_MAX_PAIRED_COLUMN_COUNT = 1000
_MAX_SLOPE_COUNT = 4096


@dataclass(frozen=True)
class Terms:
    """A list of terms over `Features.factors` and `Features.covariates`."""

    indices: np.ndarray
    """Shape (term_count, 4): two factors and two covariates."""
    level_counts: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def coefficient_counts(self) -> np.ndarray:
        return self.level_counts[self.indices[:, 0]] * self.level_counts[self.indices[:, 1]]

    @cached_property
    def offsets(self) -> np.ndarray:
        """The index of each term's first coefficient, and then the total count."""
        return np.concatenate([[0], np.cumsum(self.coefficient_counts)])

    def compute_derivatives(
        self, features: Features, residuals: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return the gradient and the curvature (negative Hessian diagonal) of the log likelihood."""
        derivatives = np.zeros(2 * self.offsets[-1])
        add_term_derivatives(*self._get_design(features), residuals, weights, derivatives)
        return derivatives.reshape(-1, 2).T

    def compute_scores(self, features: Features, coefficients: np.ndarray) -> np.ndarray:
        """Return the product of the design matrix and `coefficients`."""
        scores = np.zeros(features.factors.shape[1])
        add_term_scores(*self._get_design(features), coefficients, scores)
        return scores

    def _get_design(self, features: Features) -> tuple[np.ndarray, ...]:
        return features.factors, self.level_counts, features.covariates, self.indices, self.offsets

    def attribute_to_columns(self, features: Features, importances: np.ndarray) -> np.ndarray:
        """Divide each term's importance equally among the columns that it uses."""
        columns = features.column_indices[self.indices]
        is_used = columns >= 0
        parts = is_used * (importances / np.maximum(is_used.sum(axis=1), 1))[:, None]
        return np.bincount(columns[is_used], parts[is_used], len(features.codes))


@dataclass(frozen=True)
class TermGroup:
    """Terms of one type, and the number of candidates from which they were selected."""

    terms: Terms
    candidate_count: int


@dataclass(frozen=True)
class ColumnPairs:
    """The pairs of columns to screen. In a mixed pair, the categorical column is first."""

    indices: np.ndarray
    """Shape (2, pair_count), as indices of factors and covariates."""
    candidates_per_pair: float

    def select_pairs(self, features: Features, category_count: int) -> np.ndarray:
        """Return the pairs with exactly `category_count` categorical columns."""
        return self.indices[:, features.is_category[self.indices - 1].sum(axis=0) == category_count]


def _create_group(
    features: Features, *indices: np.ndarray | int, candidates_per_term: float = 1.0
) -> TermGroup:
    terms = Terms(np.column_stack(np.broadcast_arrays(*indices)), features.level_counts)
    return TermGroup(terms, int(len(terms) * candidates_per_term))


def _find_varying_columns(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Return the feature indices of the non-constant numeric and categorical columns."""
    varies = features.codes.min(axis=1) < features.codes.max(axis=1)
    return 1 + np.flatnonzero(varies & ~features.is_category), 1 + np.flatnonzero(
        varies & features.is_category
    )


def _find_derived_factors(features: Features) -> np.ndarray:
    """Return the indices of the factors for repeated values and for clusters."""
    return np.arange(1 + 2 * len(features.codes), len(features.factors))


def generate_main_effects(features: Features) -> Iterator[TermGroup]:
    """Yield a slope per numeric column, then a coefficient per level of each categorical column."""
    numeric, categorical = _find_varying_columns(features)
    yield _create_group(features, 0, 0, numeric, 0)
    yield _create_group(features, categorical, 0, 0, 0)


def generate_second_order_terms(features: Features, pairs: ColumnPairs) -> Iterator[TermGroup]:
    """Yield terms for changes of variance, of correlation, and of a numeric mean within categories."""
    numeric, _ = _find_varying_columns(features)
    yield _create_group(features, 0, 0, numeric, numeric)
    first, second = pairs.select_pairs(features, category_count=0)
    yield _create_group(features, 0, 0, first, second, candidates_per_term=pairs.candidates_per_pair)
    factors, covariates = pairs.select_pairs(features, category_count=1)
    factors = np.where(
        features.level_counts[factors] > _MAX_SLOPE_COUNT, factors + len(features.codes), factors
    )
    yield _create_group(features, factors, 0, covariates, 0, candidates_per_term=pairs.candidates_per_pair)


def generate_histogram_terms(features: Features) -> Iterator[TermGroup]:
    """Yield terms for any change in the quantile bins, or the repeated values, of one numeric column."""
    numeric, _ = _find_varying_columns(features)
    yield _create_group(features, numeric, 0, 0, 0)
    derived = _find_derived_factors(features)
    yield _create_group(features, derived[features.column_indices[derived] >= 0], 0, 0, 0)


def generate_contingency_terms(features: Features, pairs: ColumnPairs) -> Iterator[TermGroup]:
    """Yield terms for any change in the coarse contingency table of two columns."""
    first, second = pairs.indices + len(features.codes)
    yield _create_group(features, first, second, 0, 0, candidates_per_term=pairs.candidates_per_pair)


def generate_local_terms(features: Features, pairs: ColumnPairs) -> Iterator[TermGroup]:
    """Yield terms for any change in the fine table of two numeric columns, or in the cluster proportions."""
    first, second = pairs.select_pairs(features, category_count=0)
    yield _create_group(features, first, second, 0, 0, candidates_per_term=pairs.candidates_per_pair)
    derived = _find_derived_factors(features)
    for cluster_factor in derived[features.column_indices[derived] < 0]:
        yield _create_group(features, cluster_factor, 0, 0, 0)


def select_column_pairs(features: Features, residuals: np.ndarray, importances: np.ndarray) -> ColumnPairs:
    """Return all pairs if they are few; otherwise those whose product correlates most with `residuals`.

    In a very wide table, only the columns with the largest `importances` are paired.
    """
    columns = np.concatenate(_find_varying_columns(features)[::-1])
    columns = columns[
        np.sort(np.argsort(-importances[columns - 1], kind="stable")[:_MAX_PAIRED_COLUMN_COUNT])
    ]
    first, second = np.triu_indices(len(columns), 1)
    pair_count = np.clip(_PAIR_BUDGET // len(residuals), _MIN_PAIR_COUNT, _MAX_PAIR_COUNT)
    if len(first) <= pair_count:
        return ColumnPairs(columns[np.stack([first, second])], 1.0)
    products = np.zeros((len(columns),) * 2, np.float32)
    covariates = features.covariates[columns]
    for sign in (1, -1):
        rows = np.flatnonzero(sign * residuals > 0)
        weighted = covariates.take(rows, axis=1)
        weighted *= np.sqrt(sign * residuals[rows], dtype=np.float32)
        products += sign * (weighted @ weighted.T)
    best = np.sort(np.argpartition(np.abs(products[first, second]), -pair_count)[-pair_count:])
    return ColumnPairs(columns[np.stack([first[best], second[best]])], len(first) / pair_count)
