import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats

import howfar
from howfar import Categorical
from tests.measures.reference import compute_reference, normalize_exactly

P, Q = np.random.default_rng(0).dirichlet(np.ones(4), (2, 3, 5))


def test_bhattacharyya_matches_published_values():
    for peak, expected in [(11, 0.1685949293453037), (91, 0.47605403848305355)]:
        actual = howfar.bhattacharyya([0.2] * 5, Categorical([peak, 1, 1, 1, 1]))
        assert actual == pytest.approx(expected, rel=1e-14, abs=0)


def test_single_pair_returns_float():
    for p, q in [(P[0, 0], Q[0, 0]), ([1, 0], (0.5, 0.5)), (pl.Series([0.5, 0.5]), np.float32([0.25, 0.75]))]:
        assert type(howfar.kl(p, q)) is float


@pytest.mark.parametrize(
    ("p", "q"), [(P, Q), (P, Q[0]), (P[:, :1], Q[:1]), (P[0, 0], Q), (P[:0], Q[0]), (P[::-1, ::2], Q[:, ::2])]
)
def test_kl_broadcasts_batches(p, q):
    np.testing.assert_allclose(
        howfar.kl(p, q), stats.entropy(*np.broadcast_arrays(p, q), axis=-1), rtol=1e-12, atol=0
    )


@pytest.mark.parametrize("axis", [0, 1, -2])
def test_axis_selects_outcome_axis(axis):
    p, q = np.moveaxis(P, -1, axis), np.moveaxis(Q, -1, axis)
    np.testing.assert_allclose(howfar.kl(p, q, axis=axis), howfar.kl(P, Q), rtol=1e-12, atol=0)
    np.testing.assert_allclose(howfar.kl(Categorical(p), q, axis=axis), howfar.kl(P, Q), rtol=1e-12, atol=0)
    np.testing.assert_allclose(howfar.kl(Categorical(p, axis=axis), Q), howfar.kl(P, Q), rtol=1e-12, atol=0)
    np.testing.assert_allclose(howfar.kl(p, Q[0, 0], axis=axis), howfar.kl(P, Q[0, 0]), rtol=1e-12, atol=0)
    np.testing.assert_allclose(howfar.entropy(p, axis=axis, base=2), stats.entropy(P, axis=-1, base=2))


def test_kl_reads_sparse_rows_and_frames_as_batches():
    for convert in (sparse.csr_array, pd.DataFrame, pl.DataFrame):
        np.testing.assert_allclose(
            howfar.kl(convert(P[0]), convert(Q[0])), howfar.kl(P[0], Q[0]), rtol=1e-12, atol=0
        )


def test_rounded_vector_is_normalized_exactly():
    p, q = [0.33, 0.33, 0.33], [0.34, 0.34, 0.34]
    assert howfar.kl(p, q) == 0
    assert howfar.entropy(np.array(q)) == pytest.approx(math.log(3), rel=1e-14, abs=0)


def test_kl_is_accurate_for_nearly_proportional_float32():
    p = P[0].astype(np.float32)
    q = p * np.float32(1.01)
    expected = [
        compute_reference("kl", normalize_exactly(a), normalize_exactly(b)) for a, b in zip(p, q, strict=True)
    ]
    np.testing.assert_allclose(howfar.kl(p, q), expected, rtol=1e-12, atol=0)


def test_kl_accepts_read_only_inputs():
    p, q = P * 1.01, Q.copy()
    p.flags.writeable = q.flags.writeable = False
    assert howfar.kl(p, q).shape == (3, 5)


@pytest.mark.parametrize(
    ("p", "q", "message"),
    [
        ([[0.5, 0.5]] * 2, [[0.5, 0.5], [1.2, -0.2]], r"q\[1, 1\] is -0.2.*Categorical\(logits=q\)"),
        (np.array([np.nan, 1]), np.array([0.5, 0.5]), r"p\[0\] is nan"),
        ([0.5, 0.5], [np.inf, 0], r"q\[0\] is inf"),
        ([3, 5], [0.5, 0.5], r"p sums to 8.*Categorical\(p\).*Samples\(p\)"),
        ([0.5, 0.5], [[0.5, 0.5], [0.5, 0.47]], r"q\[1, :\] sums to 0.97"),
        ([0.5, 0.5], [0.2, 0.3, 0.5], "2 outcomes and q has 3"),
        (P, Q[:2], "do not broadcast.*pairwise"),
        ([], [], "no outcomes"),
        (np.array([]), np.array([]), "no outcomes"),
        (0.5, 0.5, "single number"),
        ([[1], [0.5, 0.5]], [1], "ragged"),
        ([None, 1], [0.5, 0.5], r"p\[0\] is None"),
        ({"a": 1, "b": -1}, {"a": 1}, r"p\['b'\] is -1"),
        ({"a": 1, "b": 1}, [0.5, 0.5], "p has labels and the other has none"),
        (pd.Series([3.0, 5.0]), [0.5, 0.5], r"sums to 8.*Categorical\(p\)"),
    ],
)
def test_error_names_invalid_value(p, q, message):
    with pytest.raises(ValueError, match=message):
        howfar.kl(p, q)


@pytest.mark.parametrize("options", [{"alpha": -1}, {"alpha": math.nan}, {"alpha": 2, "base": 1}])
def test_error_names_invalid_option(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        howfar.renyi([0.5, 0.5], [0.5, 0.5], **options)


def test_error_for_samples_suggests_estimate():
    with pytest.raises(TypeError, match="estimate"):
        howfar.hellinger(howfar.Samples([1, 2, 3]), howfar.Samples([2, 3]))
