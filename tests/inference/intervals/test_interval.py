import numpy as np
import pytest
from scipy import stats

import howfar

MEASURES = ("wasserstein", "ks", "energy", "mmd")


def compute_normal_distance(measure, shift):
    if measure == "mmd":
        return np.sqrt(2 / np.sqrt(3) * (1 - np.exp(-(shift**2) / 6)))
    return round(getattr(howfar, measure)(howfar.Normal(0, 1), howfar.Normal(shift, 1)), 10)


def get_options(measure):
    return {"bandwidth": 1.0} if measure == "mmd" else {}


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("shift", [0, 0.1, 1])
def test_interval_covers_true_distance(measure, shift):
    rng, expected = np.random.default_rng(0), compute_normal_distance(measure, shift)
    samples = rng.normal(size=(40, 2, 80))
    intervals = [howfar.compute_interval(x, y + shift, measure, **get_options(measure)) for x, y in samples]
    assert sum(not interval.low <= expected <= interval.high for interval in intervals) <= 4
    assert shift < 1 or np.median([interval.low for interval in intervals]) > expected / 2


def test_wasserstein_interval_of_large_shift_is_close_to_welch_interval():
    x, y = np.random.default_rng(0).normal(size=(2, 1000))
    interval, expected = howfar.compute_interval(x + 5, y), stats.ttest_ind(x + 5, y).confidence_interval()
    assert (interval.low, interval.high) == pytest.approx(expected, abs=0.015)
    assert interval.value == float(interval) == howfar.wasserstein(x + 5, y)
    assert "bounds=" in str(interval)


@pytest.mark.parametrize(("measure", "power"), [("wasserstein", 1), ("energy", 0.5), ("ks", 0), ("mmd", 0)])
@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_interval_scales_with_values(measure, power, scale):
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    plain, scaled = (howfar.compute_interval(x * own, (y + 1) * own, measure) for own in (1, scale))
    expected = np.array([plain.low, plain.high]) * scale**power
    assert [scaled.low, scaled.high] == pytest.approx(expected, rel=0.05, abs=0)


@pytest.mark.parametrize("measure", MEASURES)
def test_interval_of_repeated_rows_with_clusters_is_as_wide_as_that_of_distinct_rows(measure):
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    units, options = np.arange(100).repeat(5), get_options(measure)
    expected = howfar.compute_interval(x, y + 1, measure, **options)
    interval = howfar.compute_interval(
        x[units], y[units] + 1, measure, clusters=(units, units + 100), **options
    )
    assert interval.high - interval.low == pytest.approx(expected.high - expected.low, rel=0.2, abs=0)


@pytest.mark.parametrize("measure", MEASURES)
def test_interval_contains_zero_for_weights_that_undo_shift(measure):
    x, y = np.random.default_rng(0).normal(size=(2, 500))
    assert howfar.compute_interval(x, y + 0.5, measure).low > 0
    assert howfar.compute_interval(howfar.Samples(x, np.exp(x / 2)), y + 0.5, measure).low == 0


@pytest.mark.parametrize("measure", ["wasserstein", "energy"])
def test_bounds_cover_rare_values_that_no_sample_contains(measure):
    zeros = np.zeros(200)
    assert howfar.compute_interval(zeros, zeros, measure).high == np.inf
    assert not howfar.check_equivalence(zeros, zeros, 1, measure)
    interval = howfar.compute_interval(zeros, zeros, measure, bounds=(0, 1000))
    # A sample of 200 lacks a value of probability 1% in 13% of runs.
    expected = getattr(howfar, measure)(howfar.Samples([0, 1000], [99, 1]), zeros)
    assert interval.low == 0 and expected < interval.high < 30 * expected and interval.assumption is None


@pytest.mark.parametrize("measure", MEASURES)
def test_equivalence_p_value_is_alpha_at_upper_bound(measure):
    x, y = np.random.default_rng(0).normal(size=(2, 300))
    high = howfar.check_equivalence(x, y, 1, measure).high
    above, below = (howfar.check_equivalence(x, y, high * factor, measure) for factor in (1.0001, 0.9999))
    assert above.equivalent and not below.equivalent
    assert above.pvalue < 0.05 < below.pvalue < 0.051
    assert high == pytest.approx(howfar.compute_interval(x, y, measure, 0.9).high, abs=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "kl"}, "measure must be"),
        ({"confidence": 95}, "confidence must be"),
        ({"bounds": (0, 5)}, "contains the value 6"),
        ({"bounds": (5, 0)}, "low < high"),
        ({"bounds": (0, 50), "serial": True}, "independent rows|cannot bound"),
        ({"bandwidth": 1}, "bandwidth must be None"),
        ({"clusters": ([0] * 20, [1] * 20)}, "Too few units"),
        ({"x": range(5)}, "too few rows"),
        ({"x": [np.nan] * 20}, "missing value"),
        ({"x": np.ones((20, 2)), "y": np.ones((20, 2))}, "one numeric column"),
    ],
)
def test_compute_interval_rejects_invalid_input(options, message):
    with pytest.raises(ValueError, match=message):
        howfar.compute_interval(**{"x": range(20), "y": range(20)} | options)
