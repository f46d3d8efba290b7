"""Rows of mixed types as points, and the search for their nearest neighbors.

A number counts in standard deviations. Two categories, or a value and a null, are about 1 apart.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from howfar.containers.hashing import hash_rows, hash_values
from howfar.inference.resampling.permutations import split_into_blocks
from howfar.runtime.threads import limit_blas_threads, map_threads
from howfar.tables.column_types.features import Feature
from howfar.tables.schema.plans import ColumnSchema

_MAX_ONE_HOT_COUNT = 16
_MAX_DIMENSION = 128
_MAX_TREE_DIMENSION = 6
# An embedding weighs as much as four numbers.
_EMBEDDING_DEVIATION = 2.0
_MAX_Z_SCORE, _TAIL_PROPORTION = 10.0, 0.005
_QUERY_BLOCK_SIZE, _REFERENCE_BLOCK_SIZE = 128, 4000


def _encode_numbers(values: pl.Series) -> Iterator[np.ndarray]:
    numbers = values.to_numpy()
    finite = numbers[np.isfinite(numbers)]
    if len(finite) and finite.min() < finite.max():
        # Outliers are left out of the scale, unless they are the only variation.
        low, high = np.quantile(
            finite[:: len(finite) // 4000 + 1], [_TAIL_PROPORTION, 1 - _TAIL_PROPORTION], method="nearest"
        )
        low, high = (low, high) if low < high else (finite.min(), finite.max())
        unit = max(abs(low), abs(high))
        winsorized = finite.clip(low, high) / unit
        with np.errstate(over="ignore"):
            z_scores = (numbers / unit - winsorized.mean()) / (winsorized.std() or 1)
        yield np.nan_to_num(z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE))[:, None]
    if values.has_nulls():
        yield values.is_null().to_numpy()[:, None]


def _encode_categories(values: pl.Series) -> Iterator[np.ndarray]:
    hashes = hash_values(values)
    levels = pl.Series(hashes).unique().to_numpy()
    if len(levels) == 2:
        yield (hashes == levels.min())[:, None]
    elif len(levels) > _MAX_ONE_HOT_COUNT:
        # Two hashes differ in half of their bits on average.
        bits = np.unpackbits(hashes.astype("<u2").view(np.uint8).reshape(-1, 2), axis=1)
        yield bits * np.float32(math.sqrt(2 / bits.shape[1]))
    elif len(levels) > 2:
        yield (hashes[:, None] == np.sort(levels)) * np.float32(math.sqrt(0.5))


def _encode_column(rows: pl.DataFrame, schema: ColumnSchema, features: list[Feature]) -> Iterator[np.ndarray]:
    if schema.type == "embedding" and schema.model:
        codebook = schema.model.codebook
        components = codebook.encode_vectors(rows.get_column(schema.name)).components
        scale = _EMBEDDING_DEVIATION / np.linalg.norm(codebook.deviations)
        yield (components * scale).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        return
    # The whole text counts as a category, beside its length and its common words.
    for feature in [*features, Feature(schema)] if schema.type == "text" else features:
        yield from (_encode_numbers if feature.is_ordered else _encode_categories)(
            feature.extract_values(rows)
        )


def encode_rows(rows: pl.DataFrame, features: Sequence[Feature]) -> np.ndarray:
    """Return centered float32 points (n, d), after a random projection if d would exceed `_MAX_DIMENSION`."""
    rng, blocks, projected = np.random.default_rng(0), [np.zeros((rows.height, 1), np.float32)], None
    columns = [(schema, list(own)) for schema, own in itertools.groupby(features, lambda one: one.schema)]
    for index, (schema, own) in enumerate(columns, 1):
        blocks += [block.astype(np.float32) for block in _encode_column(rows, schema, own)]
        dimension = sum(block.shape[1] for block in blocks)
        if dimension > _MAX_DIMENSION or (dimension and projected is not None and index == len(columns)):
            projection = rng.standard_normal((dimension, _MAX_DIMENSION), np.float32) / math.sqrt(
                _MAX_DIMENSION
            )
            projected = (
                np.zeros((rows.height, _MAX_DIMENSION), np.float32) if projected is None else projected
            )
            for block_rows in split_into_blocks(rows.height, _REFERENCE_BLOCK_SIZE):
                projected[block_rows] += np.hstack([block[block_rows] for block in blocks]) @ projection
            blocks = []
    points = np.hstack(blocks[1:] or blocks) if projected is None else projected
    points -= points[:_REFERENCE_BLOCK_SIZE].mean(axis=0)
    return points


def find_distinct_rows(rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of one copy of each distinct row, in hash order, and each row's rank there."""
    _, indices, inverse = np.unique(hash_rows(rows), return_index=True, return_inverse=True)
    return indices, inverse


class Neighbors(NamedTuple):
    """Of shape (query_count, neighbor_count), the nearest first."""

    indices: np.ndarray
    distances: np.ndarray


def find_neighbors(queries: np.ndarray, references: np.ndarray, count: int) -> Neighbors:
    """Find the `count` nearest of at least as many `references`."""
    if references.shape[1] <= _MAX_TREE_DIMENSION and len(queries) * len(references) > 1e8:
        from scipy.spatial import KDTree

        distances, indices = KDTree(references).query(queries, count)
        return Neighbors(indices, distances)
    # With this last coordinate, a product is ‖r‖² − 2 q·r, which orders the references as the distance does.
    extended = np.hstack([references, np.vecdot(references, references)[:, None]])

    def search_block(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        block = np.hstack([-2 * queries[rows], np.ones_like(queries[rows, :1])])
        row_indices, scores, candidates = np.arange(len(block)), [], []
        for columns in split_into_blocks(len(references), _REFERENCE_BLOCK_SIZE):
            products = block @ extended[columns].T
            for _ in range(min(count, products.shape[1])):
                nearest = products.argmin(axis=1)
                scores.append(products[row_indices, nearest])
                candidates.append(nearest + columns.start)
                products[row_indices, nearest] = np.inf
        indices = np.take_along_axis(np.array(candidates), np.argsort(scores, axis=0)[:count], axis=0).T
        distances = np.linalg.norm(references[indices] - queries[rows, None], axis=2)
        order = np.argsort(distances, axis=1, kind="stable")
        return np.take_along_axis(indices, order, axis=1), np.take_along_axis(distances, order, axis=1)

    with limit_blas_threads():
        results = map_threads(search_block, split_into_blocks(len(queries), _QUERY_BLOCK_SIZE))
    return Neighbors(*map(np.concatenate, zip(*results, strict=True)))


def compute_distance_ratios(distances: np.ndarray) -> np.ndarray:
    """Return the first column over the second; 1 where both are 0."""
    return np.divide(distances[:, 0], distances[:, 1], out=np.ones(len(distances)), where=distances[:, 1] > 0)
