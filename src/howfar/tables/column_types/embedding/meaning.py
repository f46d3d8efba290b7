"""Text by meaning: a sample of each text column is embedded, and tested as an embedding column is."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from howfar.inference.contingency.counts import ContingencyTable
from howfar.inference.contingency.distance import DistanceEstimate
from howfar.tables.accumulators.factory import AccumulatorFactory
from howfar.tables.accumulators.passes import SampleSet, run_accumulators
from howfar.tables.accumulators.sampling import HashHistogram, sample_rows
from howfar.tables.accumulators.summaries import ColumnSummary, SamplePair, SampleSplit
from howfar.tables.column_types.changes import ChangeDescription
from howfar.tables.column_types.embedding import description
from howfar.tables.column_types.embedding.column_type import (
    FEATURE_WEIGHTS,
    create_embedding_accumulators,
    derive_embedding_values,
    describe_diffuse_change,
)
from howfar.tables.column_types.embedding.fitting import (
    EmbeddingModel,
    Examples,
    convert_to_lists,
    fit_sampled_vectors,
)
from howfar.tables.column_types.text import TextType
from howfar.tables.schema.plans import ColumnSchema

_DESIGN_COMPONENT_COUNT, _BIN_LEVELS = 4, np.arange(1, 10) / 10
_MAX_SAMPLE_SIZE = 2000
_MAX_TOTAL_SAMPLE_SIZE, _MIN_SAMPLE_SIZE = 8000, 100
_FEATURE_PREFIX = "meaning: "


class _CachedEncoder:
    """Encodes each text once. It is pickled without its model, which no worker needs."""

    def __init__(self, encoder: Any = None) -> None:
        self._encoder, self._vectors = encoder, dict[str, np.ndarray]()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        from howfar.containers.text_embedding import encode_texts

        if new_texts := [text for text in texts if text not in self._vectors]:
            self._vectors.update(
                zip(new_texts, encode_texts(self._encoder, new_texts, "text_model"), strict=True)
            )
        return np.array([self._vectors[text] for text in texts])


class TextMeaning(NamedTuple):
    """The `model` of a text column."""

    embedding: EmbeddingModel
    features: dict[str, Any]
    """The summaries of the sampled texts."""
    sample_sizes: np.ndarray
    encoder: _CachedEncoder
    seed: int


@dataclass(frozen=True)
class _DesignFeature:
    """The `ScoreSums` of a feature's bins, of which the last holds the null rows."""

    sums: Any
    is_ordered: bool

    def compute_p_value(self, split: SampleSplit) -> float | None:
        from howfar.inference.resampling.designs.binned import compute_binned_p_value

        return compute_binned_p_value(self.sums.pool_samples(*split), self.is_ordered, 1)

    def compute_distance(self, split: SampleSplit, other_bins: ContingencyTable) -> DistanceEstimate:
        from howfar.inference.resampling.designs.binned import estimate_binned_distance

        return estimate_binned_distance(self.sums.pool_samples(*split), self.is_ordered, 1)


def _create_design_features(column: ColumnSchema, samples: SampleSet, design: Any) -> list[_DesignFeature]:
    """Embed a new sample that has the columns of the `TableDesign`, and sum its bins by unit."""
    histogram = HashHistogram.from_samples(samples, {column.name, *design.column_names})
    [bucket_sizes] = run_accumulators(samples, [histogram])
    frames = sample_rows(samples, histogram, bucket_sizes, _get_sample_size(samples), column.model.seed)
    texts = pl.concat([frame.get_column(column.name) for frame in frames])
    if not texts.count():
        return []
    vectors = column.model.encoder.encode_texts(texts.drop_nulls().to_list())
    codes = fit_sampled_vectors([vectors]).encode_vectors(convert_to_lists(vectors))
    bins = [codes.groups.rank("dense").to_numpy() - 1]
    bins += [
        np.quantile(one, _BIN_LEVELS).searchsorted(one)
        for one in codes.components.T[:_DESIGN_COMPONENT_COUNT]
    ]
    row_design, features = design.create_row_design(frames), []
    for index, present_bins in enumerate(bins):
        present_bins = np.unique(present_bins, return_inverse=True)[1]
        row_bins = np.full(len(texts), present_bins.max() + 1)
        row_bins[texts.is_not_null().to_numpy()] = present_bins
        indicators = (np.arange(present_bins.max() + 2)[:, None] == row_bins).astype(float)
        features.append(_DesignFeature(row_design.sum_scores(indicators), is_ordered=index > 0))
    return features


@dataclass(frozen=True)
class _SampledFeature:
    """A feature that was summarized on the proportion `sampling_rates` of each sample's values."""

    summary: Any
    sampling_rates: np.ndarray
    column: ColumnSchema | None
    """Set in one feature of each column, which stands for all under another design."""

    def apply_design(self, samples: SampleSet, design: Any) -> list[_DesignFeature]:
        return _create_design_features(self.column, samples, design) if self.column else []

    def compute_p_value(self, split: SampleSplit) -> float | None:
        return self.summary.compute_p_value(split)

    def compute_distance(self, split: SampleSplit, other_bins: ContingencyTable) -> DistanceEstimate | None:
        rates = (self.sampling_rates[indices].mean() for indices in split)
        scaled_bins = ContingencyTable(
            *(np.round(counts * rate) for counts, rate in zip(other_bins, rates, strict=True))
        )
        return self.summary.compute_distance(split, scaled_bins)


@dataclass(frozen=True)
class _RowFinder:
    """The accumulator of the row count, and of the number of the first row that holds each of `texts`."""

    columns: Sequence[str]
    texts: pl.Series

    def summarize_chunk(self, sample_index: int, chunk: pl.DataFrame) -> tuple[int, dict[str, int]]:
        values = chunk.get_column(self.columns[0])
        indices = values.is_in(self.texts.implode()).arg_true()
        indices = indices.filter(values.gather(indices).is_first_distinct())
        return chunk.height, dict(zip(values.gather(indices), indices + 1, strict=True))

    def merge_summaries(self, first: Any, second: Any) -> tuple[int, dict[str, int]]:
        return first[0] + second[0], {text: first[0] + row for text, row in second[1].items()} | first[1]


@dataclass
class _PresentValues:
    """The `SampleSet` of the non-null values of one column."""

    samples: SampleSet
    names: tuple[str, ...]
    row_counts: tuple[int, ...]
    is_in_memory: bool

    def reduce_chunks(self, summarize: Any, merge: Any, columns: Sequence[str]) -> list[Any]:
        return self.samples.reduce_chunks(functools.partial(_summarize_present, summarize), merge, columns)


def _summarize_present(summarize: Any, sample_index: int, chunk: pl.DataFrame) -> Any:
    return summarize(sample_index, chunk.filter(chunk.to_series().is_not_null()))


def _get_sample_size(samples: SampleSet) -> int:
    return min(max(_MAX_TOTAL_SAMPLE_SIZE // len(samples.names), _MIN_SAMPLE_SIZE), _MAX_SAMPLE_SIZE)


def _sample_texts(samples: SampleSet, name: str, seed: int) -> list[pl.Series]:
    histogram = HashHistogram.from_samples(samples, [name])
    present = _PresentValues(samples, samples.names, samples.row_counts, samples.is_in_memory)
    [bucket_sizes] = run_accumulators(present, [histogram])
    present = replace(present, row_counts=tuple(int(sizes.sum()) for sizes in bucket_sizes))
    return [
        frame.to_series()
        for frame in sample_rows(present, histogram, bucket_sizes, _get_sample_size(samples), seed)
    ]


def embed_text_column(
    samples: SampleSet, column: ColumnSchema, encoder: Any, seed: int, has_row_numbers: bool
) -> ColumnSchema:
    """Return `column` with the `TextMeaning` of a random sample of its values."""
    texts = _sample_texts(samples, column.name, seed)
    pooled_texts, sizes = pl.concat(texts), np.array(list(map(len, texts)))
    if not sizes.any():
        return column
    cache = _CachedEncoder(encoder)
    matrices = np.split(cache.encode_texts(pooled_texts.to_list()), sizes.cumsum()[:-1])
    codebook, vectors = fit_sampled_vectors(matrices), list(map(convert_to_lists, matrices))
    values = [derive_embedding_values(codebook, one, True) for one in vectors]
    accumulators = create_embedding_accumulators(AccumulatorFactory(tuple(sizes.tolist())), codebook)
    features = {
        name: accumulator.finish_pass([accumulator.summarize_values(own[name]) for own in values], None)
        for name, accumulator in accumulators.items()
    }
    examples = []
    if has_row_numbers:
        [found] = run_accumulators(samples, [_RowFinder([column.name], pooled_texts)])
        for own_texts, own_vectors, (_, row_numbers) in zip(texts, vectors, found, strict=True):
            rows = np.array([row_numbers[text] for text in own_texts], np.int64)
            examples.append(Examples(rows, codebook.encode_vectors(own_vectors)))
    return replace(
        column, model=TextMeaning(EmbeddingModel(codebook, examples), features, sizes, cache, seed)
    )


class EmbeddedTextType(TextType):
    """Text with the features of its embeddings beside those of its length and its words."""

    def accepts_column(self, column: ColumnSchema) -> bool:
        return isinstance(column.model, TextMeaning)

    def complete_summary(self, summary: ColumnSummary) -> ColumnSummary:
        summary, meaning = super().complete_summary(summary), summary.column.model
        rates = np.divide(
            meaning.sample_sizes,
            summary.value_counts,
            out=np.ones(len(summary.row_counts)),
            where=meaning.sample_sizes > 0,
        )
        features = {
            _FEATURE_PREFIX + name: _SampledFeature(one, rates, summary.column if name == "group" else None)
            for name, one in meaning.features.items()
        }
        weights = {_FEATURE_PREFIX + name: weight for name, weight in FEATURE_WEIGHTS.items()}
        return replace(summary, features=summary.features | features, feature_weights=weights)

    def describe_feature(
        self, summary: ColumnSummary, name: str, pair: SamplePair, max_size: float
    ) -> ChangeDescription | None:
        meaning = summary.column.model
        is_certain = max_size > 0 and name.startswith(_FEATURE_PREFIX)
        groups = description.describe_groups(meaning.features, pair, meaning.embedding)
        if change := groups or describe_diffuse_change(meaning.features, pair, max_size, is_certain):
            change = change.add_prefix("by meaning")
        if change and name.startswith(_FEATURE_PREFIX):
            return change
        lexical = super().describe_feature(summary, name, pair, max_size)
        if change and lexical:
            return ChangeDescription(max(change.size, lexical.size), f"{change.text}; {lexical.text}")
        return change or lexical

    def build_details(self, summary: ColumnSummary) -> dict[str, Any]:
        features, model = summary.column.model.features, summary.column.model.embedding
        details = description.build_embedding_details(features, model, len(model.codebook.mean))
        return super().build_details(summary) | {"embedding": details}
