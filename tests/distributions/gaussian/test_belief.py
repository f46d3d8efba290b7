import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import howfar
from howfar import Belief
from tests.distributions.gaussian.reference import draw_covariance

COV = np.array([[1, 0.5, 0.2], [0.5, 1, 0.5], [0.2, 0.5, 1]])
PRIOR = Belief(["x", "y", "z"], [1, 2, 3], COV, name="A")
# z is x + y, and w is independent.
SINGULAR = Belief(
    ["x", "y", "z", "w"], [1, 2, 3, 0], [[1, 0, 1, 0], [0, 1, 1, 0], [1, 1, 2, 0], [0, 0, 0, 1]]
)


def adjust_by_textbook(mean, cov, indices, new_mean, new_cov):
    """Return the mean and covariance from the textbook formula of Bayes linear kinematics."""
    block = cov[np.ix_(indices, indices)]
    gain = cov[:, indices] @ np.linalg.pinv(block, rcond=1e-11, hermitian=True)
    return mean + gain @ (new_mean - mean[indices]), cov - gain @ (block - new_cov) @ gain.T


def combine_by_textbook(mean, cov, sources):
    single_adjustments = [adjust_by_textbook(mean, cov, *source) for source in sources]
    duplicated_precision = (len(sources) - 1) * np.linalg.inv(cov)
    new_cov = np.linalg.inv(sum(np.linalg.inv(v) for _, v in single_adjustments) - duplicated_precision)
    return new_cov @ (
        sum(np.linalg.solve(v, m) for m, v in single_adjustments) - duplicated_precision @ mean
    ), new_cov


def test_hellinger_matches_variables_by_name_in_any_order():
    other = Belief(["x", "y", "z"], [1.2, 2.1, 2.9], [[1.1, 0.4, 0.3], [0.4, 0.9, 0.6], [0.3, 0.6, 1.2]])
    for names in itertools.permutations("xyz"):
        actual = howfar.hellinger(PRIOR, other.subset(names), squared=True)
        assert actual == pytest.approx(0.018208159317975010, rel=1e-12, abs=0)
    assert howfar.kl(PRIOR, PRIOR.subset(["z", "x", "y"])) == 0
    assert howfar.kl(PRIOR, howfar.MultivariateNormal([1, 2, 3], COV)) == 0


def test_adjust_by_one_source_matches_known_values():
    adjusted = PRIOR.adjust(Belief(["z", "y"], [2.8, 2.2], [[0.6, 0.1], [0.1, 0.5]]))
    assert adjusted.names == PRIOR.names
    assert_allclose(adjusted.mean, [1.12, 2.2, 2.8], rtol=1e-14, atol=0)
    assert_allclose(adjusted.cov[0], [199 / 225, 0.26, 1 / 75], rtol=1e-13, atol=0)
    assert howfar.hellinger(PRIOR, adjusted, squared=True) == pytest.approx(
        0.063677454389258114, rel=1e-12, abs=0
    )


def test_observe_leaves_variance_exactly_zero():
    observed = PRIOR.observe({"x": 1.1, "y": 2.1})
    assert_allclose(observed.mean, [1.1, 2.1, 3.0466666666666667], rtol=1e-14, atol=0)
    assert_allclose(observed.cov, np.diag([0, 0, 0.74666666666666667]), rtol=1e-14, atol=0)
    assert PRIOR.resolution(observed) == pytest.approx({"x": 1, "y": 1, "z": 1 - 0.74666666666666667})
    assert howfar.hellinger(observed, PRIOR.observe({"y": 2.1}).observe({"x": 1.1})) < 1e-14
    assert howfar.hellinger(PRIOR, observed) == 1


def test_adjust_is_independent_of_source_order():
    first, second = Belief(["x"], [1.5], [[0.5]]), Belief(["z"], [2.5], [[0.4]])
    forward, backward = PRIOR.adjust(first, second), PRIOR.adjust(second, first)
    assert_allclose(
        forward.mean, [1.4433198380566802, 1.9949392712550607, 2.5445344129554656], rtol=1e-14, atol=0
    )
    assert howfar.kl(forward, backward) == 0


@pytest.mark.parametrize("source_count", [1, 2, 4])
@pytest.mark.parametrize("decades", [0, 9])
def test_adjust_matches_textbook_formula_in_any_units(source_count, decades):
    rng = np.random.default_rng(source_count)
    for _ in range(10):
        mean, cov, units = (
            rng.normal(size=6),
            draw_covariance(rng, 6),
            10 ** rng.uniform(-decades, decades, 6),
        )
        index_lists = [rng.choice(6, rng.integers(1, 5), replace=False) for _ in range(source_count)]
        sources = [
            (indices, rng.normal(size=len(indices)), draw_covariance(rng, len(indices)) / 40)
            for indices in index_lists
        ]
        prior, *updates = (
            Belief(indices, m * units[indices], v * np.outer(units[indices], units[indices]))
            for indices, m, v in [(np.arange(6), mean, cov), *sources]
        )
        actual, expected = prior.adjust(*updates), combine_by_textbook(mean, cov, sources)
        assert_allclose(actual.mean / units, expected[0], atol=1e-10)
        assert_allclose(actual.cov / np.outer(units, units), expected[1], atol=1e-12)


def test_observe_accepts_consistent_data_for_singular_prior_in_any_units():
    rng = np.random.default_rng(0)
    for _ in range(40):
        size, rank = 7, rng.integers(1, 6)
        factor, mean, units = (
            rng.normal(size=(size, rank)),
            rng.normal(size=size),
            10 ** rng.uniform(-9, 9, size),
        )
        truth, cov = mean + factor @ rng.normal(size=rank), factor @ factor.T
        indices = rng.choice(size, rng.integers(1, size), replace=False)
        prior = stepwise = Belief(range(size), mean * units, cov * np.outer(units, units))
        data = {i: truth[i] * units[i] for i in indices}
        for i in indices:
            stepwise = stepwise.observe({i: data[i]})
        expected = adjust_by_textbook(mean, cov, indices, truth[indices], 0)
        for actual in (prior.observe(data), stepwise):
            assert_allclose(actual.mean / units, expected[0], atol=1e-8)
            assert_allclose(actual.cov / np.outer(units, units), expected[1], atol=1e-8)
            assert len(indices) < rank or not actual.cov.any()
        assert howfar.hellinger(prior.observe(data), stepwise) < 1e-6


def test_adjust_combines_exact_and_uncertain_sources():
    uncertain = Belief(["z"], [2.5], [[0.4]])
    exact = PRIOR.adjust(Belief(["x"], [1.5], [[0]]), uncertain)
    nearly_exact = PRIOR.adjust(Belief(["x"], [1.5], [[1e-10]]), uncertain)
    assert exact.mean[0] == 1.5
    assert not exact.cov[0].any()
    assert_allclose(exact.mean, nearly_exact.mean, atol=1e-9)
    assert_allclose(exact.cov, nearly_exact.cov, atol=1e-9)


def test_adjust_combines_sources_on_singular_support():
    actual = SINGULAR.adjust(Belief(["x"], [2], [[0.5]]), Belief(["y"], [1], [[0.25]]))
    assert_allclose(actual.mean, [2, 1, 3, 0])
    assert_allclose(actual.cov.diagonal(), [0.5, 0.25, 0.75, 1])
    assert howfar.hellinger(SINGULAR, actual) < 1


def test_observe_turns_a_long_random_walk_into_a_bridge():
    steps = np.arange(1, 1001)
    walk = Belief([f"t{step}" for step in steps], np.zeros(1000), np.minimum.outer(steps, steps))
    bridge = walk.observe({"t1000": 10})
    assert_allclose(bridge.mean, steps / 100)
    assert_allclose(bridge.cov.diagonal(), steps * (1000 - steps) / 1000, rtol=1e-10, atol=0)
    assert len(repr(bridge).splitlines()) < 30


@pytest.mark.parametrize("batch_size", [1, 40])
def test_smooth_process_accepts_its_own_draw_and_rejects_a_step(batch_size):
    rng, times = np.random.default_rng(0), np.linspace(0, 1, 200)
    basis = np.exp(-(((times[:, None] - np.linspace(-1, 2, 300)) / 0.1) ** 2))
    belief, draw = Belief(range(200), np.zeros(200), basis @ basis.T), basis @ rng.normal(size=300)
    with pytest.raises(ValueError, match="outside the support"):
        belief.observe({i: float(i > 100) for i in range(0, 200, 2)})
    order = rng.permutation(200)[:80]
    for batch in order.reshape(-1, batch_size):
        belief = belief.observe({i: draw[i] for i in batch})
    assert_allclose(belief.mean[10:-10], draw[10:-10], atol=1e-3)
    assert (abs(belief.mean - draw) <= 6 * np.sqrt(belief.cov.diagonal())).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Belief(["a", "b"], [0, 0], [[1, 0.5], [0.4, 1]]), "not symmetric.*'a' with 'b'"),
        (
            lambda: Belief(list("abc"), [0] * 3, [[1, 0, 2], [0, 1, 0], [2, 0, 1]]),
            "semi-definite.* 'a' and 'c'",
        ),
        (lambda: Belief(list("abc"), [0] * 3, 1.9 * np.eye(3) - 0.9), "semi-definite.*'a', 'b' and 'c'"),
        (lambda: Belief(["a", "b"], [0, np.nan], np.eye(2)), "finite.*'b'"),
        (lambda: Belief(["a", "a"], [0, 0], np.eye(2)), "once.*'a'"),
        (lambda: Belief(["a", "b"], [0], np.eye(2)), "2 names"),
        (lambda: PRIOR.subset(["x", "x"]), "once.*'x'"),
        (lambda: PRIOR.observe({"X": 1}), "Unknown variable 'X'.*Did you mean 'x'"),
        (lambda: PRIOR.observe({"x": np.nan}), "'x' is nan"),
        (lambda: PRIOR.adjust(Belief(["w"], [0], [[1]])), "Unknown variable 'w'"),
        (lambda: PRIOR.observe({"x": 1}).observe({"x": 2}), "'x' are outside the support"),
        (lambda: PRIOR.observe({"x": 1}).adjust(Belief(["x"], [1], [[1]])), "'x' are outside the support"),
        (
            lambda: SINGULAR.observe({"x": 1, "y": 1, "z": 2.000001, "w": 0}),
            "'x', 'y' and 'z' are outside the support",
        ),
        (lambda: PRIOR.adjust(Belief(["x"], [0], [[0]]), Belief(["x"], [1], [[0]])), "'x' that contradict"),
        (lambda: PRIOR.adjust(Belief(["x"], [0], [[3]]), Belief(["x"], [1], [[3]])), "precision of 'x'"),
        (lambda: howfar.kl(PRIOR, SINGULAR), "only q has 'w'.*subset"),
        (lambda: howfar.wasserstein(PRIOR.subset("x"), PRIOR.subset("y")), "only p has 'x'.*subset"),
        (lambda: howfar.js(PRIOR, SINGULAR), "only q has 'w'.*subset"),
    ],
)
def test_error_names_the_variables(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_labeled_moments_are_read_by_label():
    mean = pd.Series({"z": 3, "x": 1, "y": 2})
    cov = pd.DataFrame(COV, index=list("xyz"), columns=list("xyz")).loc[list("yzx"), list("zxy")]
    assert howfar.kl(Belief(["x", "y", "z"], mean, cov), PRIOR) == 0
    assert PRIOR.observe(mean[:2]).mean.tolist() == [1, 2, 3]


def test_belief_is_immutable_and_picklable():
    with pytest.raises(ValueError, match="read-only"):
        PRIOR.cov[0, 0] = 2
    assert howfar.kl(pickle.loads(pickle.dumps(SINGULAR)), SINGULAR) == 0


def test_repr_is_a_table_with_escaped_control_characters():
    belief = Belief(["x", "\x1b[2J"], [1, 20], [[4, 0], [0, 1]], name="Prior\a")
    assert repr(belief).splitlines() == [
        r"Prior\x07",
        r"         mean  sd  cov x  cov \x1b[2J",
        r"x           1   2      4            0",
        r"\x1b[2J    20   1      0            1",
    ]


@pytest.mark.parametrize("kind", ["covariance", "correlation"])
def test_plot_draws_the_requested_matrix(kind):
    from matplotlib.figure import Figure

    belief = Belief(["$a", "b$_"], [0, 0], [[4, 1], [1, 1]])
    axes = belief.plot(kind, ax=Figure().subplots())
    assert_allclose(axes.images[0].get_array(), belief.cov if kind == "covariance" else [[1, 0.5], [0.5, 1]])
    assert [label.get_text() for label in axes.get_yticklabels()] == ["$a", "b$_"]
