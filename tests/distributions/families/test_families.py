"""The closed forms against mpmath, and the properties that every family has."""

import itertools
import json
import math
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest

import howfar
from howfar.distributions.dispatch import dispatch_formula
from howfar.distributions.quadrature import pointwise
from howfar.distributions.quadrature.evaluation import evaluate_measure
from tests.distributions.families import reference
from tests.distributions.families.cases import FAMILIES, draw_parameters, has_closed_form

CASES = [
    case
    for case in json.loads((Path(__file__).parents[2] / "data/hard_cases.json").read_text())
    if case["kind"] in ("dirichlet", "beta", "gamma", "normal")
]
MEASURES = [(name, None) for name in ("entropy", "cross_entropy", "kl", "hellinger", "bhattacharyya")]
MEASURES += [("renyi", alpha) for alpha in (0, 1e-9, 0.3, 1 - 1e-9, 1 + 1e-9, 2, 50, math.inf)]


def approx_exact(value, min_scale=0.0):
    return pytest.approx(value, rel=1e-12, abs=1e-12 * min_scale)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_closed_forms_match_hard_cases(case):
    family_type, measure = getattr(howfar, case["kind"].title()), case["measure"]
    distributions = [family_type(**parameters) for parameters in (case["p"], case["q"]) if parameters]
    actual = (
        howfar.wasserstein(*distributions, 2)
        if measure == "wasserstein2"
        else getattr(howfar, measure)(*distributions)
    )
    assert actual == approx_exact(float(case["expected"]), "entropy" in measure)


@pytest.mark.parametrize("family", reference.FORMULAS)
def test_closed_forms_match_mpmath_on_random_parameters(family):
    rng = np.random.default_rng(0)
    pairs = np.array(
        [reference.draw_pair(family, rng) for _ in range(6 if family in ("Wishart", "Binomial") else 12)]
    )
    for measure, alpha in MEASURES:
        if not reference.has_closed_form(family, measure, alpha):
            continue
        p, q = pairs[:, 0], pairs[:, 1]
        counts = family in ("Poisson", "Binomial", "Bernoulli")
        if counts and "entropy" in measure:
            p, q = p[p[:, 0] < 500], q[p[:, 0] < 500]
        arguments = [
            reference.create_distribution(family, p),
            reference.create_distribution(family, q),
            alpha,
        ]
        actual = getattr(howfar, measure)(
            *arguments[: 1 if measure == "entropy" else 2 + (alpha is not None)]
        )
        expected = [
            reference.compute_expected(family, measure, *pair, alpha) for pair in zip(p, q, strict=True)
        ]
        assert actual == approx_exact(np.array(expected), "entropy" in measure and not counts), (
            measure,
            alpha,
        )


@pytest.mark.parametrize(
    ("family", "measure", "p", "q", "alpha"),
    [
        ("Normal", "renyi", [0, math.sqrt(2) * (1 - 1e-12)], [1, 1], 2),
        ("Normal", "kl", [0, 1e-300], [0, 1.00000001e-300], None),
        ("Normal", "renyi", [1, 1e300], [0, 1e-300], 0.7),
        ("Gamma", "kl", [2, 1e-300], [3, 1e300], None),
        ("Gamma", "kl", [1e-200, 1e200], [1, 1e-200], None),
        ("Gamma", "cross_entropy", [5e-101, 2e200], [0.8, 5e-201], None),
        ("Gamma", "bhattacharyya", [4e-300, 3e200], [2e200, 2e-200], None),
        ("Gamma", "renyi", [2e200, 7e199], [2.3e200, 1], 0.3),
        ("Exponential", "renyi", [1e299], [1e-300], 0.3),
        ("Beta", "bhattacharyya", [4e-300, 3e-300], [2e200, 3e200], None),
        ("Beta", "renyi", [2e-200, 2e200], [1e-200, 7e-201], math.inf),
        ("Beta", "renyi", [3e299, 2e-200], [0.7, 2e-200], math.inf),
        ("Beta", "kl", [1e-100, 1e-200], [1e250, 1e-200], None),
        ("Dirichlet", "kl", [1e-20, 1e-60, 1e-70], [1e290, 1e3, 1e-5], None),
        ("Gamma", "cross_entropy", [1e-9, 1], [1, 1], None),
        ("Gamma", "renyi", [1, 1], [2 - 1e-12, 1], 2),
        ("Beta", "renyi", [8e24, 6e-6], [8e24, 5e-6], math.inf),
        ("Beta", "bhattacharyya", [1e-300, 1e-300], [1, 1e-200], None),
        ("Dirichlet", "kl", [1e9, 1e-8, 1e-9], [1e8, 1e-8, 1e-9], None),
        ("Dirichlet", "cross_entropy", [1e-9, 1e-9, 1], [1, 1, 1], None),
        ("Bernoulli", "hellinger", [1e-20], [2e-20], None),
        ("Bernoulli", "renyi", [0], [0.25], 0),
        ("Binomial", "kl", [3, 0.5], [3, 1], None),
        ("Binomial", "entropy", [1e15, 1e-13], [1, 1], None),
        ("Poisson", "renyi", [0], [2], 0),
        ("Poisson", "renyi", [0], [2], 3),
        ("Poisson", "entropy", [1e-200], [1], None),
        ("Poisson", "entropy", [36.5], [1], None),
        ("Cauchy", "kl", [1e300, 1e-300], [-1e300, 1e-300], None),
        ("Cauchy", "renyi", [0, 1e300], [1e285, 1e300], math.inf),
        ("ContinuousBernoulli", "kl", [0.5], [0.5 + 1e-15], None),
        ("ContinuousBernoulli", "kl", [0.4985], [0.5011], None),
        ("ContinuousBernoulli", "kl", [1e-300], [1.000001e-300], None),
        ("ContinuousBernoulli", "bhattacharyya", [1e-300], [1 - 1e-16], None),
        ("Geometric", "kl", [1e-300], [1.00000001e-300], None),
        ("Geometric", "kl", [0.5], [1], None),
        ("Geometric", "renyi", [1], [0.25], 0),
        ("Geometric", "entropy", [1 - 1e-16], [1], None),
        ("Gumbel", "kl", [0, 1e-300], [0, 1e300], None),
        ("Gumbel", "kl", [1e300, 1e200], [0, 1], None),
        ("HalfNormal", "hellinger", [1e300], [0.99999999e300], None),
        ("InverseGamma", "kl", [1e12, 1], [1e12 + 1, 1], None),
        ("Laplace", "kl", [1e-9, 1], [0, 1], None),
        ("Laplace", "renyi", [1e300, 1e-300], [0, 1e300], 0.3),
        ("Laplace", "bhattacharyya", [1e-9, 1], [0, 1], None),
        ("LogNormal", "kl", [1e300, 1e300], [0, 1e300], None),
        ("NegativeBinomial", "hellinger", [1e-9, 1e-200], [1e-9, 1.0000001e-200], None),
        ("Pareto", "kl", [1e300, 1 + 1e-15], [1e300, 1], None),
        ("StudentT", "entropy", [1e300, 0, 1], [1, 0, 1], None),
        ("StudentT", "entropy", [1e-300, 0, 1], [1, 0, 1], None),
        ("VonMises", "kl", [0, 0], [1, 1e-100], None),
        ("VonMises", "kl", [1e-20, 1e300], [2 * math.pi, 1e300], None),
        ("VonMises", "bhattacharyya", [0, 1e6], [math.pi, 1e6], None),
        ("VonMisesFisher", "kl", [*[1] * 300, 400], [*[1] * 300, 430], None),
        ("VonMisesFisher", "hellinger", [1, 2, 3, 5], [0.1, 0.2, 0.3 + 1e-13, 5], None),
        ("Weibull", "kl", [1e200, 1], [1.0000001e200, 1], None),
        ("Wishart", "kl", [1e12, 3, 1, 1, 3], [2e12, 1.5, 0.5, 0.5, 1.5], None),
        ("Wishart", "renyi", [5, 1, 0, 0, 1], [3, 3, 1, 1, 3], math.inf),
    ],
)
def test_closed_forms_match_mpmath_on_edge_cases(family, measure, p, q, alpha):
    arguments = [reference.create_distribution(family, np.array(each, float)) for each in (p, q)][
        : 1 + (measure != "entropy")
    ]
    actual = getattr(howfar, measure)(*arguments, *[alpha] * (alpha is not None))
    assert actual == approx_exact(
        reference.compute_expected(family, measure, p, q, alpha), measure == "cross_entropy"
    )


def test_closed_forms_match_published_values():
    flat, peaked = howfar.Dirichlet(np.ones(5)), howfar.Dirichlet([91, 1, 1, 1, 1])
    assert howfar.bhattacharyya(flat, peaked) == approx_exact(4.7985122125491232)
    assert howfar.kl(peaked, flat) == approx_exact(11.038027926070489)
    wider = howfar.Normal(1.5, math.sqrt(1.2))
    assert howfar.hellinger(howfar.Normal(1, 1), wider, squared=True) == approx_exact(0.030023846311092869)


@pytest.mark.parametrize("rate", [1e9, 1e17, 1e300])
def test_poisson_entropy_approaches_normal_entropy(rate):
    expected = 0.5 * math.log(2 * math.pi * math.e * rate) - 1 / (12 * rate)
    assert howfar.entropy(howfar.Poisson(rate)) == approx_exact(expected)


@pytest.mark.parametrize("weights", [[1, 2, 3], [1, 1e-12, 3e-12], [0, 1, 1], [0, 5, 0]])
def test_multinomial_entropy_matches_enumeration(weights, n=7):
    with mp.workdps(50):
        probabilities = [mp.mpf(weight) / mp.fsum(weights) for weight in weights]
        masses = [
            mp.factorial(n)
            * mp.fprod(p**k / mp.factorial(k) for p, k in zip(probabilities, counts, strict=True))
            for counts in itertools.product(range(n + 1), repeat=3)
            if sum(counts) == n
        ]
        expected = float(-mp.fsum(mass * mp.log(mass) for mass in masses if mass))
    assert howfar.entropy(howfar.Multinomial(n, weights)) == approx_exact(expected)


def test_multinomial_divergence_is_n_times_categorical():
    p, q = [1, 2, 3], [[3, 2, 2], [1, 1, 0]]
    for measure in (howfar.kl, howfar.bhattacharyya):
        one = measure(howfar.Categorical(p), howfar.Categorical(q))
        counts = howfar.Multinomial([[0], [9]], p), howfar.Multinomial([[0], [9]], q)
        assert measure(*counts).tolist() == [[0, 0], (9 * one).tolist()]
        assert measure(counts[0].select((1, 0)), counts[1].select((1, 1))) == 9 * one[1]
    three, four = howfar.Multinomial(3, p), howfar.Multinomial(4, q)
    assert howfar.hellinger(three, four).tolist() == [1, 1]
    assert howfar.kl(three, howfar.Dirichlet(p)) == math.inf


@pytest.mark.parametrize("order", [1, 2, 3.5])
@pytest.mark.parametrize("ends", [(3, 4), (0, 2), (-1, 3), (1, 2 + 1e-9), (0.5, 0.6)])
def test_uniform_wasserstein_matches_quantile_integral(ends, order):
    low_shift, high_shift = mp.mpf(ends[0]), mp.mpf(ends[1]) - 1
    breakpoints = [0, low_shift / (low_shift - high_shift), 1] if low_shift * high_shift < 0 else [0, 1]
    power = mp.quad(lambda u: abs(low_shift + u * (high_shift - low_shift)) ** order, breakpoints)
    actual = howfar.wasserstein(howfar.Uniform(0, 1), howfar.Uniform(*ends), order)
    assert actual == approx_exact(float(power ** (1 / order)))


def test_closed_form_distances_match_quadrature():
    for p, q, equivalent_of_p in [
        (howfar.Uniform(0, 1), howfar.Uniform(-0.5, 0.75), howfar.Beta(1, 1)),
        (howfar.Uniform(0, 1), howfar.Uniform(0.1, 5), howfar.Beta(1, 1)),
        (howfar.Exponential(2), howfar.Exponential(3), howfar.Gamma(1, 2)),
        (howfar.Bernoulli(0.2), howfar.Bernoulli(0.7), howfar.Binomial(1, 0.2)),
        (howfar.Normal(0, 2), howfar.Normal(1, 3), howfar.Normal(0, 2)),
        (howfar.Cauchy(0, 2), howfar.Cauchy(1, 3), howfar.StudentT(1, 0, 2)),
    ]:
        for measure in (howfar.js, howfar.total_variation, howfar.ks, howfar.energy, howfar.wasserstein):
            assert measure(p, q) == pytest.approx(measure(equivalent_of_p, q), rel=1e-9, abs=0)


def test_two_outcomes_dispatch_as_univariate():
    assert howfar.kl(howfar.Dirichlet([2, 3]), howfar.Beta(1, 4)) == howfar.kl(
        howfar.Beta(2, 3), howfar.Beta(1, 4)
    )
    assert howfar.ks(howfar.Dirichlet([2, 1]), howfar.Uniform(0, 1)) == pytest.approx(0.25)
    assert howfar.js(howfar.Bernoulli(0.25), [0.75, 0.25]) == 0


@pytest.mark.parametrize("family_type", FAMILIES)
def test_batches_broadcast(family_type):
    rng = np.random.default_rng(1)
    p, q = (
        family_type(*draw_parameters(family_type, rng, (3, 1))),
        family_type(*draw_parameters(family_type, rng, (2,))),
    )
    for measure in (howfar.kl, howfar.hellinger, howfar.cross_entropy, howfar.psi):
        singles = [[measure(p.select((i, 0)), q.select((j,))) for j in range(2)] for i in range(3)]
        assert {type(value) for row in singles for value in row} == {float}
        assert measure(p, q) == approx_exact(np.array(singles))
    assert howfar.entropy(p).shape == (3, 1)
    empty = family_type(*draw_parameters(family_type, rng, (0,)))
    assert howfar.hellinger(empty, empty).shape == howfar.entropy(empty).shape == (0,)


@pytest.mark.parametrize("family_type", FAMILIES)
def test_divergences_are_non_negative_monotone_and_skew_symmetric(family_type):
    rng = np.random.default_rng(2)
    size, tolerance = (50, 1e-12) if has_closed_form(family_type, "hellinger") else (2, 1e-9)
    p, q = (
        family_type(*draw_parameters(family_type, rng, (size,))),
        family_type(*draw_parameters(family_type, rng, (size,))),
    )
    orders = [0, 0.1, 0.5, 0.9, 1, 1.5, 4, math.inf]
    assert not any(howfar.renyi(p, p, alpha).any() for alpha in orders)
    assert not np.signbit(howfar.kl(p, p)).any()
    renyi = np.array([howfar.renyi(p, q, alpha) for alpha in orders])
    assert (renyi >= 0).all()
    assert (renyi[1:] >= renyi[:-1] * (1 - tolerance)).all()
    assert howfar.hellinger(p, q) == pytest.approx(howfar.hellinger(q, p), rel=tolerance, abs=0)
    assert howfar.renyi(q, p, 0.1) == pytest.approx(renyi[3] / 9, rel=tolerance, abs=0)


@pytest.mark.parametrize("family_type", FAMILIES)
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_invalid_parameter_error_names_index(family_type, bad):
    for index, name in enumerate(family_type.domains):
        parameters = draw_parameters(family_type, np.random.default_rng(3), (2,))
        parameters[index][1] = bad
        with pytest.raises(ValueError, match=rf"{name}\[1.* is {bad}, but"):
            family_type(*parameters)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: howfar.Normal(0, 0), "sd is 0.0"),
        (lambda: howfar.Uniform([0, 2], 1), r"high\[1\] is 1.0, but it must be above low"),
        (lambda: howfar.Binomial(2.5, 0.5), "an integer"),
        (lambda: howfar.Bernoulli(1.5), "probability"),
        (lambda: howfar.Gamma([1, 2], [1, 2, 3]), "do not broadcast"),
        (lambda: howfar.Dirichlet(2), "two outcomes"),
        (lambda: howfar.ContinuousBernoulli(1), "other than 0 and 1"),
        (lambda: howfar.Geometric(0), "positive probability"),
        (lambda: howfar.VonMisesFisher([0, 0], 1), "norm of direction is 0"),
        (lambda: howfar.VonMisesFisher(1, 1), "direction must have at least two"),
        (lambda: howfar.Wishart(1, np.eye(2)), "df is 1.0, but it must be above 1"),
        (lambda: howfar.Wishart(3, np.ones((2, 2))), "scale must be positive definite"),
        (lambda: howfar.Wishart(3, [[1, 2], [2, 1]]), "scale is not positive"),
        (lambda: howfar.kl(howfar.Dirichlet([1, 1]), howfar.Dirichlet([1, 1, 1])), "same number"),
    ],
)
def test_invalid_arguments_raise_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_batch_results_do_not_depend_on_block_boundaries():
    rng = np.random.default_rng(4)
    a, b = rng.uniform(0.5, 9, (2, 2, 150_000))
    for family_type in (howfar.Gamma, howfar.Beta):
        full_result = howfar.kl(family_type(a[0], a[1, ::-1]), family_type(b[0], 2))
        assert (
            full_result[::1001]
            == howfar.kl(family_type(a[0, ::1001], a[1, ::-1001]), family_type(b[0, ::1001], 2))
        ).all()


@pytest.mark.parametrize("measure", ["bhattacharyya", "hellinger"])
def test_pairwise_dirichlet_matches_broadcast_measure(measure):
    rng = np.random.default_rng(5)
    alpha = 10 ** rng.uniform(-3, 3, (30, 4)) * 10.0 ** rng.integers(-3, 6, (30, 1))
    near = alpha * (1 + 10 ** rng.uniform(-6, 0, (30, 1)) * rng.random((30, 4)))
    expected = getattr(howfar, measure)(howfar.Dirichlet(alpha[:, None]), howfar.Dirichlet(near))
    actual = howfar.pairwise(howfar.Dirichlet(alpha), howfar.Dirichlet(near), measure)
    assert actual == pytest.approx(expected, rel=1e-10, abs=0)


@pytest.mark.parametrize("family_type", [each for each in FAMILIES if hasattr(each, "specify_density")])
def test_closed_forms_match_integral_of_density(family_type):
    rng = np.random.default_rng(6)
    p, q = (family_type(*draw_parameters(family_type, rng, ())) for _ in range(2))
    for name, operands, options in [
        ("entropy", (p,), {}),
        ("kl", (p, q), {}),
        ("log_affinity", (p, q), {"alpha": 0.3}),
    ]:
        expected = evaluate_measure(name, operands, options)
        assert dispatch_formula(name, *operands, **options) == pytest.approx(expected, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("measure", ["kl", "cross_entropy", "bhattacharyya"])
def test_gamma_matches_mpmath_when_scale_ratio_is_out_of_range(measure):
    rng = np.random.default_rng(7)
    for _ in range(4):
        p, q = 10 ** rng.uniform([[-300, 160], [-100, -200]], [[-150, 200], [0, -160]])
        for pair in ((p, q), (q, p)):
            actual = getattr(howfar, measure)(*(howfar.Gamma(*each) for each in pair))
            assert actual == approx_exact(reference.compute_expected("Gamma", measure, *pair))


@pytest.mark.parametrize("name", ["Laplace", "Logistic", "Gumbel", "HalfNormal", "LogNormal"])
@pytest.mark.parametrize("order", [1, 2])
def test_closed_form_wasserstein_matches_quadrature(name, order):
    family_type, rng = getattr(howfar, name), np.random.default_rng(8)
    p, q = (family_type(*draw_parameters(family_type, rng, ())) for _ in range(2))
    expected = evaluate_measure("wasserstein", (p, q), {"order": order})
    assert howfar.wasserstein(p, q, order) == pytest.approx(expected, rel=1e-9, abs=0)


def test_wasserstein_of_shifted_heavy_tails_is_the_shift():
    assert howfar.wasserstein(howfar.Cauchy([0, 1], 2), howfar.Cauchy(3, 2), 3).tolist() == [3, 2]
    assert howfar.wasserstein(howfar.StudentT([1, 0.5]), howfar.StudentT([1, 0.5], 3)).tolist() == [3, 3]


@pytest.mark.parametrize("family_type", [each for each in FAMILIES if hasattr(each, "specify_density")])
def test_declared_cdf_inverts_quantiles_of_density(family_type):
    density = family_type(*draw_parameters(family_type, np.random.default_rng(9), ())).specify_density()
    levels = np.array([1e-3, 0.3, 0.5, 0.999])
    quantiles = pointwise.compute_quantiles(density, levels)
    if density.discrete:
        upper = pointwise.evaluate_cdf(density, quantiles)
        lower = upper - np.exp(pointwise.evaluate_log_density(density, quantiles))
        assert ((lower < levels) & (levels <= upper)).all()
    else:
        assert pointwise.evaluate_cdf(density, quantiles) == pytest.approx(levels, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([1, 2, 3], [3, 0.5, 2]),
        ([1, 2, 3], [1 + 1e-7, 2, 3]),
        ([1e-30, 1e-9, 4, 1], [1e20, 1, 3e15, 1]),
        ([1e12, 3e12], [2, 6]),
    ],
)
def test_dirichlet_multinomial_matches_enumeration(a, b, n=6):
    p, q = howfar.DirichletMultinomial(n, a), howfar.DirichletMultinomial(n, b)
    outcomes = [counts for counts in itertools.product(range(n + 1), repeat=len(a)) if sum(counts) == n]
    with mp.workdps(80):
        pairs = [
            [
                mp.fprod(mp.rf(x, k) / mp.factorial(k) for x, k in zip(alpha, counts, strict=True))
                * mp.factorial(n)
                / mp.rf(mp.fsum(alpha), n)
                for alpha in (a, b)
            ]
            for counts in outcomes
        ]
        assert howfar.entropy(p) == approx_exact(float(-mp.fsum(x * mp.log(x) for x, _ in pairs)), 1)
        assert howfar.kl(p, q) == approx_exact(float(mp.fsum(x * mp.log(x / y) for x, y in pairs)), 1e-6)
        assert howfar.renyi(p, q, math.inf) == approx_exact(float(max(mp.log(x / y) for x, y in pairs)))
        for alpha in map(mp.mpf, (0.1, 0.5, 3)):
            expected = mp.log(mp.fsum(x**alpha * y ** (1 - alpha) for x, y in pairs)) / (alpha - 1)
            assert howfar.renyi(p, q, float(alpha)) == approx_exact(float(expected))


def test_dirichlet_multinomial_batch_may_mix_counts():
    p, q = (
        howfar.DirichletMultinomial([4, 0, 2, 3], [1, 2, 3]),
        howfar.DirichletMultinomial([4, 0, 2, 5], [2, 2, 2]),
    )
    singles = [howfar.kl(p.select((i,)), q.select((i,))) for i in range(4)]
    assert howfar.kl(p, q).tolist() == singles
    assert singles[1::2] == [0, math.inf]
    with pytest.raises(TypeError, match="estimate_divergence"):
        howfar.hellinger(*[howfar.DirichletMultinomial(10**5, [1, 2, 3])] * 2)


@pytest.mark.parametrize(
    "create",
    [
        lambda t: howfar.VonMisesFisher([1, t, 3], 2 * t),
        lambda t: howfar.Wishart(2 + t, [[t, 0.5], [0.5, 2]]),
        lambda t: howfar.DirichletMultinomial(4, [1, t, 3]),
        lambda t: howfar.Gumbel(t, 2),
        lambda t: howfar.Geometric(1 / t),
    ],
)
def test_pairwise_and_nearest_match_single_pairs(create):
    members = [create(t) for t in (1.5, 2, 7)]
    expected = np.array([[howfar.kl(p, q) for q in members] for p in members])
    assert howfar.pairwise(members, measure="kl") == approx_exact(expected)
    assert np.ravel(howfar.nearest(members[2:], members[:2], measure="kl", k=1)[0]).tolist() == [1]


def test_kl_from_logits_matches_mpmath():
    rng = np.random.default_rng(10)
    first = rng.normal(size=200) * 10 ** rng.uniform(-3, 2.3, 200)
    second = first + rng.normal(size=200) * 10 ** rng.uniform(-12, 2, 200)
    with mp.workdps(400):
        expected = [
            float(mp.log1p(mp.exp(y)) - mp.log1p(mp.exp(x)) - (mp.mpf(y) - x) / (1 + mp.exp(-x)))
            for x, y in zip(first.tolist(), second.tolist(), strict=True)
        ]
    first, second = (
        np.append(x, y) for x, y in [(first, [np.inf] * 3 + [0]), (second, [np.inf, 0, -np.inf, np.inf])]
    )
    actual = howfar.kl(howfar.Bernoulli.from_logits(first), howfar.Bernoulli.from_logits(second))
    assert actual == approx_exact([*expected, 0, math.log(2), math.inf, math.inf])


def test_subnormal_parameters_keep_their_logarithms():
    assert howfar.kl(howfar.Poisson(1e300), howfar.Poisson(5e-324)) == approx_exact(
        1e300 * (math.log(1e300) - math.log(5e-324) - 1)
    )
    assert howfar.kl(howfar.Uniform(0, 5e-324), howfar.Uniform(0, 1.5e-323)) == approx_exact(math.log(3))
