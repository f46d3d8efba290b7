"""The textbook formulas of the families in mpmath, with enough precision for their cancellation."""

import math

import mpmath as mp
import numpy as np

import howfar


def _compute_log_beta(alpha):
    return mp.fsum(map(mp.loggamma, alpha)) - mp.loggamma(mp.fsum(alpha))


def _compute_xlogy(x, y):
    return x * mp.log(y) if x else mp.mpf(0)


class Normal:
    def compute_entropy(p):
        return mp.log(p[1]) + (1 + mp.log(2 * mp.pi)) / 2

    def compute_kl(p, q):
        return mp.log(q[1] / p[1]) + (p[1] ** 2 + (p[0] - q[0]) ** 2) / (2 * q[1] ** 2) - 0.5

    def compute_log_affinity(p, q, a):
        v = a * q[1] ** 2 + (1 - a) * p[1] ** 2
        if v <= 0:
            return mp.inf
        return (
            a * (a - 1) * (p[0] - q[0]) ** 2 / (2 * v)
            - mp.log(v) / 2
            + a * mp.log(q[1])
            + (1 - a) * mp.log(p[1])
        )

    def compute_max_log_ratio(p, q):
        if p[1] >= q[1]:
            return mp.inf
        return mp.log(q[1] / p[1]) + (p[0] - q[0]) ** 2 / (2 * (q[1] ** 2 - p[1] ** 2))


class Gamma:
    def compute_entropy(p):
        return p[0] + mp.log(p[1]) + mp.loggamma(p[0]) + (1 - p[0]) * mp.digamma(p[0])

    def compute_kl(p, q):
        (a, s), (b, t) = p, q
        return (a - b) * mp.digamma(a) - mp.loggamma(a) + mp.loggamma(b) + b * mp.log(t / s) + a * (s - t) / t

    def compute_log_affinity(p, q, a):
        shape, rate = a * p[0] + (1 - a) * q[0], a / p[1] + (1 - a) / q[1]
        if shape <= 0 or rate <= 0:
            return mp.inf
        p_normalizer, q_normalizer = (mp.loggamma(k) + k * mp.log(scale) for k, scale in (p, q))
        return mp.loggamma(shape) - shape * mp.log(rate) - a * p_normalizer - (1 - a) * q_normalizer

    def compute_max_log_ratio(p, q):
        shape, rate = p[0] - q[0], 1 / p[1] - 1 / q[1]
        if shape < 0 or rate <= 0:
            return mp.inf
        p_normalizer, q_normalizer = (mp.loggamma(k) + k * mp.log(scale) for k, scale in (p, q))
        return _compute_xlogy(shape, shape / rate) - shape - p_normalizer + q_normalizer


class Dirichlet:
    def compute_entropy(p):
        total = mp.fsum(p)
        return (
            _compute_log_beta(p)
            + (total - len(p)) * mp.digamma(total)
            - mp.fsum((a - 1) * mp.digamma(a) for a in p)
        )

    def compute_kl(p, q):
        total_digamma = mp.digamma(mp.fsum(p))
        return (
            _compute_log_beta(q)
            - _compute_log_beta(p)
            + mp.fsum((a - b) * (mp.digamma(a) - total_digamma) for a, b in zip(p, q, strict=True))
        )

    def compute_log_affinity(p, q, a):
        blend = [a * x + (1 - a) * y for x, y in zip(p, q, strict=True)]
        return (
            _compute_log_beta(blend) - a * _compute_log_beta(p) - (1 - a) * _compute_log_beta(q)
            if min(blend) > 0
            else mp.inf
        )

    def compute_max_log_ratio(p, q):
        differences = [a - b for a, b in zip(p, q, strict=True)]
        if min(differences) < 0:
            return mp.inf
        return (
            mp.fsum(_compute_xlogy(x, x / mp.fsum(differences)) for x in differences)
            - _compute_log_beta(p)
            + _compute_log_beta(q)
        )


def _compute_count_entropy(compute_log_mass, mean, variance, high=mp.inf):
    radius = 15 * mp.sqrt(variance) + 60
    logs = [compute_log_mass(k) for k in range(int(max(0, mean - radius)), int(min(high, mean + radius)) + 1)]
    return -mp.fsum(mp.exp(log) * log for log in logs if log > -mp.inf)


class Poisson:
    @mp.workdps(40)
    def compute_entropy(p):
        return _compute_count_entropy(
            lambda k: _compute_xlogy(k, p[0]) - p[0] - mp.loggamma(k + 1), p[0], p[0]
        )

    def compute_kl(p, q):
        return _compute_xlogy(p[0], p[0]) - _compute_xlogy(p[0], q[0]) - p[0] + q[0]

    def compute_log_affinity(p, q, a):
        if a > 1 and not q[0]:
            return mp.inf
        return (p[0] ** a * q[0] ** (1 - a) if p[0] else 0) - a * p[0] - (1 - a) * q[0]

    def compute_max_log_ratio(p, q):
        return q[0] - p[0] if p[0] <= q[0] else mp.inf


def _pair_outcomes(p, q):
    return [(a, b) for a, b in ((p[1], q[1]), (1 - p[1], 1 - q[1])) if a]


class Binomial:
    def compute_entropy(p):
        n, probability = p
        log_success, log_failure = mp.log(probability), mp.log(1 - probability)
        with mp.workdps(60):

            def compute_log_mass(k):
                log_coefficient = mp.loggamma(n + 1) - mp.loggamma(k + 1) - mp.loggamma(n - k + 1)
                return (
                    log_coefficient + (k * log_success if k else 0) + ((n - k) * log_failure if k < n else 0)
                )

            return _compute_count_entropy(
                compute_log_mass, n * probability, n * probability * (1 - probability), n
            )

    def compute_kl(p, q):
        return p[0] * mp.fsum(a * (mp.log(a) - mp.log(b)) for a, b in _pair_outcomes(p, q))

    def compute_log_affinity(p, q, alpha):
        if alpha > 1 and not all(b for _, b in _pair_outcomes(p, q)):
            return mp.inf
        return p[0] * mp.log(mp.fsum(a**alpha * b ** (1 - alpha) for a, b in _pair_outcomes(p, q) if b))

    def compute_max_log_ratio(p, q):
        return p[0] * max(mp.log(a) - mp.log(b) for a, b in _pair_outcomes(p, q))


class Uniform:
    def compute_entropy(p):
        return mp.log(p[1] - p[0])

    def compute_kl(p, q):
        return mp.log((q[1] - q[0]) / (p[1] - p[0])) if q[0] <= p[0] and p[1] <= q[1] else mp.inf

    def compute_log_affinity(p, q, a):
        if a > 1:
            return (a - 1) * Uniform.compute_kl(p, q)
        shared = max(0, min(p[1], q[1]) - max(p[0], q[0]))
        return mp.log(shared) - a * mp.log(p[1] - p[0]) - (1 - a) * mp.log(q[1] - q[0])

    compute_max_log_ratio = compute_kl


def _convert_formulas(base, convert, compute_entropy):
    """Return the formulas of a family that is a bijection of `base`, with parameters `convert(p)`."""
    formulas = {
        name: lambda p, q, *order, formula=formula: formula(convert(p), convert(q), *order)
        for name, formula in vars(base).items()
        if name.startswith("compute_")
    }
    return type("Converted", (), formulas | {"compute_entropy": compute_entropy})


LogNormal = _convert_formulas(Normal, list, lambda p: Normal.compute_entropy(p) + p[0])
HalfNormal = _convert_formulas(
    Normal, lambda p: [0, *p], lambda p: Normal.compute_entropy([0, *p]) - mp.log(2)
)
InverseGamma = _convert_formulas(
    Gamma,
    lambda p: [p[0], 1 / p[1]],
    lambda p: p[0] + mp.log(p[1]) + mp.loggamma(p[0]) - (1 + p[0]) * mp.digamma(p[0]),
)


class Laplace:
    def compute_entropy(p):
        return 1 + mp.log(2 * p[1])

    def compute_kl(p, q):
        distance = abs(p[0] - q[0])
        return mp.log(q[1] / p[1]) + (distance + p[1] * mp.exp(-distance / p[1])) / q[1] - 1

    def compute_log_affinity(p, q, alpha):
        a, b, distance = alpha / p[1], (1 - alpha) / q[1], abs(p[0] - q[0])
        if a + b <= 0:
            return mp.inf
        left, right = mp.exp(-b * distance), mp.exp(-a * distance)
        between = distance * left if a == b else (left - right) / (a - b)
        return (
            mp.log((left + right) / (a + b) + between)
            - alpha * mp.log(2 * p[1])
            - (1 - alpha) * mp.log(2 * q[1])
        )

    def compute_max_log_ratio(p, q):
        return mp.log(q[1] / p[1]) + abs(p[0] - q[0]) / q[1] if p[1] <= q[1] else mp.inf


class Logistic:
    def compute_entropy(p):
        return 2 + mp.log(p[1])


class StudentT:
    def compute_entropy(p):
        df = p[0]
        tail = (df + 1) / 2 * (mp.digamma((df + 1) / 2) - mp.digamma(df / 2))
        return tail + mp.log(df) / 2 + _compute_log_beta([df / 2, 0.5]) + mp.log(p[2])


class Cauchy:
    def compute_entropy(p):
        return mp.log(4 * mp.pi * p[1])

    def compute_kl(p, q):
        return mp.log(((p[1] + q[1]) ** 2 + (p[0] - q[0]) ** 2) / (4 * p[1] * q[1]))

    def compute_max_log_ratio(p, q):
        return mp.acosh(2 * mp.exp(Cauchy.compute_kl(p, q)) - 1)


class Gumbel:
    def compute_entropy(p):
        return mp.log(p[1]) + mp.euler + 1

    def compute_kl(p, q):
        r, z = p[1] / q[1], (p[0] - q[0]) / q[1]
        return -mp.log(r) + mp.euler * (r - 1) + z + mp.exp(mp.loggamma(1 + r) - z) - 1


Weibull = _convert_formulas(
    Gumbel, lambda p: [-mp.log(p[1]), 1 / p[0]], lambda p: mp.euler * (1 - 1 / p[0]) + mp.log(p[1] / p[0]) + 1
)


class Pareto:
    def compute_entropy(p):
        return mp.log(p[1] / p[0]) + 1 / p[0] + 1

    def compute_kl(p, q):
        return q[0] * mp.log(p[1] / q[1]) + mp.log(p[0] / q[0]) + q[0] / p[0] - 1 if p[1] >= q[1] else mp.inf

    def compute_log_affinity(p, q, a):
        shape = a * p[0] + (1 - a) * q[0]
        if shape <= 0 or (a > 1 and p[1] < q[1]):
            return mp.inf
        p_term, q_term = (mp.log(k) + k * mp.log(scale / max(p[1], q[1])) for k, scale in (p, q))
        return a * p_term + (1 - a) * q_term - mp.log(shape) if a else q[0] * min(mp.log(q[1] / p[1]), 0)

    def compute_max_log_ratio(p, q):
        return mp.log(p[0] / q[0]) + q[0] * mp.log(p[1] / q[1]) if p[0] >= q[0] and p[1] >= q[1] else mp.inf


class NegativeBinomial:
    def compute_kl(p, q):
        return Binomial.compute_kl(p, q) / p[1]

    def compute_log_affinity(p, q, a):
        if a > 1 and q[1] == 1:
            return mp.inf
        ratio = (1 - p[1]) ** a * (1 - q[1]) ** (1 - a) if p[1] < 1 else 0
        return p[0] * (a * mp.log(p[1]) + (1 - a) * mp.log(q[1]) - mp.log(1 - ratio)) if ratio < 1 else mp.inf

    def compute_max_log_ratio(p, q):
        return p[0] * mp.log(p[1] / q[1]) if p[1] >= q[1] else mp.inf


Geometric = _convert_formulas(
    NegativeBinomial,
    lambda p: [1, *p],
    lambda p: -(_compute_xlogy(p[0], p[0]) + _compute_xlogy(1 - p[0], 1 - p[0])) / p[0],
)


def _create_exponential_formulas(convert, compute_log_partition, compute_mean, compute_maximum):
    """Return the formulas for the densities exp(η·x − A(η)), where η = convert(p) is a vector."""

    def compute_kl(p, q):
        a, b = convert(p), convert(q)
        return compute_log_partition(b) - compute_log_partition(a) + mp.fdot(a - b, compute_mean(a))

    def compute_log_affinity(p, q, alpha):
        a, b = convert(p), convert(q)
        blend = compute_log_partition(alpha * a + (1 - alpha) * b)
        return blend - alpha * compute_log_partition(a) - (1 - alpha) * compute_log_partition(b)

    def compute_max_log_ratio(p, q):
        a, b = convert(p), convert(q)
        return compute_maximum(a - b) - compute_log_partition(a) + compute_log_partition(b)

    def compute_entropy(p):
        return compute_log_partition(convert(p)) - mp.fdot(convert(p), compute_mean(convert(p)))

    functions = compute_kl, compute_log_affinity, compute_max_log_ratio, compute_entropy
    return type("ExponentialFamily", (), {function.__name__: function for function in functions})


ContinuousBernoulli = _create_exponential_formulas(
    lambda p: mp.matrix([mp.log(p[0] / (1 - p[0]))]),
    lambda eta: mp.log(mp.expm1(eta[0]) / eta[0]) if eta[0] else 0,
    lambda eta: [-1 / mp.expm1(-eta[0]) - 1 / eta[0] if eta[0] else 0.5],
    lambda eta: max(eta[0], 0),
)


def _compute_hypergeometric(order, eta):
    return mp.hyp0f1(order, mp.norm(eta) ** 2 / 4, maxterms=10**6)


def _create_sphere_formulas(convert):
    def compute_log_partition(eta):
        half = mp.mpf(len(eta)) / 2
        return mp.log(2 * mp.pi**half / mp.gamma(half) * _compute_hypergeometric(half, eta))

    def compute_mean(eta):
        return eta * (
            _compute_hypergeometric(len(eta) / 2 + 1, eta)
            / _compute_hypergeometric(len(eta) / 2, eta)
            / len(eta)
        )

    return _create_exponential_formulas(convert, compute_log_partition, compute_mean, mp.norm)


VonMises = _create_sphere_formulas(lambda p: p[1] * mp.matrix([mp.cos(p[0]), mp.sin(p[0])]))
VonMisesFisher = _create_sphere_formulas(lambda p: mp.matrix(p[:-1]) * (p[-1] / mp.norm(p[:-1])))


class Wishart:
    """The parameters are the degrees of freedom and then the entries of the scale matrix."""

    def convert_parameters(p):
        size = math.isqrt(len(p))
        return p[0] / 2, (2 * mp.matrix([p[1 + i * size :][:size] for i in range(size)])) ** -1

    def compute_log_partition(a, rate):
        size = rate.rows
        if 2 * a <= size - 1 or any(mp.det(rate[: i + 1, : i + 1]) <= 0 for i in range(size)):
            return mp.inf
        log_gamma = mp.fsum(mp.loggamma(a - mp.mpf(j) / 2) for j in range(size))
        return log_gamma + mp.log(mp.pi) * size * (size - 1) / 4 - a * mp.log(mp.det(rate))

    def compute_cross_entropy(p, q):
        (a, p_rate), (b, q_rate) = map(Wishart.convert_parameters, (p, q))
        size, product = p_rate.rows, q_rate * p_rate**-1
        mean_log = mp.fsum(mp.digamma(a - mp.mpf(j) / 2) for j in range(size)) - mp.log(mp.det(p_rate))
        trace = mp.fsum(product[i, i] for i in range(size))
        return Wishart.compute_log_partition(b, q_rate) - (b - mp.mpf(size + 1) / 2) * mean_log + a * trace

    def compute_entropy(p):
        return Wishart.compute_cross_entropy(p, p)

    def compute_kl(p, q):
        return Wishart.compute_cross_entropy(p, q) - Wishart.compute_entropy(p)

    def compute_log_affinity(p, q, alpha):
        p, q = map(Wishart.convert_parameters, (p, q))
        blend = Wishart.compute_log_partition(
            *(alpha * x + (1 - alpha) * y for x, y in zip(p, q, strict=True))
        )
        return (
            blend
            - alpha * Wishart.compute_log_partition(*p)
            - (1 - alpha) * Wishart.compute_log_partition(*q)
        )

    def compute_max_log_ratio(p, q):
        p, q = map(Wishart.convert_parameters, (p, q))
        power, rate = p[0] - q[0], p[1] - q[1]
        if power < 0 or Wishart.compute_log_partition(rate.rows, rate) == mp.inf:
            return mp.inf
        peak = rate.rows * (_compute_xlogy(power, power) - power) - power * mp.log(mp.det(rate))
        return peak - Wishart.compute_log_partition(*p) + Wishart.compute_log_partition(*q)


def has_closed_form(family, measure, alpha=None):
    """Return whether the reference, and so howfar, has a formula for the measure."""
    names = {"entropy": ["entropy"], "cross_entropy": ["entropy", "kl"], "kl": ["kl"]}
    default = ["max_log_ratio" if alpha == np.inf else "log_affinity"]
    return all(hasattr(FORMULAS[family][0], f"compute_{name}") for name in names.get(measure, default))


# Each family's formulas, and the parameters that it fixes.
FORMULAS = {
    "Normal": (Normal, []),
    "Gamma": (Gamma, []),
    "Exponential": (Gamma, [1.0]),
    "Dirichlet": (Dirichlet, []),
    "Beta": (Dirichlet, []),
    "Poisson": (Poisson, []),
    "Binomial": (Binomial, []),
    "Bernoulli": (Binomial, [1.0]),
    "Uniform": (Uniform, []),
    "Cauchy": (Cauchy, []),
    "ContinuousBernoulli": (ContinuousBernoulli, []),
    "Geometric": (Geometric, []),
    "Gumbel": (Gumbel, []),
    "HalfNormal": (HalfNormal, []),
    "InverseGamma": (InverseGamma, []),
    "Laplace": (Laplace, []),
    "Logistic": (Logistic, []),
    "LogNormal": (LogNormal, []),
    "NegativeBinomial": (NegativeBinomial, []),
    "Pareto": (Pareto, []),
    "StudentT": (StudentT, []),
    "VonMises": (VonMises, []),
    "VonMisesFisher": (VonMisesFisher, []),
    "Weibull": (Weibull, []),
    "Wishart": (Wishart, []),
}


_PARTIAL_SUPPORTS = ("Poisson", "Binomial", "Bernoulli", "Uniform", "Pareto", "Geometric", "NegativeBinomial")


def compute_expected(family, measure, p, q, alpha=None):
    # mpmath's gamma functions take seconds at 1,000 digits. Only the shapes of a Gamma make its terms cancel.
    parameters = (p[0], q[0]) if family == "Gamma" else (*p, *q)
    exponents = np.log10([abs(x) for x in parameters if x] + [1])
    with mp.workdps(int(80 + (1 if family == "Gamma" else 2) * np.ptp(exponents))):
        return _evaluate_formula(family, measure, p, q, alpha)


def _evaluate_formula(family, measure, p, q, alpha):
    formulas, fixed = FORMULAS[family]
    p, q = ([mp.mpf(float(x)) for x in (*fixed, *each)] for each in (p, q))
    if measure == "entropy":
        return float(formulas.compute_entropy(p))
    if measure == "cross_entropy":
        return float(formulas.compute_entropy(p) + (formulas.compute_kl(p, q) if p != q else 0))
    if p == q:
        return 0.0
    if measure == "kl" or alpha == 1:
        return float(formulas.compute_kl(p, q))
    if alpha == np.inf:
        return float(formulas.compute_max_log_ratio(p, q))
    if measure == "renyi":
        value = formulas.compute_log_affinity(p, q, mp.mpf(alpha)) / (mp.mpf(alpha) - 1)
        return (
            float(value)
            if alpha or (family in _PARTIAL_SUPPORTS and abs(value) > (family != "Pareto") * 1e-60)
            else 0.0
        )
    distance = -formulas.compute_log_affinity(p, q, mp.mpf(0.5))
    return float(distance if measure == "bhattacharyya" else mp.sqrt(-mp.expm1(-distance)))


def create_distribution(family, parameters):
    """Create a distribution, or a batch, from parameters on the last axis."""
    family_type = getattr(howfar, family)
    if family == "VonMisesFisher":
        return family_type(parameters[..., :-1], parameters[..., -1])
    if family == "Wishart":
        size = math.isqrt(parameters.shape[-1])
        scale = parameters[..., 1:].reshape(*parameters.shape[:-1], size, size)
        return family_type(parameters[..., 0], 0.5 * (scale + scale.mT))
    return (
        family_type(parameters)
        if family == "Dirichlet"
        else family_type(*(parameters[..., i] for i in range(parameters.shape[-1])))
    )


def draw_pair(family, rng, outcomes=4):
    """Draw parameters of any magnitude that are unrelated, nearly equal, proportional or partly equal."""
    radius = rng.choice([1, 3, 12, 100])

    def draw_magnitudes():
        size = (
            outcomes
            if family in ("Dirichlet", "VonMisesFisher", "Wishart")
            else len(getattr(howfar, family).domains)
        )
        return 10 ** (
            rng.uniform(-radius, radius) * rng.integers(2) / 2 + rng.uniform(-radius, radius, size) / 2
        )

    p = draw_magnitudes()
    near = p * (1 + 10 ** rng.uniform(-15, -0.7) * rng.uniform(-1, 1, len(p)))
    q = [draw_magnitudes(), near, near * 10 ** rng.uniform(-1, 1), p / rng.uniform(1, 3)][rng.integers(4)]
    q = np.where(rng.random(len(p)) < 0.2, p, q)
    if family == "Gamma" and rng.random() < 0.3:
        q[1] = near[1] * p[0] / q[0]
    if family in ("Binomial", "Bernoulli", "Geometric", "NegativeBinomial", "ContinuousBernoulli"):
        flip = rng.random() < 0.3
        for each in (p, q):
            each[-1] = (1 if flip else each[-1]) / (1 + each[-1])
            each[-1] = min(each[-1], 1 - 2.0**-53 * (family == "ContinuousBernoulli"))
        if family in ("Binomial", "NegativeBinomial"):
            p[0] = q[0] = np.ceil(10 ** rng.uniform(0, 4))
    if family == "Uniform":
        p, q = (np.array([-each[0], each[1]]) for each in (p, q))
        q = q + rng.choice([0, 0, 0.7, 2]) * (q[1] - q[0])
    if family == "VonMisesFisher":
        p, q = (np.append(np.sin(np.log(each[:-1])) + 0.1, each[-1]) for each in (p, q))
    if family == "Wishart":
        correlation = np.array([[1, 0.5, -0.25], [0.5, 1, 0.125], [-0.25, 0.125, 1]])
        p, q = (
            np.append(
                2 + 1e-9 + each[0] ** 0.15,
                np.outer(each[1:] ** 0.01, each[1:] ** 0.01) * correlation * each[1],
            )
            for each in (p, q)
        )
    return p, q
