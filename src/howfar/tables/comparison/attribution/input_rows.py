"""The sampled rows of two tables, with the model of their inputs that every part of the attribution uses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from howfar.inference.estimators.classifier_evaluation import ClassifierEvaluation, evaluate_classifier
from howfar.inference.estimators.density_ratio import calibrate_log_ratios, find_uncovered_rows
from howfar.inference.pooling.pooled_samples import PooledSamples, pool_samples
from howfar.inference.resampling.designs.arguments import compute_rank_scores
from howfar.inference.resampling.designs.base import SamplingDesign
from howfar.tables.column_types.features import Feature
from howfar.tables.comparison.multivariate.binned_features import extract_features
from howfar.tables.comparison.multivariate.joint_test import encode_rows
from howfar.tables.schema.plans import ColumnSchema

MIN_ROW_COUNT = 30
"""Per table."""


@dataclass(frozen=True)
class InputRows:
    rows: pl.DataFrame
    """Those of A first."""
    inputs: Sequence[ColumnSchema]
    design: SamplingDesign
    seed: int

    def select_rows(self, mask: np.ndarray) -> "InputRows":
        if mask.all():
            return self
        return replace(
            self, rows=self.rows.filter(mask), design=self.design.select_rows(np.flatnonzero(mask))
        )

    def count_rows(self, mask: np.ndarray) -> list[int]:
        """Return the number of rows of positive weight in `mask`, for each table."""
        return np.bincount(self.design.labels[mask & (self.design.row_weights > 0)], minlength=2).tolist()

    def average_by_table(self, values: np.ndarray) -> list[float]:
        return self.design.sum_scores(values[None]).means[:, 0].tolist()

    def split_by_table(self, rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
        return {name: rows.filter(self.design.labels == label) for label, name in enumerate("AB")}

    @cached_property
    def features(self) -> list[Feature]:
        return extract_features(self.rows, self.inputs)

    @cached_property
    def _encoded(self) -> dict[str, pl.DataFrame]:
        return self.split_by_table(encode_rows(self.rows, self.features))

    @cached_property
    def pooled(self) -> PooledSamples:
        return pool_samples(self._encoded, 0, tokenize_text=False)

    @cached_property
    def evaluation(self) -> ClassifierEvaluation:
        return evaluate_classifier(self._encoded, self.seed, design=self.design)

    @cached_property
    def log_ratios(self) -> np.ndarray:
        """The logarithm of B's density over A's."""
        return calibrate_log_ratios(self.evaluation)

    @cached_property
    def is_outside(self) -> np.ndarray:
        """Whether a row is outside the region that both tables cover."""
        return find_uncovered_rows(self.log_ratios, self.design.labels == 1)

    @cached_property
    def is_usable(self) -> np.ndarray:
        """A mask of rows that a regression can treat as independent and of equal weight."""
        if self.design.is_independent:
            return np.ones(self.rows.height, bool)
        design_effect = self.design.estimate_design_effect(compute_rank_scores(self.pooled)).max(initial=1)
        return self.design.sample_rows(np.random.default_rng(self.seed), design_effect)
