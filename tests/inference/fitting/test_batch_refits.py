import numpy as np
import pytest

import howfar
from howfar.inference.fitting.anderson_darling import compute_uniform_statistics
from howfar.inference.fitting.batch_refits import find_simulator

# The family, its known parameters, and the map from the simulator's draws to a sample of the family.
CASES = [
    ("Normal", {}, None),
    ("Normal", {"mean": 0}, None),
    ("LogNormal", {"sigma": 1}, np.exp),
    ("HalfNormal", {}, abs),
    ("Laplace", {}, None),
    ("Laplace", {"loc": 0}, None),
    ("Logistic", {}, None),
    ("Logistic", {"scale": 1}, None),
    ("Cauchy", {}, None),
    ("Cauchy", {"loc": 0}, None),
    ("Exponential", {}, None),
    ("Pareto", {"scale": 1}, np.exp),
    ("Weibull", {}, None),
    ("Weibull", {"shape": 2}, np.sqrt),
    ("Gumbel", {}, lambda x: -np.log(x)),
    ("Gumbel", {"scale": 1}, lambda x: -np.log(x)),
    ("Gamma", {}, None),
    ("Gamma", {"shape": 0.7}, None),
    ("InverseGamma", {}, np.reciprocal),
    ("Beta", {}, lambda a, b: a / (a + b)),
    ("VonMises", {}, None),
    ("Uniform", {"low": 0, "high": 1}, None),
]


class RecordingGenerator:
    def __init__(self):
        self.rng, self.draws = np.random.default_rng(0), []

    def __getattr__(self, name):
        def draw(*arguments, **options):
            self.draws.append(getattr(self.rng, name)(*arguments, **options))
            return self.draws[-1].copy()

        return draw


@pytest.mark.parametrize(("name", "fixed", "transform"), CASES)
def test_batch_refit_gives_the_statistic_of_a_single_fit(name, fixed, transform):
    family, rng = getattr(howfar, name), RecordingGenerator()
    fit = family(**dict.fromkeys(family.domains, 1.5) | fixed)
    levels = find_simulator(fit, family.domains.keys() - fixed.keys())(rng, (1, 30))
    x = (transform or np.asarray)(*rng.draws)[0]
    expected = howfar.check_fit(x, family, fixed=fixed).statistic
    assert compute_uniform_statistics(np.sort(levels[0])) == pytest.approx(expected, rel=0.01, abs=0)
