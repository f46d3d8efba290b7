"""The `embedding` type: equally long lists of numbers."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from howfar.tables.accumulators.factory import AccumulatorFactory
from howfar.tables.accumulators.summaries import ColumnSummary, SamplePair, ValueAccumulator
from howfar.tables.column_types.base import ColumnType
from howfar.tables.column_types.changes import ChangeDescription
from howfar.tables.column_types.embedding import description
from howfar.tables.column_types.embedding.codebook import COMPONENT_NAMES, Codebook, create_fixed_codebook
from howfar.tables.column_types.embedding.mean_test import MeanAccumulator
from howfar.tables.column_types.embedding.neighborhoods import NeighborhoodAccumulator
from howfar.tables.column_types.features import Feature, OrderedFeature
from howfar.tables.schema.plans import ColumnSchema

FEATURE_WEIGHTS = {"neighborhood": 2.5, "group": 1, "mean": 0.7, "norm": 0.3} | dict.fromkeys(
    COMPONENT_NAMES, 0.1
)
_ROW_COMPONENT_COUNT = 4
_SIGNIFICANCE_LEVEL = 0.001
"""For naming a feature as the cause. It allows for the number of features."""


def _get_codebook(column: ColumnSchema) -> Codebook:
    return column.model.codebook if column.model else create_fixed_codebook(column.width)


def derive_embedding_values(codebook: Codebook, values: pl.Series, is_detailed: bool) -> dict[str, pl.Series]:
    """Return each feature of each row. A component that the codebook lacks is 0."""
    codes = codebook.encode_vectors(values, is_detailed)
    features = {"group": codes.groups, "norm": pl.Series(codes.norms)}
    for index, name in enumerate(COMPONENT_NAMES):
        features[name] = pl.Series(codes.components[:, index : index + 1].sum(axis=1))
    arrays = {"mean": codes.signs, "neighborhood": codes.levels}
    return features | {name: pl.Series(array) for name, array in arrays.items() if array.shape[1]}


def create_embedding_accumulators(
    factory: AccumulatorFactory, codebook: Codebook | None
) -> dict[str, ValueAccumulator]:
    numbers = dict.fromkeys(["norm", *COMPONENT_NAMES], factory.create_number_accumulator(pl.Float64()))
    accumulators = {"group": factory.create_category_accumulator(), **numbers}
    if codebook:
        accumulators["mean"] = MeanAccumulator()
    if codebook and codebook.neighborhoods:
        accumulators["neighborhood"] = NeighborhoodAccumulator()
    return accumulators


class GroupFeature(Feature):
    def __str__(self) -> str:
        return f"group of {self.column}"

    def extract_values(self, rows: pl.DataFrame) -> pl.Series:
        return _get_codebook(self.schema).encode_vectors(rows.get_column(self.column)).groups

    def redact_values(self, counts: dict[Any, int], distinct_count: int, is_key: bool) -> Feature:
        return self

    def describe_equality(self, value: Any, is_negated: bool) -> str:
        if value is None:
            return super().describe_equality(value, is_negated)
        return f"{self.column} {'is not' if is_negated else 'is'} in {value}"


@dataclass(frozen=True)
class CodeFeature(OrderedFeature):
    """The norm, or a component."""

    name: str

    def __str__(self) -> str:
        return f"{self.name} of {self.column}"

    def extract_values(self, rows: pl.DataFrame) -> pl.Series:
        vectors = rows.get_column(self.column)
        values = derive_embedding_values(_get_codebook(self.schema), vectors, False)[self.name]
        return values.set(vectors.is_null(), None)


class EmbeddingType(ColumnType):
    """With a fitted `column.model`, or else with a fixed codebook and only row-level features."""

    name = parser_type = "embedding"
    # Far more than it has, since a sampled row holds its whole vector and the sample must stay small.
    max_row_feature_count = 400
    level_kind = None

    def create_accumulators(
        self, column: ColumnSchema, factory: AccumulatorFactory
    ) -> dict[str, ValueAccumulator]:
        return create_embedding_accumulators(factory, column.model and column.model.codebook)

    def derive_values(self, column: ColumnSchema, values: pl.Series) -> dict[str, pl.Series]:
        return derive_embedding_values(_get_codebook(column), values, column.model is not None)

    def extract_features(self, column: ColumnSchema, rows: pl.DataFrame, show_values: bool) -> list[Feature]:
        names = ["norm", *COMPONENT_NAMES[:_ROW_COMPONENT_COUNT]]
        return [GroupFeature(column), *(CodeFeature(column, name) for name in names)]

    def complete_summary(self, summary: ColumnSummary) -> ColumnSummary:
        return replace(summary, feature_weights=FEATURE_WEIGHTS)

    def redact_summary(self, summary: ColumnSummary) -> ColumnSummary:
        return replace(summary, is_redacted=True)

    def describe_feature(
        self, summary: ColumnSummary, name: str, pair: SamplePair, max_size: float
    ) -> ChangeDescription | None:
        """Describe the plainest cause, whichever feature has the largest distance."""
        groups, column, split = summary.features["group"], summary.column, ([pair[0]], [pair[1]])
        if defects := description.describe_defects(groups, pair, column.width):
            return defects
        changes = [
            description.describe_model_change(groups, pair, column.model)
            or description.describe_groups(summary.features, pair, column.model)
        ]
        if (summary.features["norm"].compute_p_value(split) or 1) <= _SIGNIFICANCE_LEVEL:
            changes.append(super().describe_feature(summary, "norm", pair, max_size))
        if found := sorted(filter(None, changes), reverse=True):
            return ChangeDescription(found[0].size, "; ".join(change.text for change in found))
        return describe_diffuse_change(summary.features, pair, max_size, is_certain=max_size > 0)

    def build_details(self, summary: ColumnSummary) -> dict[str, Any]:
        column = summary.column
        return {
            "embedding": description.build_embedding_details(summary.features, column.model, column.width)
        }


def describe_diffuse_change(
    features: dict[str, Any], pair: SamplePair, size: float, is_certain: bool
) -> ChangeDescription | None:
    """Describe a change in which no single group stands out; unless `is_certain`, only a significant one."""
    split = [pair[0]], [pair[1]]
    names = [
        name for name, one in features.items() if (one.compute_p_value(split) or 1) <= 4 * _SIGNIFICANCE_LEVEL
    ]
    if not (names or is_certain):
        return None
    text = "the mean vector moved" if "mean" in names else "the vectors are spread differently"
    return ChangeDescription(size, f"{text}, though no single group stands out")
