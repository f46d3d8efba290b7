"""Fits the codebook of each embedding column, and keeps a few rows of each table to show."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from howfar.containers.hashing import hash_values
from howfar.containers.vectors import iterate_vector_blocks
from howfar.tables.column_types.embedding.codebook import Codebook, Codes
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.typed_tables import TypedTables

_MAX_ROW_COUNT, _MAX_VALUE_COUNT = 5000, 8_000_000


class Examples(NamedTuple):
    """Some rows of one table, in random order."""

    row_numbers: np.ndarray
    """Counted from 1, without the header."""
    codes: Codes


@dataclass(frozen=True, eq=False)
class EmbeddingModel:
    codebook: Codebook
    examples: Sequence[Examples]
    """One entry per table."""


class _VectorSample(NamedTuple):
    """The distinct finite vectors with the smallest hashes, in that order, from `row_count` rows."""

    row_count: int
    hashes: np.ndarray
    row_indices: np.ndarray
    vectors: np.ndarray

    def truncate_rows(self) -> "_VectorSample":
        kept = np.unique(self.hashes, return_index=True)[1][: _get_max_row_count(self.vectors.shape[1])]
        return _VectorSample(self.row_count, self.hashes[kept], self.row_indices[kept], self.vectors[kept])

    def merge_rows(self, later: "_VectorSample") -> "_VectorSample":
        later = later._replace(row_indices=later.row_indices + self.row_count)
        arrays = map(np.concatenate, zip(self[1:], later[1:], strict=True))
        return _VectorSample(self.row_count + later.row_count, *arrays).truncate_rows()


def _get_max_row_count(width: int) -> int:
    return min(_MAX_ROW_COUNT, _MAX_VALUE_COUNT // width + 1)


def _sample_vectors(vectors: pl.Series, width: int) -> _VectorSample:
    hashes = hash_values(vectors)
    is_valid = np.zeros(len(vectors), bool)
    for rows, block in iterate_vector_blocks(vectors):
        is_valid[rows] = block.shape[1] == width and np.isfinite(block).all(axis=1)
    indices = np.flatnonzero(is_valid)
    indices = indices[np.unique(hashes[indices], return_index=True)[1][: _get_max_row_count(width)]]
    blocks = [block for _, block in iterate_vector_blocks(vectors.gather(indices))]
    return _VectorSample(
        len(vectors), hashes[indices], indices, np.concatenate([np.empty((0, width), np.float32), *blocks])
    )


def _sample_chunk(columns: Sequence[ColumnSchema], chunk: pl.DataFrame) -> list[_VectorSample]:
    return [_sample_vectors(chunk.get_column(column.name), column.width) for column in columns]


def _merge_samples(first: list[_VectorSample], second: list[_VectorSample]) -> list[_VectorSample]:
    return list(map(_VectorSample.merge_rows, first, second))


def convert_to_lists(vectors: np.ndarray) -> pl.Series:
    return pl.Series(vectors).arr.to_list()


def _fit_model(samples: Sequence[_VectorSample]) -> EmbeddingModel | None:
    # One hash threshold for all tables: a codebook fits its own rows better, so no table may supply more
    # than its share of them.
    vectors = functools.reduce(_VectorSample.merge_rows, samples).vectors
    if not len(vectors):
        return None
    codebook = Codebook.fit_vectors(vectors)
    examples = [
        Examples(one.row_indices + 1, codebook.encode_vectors(convert_to_lists(one.vectors)))
        for one in samples
    ]
    return EmbeddingModel(codebook, examples)


def fit_embedding_columns(typed: TypedTables) -> TypedTables:
    """Return `typed` with a `model` in the schema of each embedding column. This reads those columns once."""
    if not (columns := [column for column in typed.columns if column.type == "embedding"]):
        return typed
    names = [column.name for column in columns]
    samples = [
        table.reduce_chunks(functools.partial(_sample_chunk, columns), _merge_samples, names)
        for table in typed.tables
    ]
    models = dict(zip(names, map(_fit_model, zip(*samples, strict=True)), strict=True))
    return replace(
        typed,
        columns=tuple(
            replace(column, model=models.get(column.name, column.model)) for column in typed.columns
        ),
    )


def fit_sampled_vectors(samples: Sequence[np.ndarray]) -> Codebook:
    """Fit a codebook to the pooled rows of finite matrices."""
    pooled = np.concatenate(samples)
    return Codebook.fit_vectors(_sample_vectors(convert_to_lists(pooled), pooled.shape[1]).vectors)
