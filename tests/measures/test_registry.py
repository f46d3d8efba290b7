"""The measure registry, and the properties that each registered measure declares."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import howfar
from howfar.distributions.dispatch import dispatch_formula
from howfar.measures.density import compute_density_measure
from howfar.measures.registry import MEASURE_REGISTRY, MeasureRegistry

MEASURES = MEASURE_REGISTRY.list_measures()
each_measure = pytest.mark.parametrize(
    ("measure", "options"),
    [
        pytest.param(measure, options, id=f"{measure.name}{options}")
        for measure in MEASURES
        for options in measure.example_options
    ],
)


def generate_pair(measure):
    rng = np.random.default_rng(0)
    return rng.normal(size=(2, 9)) if measure.input_kind == "samples" else rng.dirichlet(np.ones(5), 2)


def test_every_public_measure_of_two_distributions_is_registered():
    names = {name for name, module in howfar._MODULE_BY_NAME.items() if module.startswith("measures.")}
    other_functions = {"entropy", "log_loss", "estimate_divergence", "compute_mixture_wasserstein"}
    assert {measure.name for measure in MEASURES} == names - other_functions
    for measure in MEASURES:
        assert MEASURE_REGISTRY.get_measure(getattr(howfar, measure.name)) is measure


@each_measure
def test_declared_symmetry_holds(measure, options):
    p, q = generate_pair(measure)
    forward, reverse = measure.function(p, q, **options), measure.function(q, p, **options)
    options = {name: value for name, value in options.items() if name != "base"}
    # An asymmetric measure may still be 0 in both directions, as Rényi's of order 0 is here.
    if forward or reverse:
        assert (forward == pytest.approx(reverse, rel=1e-12, abs=0)) == measure.is_symmetric(**options)
    else:
        assert not measure.is_symmetric(**options)


@each_measure
def test_declared_zero_diagonal_holds(measure, options):
    p, _ = generate_pair(measure)
    assert (measure.function(p, p, **options) == 0) == measure.zero_diagonal


def test_get_measure_imports_only_the_module_of_that_measure():
    script = (
        "import sys; from howfar.measures.registry import MEASURE_REGISTRY as registry; "
        "assert registry.get_measure('kl').name == 'kl'; "
        "assert 'howfar.measures.geometric' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_get_measure_rejects_another_function_with_the_same_name():
    def kl(p, q):
        return 0.0

    with pytest.raises(ValueError, match="measure must be one of bhattacharyya, cross_entropy"):
        MEASURE_REGISTRY.get_measure(kl)


def test_implementations_are_selected_by_interface_and_options():
    registry = MeasureRegistry()
    for name in ("first", "second", "third"):
        registry.register_measure(name, input_kind="samples", symmetric=True)(lambda p, q: 0.0)
    registry.register_implementation("first", int, 7)
    registry.register_implementation("second", int, lambda order: 2 * order)
    assert registry.get_implementation("first", int) == 7
    assert registry.get_implementation("second", int, order=4) == 8
    assert registry.get_implementation("first", str) is None
    with pytest.raises(ValueError, match="one of first, second, by name"):
        registry.get_measure("third", int)


def test_new_measure_gets_pairwise_and_nearest_from_one_registration(monkeypatch):
    monkeypatch.setattr(MEASURE_REGISTRY, "_measures", dict(MEASURE_REGISTRY._measures))

    def derive_chi_squared(p, q):
        return np.expm1(dispatch_formula("log_affinity", p, q, alpha=2.0))

    @MEASURE_REGISTRY.register_measure(
        "chi_squared", input_kind="probabilities", symmetric=False, derivation=derive_chi_squared
    )
    def compute_chi_squared(p, q, *, axis=-1):
        return compute_density_measure("chi_squared", p, q, axis)

    rows = np.random.default_rng(0).dirichlet(np.ones(6), 40)
    expected = ((rows[:, None] - rows) ** 2 / rows).sum(axis=-1)
    for batch in (rows, sparse.csr_array(rows)):
        np.testing.assert_allclose(
            howfar.pairwise(batch, measure="chi_squared"), expected, rtol=1e-10, atol=0
        )
        indices, _ = howfar.nearest(batch, k=3, measure=compute_chi_squared)
        np.testing.assert_array_equal(indices, np.argsort(expected)[:, 1:4])
    normals = [howfar.Normal(0, 1), howfar.Normal(1, 1)]
    matrix = howfar.pairwise(normals, measure="chi_squared")
    np.testing.assert_allclose(matrix, np.expm1([[0, 1], [1, 0]]), rtol=1e-12, atol=0)
