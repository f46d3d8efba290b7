"""The parametric families: closed forms against torch and NumPy, and quadrature against SciPy's."""

import math
from functools import partial

import numpy as np
import torch
from scipy import integrate, special, stats
from torch import distributions as torch_distributions

import howfar
from benchmarks.harness import Measurement, SpeedComparison, measure_best_time


def _compute_log_beta(alpha):
    return special.gammaln(alpha).sum(-1) - special.gammaln(alpha.sum(-1))


def _compute_dirichlet_kl(a, b):
    mean_logs = special.digamma(a) - special.digamma(a.sum(-1, keepdims=True))
    return _compute_log_beta(b) - _compute_log_beta(a) + ((a - b) * mean_logs).sum(-1)


def _compute_dirichlet_bhattacharyya(a, b):
    return 0.5 * (_compute_log_beta(a) + _compute_log_beta(b)) - _compute_log_beta(0.5 * (a + b))


def _compute_beta_kl(a, b, c, d):
    total_digamma = special.digamma(a + b)
    linear_term = (a - c) * (special.digamma(a) - total_digamma) + (b - d) * (
        special.digamma(b) - total_digamma
    )
    return special.betaln(c, d) - special.betaln(a, b) + linear_term


def _compute_gamma_kl(a, s, b, t):
    logs = special.gammaln(b) - special.gammaln(a) + b * np.log(t / s)
    return logs + (a - b) * special.digamma(a) + a * (s / t - 1)


def _compute_gamma_bhattacharyya(a, s, b, t):
    normalizers = special.gammaln(a) + a * np.log(s) + special.gammaln(b) + b * np.log(t)
    return 0.5 * normalizers - special.gammaln(0.5 * (a + b)) + 0.5 * (a + b) * np.log(0.5 / s + 0.5 / t)


def _compute_normal_bhattacharyya(m, s, n, t):
    variance = s * s + t * t
    return 0.25 * (m - n) ** 2 / variance + 0.5 * np.log(variance / (2 * s * t))


def _compute_bernoulli_kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


# For each family: the shape of its parameters, torch's constructor, and the textbook KL and Bhattacharyya.
_FAMILIES = {
    "Dirichlet": (
        (1, 100_000, 10),
        torch_distributions.Dirichlet,
        _compute_dirichlet_kl,
        _compute_dirichlet_bhattacharyya,
    ),
    "Beta": (
        (2, 1_000_000),
        torch_distributions.Beta,
        _compute_beta_kl,
        lambda a, b, c, d: (
            (special.betaln(a, b) + special.betaln(c, d)) / 2 - special.betaln((a + c) / 2, (b + d) / 2)
        ),
    ),
    "Gamma": (
        (2, 1_000_000),
        lambda a, s: torch_distributions.Gamma(a, 1 / s),
        _compute_gamma_kl,
        _compute_gamma_bhattacharyya,
    ),
    "Normal": (
        (2, 1_000_000),
        torch_distributions.Normal,
        lambda m, s, n, t: np.log(t / s) + (s * s + (m - n) ** 2) / (2 * t * t) - 0.5,
        _compute_normal_bhattacharyya,
    ),
    "Exponential": (
        (1, 1_000_000),
        lambda s: torch_distributions.Exponential(1 / s),
        lambda s, t: s / t - 1 - np.log(s / t),
        None,
    ),
    "Poisson": ((1, 1_000_000), torch_distributions.Poisson, special.kl_div, None),
    "Bernoulli": ((1, 1_000_000), torch_distributions.Bernoulli, _compute_bernoulli_kl, None),
}
_TARGETED = ("Dirichlet", "Beta", "Gamma", "Normal")


def _benchmark_closed_forms(rng):
    for name, (shape, torch_family, kl, bhattacharyya) in _FAMILIES.items():
        first, second = rng.uniform(0.05, 1, (2, *shape)) * (1 if name == "Bernoulli" else 10)
        family, target = getattr(howfar, name), 2 if name in _TARGETED else 1
        p, q = family(*first), family(*second)
        torch_pair = [torch_family(*torch.from_numpy(each)) for each in (first, second)]
        peers = {
            "torch": partial(torch_distributions.kl_divergence, *torch_pair),
            "textbook": partial(kl, *first, *second),
        }
        label = f"{name}, {' x '.join(f'{size:,}' for size in shape[1:])}"
        yield SpeedComparison(f"kl, {label}", partial(howfar.kl, p, q), peers, target)
        yield SpeedComparison(
            f"kl of torch objects, {label}", partial(howfar.kl, *torch_pair), {"torch": peers["torch"]}
        )
        if name != "Poisson":
            yield SpeedComparison(
                f"entropy, {label}", partial(howfar.entropy, p), {"torch": torch_pair[0].entropy}
            )
        if bhattacharyya:
            textbook = {"textbook": partial(bhattacharyya, *first, *second)}
            yield SpeedComparison(
                f"bhattacharyya, {label}", partial(howfar.bhattacharyya, p, q), textbook, target
            )
        single_pair = p.select((0,)), q.select((0,))
        for measure in (howfar.kl, howfar.hellinger):
            microseconds = 1e6 * measure_best_time(partial(measure, *single_pair))
            yield Measurement(f"{measure.__name__}, one {name} pair", microseconds, "µs", at_most=20)


def _benchmark_counts(rng):
    rates = rng.uniform(0.1, 50, 200)
    yield SpeedComparison(
        "entropy, Poisson, 200",
        partial(howfar.entropy, howfar.Poisson(rates)),
        {"SciPy": stats.poisson(rates).entropy},
    )
    probabilities = rng.random(200)
    yield SpeedComparison(
        "entropy, Binomial, 200",
        partial(howfar.entropy, howfar.Binomial(90, probabilities)),
        {"SciPy": stats.binom(90, probabilities).entropy},
    )
    weights = rng.dirichlet(np.ones(10), (2, 100_000))
    p, q = (howfar.Multinomial(40, each) for each in weights)
    yield SpeedComparison(
        "kl, Multinomial, 100,000 x 10",
        partial(howfar.kl, p, q),
        {"textbook": lambda: 40 * special.rel_entr(*weights).sum(-1)},
    )


def _compute_js_by_quad(p, q):
    def term(x):
        a, b = p.pdf(x), q.pdf(x)
        return 0.5 * (special.rel_entr(a, (a + b) / 2) + special.rel_entr(b, (a + b) / 2))

    bounds = np.array([p.support(), q.support()])
    return integrate.quad(term, bounds.min(), bounds.max())[0]


def _benchmark_quadrature(rng):
    for label, p, q in [
        ("normal and normal", stats.norm(0, 1), stats.norm(1, 2)),
        ("normal and gamma", stats.norm(3, 1), stats.gamma(3)),
        ("beta and beta", stats.beta(2, 5), stats.beta(3, 3)),
        ("t and logistic", stats.t(4), stats.logistic(1)),
        ("lognormal and Weibull", stats.lognorm(0.5), stats.weibull_min(1.5)),
    ]:
        yield SpeedComparison(
            f"js, {label}", partial(howfar.js, p, q), {"quad": partial(_compute_js_by_quad, p, q)}, 10
        )
    p, q = stats.norm(3, 1), stats.gamma(3)
    for measure, term in [
        (howfar.total_variation, lambda x: abs(p.pdf(x) - q.pdf(x))),
        (howfar.wasserstein, lambda x: abs(p.cdf(x) - q.cdf(x))),
        (howfar.energy, lambda x: (p.cdf(x) - q.cdf(x)) ** 2),
    ]:
        peers = {"quad": partial(integrate.quad, term, -math.inf, math.inf)}
        yield SpeedComparison(f"{measure.__name__}, normal and gamma", partial(measure, p, q), peers)
    for size in (100, 1_000_000):
        x = rng.normal(3, 1, size)
        for q in (stats.norm(3, 1), stats.t(9, 3)):
            peers = {"kstest": partial(stats.kstest, x, q.cdf, method="asymp")}
            yield SpeedComparison(f"ks, {size:,} draws and {q.dist.name}", partial(howfar.ks, x, q), peers)
        yield Measurement(
            f"wasserstein, {size:,} draws and norm",
            1e3 * measure_best_time(partial(howfar.wasserstein, x, p)),
            "ms",
        )


def _benchmark_all_pairs(rng):
    a, b = rng.uniform(0.5, 10, (2, 2000, 10))

    def run_broadcast():
        return [_compute_dirichlet_bhattacharyya(a[i : i + 100, None], b) for i in range(0, len(a), 100)]

    run_howfar = partial(howfar.pairwise, howfar.Dirichlet(a), howfar.Dirichlet(b), "bhattacharyya")
    yield SpeedComparison(
        "pairwise bhattacharyya, Dirichlet, 2,000 x 2,000 x 10", run_howfar, {"gammaln": run_broadcast}, 10
    )


def _benchmark_losses(rng):
    for name, shape in [("Normal", (2, 256, 64)), ("Gamma", (2, 256, 64)), ("Dirichlet", (1, 256, 64))]:
        first, second = torch.tensor(rng.uniform(0.5, 10, (2, *shape)), dtype=torch.float32)
        first.requires_grad_()

        family = getattr(torch_distributions, name)

        def run_step(kl, family=family, first=first, second=second):
            kl(family(*first), family(*second)).sum().backward()

        peers = {"torch": partial(run_step, torch_distributions.kl_divergence)}
        yield SpeedComparison(
            f"kl forward and backward, {name}, 256 x 64", partial(run_step, howfar.kl), peers
        )


def _draw_torch_parameters(rng, name, size, is_first):
    """Return the arguments for torch, with the first distribution's support inside the second's."""
    first, second = rng.uniform(0.3, 0.9, (2, size))
    if name in ("Dirichlet", "Categorical"):
        return [first.reshape(-1, 10)]
    return {
        "Uniform": [0.4 * first, 0.6 + 0.4 * second] if is_first else [first - 1, second + 2],
        "Pareto": [first + 1, second + 3] if is_first else [0.1 * first, second],
    }.get(name, [first] if name in _ONE_PARAMETER_FAMILIES else [first, second])


_ONE_PARAMETER_FAMILIES = (
    "HalfNormal",
    "Exponential",
    "Poisson",
    "Bernoulli",
    "Geometric",
    "ContinuousBernoulli",
)
_OTHER_FAMILIES = (
    "Normal",
    "LogNormal",
    "Laplace",
    "Cauchy",
    "Gumbel",
    "Pareto",
    "Gamma",
    "Beta",
    "Uniform",
    "Dirichlet",
    "Categorical",
)
# For each p, the other families q to which torch has a finite closed form.
_MIXED_PAIRS = {
    "Bernoulli": "Poisson",
    "Beta": "ContinuousBernoulli Exponential Gamma Normal Uniform",
    "ContinuousBernoulli": "Exponential Normal Uniform",
    "Exponential": "Gamma Gumbel Normal",
    "Gamma": "Exponential Gumbel Normal",
    "Gumbel": "Normal",
    "Laplace": "Normal",
    "Normal": "Gumbel Laplace",
    "Pareto": "Exponential Gamma Normal",
    "Uniform": "Beta ContinuousBernoulli Exponential Gamma Gumbel Normal Pareto",
}


def _run_kl(kl, names, first, second):
    p, q = (
        getattr(torch_distributions, name)(*parameters, validate_args=False)
        for name, parameters in zip(names, (first, second), strict=True)
    )
    value = kl(p, q)
    if value.requires_grad:
        torch.autograd.grad(value.sum(), (*first, *second))


def _benchmark_torch_pairs(rng, size=1_000_000):
    """Both libraries take torch's objects. Only howfar validates their parameters."""
    pairs = [(name, name) for name in _ONE_PARAMETER_FAMILIES + _OTHER_FAMILIES]
    cases = [(names, dtype) for dtype in (torch.float64, torch.float32) for names in pairs]
    cases += [((p, q), torch.float64) for p, others in _MIXED_PAIRS.items() for q in others.split()]
    for names, dtype in cases:
        values = [_draw_torch_parameters(rng, name, size, index == 0) for index, name in enumerate(names)]
        for has_gradient in (False, True):
            tensors = [
                [torch.tensor(x, dtype=dtype, requires_grad=has_gradient) for x in each] for each in values
            ]
            run_howfar, run_torch = (
                partial(_run_kl, kl, names, *tensors) for kl in (howfar.kl, torch_distributions.kl_divergence)
            )
            label = f"kl{' and backward' * has_gradient}, {' and '.join(names)}, {size:,} of {dtype}"
            yield SpeedComparison(label, run_howfar, {"torch": run_torch}, 2)


def _benchmark_multivariate_pairs(rng, size=100_000):
    families = {
        "MultivariateNormal": lambda mean, root, variances: {"loc": mean, "scale_tril": root},
        "LowRankMultivariateNormal": lambda mean, root, variances: {
            "loc": mean,
            "cov_factor": root[..., :2],
            "cov_diag": variances,
        },
        "Wishart": lambda mean, root, variances: {"df": 6 + variances[:, 0], "scale_tril": root},
        "Binomial": lambda mean, root, variances: {"total_count": 7, "logits": mean},
    }
    roots = np.eye(4) + np.tril(rng.normal(0, 0.2, (2, size, 4, 4)), -1)
    arrays = rng.normal(size=(2, size, 4)), roots, rng.uniform(0.5, 1.5, (2, size, 4))
    for name, get_arguments in families.items():
        pair = [get_arguments(*each) for each in zip(*map(torch.tensor, arrays), strict=True)]

        def run_kl(kl, name=name, pair=pair):
            return kl(*(getattr(torch_distributions, name)(**each, validate_args=False) for each in pair))

        peers = {"torch": partial(run_kl, torch_distributions.kl_divergence)}
        yield SpeedComparison(f"kl, {name}, {size:,} x 4", partial(run_kl, howfar.kl), peers, 2)


def _benchmark_single_pairs(rng):
    for name in dir(howfar):
        family = getattr(howfar, name) if name[0].isupper() else None
        if hasattr(family, "specify_density") and name not in ("Logistic", "StudentT", "Mixture"):
            p, q = (
                family(*({"n": 5, "high": 2}.get(key, value) for key in family.domains))
                for value in (0.6, 0.4)
            )
            yield _measure_single_pair(p, q)
    yield _measure_single_pair(howfar.Gamma(2, 1), howfar.Normal(1, 2))
    for create in (
        partial(howfar.Multinomial, 5),
        partial(howfar.DirichletMultinomial, 5),
        lambda x: howfar.VonMisesFisher(x, 2),
        lambda x: howfar.Wishart(5, np.diag(x)),
    ):
        yield _measure_single_pair(*map(create, rng.uniform(1, 2, (2, 3))))


def _measure_single_pair(p, q):
    name = f"kl, one {type(p).__name__} and one {type(q).__name__}"
    return Measurement(name, 1e6 * measure_best_time(partial(howfar.kl, p, q)), "µs", at_most=20)


def generate_cases():
    rng = np.random.default_rng(0)
    for group in (
        _benchmark_closed_forms,
        _benchmark_torch_pairs,
        _benchmark_multivariate_pairs,
        _benchmark_single_pairs,
        _benchmark_counts,
        _benchmark_quadrature,
        _benchmark_all_pairs,
        _benchmark_losses,
    ):
        yield from group(rng)
