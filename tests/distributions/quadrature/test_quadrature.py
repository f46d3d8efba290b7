"""Measures without a closed form, against mpmath, known values and the closed forms that do exist."""

import math

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import howfar
from howfar import Beta, Binomial, Categorical, Exponential, Gamma, Normal, Poisson, Samples, Uniform
from howfar.distributions.dispatch import dispatch_formula
from howfar.distributions.quadrature.clenshaw_curtis import QuadratureError
from howfar.distributions.quadrature.evaluation import evaluate_measure

LN2 = math.log(2)


def approx_quadrature(value):
    return pytest.approx(value, rel=1e-9, abs=1e-15)


def compute_js_term(p, q):
    return sum(x * mp.log(2 * x / (p + q)) for x in (p, q) if x) / 2


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (Normal(0, 1), Normal(1, 2)),
        (Normal(0, 1e-6), Normal(1e6, 1.1e-6)),
        (Normal(1e9, 1e-9), Normal(1e9, 2e-9)),
        (Normal(0, 1e-8), Normal(3, 1e8)),
        (Normal(0, 1), Normal(1e-4, 1)),
        (Gamma(1e-8, 3), Gamma(3e-8, 2)),
        (Gamma(1e12, 7.3), Gamma(1e12 + 1e6, 7.3)),
        (Beta(0.01, 0.02), Beta(0.03, 0.001)),
        (Beta(1e9, 1), Beta(1.5e9, 0.5)),
        (Beta(0.5, 0.5), Beta(1, 1)),
        (Uniform(0, 1), Uniform(0.5, 3)),
        (Poisson(3), Poisson(5)),
        (Poisson(0), Poisson(2)),
        (Poisson(5), Poisson(3000)),
        (Binomial(10, 0.3), Binomial(10, 1)),
    ],
    ids=repr,
)
def test_quadrature_matches_closed_forms(p, q):
    assert evaluate_measure("entropy", (p,), {}) == approx_quadrature(howfar.entropy(p))
    for pair in ((p, q), (q, p)):
        for name, options in [("kl", {})] + [
            ("log_affinity", {"alpha": a}) for a in (0.0, 0.2, 0.999999, 2.0)
        ]:
            assert evaluate_measure(name, pair, options) == approx_quadrature(
                dispatch_formula(name, *pair, **options)
            )


@pytest.mark.parametrize(
    ("p", "q", "p_density", "q_density", "breakpoints"),
    [
        (
            Normal(2, 1),
            Gamma(3, 1),
            lambda x: mp.npdf(x, 2),
            lambda x: x * x * mp.exp(-x) / 2 * (x > 0),
            [0, 2, 9],
        ),
        (
            stats.cauchy(),
            stats.laplace(1),
            lambda x: 1 / (mp.pi * (1 + x * x)),
            lambda x: mp.exp(-abs(x - 1)) / 2,
            [-9, 0, 1, 9],
        ),
    ],
)
def test_mixed_pairs_match_mpmath(p, q, p_density, q_density, breakpoints):
    def integrate_term(term):
        return float(mp.quad(lambda x: term(p_density(x), q_density(x)), [-mp.inf, *breakpoints, mp.inf]))

    assert howfar.js(p, q) == approx_quadrature(integrate_term(compute_js_term))
    assert howfar.bhattacharyya(p, q) == approx_quadrature(
        -math.log(integrate_term(lambda a, b: mp.sqrt(a * b)))
    )
    assert howfar.kl(q, p) == approx_quadrature(integrate_term(lambda a, b: b * mp.log(b / a) if b else 0))


def test_shifted_normals_match_known_distances():
    p, q, overlap = Normal(5, 2), Normal(6, 2), math.erf(0.25 / math.sqrt(2))
    assert howfar.total_variation(p, q) == approx_quadrature(overlap)
    assert howfar.ks(p, q) == approx_quadrature(overlap)
    assert howfar.wasserstein(p, q, 3.5) == approx_quadrature(1)
    between, within = (stats.foldnorm(shift / math.sqrt(8), scale=math.sqrt(8)).mean() for shift in (1, 0))
    assert howfar.energy(p, q) == approx_quadrature(math.sqrt(2 * between - 2 * within))


def test_distant_narrow_peaks_are_disjoint():
    p, q = stats.logistic(0, 1e-7), stats.gumbel_r(1e7, 1e-7)
    assert (howfar.js(p, q), howfar.total_variation(p, q), howfar.hellinger(p, q)) == (LN2, 1, 1)
    assert howfar.ks(p, q) == approx_quadrature(1)
    assert howfar.wasserstein(p, q) == approx_quadrature(1e7)


def test_narrow_mixture_component_is_found():
    mixture = stats.Mixture([stats.Normal(), stats.Normal(mu=1e4, sigma=1e-4)], weights=[0.999, 0.001])
    assert howfar.total_variation(mixture, Normal(0, 1)) == approx_quadrature(0.001)


def test_heavy_tails_match_known_values():
    assert howfar.kl(stats.cauchy(0, 1), stats.cauchy(3, 2)) == approx_quadrature(math.log(18 / 8))
    assert howfar.ks(stats.cauchy(0), stats.cauchy(2)) == approx_quadrature(0.5)
    assert howfar.entropy(stats.pareto(0.3)) == approx_quadrature(math.log(1 / 0.3) + 1 + 1 / 0.3)
    assert howfar.wasserstein(stats.pareto(1.05), stats.pareto(2)) == approx_quadrature(21 - 2)
    assert howfar.wasserstein(stats.t(2.5), [0], 2) == approx_quadrature(math.sqrt(5))
    assert howfar.wasserstein(stats.cauchy(), stats.t(1, 3), 2) == approx_quadrature(3)
    assert howfar.wasserstein(stats.levy(), stats.levy(0.25), 2) == 0.25
    assert howfar.energy(stats.cauchy(), [0]) == approx_quadrature(math.sqrt(4 * LN2 / math.pi))


def test_divergent_integrals_are_infinite():
    assert howfar.kl(stats.cauchy(), Normal(0, 1)) == math.inf
    assert howfar.kl(Normal(0, 1), Gamma(2, 1)) == math.inf
    assert howfar.renyi(stats.laplace(), Normal(0, 5), 1.01) == math.inf
    assert howfar.renyi(Beta(0.5, 0.5), Uniform(0, 1), 2) == math.inf
    assert howfar.wasserstein(stats.cauchy(), Normal(0, 1)) == math.inf
    assert howfar.wasserstein(stats.t(3), Normal(0, 1), 3) == math.inf
    assert howfar.wasserstein(Uniform(0, 1), Normal(0, 1), math.inf) == math.inf
    assert howfar.energy(stats.pareto(0.4), Normal(0, 1)) == math.inf


def test_poles_away_from_zero_are_integrated():
    near, far = (stats.beta(0.05, 0.1, loc, 3) for loc in (0, 1000.1))
    assert howfar.kl(far, stats.uniform(999, 6)) == approx_quadrature(math.log(6) - howfar.entropy(near))
    assert howfar.entropy(near) == approx_quadrature(howfar.entropy(Beta(0.05, 0.1)) + math.log(3))
    assert howfar.entropy(stats.rdist(0.2)) == approx_quadrature(howfar.entropy(Beta(0.1, 0.1)) + LN2)
    assert howfar.entropy(stats.dgamma(0.2, 7)) == approx_quadrature(howfar.entropy(Gamma(0.2, 1)) + LN2)
    assert howfar.entropy(stats.powerlaw(0.005)) == approx_quadrature(howfar.entropy(Beta(0.005, 1)))


def test_max_log_ratio_matches_known_values():
    assert howfar.renyi(stats.laplace(1), stats.laplace(), math.inf) == approx_quadrature(1)
    assert howfar.renyi(Normal(0, 1), stats.cauchy(), math.inf) == approx_quadrature(
        math.log(2 * math.pi) / 2 - 0.5
    )
    assert howfar.renyi(stats.cauchy(), Normal(0, 1), math.inf) == math.inf
    assert howfar.renyi(stats.gamma(3, 5), stats.gamma(2, 5), math.inf) == math.inf
    assert howfar.renyi(Binomial(1, 0.5), Poisson(1), math.inf) == approx_quadrature(1 - LN2)


def test_histogram_with_empty_bin_has_exact_zero_density():
    histogram = stats.rv_histogram(([1, 0, 3], [0, 1, 2, 3]))
    assert howfar.kl(Uniform(0, 3), histogram) == math.inf
    assert howfar.total_variation(histogram, Uniform(0, 3)) == approx_quadrature(0.75 - 1 / 3)
    assert howfar.wasserstein(histogram, Uniform(0, 3)) == approx_quadrature(0.5)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (stats.binom(30, 0.2), stats.poisson(6)),
        (stats.binom(10, 0.5), stats.binom(20, 0.25)),
        (stats.geom(0.1), stats.nbinom(3, 0.2)),
        (stats.poisson(4, loc=-2), stats.dlaplace(0.4)),
    ],
)
def test_counts_match_probability_vectors(p, q):
    k = np.arange(-120, 600)
    vectors = [Categorical(each.pmf(k), support=k) for each in (p, q)]
    for measure in (howfar.kl, howfar.js, howfar.hellinger, howfar.total_variation):
        assert measure(p, q) == approx_quadrature(measure(*vectors))
        assert measure(vectors[0], q) == approx_quadrature(measure(*vectors))
    cdf_differences = p.cdf(k) - q.cdf(k)
    for first in (p, vectors[0]):
        assert howfar.ks(first, q) == approx_quadrature(abs(cdf_differences).max())
        assert howfar.wasserstein(first, q) == approx_quadrature(abs(cdf_differences).sum())
        assert howfar.energy(first, q) == approx_quadrature(math.sqrt(2 * (cdf_differences**2).sum()))


def test_heavy_tailed_counts_match_zeta_function():
    a, b = 1.5, 2.0
    assert howfar.kl(stats.zipf(a), stats.zipf(b)) == approx_quadrature(
        float(mp.log(mp.zeta(b) / mp.zeta(a)) - (b - a) * mp.zeta(a, derivative=1) / mp.zeta(a))
    )
    assert howfar.wasserstein(stats.zipf(2.5), [1]) == approx_quadrature(
        float(mp.zeta(1.5) / mp.zeta(2.5) - 1)
    )


def test_discrete_and_continuous_distributions_are_disjoint():
    for p, q in [
        (Poisson([1, 2]), Normal(1, 1)),
        (Beta(1, 1), Categorical([[1, 1]] * 2)),
        (stats.poisson([1, 2], 0.5), Poisson(1)),
    ]:
        assert howfar.kl(p, q).tolist() == howfar.renyi(q, p, 0.3).tolist() == [math.inf] * 2
        assert howfar.js(p, q).tolist() == [LN2] * 2
        assert howfar.hellinger(p, q).tolist() == howfar.total_variation(q, p).tolist() == [1, 1]


def test_geometric_measures_compare_discrete_with_continuous():
    assert howfar.ks(Binomial(1, 0.5), Uniform(0, 1)) == approx_quadrature(0.5)
    assert howfar.wasserstein(Binomial(1, 0.5), Uniform(0, 1), 2) == approx_quadrature(math.sqrt(1 / 12))
    # Rounding an exponential up gives a geometric count.
    assert howfar.wasserstein(stats.geom(-math.expm1(-1)), Exponential(1)) == approx_quadrature(
        1 / math.expm1(1)
    )


@pytest.mark.parametrize("size", [1, 40, 25_000])
def test_sample_against_distribution_matches_closed_forms(size):
    x = np.sort(np.random.default_rng(size).normal(0.1, 1.1, size))
    z = stats.norm.ppf(np.arange(size + 1) / size)
    assert howfar.wasserstein(x, Normal(0, 1), 2) == approx_quadrature(
        math.sqrt(np.mean(x**2) + 1 + 2 * x @ np.diff(stats.norm.pdf(z)))
    )
    crossing = np.clip(x, z[:-1], z[1:])
    areas = x * (2 * stats.norm.cdf(crossing) - (2 * np.arange(size) + 1) / size)
    areas += 2 * stats.norm.pdf(crossing) - stats.norm.pdf(z[:-1]) - stats.norm.pdf(z[1:])
    assert howfar.wasserstein(Normal(0, 1), x) == approx_quadrature(areas.sum())
    between = np.mean(x * (2 * stats.norm.cdf(x) - 1) + 2 * stats.norm.pdf(x))
    within = 2 * x @ (2 * np.arange(size) + 1 - size) / size**2
    assert howfar.energy(x, Normal(0, 1)) == approx_quadrature(
        math.sqrt(2 * between - within - 2 / math.sqrt(math.pi))
    )
    for q in (stats.norm(), stats.gamma(0.3), stats.t(3), stats.beta(1e5, 1e5), stats.uniform(-1, 3)):
        assert howfar.ks(x, q) == approx_quadrature(stats.kstest(x, q.cdf).statistic)


def test_sample_weights_equal_repeated_values():
    weighted, repeated = Samples([0, 3, 9, 1], [2, 1, 0, 3]), [0, 0, 3, 1, 1, 1]
    for measure in (howfar.ks, howfar.wasserstein, howfar.energy):
        for q in (Gamma(2, 1), Poisson(2)):
            assert measure(weighted, q) == approx_quadrature(measure(repeated, q))


def test_batch_matches_individual_members():
    actual = howfar.js(Normal([[0], [1]], 1), stats.t([3, 4, 5]))
    assert actual.tolist() == [
        [howfar.js(Normal(mean, 1), stats.t(df)) for df in (3, 4, 5)] for mean in (0, 1)
    ]
    assert howfar.kl(Binomial([5, 6], 0.5), Binomial(5, 0.25)).tolist() == [
        approx_quadrature(2.5 * math.log(4 / 3)),
        math.inf,
    ]
    assert howfar.ks([[0, 1], [2, 3]], Uniform(0, 4), axis=1).tolist() == [0.75, 0.5]


def test_narrow_scipy_peaks_far_from_zero_are_resolved():
    peaks = [stats.Normal(mu=0, sigma=1e-4), stats.Normal(mu=1e4, sigma=1e-4)]
    blocks = [stats.Uniform(a=0, b=1e-4), stats.Uniform(a=1e4, b=1e4 + 1e-4)]
    for parts in (peaks, blocks):
        assert howfar.js(stats.Mixture(parts), parts[0]) == approx_quadrature(0.75 * math.log(4 / 3))
    assert howfar.js(stats.lognorm(1e-8), Normal(1, 2e-8)) == approx_quadrature(
        howfar.js(Normal(0, 1), Normal(0, 2))
    )


@pytest.mark.parametrize(
    ("p", "q", "expected"),
    [
        (Normal(0, 1), stats.moyal(), math.expm1(0.5) / 2),
        (Exponential(100), stats.rice(0), 9999 - 2 * math.log(100) + np.euler_gamma),
        (Exponential(100), stats.foldnorm(0), 9999 - math.log(100) + math.log(math.pi / 2) / 2),
        (stats.geom(1), stats.randint(1, 3), LN2),
        (Poisson(1), stats.nbinom(3, 1), math.inf),
        (stats.pearson3(2), stats.expon(-1), 0),
        (Normal(0, 1), stats.pearson3(-2), math.inf),
        (stats.genextreme(2), stats.weibull_max(0.5, 0.5, 0.5), 0),
        (stats.hypergeom(10**9, 10**8, 1), Binomial(1, 0.1), 0),
    ],
)
def test_kl_corrects_scipy_underflow_and_support(p, q, expected):
    assert howfar.kl(p, q) == approx_quadrature(expected)


def test_large_negative_binomial_approaches_normal():
    limit = howfar.js(Normal(0, math.sqrt(2)), Normal(0, 1))
    assert howfar.js(stats.nbinom(1e6, 0.5), Poisson(1e6)) == pytest.approx(limit, rel=1e-5, abs=0)


def test_early_underflow_is_not_reported_as_divergence():
    class EarlyUnderflow(stats.rv_continuous):
        def _pdf(self, x):
            return stats.moyal.pdf(x)

    assert howfar.kl(Normal(0, 1), EarlyUnderflow()) == approx_quadrature(
        howfar.kl(Normal(0, 1), stats.moyal())
    )
    with pytest.raises(QuadratureError, match="underflows"):
        howfar.kl(Normal(0, 5), EarlyUnderflow())


def test_custom_class_may_omit_support_bounds():
    class Triangular(stats.rv_continuous):
        def _pdf(self, x):
            return np.maximum(1 - abs(x), 0)

    assert howfar.kl(Triangular()(loc=1), Uniform(0, 2)) == approx_quadrature(LN2 - 0.5)
    assert howfar.renyi(Triangular(), Uniform(-1, 1), math.inf) == approx_quadrature(LN2)
    assert howfar.kl(Triangular(), Uniform(-1, 0.99)) == math.inf


def test_peaks_of_density_only_class_are_found():
    class TwoPeaks(stats.rv_continuous):
        def _pdf(self, x):
            return (stats.norm.pdf(x, -5, 0.1) + stats.norm.pdf(x, 3000, 0.2)) / 2

    assert howfar.js(TwoPeaks(), Normal(3000, 0.2)) == approx_quadrature(0.75 * math.log(4 / 3))


def test_unreachable_accuracy_raises_quadrature_error():
    class Unnormalized(stats.rv_continuous):
        def _pdf(self, x):
            return 1.000001 + 0 * x

    class Underflowing(stats.rv_continuous):
        def _pdf(self, x):
            return stats.norm.pdf(x)

        def _ppf(self, q):
            return stats.norm.ppf(q)

    with pytest.raises(QuadratureError, match="does not integrate to 1"):
        howfar.js(Unnormalized(a=0, b=1), Uniform(0, 1))
    for measure in (howfar.kl, howfar.bhattacharyya):
        with pytest.raises(QuadratureError, match="underflow"):
            measure(Normal(500, 1), Underflowing())
    assert howfar.hellinger(Normal(500, 1), Underflowing()) == 1


def test_unsupported_pairs_raise_type_error():
    with pytest.raises(TypeError, match="estimate"):
        howfar.kl(Samples([1, 2]), Normal(0, 1))
    with pytest.raises(TypeError, match="no exact"):
        howfar.js(howfar.Dirichlet([1, 2, 3]), howfar.Dirichlet([2, 2, 2]))
    with pytest.raises(TypeError, match="no exact"):
        howfar.ks(np.eye(3), Normal(0, 1))
    with pytest.raises(TypeError, match="must be numbers"):
        howfar.js({"cat": 1}, Poisson(1))


def test_tail_is_integrated_past_distant_maximum():
    # Against Gumbel's density, KL is E[e^(−x)] and some terms of ordinary size.
    assert howfar.kl(stats.skewnorm(0, 0, 20), stats.gumbel_r()) == pytest.approx(
        math.exp(200), rel=1e-9, abs=0
    )
    assert howfar.kl(stats.laplace(), stats.gumbel_r()) == math.inf
    with pytest.raises(ArithmeticError, match="range of a float"):
        howfar.kl(stats.skewnorm(0, 0, 30), stats.gumbel_r())
