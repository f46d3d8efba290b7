import json
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import howfar
from howfar import Samples
from tests.optimal_transport import reference

HARD_CASES = [
    case
    for case in json.loads((Path(__file__).parents[1] / "data" / "hard_cases.json").read_text())
    if case["kind"] == "samples"
]
MEASURES = [howfar.wasserstein, howfar.ks, howfar.energy]


def approx_to_12_digits(expected):
    return pytest.approx(expected, rel=1e-12, abs=0)


def assert_all_measures_are_exact(x, y, x_weights=None, y_weights=None):
    p, q = Samples(x, x_weights), Samples(y, y_weights)
    for order in (1, 2, 3.5, 400, np.inf):
        assert howfar.wasserstein(p, q, order) == approx_to_12_digits(
            reference.compute_wasserstein(x, y, order, x_weights, y_weights)
        )
    assert howfar.ks(p, q) == approx_to_12_digits(reference.compute_ks(x, y, x_weights, y_weights))
    assert howfar.energy(p, q) == approx_to_12_digits(reference.compute_energy(x, y, x_weights, y_weights))


@pytest.mark.parametrize("case", HARD_CASES, ids=lambda case: case["id"])
def test_hard_cases_have_twelve_correct_digits(case):
    p, q = (Samples(np.array(case[name], dtype=case.get("dtype"))) for name in "pq")
    result = (
        howfar.ks(p, q) if case["measure"] == "ks" else howfar.wasserstein(p, q, int(case["measure"][-1]))
    )
    assert result == approx_to_12_digits(float(case["expected"]))


VALUES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "ties": lambda rng, n: rng.integers(0, 4, n),
    "booleans": lambda rng, n: rng.random(n) < 0.5,
    "float32": lambda rng, n: rng.normal(1000, size=n).astype(np.float32),
    "tiny": lambda rng, n: rng.normal(size=n) * 1e-200,
    "huge": lambda rng, n: rng.normal(size=n) * 1e200,
    "nanoseconds": lambda rng, n: rng.integers(0, 500, n) + 1_700_000_000_000_000_001,
    "all of int64": lambda rng, n: rng.integers(-(2**63), 2**63, n),
    "top of uint64": lambda rng, n: rng.integers(2**64 - 99, 2**64, n, dtype=np.uint64),
    "int8": lambda rng, n: rng.integers(-128, 128, n, dtype=np.int8),
}
WEIGHTS = {
    "none": lambda rng, n: None,
    "counts with zeros": lambda rng, n: np.append(rng.integers(0, 3, n - 1), 1),
    "log-normal": lambda rng, n: np.exp(rng.normal(0, 5, n)),
    "near overflow": lambda rng, n: rng.random(n) * 1e308,
}


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("values", VALUES)
def test_generated_samples_have_twelve_correct_digits(values, weights):
    rng = np.random.default_rng(0)
    for n, m in [(1, 1), (1, 7), (12, 12), (12, 4), (5, 23)]:
        assert_all_measures_are_exact(
            VALUES[values](rng, n), VALUES[values](rng, m), WEIGHTS[weights](rng, n), WEIGHTS[weights](rng, m)
        )


def test_nearly_equal_weights_have_twelve_correct_digits():
    rng = np.random.default_rng(1)
    x, weights = rng.normal(size=30), rng.random(30)
    assert_all_measures_are_exact(x, x, weights, weights * (1 + 1e-13 * rng.normal(size=30)))
    assert_all_measures_are_exact([1, 2, 3], [1, 2, 3], [0.1, 0.2, 0.3], [1, 2, 3])


def test_tiny_weight_or_difference_does_not_underflow():
    assert_all_measures_are_exact([0, 1], [0], [1, 1e-200])
    assert howfar.energy([0, 0, 5e-324], [0]) == approx_to_12_digits(
        reference.compute_energy([0, 0, 5e-324], [0])
    )


def test_pairwise_equals_individual_calls():
    rng = np.random.default_rng(6)
    x, y, weights = rng.normal(size=(3, 8)), rng.normal(size=(4, 5)), rng.random((4, 5))
    for measure in MEASURES:
        actual = howfar.pairwise(Samples(x, axis=-1), Samples(y, weights, axis=-1), measure.__name__)
        assert (
            actual == [[measure(a, Samples(b, w)) for b, w in zip(y, weights, strict=True)] for a in x]
        ).all()


def test_both_tails_of_binomial_weights_keep_their_precision():
    k = np.arange(201)
    assert_all_measures_are_exact(
        k, k, scipy.stats.binom.pmf(k, 200, 0.5), scipy.stats.binom.pmf(k, 200, 0.52)
    )


@pytest.mark.parametrize("measure", MEASURES)
def test_equal_distributions_have_distance_exactly_zero(measure):
    rng = np.random.default_rng(2)
    x, counts, weights = rng.integers(0, 20, 500) / 7, rng.integers(0, 9, 500), np.exp(rng.normal(0, 20, 500))
    order = rng.permutation(500)
    assert measure(Samples(x, counts), np.repeat(x, counts)) == 0
    assert measure(Samples(x, np.full(500, 0.1)), x) == 0
    assert measure(Samples(x, weights), Samples(x[order], weights[order])) == 0


def test_large_integers_are_exact_against_floats_and_unsigned_integers():
    x = np.array([2**60 + 1, 2**60 + 3, 2**60 + 300])
    assert_all_measures_are_exact(x, np.array([2.0**60, 2.0**60 + 256]))
    assert_all_measures_are_exact(x, (x + 1).astype(np.uint64))


def test_values_near_float_limits_do_not_overflow():
    x, y = [-1.5e308, 0, 1, 2], [1.5e308] + [1.0] * 7
    assert howfar.wasserstein(x, y, 2) == approx_to_12_digits(reference.compute_wasserstein(x, y, 2))
    assert howfar.energy(x, y) == approx_to_12_digits(reference.compute_energy(x, y))
    assert howfar.energy([x, x], y, axis=-1) == approx_to_12_digits([reference.compute_energy(x, y)] * 2)
    assert howfar.wasserstein([-1.5e308, 1.5e308], [1.5e308] * 2) == approx_to_12_digits(1.5e308)


def test_large_samples_match_scipy():
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=60_000).round(2), rng.normal(0.1, size=45_001)
    assert howfar.wasserstein(x, y) == pytest.approx(scipy.stats.wasserstein_distance(x, y), rel=1e-10, abs=0)
    assert howfar.energy(x, y) == pytest.approx(scipy.stats.energy_distance(x, y), rel=1e-10, abs=0)
    assert howfar.ks(x, y) == pytest.approx(scipy.stats.ks_2samp(x, y).statistic, rel=1e-10, abs=0)


def test_sum_of_a_million_equal_terms_is_accurate():
    assert howfar.wasserstein(np.zeros(10**6), np.full(10**6 - 1, 0.1)) == pytest.approx(
        0.1, rel=1e-15, abs=0
    )


@pytest.mark.parametrize("measure", MEASURES)
def test_batches_broadcast_along_any_axis(measure):
    rng = np.random.default_rng(4)
    x, y = rng.normal(size=(3, 1, 9)), rng.normal(size=(4, 6))
    expected = np.array([[measure(a[0], b) for b in y] for a in x])
    assert (measure(x, y, axis=-1) == expected).all()
    assert (measure(x.T, y.T[:, :, None], axis=0) == expected.T).all()
    assert (measure(x[0, 0], y.T, axis=0) == expected[0]).all()
    assert measure(x, y[:0], axis=-1).shape == (3, 0)


def test_batch_axes_may_come_from_weights_or_values():
    rng = np.random.default_rng(5)
    values, weights, y = rng.normal(size=(3, 8)), rng.random((3, 8)), rng.normal(size=5)
    for v, w in [(values, weights), (values[0], weights), (values, weights[0])]:
        rows = zip(*np.broadcast_arrays(v, w), strict=True)
        expected = [reference.compute_wasserstein(a, y, 1, b) for a, b in rows]
        assert howfar.wasserstein(Samples(v, w, axis=-1), y) == approx_to_12_digits(expected)
