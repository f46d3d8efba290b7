"""KL between different families in mpmath, and pairs of parameters for which it nearly vanishes."""

import mpmath as mp
import numpy as np


def _describe_bernoulli(p):
    logit = mp.log(p / (1 - p))
    if logit == 0:
        return logit, mp.mpf(0), mp.mpf(0.5), mp.mpf(1) / 12
    growth = mp.expm1(logit)
    return logit, mp.log(growth / logit), 1 + 1 / growth - 1 / logit, 1 / logit**2 - (growth + 1) / growth**2


def _compute_mean_log(low, high):
    return (high * mp.log(high) - (low * mp.log(low) if low else 0)) / (high - low) - 1


def _compute_statistics(family, a, b=None):
    """Return the entropy, mean and variance, and functions for E ln X and ln E exp(−X/s)."""
    if family == "Normal":
        return mp.log(b * mp.sqrt(2 * mp.pi * mp.e)), a, b**2, None, lambda s: (b / s) ** 2 / 2 - a / s
    if family == "Laplace":
        return 1 + mp.log(2 * b), a, 2 * b**2, None, None
    if family == "Gumbel":
        return 1 + mp.euler + mp.log(b), a + mp.euler * b, (mp.pi * b) ** 2 / 6, None, None
    if family in ("Gamma", "Exponential"):
        a, b = (mp.mpf(1), a) if b is None else (a, b)
        entropy = a + mp.log(b) + mp.loggamma(a) + (1 - a) * mp.digamma(a)
        return entropy, a * b, a * b**2, None, lambda s: -a * mp.log1p(b / s)
    if family == "Beta":
        logs = mp.digamma(a) - mp.digamma(a + b), mp.digamma(b) - mp.digamma(a + b)
        entropy = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b) - (a - 1) * logs[0] - (b - 1) * logs[1]
        return entropy, a / (a + b), a * b / (a + b) ** 2 / (a + b + 1), lambda: logs[0], None
    if family == "ContinuousBernoulli":
        logit, log_partition, mean, variance = _describe_bernoulli(a)
        return log_partition - logit * mean, mean, variance, None, None
    if family == "Uniform":
        return (
            *(mp.log(b - a), (a + b) / 2, (b - a) ** 2 / 12, lambda: _compute_mean_log(a, b)),
            lambda s: mp.log(-mp.expm1((a - b) / s) * s / (b - a)) - a / s,
        )
    variance = a * b**2 / (a - 1) ** 2 / (a - 2)
    return 1 + 1 / a + mp.log(b / a), a * b / (a - 1), variance, lambda: mp.log(b) + 1 / a, None


@mp.workdps(90)
def compute_expected_kl(p_family, p, q_family, q):
    """Return the KL for parameters at which it is finite."""
    p, (a, *others) = list(map(mp.mpf, p)), map(mp.mpf, q)
    b, (entropy, mean, variance, mean_log, log_laplace) = (
        (others or [None])[0],
        _compute_statistics(p_family, *p),
    )
    cross_entropies = {
        "Normal": lambda: mp.log(b * mp.sqrt(2 * mp.pi)) + ((mean - a) ** 2 + variance) / (2 * b**2),
        "Laplace": lambda: (
            mp.log(2 * b)
            + (2 * variance * mp.npdf(a, *p) + (mean - a) * mp.erf((mean - a) / mp.sqrt(2 * variance))) / b
        ),
        "Gumbel": lambda: mp.log(b) + (mean - a) / b + mp.exp(a / b + log_laplace(b)),
        "Exponential": lambda: mp.log(a) + mean / a,
        "Gamma": lambda: mp.loggamma(a) + a * mp.log(b) + (1 - a) * mean_log() + mean / b,
        "Beta": lambda: (
            mp.log(mp.beta(a, b)) + (1 - a) * mean_log() + (1 - b) * _compute_mean_log(1 - p[1], 1 - p[0])
        ),
        "ContinuousBernoulli": lambda: _describe_bernoulli(a)[1] - _describe_bernoulli(a)[0] * mean,
        "Uniform": lambda: mp.log(b - a),
        "Pareto": lambda: -mp.log(a) - a * mp.log(b) + (a + 1) * mean_log(),
    }
    return float(cross_entropies[q_family]() - entropy)


def draw_close_pair(p_family, q_family, rng):
    """Return parameters of any scale and concentration, for which q nearly has the moments of p."""
    size, offset = 10 ** rng.uniform(-0.5, rng.choice([1, 12])), 10 ** rng.uniform(-7, -0.5)
    is_bounded = q_family in ("Beta", "ContinuousBernoulli", "Uniform")
    unit = 1.0 if is_bounded else 10 ** rng.uniform(-200, 200)
    p = {
        "Exponential": [unit],
        "Gamma": [size, unit],
        "Pareto": [size + 2, unit],
        "Beta": 1 + offset * rng.normal(size=2) if is_bounded else [size, size * 10 ** rng.uniform(0, 3)],
        "ContinuousBernoulli": [0.5 + offset if is_bounded else 10 ** -rng.uniform(0, 12)],
        "Uniform": [0.0, 1 - offset**2] if is_bounded else [unit, unit * (1 + size**-0.5)],
    }.get(p_family, [unit * size, unit])
    with mp.workdps(90):
        _, mean, variance, _, _ = _compute_statistics(p_family, *map(mp.mpf, p))
        shape, scale, mean, sd = map(float, (mean**2 / variance, variance / mean, mean, mp.sqrt(variance)))
    factor = 1 + offset * rng.random()
    q = {
        "Gumbel": [mean - 0.45 * sd, 0.8 * sd],
        "Exponential": [mean * factor],
        "Gamma": [shape, scale * (1 + offset / np.sqrt(shape))],
        "Beta": [factor, 1 - offset],
        "ContinuousBernoulli": [0.5 * factor],
        "Uniform": [0.0, 1 + offset**2],
        "Pareto": [mean / sd, p[0]],
    }.get(q_family, [mean, sd * factor])
    return list(map(float, p)), list(map(float, q))
