import numpy as np
import pandas as pd
import pytest
from scipy import stats

import howfar
from howfar import Belief, Categorical, Samples
from howfar.measures.registry import MEASURE_REGISTRY
from tests.all_pairs.cases import (
    assert_close,
    compute_by_broadcasting,
    compute_pair_by_pair,
    each_sample_measure,
    generate_random_rows,
)

rng = np.random.default_rng(0)
MEANS, SDS = rng.normal(size=6), rng.uniform(0.5, 2, 6)
COVS = [root @ root.T for root in rng.normal(size=(4, 2, 2))]
CLOUDS = rng.normal(size=(3, 8, 2))
WORDS = [{"a": 1, "b": 2}, {"b": 4, "a": 2}, {"c": 1}, {"a": 3, "c": 1, "d": 0}]

DISTRIBUTION_LISTS = {
    "normals": ("kl", [howfar.Normal(mean, sd) for mean, sd in zip(MEANS, SDS, strict=True)]),
    "scipy": ("hellinger", [stats.norm(mean, sd) for mean, sd in zip(MEANS, SDS, strict=True)]),
    "two families": ("kl", [howfar.Gamma(2, 1), howfar.Exponential(3), howfar.Gamma(1, 3)]),
    "dirichlets": ("bhattacharyya", [howfar.Dirichlet(alpha) for alpha in 9 * generate_random_rows(4, 3)]),
    "multivariate": ("kl", [howfar.MultivariateNormal([i, 0], cov) for i, cov in enumerate(COVS)]),
    "beliefs": ("kl", [Belief(list(names), [0, 1], COVS[0]) for names in ("xy", "yx", "xy")]),
    "dicts": ("kl", WORDS),
    "series": ("js", [pd.Series(words) / sum(words.values()) for words in WORDS]),
    "prior on each pair's labels": ("kl", [Categorical(words, prior=0.5) for words in WORDS]),
    "equal labels": ("kl", [Categorical({"a": i, "b": 2}, prior=1) for i in range(4)]),
    "positions": ("wasserstein", [Categorical([1, 2], support=[0, i]) for i in (1, 2, 2, 5)]),
    "positions in a plane": (
        "energy",
        [Categorical(w, support=CLOUDS[0]) for w in generate_random_rows(3, 8)],
    ),
    "ragged samples": ("wasserstein", [rng.normal(size=size).tolist() for size in (3, 5, 9)]),
    "weighted samples": ("ks", [Samples(rng.normal(size=5), rng.random(5)) for _ in range(4)]),
    "large integers": ("wasserstein", [np.array([2**60, 2**60 + i]) for i in range(3)] + [np.ones(2)]),
    "clouds": ("energy", CLOUDS),
}


@pytest.mark.parametrize("case", DISTRIBUTION_LISTS)
def test_lists_match_single_pair_values(case):
    name, members = DISTRIBUTION_LISTS[case]
    expected = compute_pair_by_pair(name, {}, members, members)
    assert_close(howfar.pairwise(members, measure=name), expected)
    assert_close(howfar.pairwise(members[:1], members[1:], name), expected[:1, 1:])
    indices, distances = howfar.nearest(members, members, 2, name)
    assert_close(distances, np.sort(expected)[:, :2])
    assert_close(np.take_along_axis(expected, indices, axis=1), distances)


@each_sample_measure
def test_sample_measures_read_rows_as_samples(name, options):
    rows = np.random.default_rng(0).normal(size=(12, 30))
    expected, actual = (
        compute_pair_by_pair(name, options, rows, rows),
        howfar.pairwise(rows, measure=name, **options),
    )
    assert_close(actual, expected)
    assert np.array_equal(actual, actual.T)


def test_pairwise_accepts_family_batches():
    p, q = howfar.Normal(np.linspace(0, 5, 400), 1), howfar.Normal(0, np.linspace(1, 2, 500))
    assert_close(howfar.pairwise(p, q, "kl"), compute_by_broadcasting("kl", {}, p, q))
    assert_close(howfar.pairwise(p, measure="wasserstein"), abs(p.mean[:, None] - p.mean))
    assert_close(howfar.pairwise(stats.norm(p.mean), howfar.Normal(0, 1), "kl"), p.mean[:, None] ** 2 / 2)


@pytest.mark.parametrize("name", ["bhattacharyya", "hellinger"])
def test_pairwise_is_accurate_for_close_or_concentrated_dirichlets(name):
    alpha = 30 * generate_random_rows(60, 10)
    alpha[:10], alpha[20:25] = alpha[10:20] * (1 + 1e-7), alpha[25:30] * 1e9
    batch = howfar.Dirichlet(alpha)
    assert_close(howfar.pairwise(batch, measure=name), compute_by_broadcasting(name, {}, batch, batch))


def test_pairwise_compares_list_with_batch():
    frame = pd.DataFrame(generate_random_rows(5, 3), columns=["c", "a", "e"])
    assert_close(
        howfar.pairwise(WORDS, frame),
        compute_pair_by_pair("js", {}, WORDS, [row for _, row in frame.iterrows()]),
    )


def test_pairwise_evaluates_each_symmetric_pair_once(monkeypatch):
    monkeypatch.setattr(MEASURE_REGISTRY, "_measures", dict(MEASURE_REGISTRY._measures))
    calls = []

    @MEASURE_REGISTRY.register_measure("recorded", input_kind="samples", symmetric=True)
    def record_call(p, q):
        calls.append((id(p), id(q)))
        return 0.0

    howfar.pairwise(rng.normal(size=(20, 4, 2)), measure=record_call)
    assert not {(q, p) for p, q in calls if p != q} & set(calls)
    assert len(set(calls)) == 20 * 21 / 2


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_kl_matrix_of_normals_is_accurate_for_near_and_distant_pairs(unit):
    rng = np.random.default_rng(0)
    steps = 10.0 ** rng.uniform(-12, 2, (2, 150)) * rng.choice([-1, 1], (2, 150))
    mean, sd = unit * steps[0], unit * np.exp(steps[1])
    p, rows = howfar.Normal(mean, sd), howfar.Normal(mean[:, None], sd[:, None])
    np.testing.assert_allclose(howfar.pairwise(p, p, "kl"), howfar.kl(rows, p), rtol=1e-10, atol=0)
