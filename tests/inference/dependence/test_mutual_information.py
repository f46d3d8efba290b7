import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import howfar
from howfar.inference.dependence.neighbor_information import estimate_neighbor_information


def compute_reference_estimate(x, y, given, neighbor_count=5):
    def compute_distances(*parts):
        points = np.vstack([np.zeros((1, x.shape[1])), *parts])
        return abs(points[:, :, None] - points[:, None]).max(axis=0)

    radii = np.sort(compute_distances(x, y, given), axis=1)[:, [neighbor_count]]
    with_x, with_y, with_given = (
        special.digamma((compute_distances(*parts) < radii).sum(axis=1)).mean()
        for parts in ((x, given), (y, given), (given,))
    )
    return special.digamma(neighbor_count) + with_given - with_x - with_y


@pytest.mark.parametrize("dimensions", [(1, 1, 0), (2, 1, 0), (1, 2, 1)])
def test_neighbor_estimate_matches_all_pairs_reference(dimensions):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=200)
    parts = [100 * (shared + rng.normal(size=(count, 200))) for count in dimensions]
    assert estimate_neighbor_information(*parts, rng).value == pytest.approx(
        compute_reference_estimate(*parts), abs=1e-9
    )


def test_estimate_of_normal_vectors_matches_formula_after_increasing_transform():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000, 12))
    result = howfar.estimate_mutual_information(np.exp(x), (x + 2 * noise) ** 3)
    assert float(result) == pytest.approx(6 * np.log(1.25), abs=0.07)
    assert result.pvalue < 1e-20


@pytest.mark.parametrize("column_count", [1, 25])
def test_estimate_finds_dependence_without_correlation_and_none_in_noise(column_count):
    x, y = np.random.default_rng(0).normal(size=(2, 3000, column_count))
    independent = howfar.estimate_mutual_information(x, y)
    assert independent.value < 0.02 and independent.pvalue > 0.05
    y[:, -1] = x[:, -1] ** 2 + 0.3 * y[:, -1]
    dependent = howfar.estimate_mutual_information(x, y)
    assert dependent.value > 0.8 and dependent.pvalue < 1e-20


def test_estimate_of_categories_matches_joint_table():
    rng = np.random.default_rng(0)
    z = rng.integers(3, size=5000)
    x, y = (z + rng.integers(2, size=5000) for _ in range(2))
    expected = 2 * stats.entropy([1, 2, 2, 1]) - stats.entropy([1] * 8 + [2] * 2)
    assert howfar.estimate_mutual_information(x.astype(str), y).value == pytest.approx(expected, abs=0.03)
    conditional = howfar.estimate_mutual_information(x.astype(str), y, given=z.astype(str))
    assert conditional.value < 0.002 and conditional.pvalue > 0.05


@pytest.mark.parametrize("has_extra_columns", [False, True])
def test_estimate_of_label_that_mixed_columns_determine_is_its_entropy(has_extra_columns):
    rng = np.random.default_rng(0)
    is_known = rng.random(2000) < 0.5
    frame = pd.DataFrame({"age": np.where(is_known, rng.normal(size=2000), np.nan)})
    if has_extra_columns:
        frame = frame.assign(plan=rng.choice(["free", "pro"], 2000), score=rng.normal(size=2000))
    assert howfar.estimate_mutual_information(frame, is_known).value == pytest.approx(np.log(2), abs=0.02)


def test_dependence_among_many_rare_categories_is_significant():
    levels = np.random.default_rng(0).integers(100, size=1000).astype(str)
    assert howfar.estimate_mutual_information(levels, levels).pvalue < 1e-20


def test_conditional_estimate_matches_partial_correlation():
    z, a, b = np.random.default_rng(0).normal(size=(3, 2000))
    result = howfar.estimate_mutual_information(10 * np.sin(2 * z) + a, 10 * z**2 + a + b, given=z)
    assert result.value == pytest.approx(np.log(2) / 2, abs=0.05) and result.pvalue < 1e-20


def test_conditional_test_finds_columns_that_add_to_prediction_of_label():
    rng = np.random.default_rng(0)
    z, useful, noise = rng.normal(size=(3, 1500, 3))
    label = z[:, 0] + useful[:, 1] + 0.5 * rng.normal(size=1500) > 0
    adding, redundant = (
        howfar.estimate_mutual_information(own, label, given=z) for own in (useful, z + noise)
    )
    assert adding.value > 0.15 and adding.pvalue < 1e-10
    assert redundant.value < 0.02 and redundant.pvalue > 0.05


def test_conditional_test_holds_level_under_strong_nonlinear_confounding():
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(30):
        z = rng.normal(size=(400, 2))
        x, y = z[:, 0] * z[:, 1] + np.sin(2 * z[:, 0]) + 0.1 * rng.normal(size=(2, 400))
        pvalues.append(howfar.estimate_mutual_information(x, y, given=z).pvalue)
    assert np.count_nonzero(np.array(pvalues) <= 0.05) <= 3


def test_degenerate_input_gets_note():
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    assert "y is constant" in str(howfar.estimate_mutual_information(x, np.ones(200)))
    assert "x is a function of given" in str(howfar.estimate_mutual_information(x, y, given=2 * x))
    assert "may be infinite" in str(howfar.estimate_mutual_information(x, x))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (range(30), range(40), "x has 30, y has 40"),
        (range(5), range(5), "too few rows"),
        (list(map(str, range(30))), range(30), "Is it a key"),
        (*np.random.default_rng(0).normal(size=(2, 30, 20)), "Select fewer columns"),
    ],
)
def test_estimate_mutual_information_rejects_invalid_input(x, y, message):
    with pytest.raises(ValueError, match=message):
        howfar.estimate_mutual_information(x, y)


def test_joint_from_frame_names_estimator_for_continuous_columns():
    with pytest.raises(ValueError, match=r"howfar\.estimate_mutual_information"):
        howfar.Joint.from_frame({"x": np.linspace(0, 1, 100), "y": [0, 1] * 50})
