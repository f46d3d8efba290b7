import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import howfar
from benchmarks.known_pairs import PAIRS, compute_true_distances, create_normal, create_trunk_pair

# Between N(0, 1) and N(1, 1).
TRUE_VALUES = {
    "hellinger": 0.34279,
    "bhattacharyya": 0.125,
    "js": 0.11142,
    "total_variation": 0.38292,
    "kl": 0.5,
}


def simulate_estimates(pair, sizes, run_count, measure="hellinger"):
    return [
        howfar.estimate(pair[0].draw_rows(sizes[0], rng), pair[1].draw_rows(sizes[1], rng), measure, rng=rng)
        for rng in np.random.default_rng(0).spawn(run_count)
    ]


def compute_rms_error(results, expected):
    return np.sqrt(np.mean([(result.value - expected) ** 2 for result in results]))


def compute_hellinger(p, q):
    return np.sqrt(1 - np.sqrt(np.multiply(p, q)).sum())


@pytest.mark.parametrize(
    ("row_count", "column_count", "run_count", "max_error"),
    [(1000, 1, 30, 0.028), (10_000, 1, 20, 0.009), (1000, 20, 15, 0.046), (10_000, 20, 4, 0.016)],
)
def test_estimate_has_small_rms_error_on_trunk_data(row_count, column_count, run_count, max_error):
    expected = np.sqrt(-np.expm1(-np.sum(1 / np.arange(1, column_count + 1)) / 8))
    assert (
        compute_rms_error(
            simulate_estimates(create_trunk_pair(column_count), (row_count // 2,) * 2, run_count), expected
        )
        < max_error
    )


@pytest.mark.parametrize("measure", TRUE_VALUES)
@pytest.mark.parametrize("sizes", [(5000, 5000), (2000, 18_000)])
def test_estimate_is_accurate_with_tight_lower_bound(measure, sizes):
    results = simulate_estimates(create_trunk_pair(1), sizes, 5, measure)
    assert compute_rms_error(results, TRUE_VALUES[measure]) < 0.07 * TRUE_VALUES[measure]
    assert all(
        0.7 * TRUE_VALUES[measure] < result.low < min(TRUE_VALUES[measure], result.value)
        for result in results
    )


def test_estimate_orders_kl_arguments():
    narrow, wide = np.random.default_rng(0).normal(size=(2, 10_000)) * [[1], [1.5]]
    assert howfar.estimate(narrow, wide, "kl", rng=0).value == pytest.approx(0.128, abs=0.015)
    assert howfar.estimate(wide, narrow, howfar.kl, rng=0).value == pytest.approx(0.220, abs=0.035)


@pytest.mark.parametrize("name", PAIRS)
def test_estimate_measures_variance_correlation_and_mixture_changes(name):
    expected = compute_true_distances(*PAIRS[name], row_count=10_000)["hellinger"]
    (result,) = simulate_estimates(PAIRS[name], (5000, 5000), 1)
    assert result.value == pytest.approx(expected, abs=0.12 if "blobs" in name else 0.04)
    assert result.low < expected


@pytest.mark.parametrize("measure", ["hellinger", "total_variation"])
@pytest.mark.parametrize("sizes", [(500, 500), (900, 100)])
def test_estimate_is_near_zero_for_equal_distributions(measure, sizes):
    results = simulate_estimates((create_normal(5), create_normal(5)), sizes, 20, measure)
    assert np.mean([result.value for result in results]) < 0.03
    assert sum(result.low > 0 for result in results) <= 1


def test_estimate_is_zero_for_permuted_rows():
    rows = np.random.default_rng(0).normal(size=(300, 3))
    result = howfar.estimate(rows, rows[::-1])
    assert (result.value, result.low, result.columns) == (0, 0, ())


def test_estimate_is_near_one_for_disjoint_supports():
    (result,) = simulate_estimates((create_normal(2), create_normal(2, 50)), (500, 500), 1)
    assert 0.85 < result.low < 0.97 < result.value <= 1


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_estimate_uses_and_names_categorical_and_null_columns(frame_type):
    rng = np.random.default_rng(0)

    def draw_frame(row_count, color_probabilities, null_rate):
        return frame_type(
            {
                "noise": rng.normal(size=row_count),
                "color": rng.choice(["red", "blue", None], row_count, p=color_probabilities).tolist(),
                "size": np.where(rng.random(row_count) < null_rate, np.nan, rng.normal(size=row_count)),
            }
        )

    p, q = [0.6, 0.3, 0.1], [0.2, 0.5, 0.3]
    result = howfar.estimate(draw_frame(6000, p, 0.1), draw_frame(3000, q, 0.3), rng=0)
    assert result.value == pytest.approx(
        compute_hellinger(np.outer(p, [0.1, 0.9]), np.outer(q, [0.3, 0.7])), abs=0.02
    )
    assert result.columns == ("color", "size")


def test_estimate_treats_repeated_integers_as_levels():
    rng = np.random.default_rng(0)
    p, q = rng.dirichlet(np.full(100, 2), 2)
    result = howfar.estimate(rng.choice(100, 8000, p=p), rng.choice(100, 8000, p=q), rng=0)
    assert result.value == pytest.approx(compute_hellinger(p, q), abs=0.025)


def test_estimate_measures_point_mass_in_continuous_column():
    x, y = np.random.default_rng(0).normal(size=(2, 3000))
    x[:300] = 0.25
    assert howfar.estimate(x, y, rng=0).value == pytest.approx(
        compute_hellinger([0.1, 0.9], [0, 1]), abs=0.02
    )


def test_estimate_finds_column_beyond_pairing_limit():
    x, y = np.random.default_rng(0).normal(size=(2, 150, 1100))
    x[:, 1050] += 2
    assert howfar.estimate(x, y, rng=0).columns == (1050,)


def test_estimate_is_invariant_to_monotone_transforms():
    x, y = np.split(howfar.datasets.trunk(1000, 3, seed=0)[0], 2)
    skewed = howfar.estimate(1e200 * np.exp(x), 1e200 * np.exp(y), rng=0)
    assert skewed.value == howfar.estimate(x, y, rng=0).value


def test_estimate_posteriors_follow_row_order_and_sizes():
    (result,) = simulate_estimates(create_trunk_pair(1), (3000, 1000), 1)
    assert result.posteriors.mean(axis=0) == pytest.approx([0.75, 0.25], abs=0.01)
    assert result.posteriors[:3000, 1].mean() + 0.1 < result.posteriors[3000:, 1].mean()
    assert howfar.posterior_hellinger(result.posteriors) == pytest.approx(result.value, abs=0.02)
    assert len(result.plot(Figure().subplots()).patches) == 2
    assert str(result) == f"hellinger ≈ {result.value:.3g} (at least {result.low:.3g} with 95% confidence)"


def test_estimate_is_reproducible_across_threads_on_read_only_input():
    rows = howfar.datasets.trunk(2000, 8, seed=0)[0]
    rows.flags.writeable = False

    def compute_posteriors(_):
        return howfar.estimate(rows[:1000], rows[1000:], rng=0).posteriors

    try:
        howfar.set_threads(1)
        serial = compute_posteriors(0)
        howfar.set_threads(4)
        with ThreadPoolExecutor(8) as pool:
            assert all(
                np.array_equal(serial, parallel) for parallel in pool.map(compute_posteriors, range(8))
            )
    finally:
        howfar.set_threads(None)


def test_estimate_on_arrays_imports_neither_sklearn_nor_polars():
    script = "import sys, howfar; howfar.estimate(range(50), range(20, 70)); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert {"sklearn", "polars"}.isdisjoint(loaded.stdout.split())


def test_estimate_rejects_invalid_arguments():
    with pytest.raises(ValueError, match=r"measure must be one of .*hellinger.*; got 'psi'"):
        howfar.estimate(range(9), range(9), "psi")
    with pytest.raises(ValueError, match="y has too few rows: 4, but at least 5"):
        howfar.estimate(range(9), range(4))
