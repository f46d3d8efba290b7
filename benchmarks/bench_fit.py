"""The type I error of `check_fit` in every univariate family, and its power and speed beside SciPy's."""

from functools import partial

import numpy as np
from scipy import stats

import howfar
from benchmarks.harness import Measurement, SpeedComparison, compute_max_rate

RUN_COUNT = 200
NULL_CASES = {
    "Normal": stats.norm(1e6, 3),
    "Exponential": stats.expon(scale=1e-4),
    "Gamma": stats.gamma(0.7, scale=50),
    "Beta": stats.beta(2, 5),
    "Uniform": stats.uniform(-3, 8),
    "LogNormal": stats.lognorm(1.5, scale=1000),
    "StudentT": stats.t(4, 10, 2),
    "Laplace": stats.laplace(5, 0.1),
    "Logistic": stats.logistic(-40, 7),
    "Cauchy": stats.cauchy(3, 2),
    "Gumbel": stats.gumbel_r(20, 4),
    "Weibull": stats.weibull_min(1.7, scale=300),
    "Pareto": stats.pareto(2.5, scale=7),
    "HalfNormal": stats.halfnorm(scale=3),
    "InverseGamma": stats.invgamma(3, scale=9),
    "VonMises": stats.vonmises(2, 3),
    "ContinuousBernoulli": stats.truncexpon(2, scale=0.5),
    "Poisson": stats.poisson(4),
    "Binomial": stats.binom(12, 0.3),
    "Geometric": stats.geom(0.2, loc=-1),
    "NegativeBinomial": stats.nbinom(3, 0.25),
}
# The family in both libraries, the parameters that SciPy must not estimate, the truth and the row count.
ALTERNATIVES = {
    "Student t against Normal": ("Normal", stats.norm, {}, stats.t(5), 100),
    "gamma against Normal": ("Normal", stats.norm, {}, stats.gamma(3), 25),
    "Weibull against Exponential": ("Exponential", stats.expon, {"loc": 0}, stats.weibull_min(1.25), 100),
    "lognormal against Gamma": ("Gamma", stats.gamma, {"loc": 0}, stats.lognorm(0.7), 100),
    "Weibull against Exponential, few rows": (
        "Exponential",
        stats.expon,
        {"loc": 0},
        stats.weibull_min(2),
        20,
    ),
    "Pareto against Gamma, few rows": ("Gamma", stats.gamma, {"loc": 0}, stats.pareto(2), 20),
}


def run_check_fit(name, x):
    return howfar.check_fit(x, getattr(howfar, name), fixed={"n": 12} if name == "Binomial" else None)


def measure_type_i_error(row_count, run_count, names=tuple(NULL_CASES)):
    rates = []
    for seed, name in enumerate(names):
        samples = NULL_CASES[name].rvs((run_count, row_count), random_state=seed)
        rates.append(float(np.mean([run_check_fit(name, x).pvalue <= 0.05 for x in samples])))
        # Of this many rates, one would be two standard errors high by chance.
        yield Measurement(
            f"type I error rate, {name}, {row_count} rows",
            rates[-1],
            at_most=compute_max_rate(0.05, run_count // 2),
        )
    max_rate = compute_max_rate(0.05, run_count * len(rates))
    yield Measurement(f"type I error rate, mean, {row_count} rows", float(np.mean(rates)), at_most=max_rate)


def _compare_with_scipy():
    for label, (name, family, known, truth, row_count) in ALTERNATIVES.items():
        samples = truth.rvs((2 * RUN_COUNT, row_count), random_state=0)
        run_scipy = partial(stats.goodness_of_fit, family, known_params=known, statistic="ad", rng=0)
        # These null distributions hardly depend on the parameters, so one serves all samples.
        critical_value = np.quantile(run_scipy(samples[0]).null_distribution, 0.95)
        expected = np.mean([run_scipy(x, n_mc_samples=1).statistic > critical_value for x in samples])
        power = float(np.mean([run_check_fit(name, x).pvalue <= 0.05 for x in samples]))
        yield Measurement(
            f"power, {label}", power, f"(SciPy: {expected:.3f})", at_least=round(expected - 0.03, 3)
        )
        peers = {"goodness_of_fit": partial(run_scipy, samples[0])}
        yield SpeedComparison(
            f"{name}, {row_count} rows", partial(run_check_fit, name, samples[0]), peers, target=5
        )


def generate_cases():
    yield from _compare_with_scipy()
    yield from measure_type_i_error(40, RUN_COUNT)
    yield from measure_type_i_error(
        15, RUN_COUNT, ("Normal", "Exponential", "Uniform", "Gamma", "Weibull", "Cauchy")
    )
