"""The measures and inputs that the tests of `pairwise` and `nearest` share."""

import numpy as np
import pytest

import howfar
from howfar.measures.registry import MEASURE_REGISTRY


def _parametrize_measures(input_kind):
    """Parametrize a test over the registry, so that a new measure is tested without a change here."""
    cases = [
        pytest.param(measure.name, options, id="-".join([measure.name, *map(str, options.values())]))
        for measure in MEASURE_REGISTRY.list_measures()
        for options in measure.example_options
        if measure.input_kind == input_kind
    ]
    return pytest.mark.parametrize(("name", "options"), cases)


each_density_measure = _parametrize_measures("probabilities")
each_sample_measure = _parametrize_measures("samples")


def normalize_rows(weights):
    return weights / weights.sum(axis=-1, keepdims=True)


def generate_random_rows(row_count, outcome_count, seed=0):
    return np.random.default_rng(seed).dirichlet(np.ones(outcome_count), row_count)


def generate_edge_case_rows(row_count, outcome_count, seed=0):
    """Return random rows among duplicates, near-duplicates, zeros, one-hot rows and subnormal entries."""
    rng = np.random.default_rng(seed)
    rows = generate_random_rows(row_count, outcome_count, seed)
    rows[::3, 1:] *= rng.random((len(rows[::3]), outcome_count - 1)) < 0.4
    for i, spread in enumerate(10.0 ** -np.arange(1, 13)):
        rows[20 + i] = rows[i] * (1 + spread * rng.uniform(-1, 1, outcome_count))
    rows[32:36] = rows[:4]
    rows[36:38] = np.eye(outcome_count)[:2]
    rows[38] = rows[36] + 1e-12
    rows[39, 0], rows[40, 1] = 1e-310, 1e-200
    return normalize_rows(rows)


def generate_word_counts(row_count, vocabulary_size, seed=0):
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(
        rng.integers(1, 16, row_count), normalize_rows(1 / np.arange(1, vocabulary_size + 1))
    )
    counts[:3] = 3 * counts[3:6]
    return counts


def compute_by_broadcasting(name, options, p, q):
    """Return the matrix from one broadcast call of the public measure."""
    if isinstance(p, np.ndarray):
        return getattr(howfar, name)(p[:, None], q, **options)
    return getattr(howfar, name)(p.select((slice(None), None)), q, **options)


def compute_pair_by_pair(name, options, p, q):
    return np.array([[getattr(howfar, name)(a, b, **options) for b in q] for a in p])


def assert_close(actual, expected):
    """Compare with no absolute tolerance, so zeros and infinities must be exact."""
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=0, equal_nan=False, strict=True)
