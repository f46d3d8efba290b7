import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist

import howfar

KERNELS = ["gaussian", "laplacian", "polynomial"]
X, Y = np.random.default_rng(0).normal(size=(300, 7)), np.random.default_rng(1).normal(0.2, size=(40, 7))


def compute_reference(x, a, y, b, kernel, unbiased):
    sigma = np.median(pdist(np.concatenate([x, y])))

    def compute_mean(u, v, weights):
        gram = {
            "gaussian": np.exp(-(cdist(u, v) ** 2) / 2 / sigma**2),
            "laplacian": np.exp(-cdist(u, v) / sigma),
            "polynomial": (u @ v.T / u.shape[1] + 1) ** 3,
        }[kernel]
        return np.average(gram, weights=weights * (1 - np.eye(len(u))) if unbiased and u is v else weights)

    squared = (
        compute_mean(x, x, np.outer(a, a))
        + compute_mean(y, y, np.outer(b, b))
        - 2 * compute_mean(x, y, np.outer(a, b))
    )
    return squared if unbiased else np.sqrt(squared)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_mmd_matches_dense_reference(kernel, unbiased, convert):
    a = np.random.default_rng(2).uniform(size=len(X))
    result = howfar.mmd(howfar.Samples(convert(X), convert(a)), convert(Y), kernel=kernel, unbiased=unbiased)
    expected = compute_reference(X, a, Y, np.ones(len(Y)), kernel, unbiased)
    assert float(result) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_gradient_matches_finite_differences(kernel, unbiased):
    inputs = [torch.tensor(values, requires_grad=True) for values in (X[:5], Y[:4], np.array(2.0))]
    assert torch.autograd.gradcheck(
        lambda x, y, sigma: howfar.mmd(x, y, bandwidth=sigma, kernel=kernel, unbiased=unbiased), inputs
    )


def test_jax_matches_numpy_under_jit():
    import jax

    result = jax.jit(lambda x, y: howfar.mmd(x, y, kernel="laplacian", unbiased=True))(X[:30], Y)
    expected = howfar.mmd(X[:30], Y, kernel="laplacian", unbiased=True)
    assert float(result) == pytest.approx(expected, rel=0, abs=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_unbiased_mmd_has_mean_zero_under_the_null_hypothesis(kernel):
    x, y = np.random.default_rng(0).normal(size=(2, 300, 6))
    values = howfar.mmd(x, y, bandwidth=1.5, kernel=kernel, unbiased=True, axis=1)
    assert abs(values.mean()) < 3 * values.std() / np.sqrt(len(values))
    assert howfar.mmd(X, X[::-1], kernel=kernel) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "rbf"}, "kernel must be one of 'gaussian'"),
        ({"degree": 2}, "needs kernel='polynomial'"),
        ({"unbiased": True}, "at least 2 observations"),
        ({"kernel": "polynomial", "bandwidth": 1e-200}, "overflows"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        howfar.mmd(X, Y[:1], **options)
