"""`pairwise` and `nearest` on torch tensors and JAX arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import howfar
from howfar import Categorical
from tests.all_pairs.cases import (
    compute_by_broadcasting,
    each_density_measure,
    each_sample_measure,
    generate_random_rows,
)

jax.config.update("jax_enable_x64", True)

ROWS, OTHER_ROWS = generate_random_rows(3, 4), generate_random_rows(2, 4, seed=1)
DIRECTION = np.random.default_rng(2).normal(size=ROWS.shape)


def differentiate_with_jvp(function):
    return torch.func.jvp(function, (torch.tensor(ROWS),), (torch.tensor(DIRECTION),))[1]


def differentiate_with_dual_tensors(function):
    with forward_ad.dual_level():
        result = function(forward_ad.make_dual(torch.tensor(ROWS), torch.tensor(DIRECTION)))
        return forward_ad.unpack_dual(result).tangent


def differentiate_with_jacfwd(function):
    return torch.tensordot(torch.func.jacfwd(function)(torch.tensor(ROWS)), torch.tensor(DIRECTION))


def differentiate_in_reverse_mode(function):
    jacobian = torch.autograd.functional.jacobian(function, torch.tensor(ROWS))
    return torch.tensordot(jacobian, torch.tensor(DIRECTION))


def differentiate_with_jax_jvp(function):
    return jax.jvp(function, (jnp.array(ROWS),), (jnp.array(DIRECTION),))[1]


def assert_directional_derivative(differentiate, function, step=1e-7):
    """Compare with a central difference on NumPy arrays."""
    expected = (function(ROWS + step * DIRECTION) - function(ROWS - step * DIRECTION)) / (2 * step)
    np.testing.assert_allclose(differentiate(function), expected, rtol=1e-5, atol=1e-6)


each_torch_forward_mode = pytest.mark.parametrize(
    "differentiate", [differentiate_with_jvp, differentiate_with_dual_tensors]
)


@each_density_measure
@each_torch_forward_mode
def test_pairwise_keeps_tangents_of_density_measures(name, options, differentiate):
    assert_directional_derivative(differentiate, lambda p: howfar.pairwise(p, OTHER_ROWS, name, **options))


@each_sample_measure
@each_torch_forward_mode
def test_pairwise_keeps_tangents_of_sample_measures(name, options, differentiate):
    # A fixed bandwidth, since the median is not differentiable at ties.
    options = {"bandwidth": 1.0} if name == "mmd" else options
    assert_directional_derivative(
        differentiate, lambda p: howfar.pairwise(3 * p, OTHER_ROWS, name, **options)
    )


INPUT_FORMS = {
    "q": lambda rows: (OTHER_ROWS, rows),
    "without q": lambda rows: (rows, None),
    "one vector": lambda rows: (rows[0], OTHER_ROWS),
    "logits": lambda rows: (Categorical(logits=rows), OTHER_ROWS),
    "list of rows": lambda rows: (list(rows), OTHER_ROWS),
    "later row": lambda rows: ([OTHER_ROWS[1], rows[0]], OTHER_ROWS),
    "list of scalars": lambda rows: (list(rows[0]), OTHER_ROWS),
    "nested scalars": lambda rows: ([[0.5, 0.5], [rows[0, 0], 1 - rows[0, 0]]], [[0.25, 0.75]]),
    "first nested scalars": lambda rows: ([[rows[0, 0], 1 - rows[0, 0]]], [[0.25, 0.75]]),
    "later dict": lambda rows: ([{"a": 1, "b": 2}, {"b": rows[0, 0], "a": rows[0, 1]}], None),
    "family": lambda rows: (howfar.Normal(rows[0], rows[1]), None),
    "later family": lambda rows: ([howfar.Normal(0, 1), howfar.Normal(rows[0, 0], 2)], None),
}


@pytest.mark.parametrize("form", INPUT_FORMS)
@pytest.mark.parametrize(
    "differentiate",
    [
        differentiate_with_jvp,
        differentiate_with_dual_tensors,
        differentiate_with_jacfwd,
        differentiate_in_reverse_mode,
        differentiate_with_jax_jvp,
    ],
)
def test_pairwise_keeps_derivatives_of_every_input_form(form, differentiate):
    assert_directional_derivative(differentiate, lambda rows: howfar.pairwise(*INPUT_FORMS[form](rows), "kl"))


@each_torch_forward_mode
def test_constant_tensors_are_accepted_in_forward_mode(differentiate):
    constant = torch.tensor(OTHER_ROWS)
    tangent = differentiate(lambda rows: howfar.pairwise(constant).sum() * rows)
    np.testing.assert_allclose(tangent, howfar.pairwise(OTHER_ROWS).sum() * DIRECTION, rtol=1e-12, atol=0)


@each_torch_forward_mode
def test_nearest_selects_rows_in_forward_mode(differentiate):
    tangent = differentiate(lambda rows: rows[howfar.nearest(rows, k=1)[0].ravel()])
    np.testing.assert_array_equal(tangent, DIRECTION[howfar.nearest(ROWS, k=1)[0].ravel()])


def test_nearest_returns_tensors_without_gradients():
    indices, distances = howfar.nearest(torch.tensor(ROWS, requires_grad=True), ROWS, 1)
    assert indices.dtype == torch.int64 and indices.ravel().tolist() == [0, 1, 2]
    assert not distances.requires_grad and (distances == 0).all()


@pytest.mark.parametrize(
    ("convert", "epsilon"),
    [
        pytest.param(lambda rows: torch.tensor(rows, dtype=torch.float32), 2**-23, id="torch-float32"),
        pytest.param(lambda rows: torch.tensor(rows, dtype=torch.bfloat16), 2**-7, id="torch-bfloat16"),
        pytest.param(lambda rows: jnp.array(rows, jnp.float16), 2**-10, id="jax-float16"),
        pytest.param(lambda rows: jnp.array(rows, jnp.bfloat16), 2**-7, id="jax-bfloat16"),
    ],
)
@pytest.mark.parametrize(("name", "scale"), [("kl", 1), ("wasserstein", 4)])
def test_results_keep_narrow_dtypes(convert, epsilon, name, scale):
    p, q = convert(scale * ROWS), convert(scale * generate_random_rows(6, 4, seed=3))
    rounded_p, rounded_q = np.array(p.tolist()), np.array(q.tolist())
    expected = compute_by_broadcasting(name, {"axis": -1}, rounded_p, rounded_q)
    matrix, (indices, distances) = howfar.pairwise(p, q, name), howfar.nearest(p, q, 2, name)
    assert matrix.dtype == distances.dtype == p.dtype
    np.testing.assert_allclose(matrix.tolist(), expected, rtol=epsilon, atol=0)
    np.testing.assert_allclose(distances.tolist(), np.sort(expected)[:, :2], rtol=epsilon, atol=0)
    np.testing.assert_array_equal(indices.tolist(), np.argsort(expected)[:, :2])


@pytest.mark.parametrize("wrap", [Categorical, list])
def test_jax_bfloat16_is_accepted_inside_distributions_and_lists(wrap):
    rows = jnp.array(ROWS, jnp.bfloat16)
    expected = howfar.pairwise(np.array(rows.tolist()))
    np.testing.assert_allclose(howfar.pairwise(wrap(rows)).tolist(), expected, rtol=2**-7, atol=1e-6)
    np.testing.assert_array_equal(howfar.nearest(wrap(rows), rows, 3)[0], np.argsort(expected))
