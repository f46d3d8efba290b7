"""The support table in docs/measures.md matches the method that each call uses."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import howfar
from howfar.distributions.quadrature import evaluation

COLUMNS = {
    "entropy": [lambda p, q: howfar.entropy(p)],
    "divergences": [
        *(howfar.kl, howfar.cross_entropy, howfar.psi, howfar.hellinger, howfar.bhattacharyya),
        *(partial(howfar.renyi, alpha=alpha) for alpha in (0, 2, np.inf)),
    ],
    "js, total_variation": [howfar.js, howfar.total_variation],
    "wasserstein 1": [howfar.wasserstein],
    "wasserstein 2": [partial(howfar.wasserstein, order=2)],
    "other orders": [partial(howfar.wasserstein, order=3)],
    "ks": [howfar.ks],
    "energy": [howfar.energy],
    "mmd": [partial(howfar.mmd, bandwidth=1)],
}
# Each row's pair, created with t = 1 and t = 2.
PAIRS = {
    "`Categorical`": lambda t: howfar.Categorical([1, t, 3]),
    "`Categorical` with `support`": lambda t: howfar.Categorical([1, t, 3], support=[0, 1, 5]),
    "`Joint`": lambda t: howfar.Joint(np.array([[1, t], [3, 4]]) / (8 + t), names=["a", "b"]),
    "`Bernoulli`": lambda t: howfar.Bernoulli(t / 4),
    "`Binomial`, same `n`": lambda t: howfar.Binomial(5, t / 4),
    "`Multinomial`": lambda t: howfar.Multinomial(5, [1, t, 3]),
    "`Poisson`": lambda t: howfar.Poisson(t),
    "`Geometric`": lambda t: howfar.Geometric(t / 4),
    "`NegativeBinomial`, same `n`": lambda t: howfar.NegativeBinomial(3, t / 4),
    "`DirichletMultinomial`": lambda t: howfar.DirichletMultinomial(5, [1, t, 3]),
    "`Dirichlet`": lambda t: howfar.Dirichlet([1, t, 3]),
    "`Beta`": lambda t: howfar.Beta(t, 2),
    "`Gamma`": lambda t: howfar.Gamma(t, 2),
    "`Exponential`": lambda t: howfar.Exponential(t),
    "`Uniform`": lambda t: howfar.Uniform(0, t),
    "`Normal`": lambda t: howfar.Normal(0, t),
    "`HalfNormal`": lambda t: howfar.HalfNormal(t),
    "`LogNormal`": lambda t: howfar.LogNormal(0, t),
    "`Laplace`": lambda t: howfar.Laplace(0, t),
    "`Logistic`": lambda t: howfar.Logistic(0, t),
    "`Gumbel`": lambda t: howfar.Gumbel(0, t),
    "`Cauchy`": lambda t: howfar.Cauchy(0, t),
    "`StudentT`": lambda t: howfar.StudentT(5, 0, t),
    "`Weibull`": lambda t: howfar.Weibull(2, t),
    "`Pareto`": lambda t: howfar.Pareto(5, t),
    "`InverseGamma`": lambda t: howfar.InverseGamma(5, t),
    "`ContinuousBernoulli`": lambda t: howfar.ContinuousBernoulli(t / 4),
    "`VonMises`": lambda t: howfar.VonMises(0, t),
    "`VonMisesFisher`": lambda t: howfar.VonMisesFisher([1, t, 3], 2),
    "`Wishart`": lambda t: howfar.Wishart(2 + t, np.eye(2)),
    "`MultivariateNormal`": lambda t: howfar.MultivariateNormal([0, t], np.eye(2)),
    "`Belief`": lambda t: howfar.Belief(["x", "y"], [0, t], np.eye(2)),
    "`Mixture` on a line": lambda t: howfar.Mixture(
        [howfar.Normal(0, t), howfar.Normal(3, 1), howfar.Laplace(0, 1)]
    ),
    "`Mixture` of multivariate normals": lambda t: howfar.Mixture(
        howfar.MultivariateNormal([[0, t], [3, 0]], np.eye(2))
    ),
    "`Samples` on a line": lambda t: howfar.Samples([0, t, 5]),
    "`Samples` in more dimensions": lambda t: howfar.Samples([[0, t], [3, 4]]),
    "other SciPy distributions": lambda t: stats.hypsecant(0, t),
    "two different densities": lambda t: howfar.Normal(0, 1) if t == 1 else stats.hypsecant(),
    "two different counts": lambda t: howfar.Binomial(4 + t, 0.5),
    "a count and a density": lambda t: howfar.Normal(0, 1) if t == 1 else howfar.Poisson(t),
    "`Samples` and a distribution": lambda t: howfar.Samples([0, 1, 5]) if t == 1 else howfar.Normal(0, 1),
}


def read_documented_table():
    page = (Path(__file__).parents[2] / "docs/measures.md").read_text(encoding="utf-8")
    section = page.split("## What works on what")[1].split("\n## ")[0]
    header, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")]
        for line in section.splitlines()
        if line.startswith("|")
    )
    assert header[1:] == list(COLUMNS)
    return {row[0]: row[1:] for row in rows}


def test_every_distribution_type_has_table_row():
    assert list(read_documented_table()) == list(PAIRS)
    modules = {
        name: module for name, module in howfar._MODULE_BY_NAME.items() if module.startswith("distributions.")
    }
    assert all(any(f"`{name}`" in row for row in PAIRS) for name in modules)


@pytest.mark.parametrize("row", PAIRS)
def test_each_measure_uses_documented_method(row, monkeypatch):
    calls, original = [], evaluation._evaluate_single
    monkeypatch.setattr(
        evaluation, "_evaluate_single", lambda *arguments: calls.append(arguments) or original(*arguments)
    )

    def classify_method(measure):
        calls.clear()
        try:
            assert not np.isnan(measure(PAIRS[row](1), PAIRS[row](2)))
        except TypeError:
            return "–"
        return "1e-9" if calls else "exact"

    methods = ["/".join(sorted(set(map(classify_method, measures)))) for measures in COLUMNS.values()]
    # Entropy takes one distribution, so the rows of mixed pairs leave it blank.
    assert [
        actual if expected else ""
        for actual, expected in zip(methods, read_documented_table()[row], strict=True)
    ] == read_documented_table()[row]
