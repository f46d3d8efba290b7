"""Tests and estimators on clustered, serial and weighted rows."""

import itertools

import numpy as np
import pytest
from scipy import signal, stats
from scipy.spatial.distance import cdist

import howfar
from howfar.inference.resampling.designs.base import scale_weights
from howfar.inference.resampling.designs.clustered import ClusteredDesign, WeightedDesign
from howfar.inference.resampling.designs.serial import SerialDesign
from howfar.inference.resampling.designs.spectrum import Spectra

FUNCTIONS = [
    howfar.two_sample_test,
    howfar.energy_test,
    howfar.mmd_test,
    howfar.ks_test,
    howfar.classifier_test,
    howfar.estimate,
]


def generate_clusters(rng, unit_count, first_label=0, mean_log_size=1.5):
    units = np.repeat(
        np.arange(unit_count), np.ceil(rng.lognormal(mean_log_size, 0.7, unit_count)).astype(int)
    )
    return rng.normal(size=unit_count)[units] + 0.5 * rng.normal(size=len(units)), units + first_label


def generate_series(rng, size=400, correlation=0.8):
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=size + 100))[100:]


def generate_case(kind, rng, shift=0.0):
    """Return x, y and keyword arguments. Without a shift, x and y have the same distribution."""
    if kind == "serial":
        return generate_series(rng), generate_series(rng) + shift, {"serial": True}
    if kind == "weighted":
        x = rng.normal(0.6, size=200)
        return howfar.Samples(x, np.exp(-0.6 * x)), rng.normal(shift, size=200), {}
    if kind == "shared":
        values, units = generate_clusters(rng, 50)
        is_y = rng.random(len(units)) < rng.random(50)[units]
        return values[~is_y], values[is_y] + shift, {"clusters": (units[~is_y], units[is_y])}
    x, x_units = generate_clusters(rng, 30)
    y, y_units = generate_clusters(rng, *((30, 1000) if kind == "clustered" else (150, 1000, 0)))
    return x, y + shift, {"clusters": (x_units, y_units)}


KINDS = ["clustered", "unequal sizes", "shared", "serial", "weighted"]


def is_rejected(result):
    return result.low > 0 if hasattr(result, "low") else result.pvalue <= 0.05


@pytest.mark.parametrize("kind", KINDS)
def test_energy_test_controls_type_i_error(kind):
    rng, rejections, naive_rejections = np.random.default_rng(0), 0, 0
    for _ in range(100):
        x, y, options = generate_case(kind, rng)
        rejections += is_rejected(howfar.energy_test(x, y, permutations=59, rng=rng, **options))
        naive_rejections += is_rejected(
            howfar.energy_test(getattr(x, "values", x), y, permutations=59, rng=rng)
        )
    assert rejections <= 11 < naive_rejections


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_function_accepts_null_and_detects_shift(function, kind):
    rng = np.random.default_rng(1)
    results = [
        function(x, y, rng=0, **options)
        for x, y, options in (generate_case(kind, rng, shift) for shift in (0, 0, 0, 4))
    ]
    assert sum(map(is_rejected, results[:3])) <= 1
    assert is_rejected(results[3])


def test_cluster_p_value_matches_enumeration_of_units():
    rng = np.random.default_rng(2)
    values, units = generate_clusters(rng, 8)
    distances = cdist(values[:, None], values[:, None])

    def compute_statistic(x_units):
        is_x = np.isin(units, x_units)
        contrast = is_x / is_x.sum() - ~is_x / (~is_x).sum()
        return -contrast @ distances @ contrast / (contrast @ contrast)

    statistics = np.array(list(map(compute_statistic, itertools.combinations(range(8), 3))))
    is_x = units < 3
    result = howfar.energy_test(
        values[is_x], values[~is_x], clusters=(units[is_x], units[~is_x]), permutations=9999, rng=0
    )
    assert result.pvalue == pytest.approx(np.mean(statistics >= statistics[0] - 1e-9), abs=0.02)


def test_shared_clusters_detect_small_paired_shift():
    rng = np.random.default_rng(3)
    x, labels = 3 * rng.normal(size=60), [f"patient {index}" for index in range(60)]
    y = x + 0.4 + 0.1 * rng.normal(size=60)
    assert (
        howfar.energy_test(x, y, clusters=(labels, labels), rng=0).pvalue
        < 0.01
        < howfar.energy_test(x, y, rng=0).pvalue
    )


def create_designs():
    rng = np.random.default_rng(4)
    labels = np.repeat([0, 1, 2], [40, 60, 50])
    weights, units = scale_weights(rng.exponential(size=150), labels), np.arange(150) // 7
    return [
        ClusteredDesign(labels, None, np.arange(150) // 10),
        ClusteredDesign(labels, weights, units),
        WeightedDesign(labels, weights, np.arange(150)),
        SerialDesign(labels, weights, np.arange(150), Spectra(np.array([0.5]), np.zeros(1))),
    ]


@pytest.mark.parametrize("design", create_designs())
def test_resampled_contrasts_sum_to_zero_and_start_with_observed(design):
    observed = np.where(
        design.labels == 0,
        design.row_weights / design.effective_sizes[0],
        -design.row_weights / design.effective_sizes[1:].sum(),
    )
    for batches in design.generate_permutations(30, np.random.default_rng(0), batch_size=8):
        contrasts = np.hstack(
            [
                np.vstack(list(batch.generate_contrasts(0, [slice(0, 70), slice(70, 150)], np.float64)))
                for batch in batches
            ]
        )
        assert contrasts.shape == (150, 31)
        np.testing.assert_allclose(contrasts.sum(axis=0), 0, atol=1e-12)
        np.testing.assert_allclose(contrasts[:, 0], observed / np.linalg.norm(observed), atol=1e-12)


def test_folds_keep_units_together():
    design = create_designs()[1]
    folds = design.assign_folds(3, np.random.default_rng(0))
    assert len(set(zip(design.units, folds, strict=True))) == design.units.max() + 1
    assert len(set(zip(design.labels, folds, strict=True))) == 9


def test_design_effect_matches_theory():
    rng, labels = np.random.default_rng(5), np.repeat([0, 1], 10_000)
    units = np.arange(20_000) // 10
    scores = rng.normal(size=2000)[units] + rng.normal(size=20_000)
    assert ClusteredDesign(labels, None, units).estimate_design_effect(scores[None]) == pytest.approx(
        [5.5], rel=0.1
    )
    series = np.array([generate_series(rng, 20_000) for _ in range(20)])
    assert SerialDesign(labels, None, np.arange(20_000)).estimate_design_effect(
        series
    ).mean() == pytest.approx(9, rel=0.15)


def test_one_sample_ks_test_allows_for_design():
    rng = np.random.default_rng(6)
    p_values = np.array(
        [howfar.ks_test(generate_series(rng), stats.norm(), serial=True).pvalue for _ in range(40)]
    )
    assert (p_values <= 0.05).sum() <= 4
    values, units = generate_clusters(rng, 60)
    assert howfar.ks_test(values + 1.5, stats.norm(0, 1.1), clusters=units).pvalue < 0.01


@pytest.mark.parametrize("function", FUNCTIONS)
def test_constant_weights_change_nothing(function):
    x, y = np.random.default_rng(7).normal(size=(2, 60))
    assert str(function(howfar.Samples(x, np.full(60, 3.0)), y, rng=0)) == str(function(x, y, rng=0))


def test_weighted_statistic_is_the_weighted_distance():
    x, y, _ = generate_case("weighted", np.random.default_rng(8))
    assert howfar.energy_test(x, y, rng=0).statistic == pytest.approx(howfar.energy(x, y), abs=1e-12)
    assert howfar.ks_test(x, y, rng=0).statistic == pytest.approx(howfar.ks(x, y), abs=1e-12)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("unit_count", [1, 3])
def test_too_few_units_are_reported(function, unit_count):
    x, units = np.random.default_rng(9).normal(size=60), np.arange(60) % unit_count
    with pytest.warns(UserWarning, match="Too few units"):
        result = function(x, x + 9, clusters=(units, units + 3), rng=0)
    assert "Too few units to reject" in str(result)
    assert not is_rejected(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": [1, 1, 2]}, "2 sequences of labels"),
        ({"clusters": ([1, 2], [1, 2, 3])}, r"clusters\[0\] must have one label for each of the 3 rows of x"),
        ({"clusters": (["a", "b", "c"], ["d", None, "e"])}, r"clusters\[1\] has a missing label in row 1"),
        ({"clusters": ([1, 2, 3], [4, 5, 6]), "serial": True}, "not both"),
        ({"serial": "no"}, "serial must be True or False"),
    ],
)
def test_invalid_design_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        howfar.energy_test([1, 2, 3], [4, 5, 6], **options)
