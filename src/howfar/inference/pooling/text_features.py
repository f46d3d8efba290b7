"""Bag-of-words features for a column of free text.

The features are computed from the pooled distinct values, in an order that does not depend on the sample
labels. So a permutation test on them keeps its type I error rate.
"""

from typing import Any

import numpy as np
import polars as pl

from howfar.containers.tokenizer import tokenize_texts

# A column with at most this many levels, repeated at least twice on average, is only categorical.
_MAX_CATEGORY_LEVEL_COUNT = 200
_MIN_MULTIWORD_PROPORTION = 0.05
_MIN_DOCUMENT_FREQUENCY = 3
_MAX_VOCABULARY_SIZE = 50_000
# Rows times word indicators, which bounds the memory.
_INDICATOR_BUDGET = 8_000_000
_MIN_INDICATOR_COUNT, _MAX_INDICATOR_COUNT = 8, 128
_TOPIC_COUNT, _POWER_ITERATION_COUNT = 16, 4


def extract_text_features(levels: pl.Series, codes: np.ndarray) -> np.ndarray:
    """Return features of shape (feature_count, row_count); there are none unless the column is free text.

    `levels` holds the distinct strings, and `codes` each row's index among them, or NaN. The features are
    the log word count, indicators of the most frequent words, and topic scores, which also cover the less
    frequent words. All are 0 in a missing row.
    """
    no_features = np.empty((0, len(codes)))
    indices = np.nan_to_num(codes, nan=len(levels)).astype(np.intp)
    row_counts = np.bincount(indices, minlength=len(levels))[: len(levels)]
    if len(levels) <= min(row_counts.sum() / 2, _MAX_CATEGORY_LEVEL_COUNT):
        return no_features
    tokens = tokenize_texts(levels)
    word_counts = tokens.list.len().to_numpy()
    if row_counts[word_counts > 1].sum() <= _MIN_MULTIWORD_PROPORTION * row_counts.sum():
        return no_features
    matrix, frequencies = _build_document_term_matrix(tokens, row_counts)
    indicator_count = np.clip(_INDICATOR_BUDGET // len(codes), _MIN_INDICATOR_COUNT, _MAX_INDICATOR_COUNT)
    indicators = matrix[:, :indicator_count].T.toarray()
    blocks = [np.log1p(word_counts, dtype=np.float64)[None], indicators]
    if len(frequencies) > indicator_count:
        blocks.append(_compute_topic_scores(matrix, np.log(row_counts.sum() / frequencies), row_counts))
    return np.pad(np.concatenate(blocks), [(0, 0), (0, 1)]).take(indices, axis=1)


def _build_document_term_matrix(tokens: pl.Series, row_counts: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return a sparse 0/1 matrix of levels by words, and the words' document frequencies, descending."""
    from scipy.sparse import csr_array

    entries = pl.DataFrame({"word": tokens.list.unique(), "count": row_counts}).with_row_index("level")
    entries = entries.explode("word").drop_nulls("word")
    vocabulary = entries.group_by("word").agg(pl.sum("count"))
    # A word that occurs in every row is uninformative.
    vocabulary = vocabulary.filter(pl.col("count").is_between(_MIN_DOCUMENT_FREQUENCY, row_counts.sum() - 1))
    vocabulary = vocabulary.sort("count", "word", descending=[True, False]).head(_MAX_VOCABULARY_SIZE)
    entries = entries.join(vocabulary.select("word").with_row_index("term"), on="word")
    coordinates = entries["level"].to_numpy(), entries["term"].to_numpy()
    matrix = csr_array((np.ones(entries.height), coordinates), shape=(len(tokens), vocabulary.height))
    # The order of a join is unspecified, and the order of summation affects rounding.
    matrix.sort_indices()
    return matrix, vocabulary["count"].to_numpy()


def _compute_topic_scores(matrix: Any, word_weights: np.ndarray, row_counts: np.ndarray) -> np.ndarray:
    """Return the leading singular components of the TF-IDF matrix (latent semantic analysis).

    The result has shape (topic_count, level_count). The components come from subspace iteration.
    """
    norms = np.sqrt(matrix @ word_weights**2)
    tf_idf = (matrix * word_weights / np.where(norms > 0, norms, 1)[:, None]).tocsr()
    basis = np.random.default_rng(0).standard_normal((len(word_weights), _TOPIC_COUNT))
    for _ in range(_POWER_ITERATION_COUNT):
        basis = np.linalg.svd(tf_idf.T @ (row_counts[:, None] * (tf_idf @ basis)), full_matrices=False)[0]
    return (tf_idf @ basis).T
