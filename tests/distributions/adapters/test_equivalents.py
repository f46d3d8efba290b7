"""Every SciPy and torch equivalent that a family declares, against that library's own results."""

import contextlib
from typing import ClassVar

import numpy as np
import pytest
from scipy import stats

import howfar
from howfar.distributions import base
from howfar.distributions.adapters import adapt_distribution
from howfar.distributions.adapters.scipy_wrappers import get_parameter_names
from howfar.distributions.families.base import POSITIVE
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.pointwise import evaluate_log_density
from howfar.distributions.quadrature.specification import DensitySpecification
from tests.distributions.families.cases import FAMILIES, get_event_shape


def list_declarations(attribute):
    return [(family, name) for family in FAMILIES for name in vars(family).get(attribute, {})]


@pytest.mark.parametrize(("family", "name"), list_declarations("scipy_equivalents"))
def test_declared_scipy_equivalent_has_same_entropy(family, name):
    constructor = getattr(stats, name.removesuffix("_frozen").removeprefix("Standard"), None)
    if constructor is None:
        pytest.skip(f"This version of SciPy has no {name}.")
    parameter_names = get_parameter_names(family.scipy_equivalents[name])
    shape = get_event_shape(family)
    values = {
        key: np.full(shape, 0.3 if key == "p" else 2.0 + i)[()] for i, key in enumerate(parameter_names)
    }
    values |= {"geom": {"loc": -1}, "vonmises_fisher_frozen": {"mu": [0.6, 0, 0.8]}}.get(name, {})
    if name == "dirichlet_multinomial_frozen":
        frozen = constructor([1, 2], 5)
        assert howfar.entropy(frozen) == pytest.approx(stats.betabinom(5, 1, 2).entropy(), rel=1e-12, abs=0)
        return
    frozen = constructor(**values)
    assert type(adapt_distribution(frozen)) is family
    assert howfar.entropy(frozen) == pytest.approx(frozen.entropy(), rel=1e-9, abs=0)


@pytest.mark.parametrize(("family", "key"), list_declarations("torch_equivalents"))
def test_declared_torch_equivalent_has_same_kl(family, key):
    torch = pytest.importorskip("torch")
    name, _, alternative = key.rstrip(")").partition("(")
    torch_family = getattr(torch.distributions, name)

    def create_distribution(value):
        names = ("low", "high") if name == "Uniform" else torch_family.arg_constraints
        values = {"low": -value, "total_count": 4.0}
        return torch_family(
            **{
                parameter: torch.full((3,), values.get(parameter, value + 0.1 * i), dtype=torch.float64)
                for i, parameter in enumerate(names)
                if parameter != ("probs" if alternative else "logits")
            }
        )

    p, q = create_distribution(0.2), create_distribution(0.45)
    assert type(adapt_distribution(p)) is family
    x = torch.full((3,), 0.1 if name in ("Uniform", "Beta") else 1.0, dtype=torch.float64)
    if isinstance(adapted := adapt_distribution(p), Univariate):
        log_density = evaluate_log_density(adapted.copy_to_host().select((0,)).specify_density(), x.numpy())
        # torch approximates the Bessel function of the von Mises density to about 1e-7.
        assert log_density == pytest.approx(p.log_prob(x).numpy(), rel=1e-6, abs=0)
    with contextlib.suppress(NotImplementedError):
        torch.testing.assert_close(
            howfar.kl(p, q), torch.distributions.kl_divergence(p, q), rtol=1e-9, atol=0
        )


def test_new_family_needs_no_change_to_adapters():
    torch = pytest.importorskip("torch")

    class HalfCauchy(Univariate):
        domains: ClassVar = {"scale": POSITIVE}
        scipy_equivalents: ClassVar = {"halfcauchy": lambda scale: HalfCauchy(scale)}
        torch_equivalents: ClassVar = {"HalfCauchy": lambda d: HalfCauchy(d.scale)}

        def specify_density(self):
            standard = DensitySpecification(
                lambda x: x.log_distance - np.log(np.pi / 2 * (1 + x.subtract_origin(0) ** 2)), low=0.0
            )
            return standard.apply_location_scale(0.0, self.scale)

    try:
        p, q = stats.halfcauchy(scale=2), torch.distributions.HalfCauchy(1.0)
        assert type(adapt_distribution(p)) is type(adapt_distribution(q)) is HalfCauchy
        assert howfar.kl(p, q).item() == pytest.approx(np.log(9 / 8), rel=1e-6, abs=0)
    finally:
        del base.SCIPY_EQUIVALENTS["halfcauchy"], base.TORCH_EQUIVALENTS["HalfCauchy"]
