import numpy as np
import pytest

from howfar import datasets


def test_trunk_has_decaying_means_and_identity_covariance():
    X, y = datasets.trunk(40_000, 5, 3, -1, 2, 0)
    decay = np.array([1, 2**-0.5, 3**-0.5, 0, 0])
    assert np.bincount(y).tolist() == [20_000, 20_000]
    for label, mean in enumerate((-1, 2)):
        np.testing.assert_allclose(X[y == label].mean(axis=0), mean * decay, atol=0.03)
        np.testing.assert_allclose(np.cov(X[y == label].T), np.eye(5), atol=0.04)


def test_trunk_is_reproducible_from_seed_or_rng():
    first, repeated, other = (datasets.trunk(9, **seed)[0] for seed in ({"seed": 1}, {"rng": 1}, {"seed": 2}))
    assert first.shape == (9, 1)
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1,), "n_samples must be .*; got 1"),
        ((10, 2.5), "n_dim must be .*; got 2.5"),
        ((10, 2, 3), "n_informative must be at most n_dim = 2; got 3"),
        ((10, 2, 2, np.nan), "mu_0 must be finite; got nan"),
    ],
)
def test_trunk_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        datasets.trunk(*arguments)
