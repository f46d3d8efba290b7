import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

import howfar


@pytest.mark.parametrize("sizes", [(50_000, 50_000), (90_000, 10_000)])
@pytest.mark.parametrize("has_priors", [False, True])
def test_posterior_hellinger_recovers_distance_from_exact_posteriors(sizes, has_priors):
    rows = np.concatenate([mean + norm.ppf((np.arange(n) + 0.5) / n) for mean, n in enumerate(sizes)])
    eta = expit(rows - 0.5 + np.log(sizes[1] / sizes[0]))
    distance = howfar.posterior_hellinger(np.column_stack([1 - eta, eta]), sizes if has_priors else None)
    assert distance == pytest.approx(0.34278724803499414, abs=1e-4)


def test_posterior_hellinger_uses_given_priors():
    affinity = (np.sqrt(0.9 * 0.1) + np.sqrt(0.2 * 0.8)) / 2 / np.sqrt(0.3 * 0.7)
    distance = howfar.posterior_hellinger([[0.9, 0.1], [0.2, 0.8]], [0.3, 0.7])
    assert distance == pytest.approx(np.sqrt(1 - affinity), rel=1e-14, abs=0)


def test_posterior_hellinger_reaches_zero_and_one():
    assert howfar.posterior_hellinger([[0.3, 0.7]] * 7) == 0
    assert howfar.posterior_hellinger([[1, 0], [0, 1], [0, 1]]) == pytest.approx(1, rel=1e-15, abs=0)


def test_posterior_hellinger_is_accurate_for_nearly_constant_posteriors():
    step = 2.0**-30
    distance = howfar.posterior_hellinger([[0.5 + step, 0.5 - step], [0.5 - step, 0.5 + step]])
    assert distance == pytest.approx(2**0.5 * step, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("posteriors", "priors", "message"),
    [
        ([0.2, 0.8], None, r"shape \(2,\), but it must be \(n, 2\)"),
        (np.empty((0, 2)), None, "no rows"),
        ([[0.5, 0.5], [np.nan, 0.5]], None, r"posteriors\[1, 0\] is nan"),
        ([[0.5, 0.5], [0.5, 0.1]], None, r"sum of posteriors\[1\] is 0.6"),
        ([[1, 0], [1, 0]], None, r"posteriors\[:, 1\] is all 0"),
        ([[0.5, 0.5]], [1, 0], r"priors\[1\] is 0"),
    ],
)
def test_posterior_hellinger_rejects_invalid_arguments(posteriors, priors, message):
    with pytest.raises(ValueError, match=message):
        howfar.posterior_hellinger(posteriors, priors)
