"""Multiple dispatch of formulas."""

import itertools

import numpy as np
import pytest
from scipy import stats

import howfar
from howfar.distributions import dispatch
from howfar.distributions.adapters import adapt_distribution
from howfar.distributions.base import Distribution
from tests.distributions.families.cases import FAMILIES, draw_parameters

OPTIONS = {"log_affinity": {"alpha": 0.3}, "wasserstein": {"order": 2}, "hellinger": {"squared": False}}
NAMES = (*dispatch.DENSITY_PRIMITIVES, *dispatch.GEOMETRIC_PRIMITIVES, "hellinger", "cross_entropy")
# Every other family registers formulas for its own pairs only, as Normal and Poisson do.
DISTINCT_FAMILIES = (
    "Bernoulli",
    "Beta",
    "Binomial",
    "Dirichlet",
    "Exponential",
    "Gamma",
    "Geometric",
    "Laplace",
    "NegativeBinomial",
    "Normal",
    "Poisson",
)


def create_distributions(seed):
    rng = np.random.default_rng(seed)
    return [
        *(
            family(*draw_parameters(family, rng, ()))
            for family in FAMILIES
            if family.__name__ in DISTINCT_FAMILIES
        ),
        howfar.Dirichlet(1 + rng.random(2)),
        howfar.Multinomial(3, rng.random(3)),
        howfar.MultivariateNormal(rng.random(1), [[2]]),
        howfar.Belief(["x"], rng.random(1), [[2]]),
        howfar.Categorical(rng.random(2)),
        howfar.Joint(rng.dirichlet([1, 1]), names=["x"]),
        howfar.Samples(rng.random(5)),
        adapt_distribution(stats.hypsecant(rng.random())),
        adapt_distribution(stats.Normal() + rng.random()),
    ]


def evaluate_ambiguous_formulas(name, p, q):
    """Return the results of the applicable formulas, if several have signatures that are most specific."""
    candidates = dispatch.find_candidates(name, type(p), type(q))

    def is_overridden(signature):
        return any(other != signature and all(map(issubclass, other, signature)) for other, _ in candidates)

    tied = [(signature, formula) for signature, formula in candidates if not is_overridden(signature)]
    if len({signature for signature, _ in tied}) < 2:
        return []
    results = [formula(p, q, **OPTIONS.get(name, {})) for _, formula in tied]
    return [float(result) for result in results if result is not NotImplemented]


@pytest.mark.parametrize("name", NAMES)
def test_ambiguous_formulas_return_equal_results(name):
    assert callable(howfar.wasserstein) and callable(howfar.kl)  # Importing them registers their formulas.
    for p, q in itertools.product(create_distributions(0), create_distributions(1)):
        if type(p) is type(q) is howfar.Dirichlet and p.alpha.shape != q.alpha.shape:
            continue
        results = evaluate_ambiguous_formulas(name, p, q)
        assert results == pytest.approx(results[:1] * len(results), rel=1e-9, abs=1e-12), (p, q)


class Parent(Distribution):
    batch_shape = ()

    def select(self, index):
        return self


def test_dispatch_prefers_specific_signature_and_defers_on_not_implemented():
    class Child(Parent):
        pass

    dispatch.register_formula("specificity", Parent, Parent)(lambda p, q, defer: "parent")
    assert dispatch.dispatch_formula("specificity", Child(), Parent(), defer=False) == "parent"
    dispatch.register_formula("specificity", Child, Parent)(
        lambda p, q, defer: NotImplemented if defer else "child"
    )
    assert dispatch.dispatch_formula("specificity", Child(), Parent(), defer=False) == "child"
    assert dispatch.dispatch_formula("specificity", Child(), Parent(), defer=True) == "parent"
    assert dispatch.dispatch_formula("unregistered", Child(), Parent()) is NotImplemented


def test_ambiguity_check_detects_conflicting_formulas():
    dispatch.register_formula("conflict", Parent, Distribution)(lambda p, q: 1)
    dispatch.register_formula("conflict", Distribution, Parent)(lambda p, q: 2)
    assert evaluate_ambiguous_formulas("conflict", Parent(), Parent()) == [1, 2]
    dispatch.register_formula("conflict", Parent, Parent)(lambda p, q: 3)
    assert evaluate_ambiguous_formulas("conflict", Parent(), Parent()) == []
