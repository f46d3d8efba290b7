"""The `text` type: free text, compared by its length and its words."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from howfar.containers.hashing import hash_values
from howfar.containers.tokenizer import contains_word, tokenize_texts
from howfar.inference.contingency.bins import STRICT_ALPHA
from howfar.inference.contingency.counts import ContingencyTable
from howfar.inference.contingency.distance import DistanceEstimate, estimate_distance
from howfar.inference.contingency.p_values import compute_max_subset_p_value
from howfar.tables.accumulators.factory import AccumulatorFactory
from howfar.tables.accumulators.summaries import (
    CategorySummary,
    ColumnSummary,
    SamplePair,
    SampleSplit,
    ValueAccumulator,
)
from howfar.tables.column_types.base import ColumnType, redact_categories
from howfar.tables.column_types.changes import (
    ChangeDescription,
    build_category_details,
    describe_category_change,
)
from howfar.tables.column_types.features import Feature, OrderedFeature, count_common_values
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.privacy import REDACTED, find_identifying_values

_WORD_FEATURE_COUNT = 12


class WordSummary(CategorySummary):
    """The number of rows that contain each word. A row has several, so words are tested one at a time."""

    accepts_batches = False

    def compute_p_value(self, split: SampleSplit) -> float | None:
        table, sizes = self.get_table(split)
        return compute_max_subset_p_value(table, sizes) if min(sizes) else None

    def compute_distance(self, split: SampleSplit, other_bins: ContingencyTable) -> DistanceEstimate | None:
        """Use the word with the largest deviance, if it is significant after correction for all words."""
        table, sizes = self.get_table(split)
        if not min(sizes) or not table.bin_count or (self.compute_p_value(split) or 0) > STRICT_ALPHA:
            return None
        word = table.select_bins(table.compute_deviances(sizes).argmax(0, keepdims=True))
        return estimate_distance(word.append_bin(*np.subtract(sizes, word.sizes)).append_bins(other_bins))


class LengthFeature(OrderedFeature):
    def __str__(self) -> str:
        return f"length of {self.column}"

    def extract_values(self, rows: pl.DataFrame) -> pl.Series:
        return rows.get_column(self.column).str.len_chars().cast(pl.Float64)


@dataclass(frozen=True)
class WordFeature(Feature):
    """Whether a text contains `word`, which is displayed as `label`."""

    word: str = field(repr=False)
    label: str

    def __str__(self) -> str:
        return f'"{self.label}" in {self.column}'

    def extract_values(self, rows: pl.DataFrame) -> pl.Series:
        return contains_word(rows.get_column(self.column), self.word)

    def describe_equality(self, value: Any, is_negated: bool) -> str:
        if value is None:
            return super().describe_equality(value, is_negated)
        return f'{self.column} {"has" if value != is_negated else "lacks"} the word "{self.label}"'


class TextType(ColumnType):
    name = parser_type = "text"
    max_row_feature_count = 1 + _WORD_FEATURE_COUNT
    max_chunk_bytes = 2**22
    axis_label = "length"
    level_kind = "word"

    def create_accumulators(
        self, column: ColumnSchema, factory: AccumulatorFactory
    ) -> dict[str, ValueAccumulator]:
        return {
            "length": factory.create_number_accumulator(pl.Int64()),
            "sampled word": factory.create_category_accumulator(),
            "words": factory.create_category_accumulator(),
        }

    def derive_values(self, column: ColumnSchema, values: pl.Series) -> dict[str, pl.Series]:
        features = self.derive_row_values(column, values)
        return features | {"words": features["words"].explode().drop_nulls()}

    def derive_row_values(self, column: ColumnSchema, values: pl.Series) -> dict[str, pl.Series]:
        words = tokenize_texts(values)
        # Sampling one word per row, by the hash of the text, gives independent draws of a category.
        indices = hash_values(values) % np.maximum(words.list.len().to_numpy(), 1)
        return {
            "length": values.str.len_chars().cast(pl.Int64),
            "sampled word": words.list.get(pl.Series(indices.astype(np.int64)), null_on_oob=True).fill_null(
                ""
            ),
            "words": words.list.unique(),
        }

    def extract_features(self, column: ColumnSchema, rows: pl.DataFrame, show_values: bool) -> list[Feature]:
        words = tokenize_texts(rows.get_column(column.name)).list.unique().explode()
        counts, _ = count_common_values(words, _WORD_FEATURE_COUNT)
        is_identifying = find_identifying_values(list(counts), list(counts.values()), math.inf)
        return [LengthFeature(column)] + [
            WordFeature(column, word, REDACTED if is_hidden and not show_values else word)
            for word, is_hidden in zip(counts, is_identifying, strict=True)
        ]

    def complete_summary(self, summary: ColumnSummary) -> ColumnSummary:
        words = summary.features["words"]
        features = summary.features | {"words": WordSummary(words.labels, words.counts, summary.value_counts)}
        return replace(summary, features=features)

    def redact_summary(self, summary: ColumnSummary) -> ColumnSummary:
        features = summary.features | {"words": redact_categories(summary.features["words"], math.inf)}
        return replace(summary, features=features, is_redacted=True)

    def describe_feature(
        self, summary: ColumnSummary, name: str, pair: SamplePair, max_size: float
    ) -> ChangeDescription | None:
        if name == "length":
            return super().describe_feature(summary, name, pair, max_size)
        return describe_category_change(summary.features["words"], pair, is_word=True)

    def build_details(self, summary: ColumnSummary) -> dict[str, Any]:
        return build_category_details(summary.features["words"])
