import numpy as np
import pytest

from tests.tables.column_cases import assert_column_fails, assert_no_difference, run_gate


def generate_vectors(seed, width=8):
    return np.random.default_rng(seed).normal(size=(400, width))


def make_ragged(lists):
    return [values and values[: len(values) - index % 2] for index, values in enumerate(lists)]


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize(
    "b",
    [
        (generate_vectors(1) + 5).tolist(),
        (generate_vectors(1) + 5 * np.eye(8)[3]).tolist(),
        (generate_vectors(1) * 4).tolist(),
        generate_vectors(1, width=9).tolist(),
        generate_vectors(1)[:200].tolist() + [[]] * 200,
        generate_vectors(1)[:200].tolist() + [None] * 200,
        generate_vectors(1)[:200].tolist() + [[np.nan] * 8] * 200,
    ],
    ids=["shift", "shift of one element", "scale", "length", "empty", "null", "nan"],
)
def test_gate_fails_changed_lists(b):
    report = run_gate("vector", make_ragged(generate_vectors(0).tolist()), make_ragged(b), joint=True)
    assert_column_fails(report, "vector")
    assert report["vector"].type == "list" and report["vector"].change != "no change"


def test_gate_passes_unit_vectors_of_different_precision():
    a, b = normalize_rows(generate_vectors(0)), normalize_rows(generate_vectors(1)).astype(np.float32)
    assert_no_difference(run_gate("vector", a, b, joint=True))
