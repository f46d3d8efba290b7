import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from scipy import linalg, spatial, special
from torch.autograd import forward_ad

from howfar.backends import arrays
from howfar.numerics.elementary import log, where

TENSOR_CONSTRUCTORS = pytest.mark.parametrize("create", [torch.tensor, jnp.array], ids=["torch", "jax"])


def assert_close(actual, expected):
    np.testing.assert_allclose(arrays.convert_to_numpy(actual), expected, rtol=1e-5, atol=1e-6)


def observe_requires_gradient(transform, x):
    observed = []

    def record_state(x):
        observed.append(arrays.requires_gradient(x))
        return x.sum()

    transform(record_state)(x)
    return observed == [True]


def test_requires_gradient_is_false_for_constants():
    assert not any(map(arrays.requires_gradient, [1.0, None, np.ones(2), torch.ones(2), jnp.ones(2)]))
    with torch.no_grad():
        assert not arrays.requires_gradient(torch.ones(2, requires_grad=True))


def test_requires_gradient_detects_reverse_mode_forward_mode_and_tracing():
    x = torch.ones(2)
    assert arrays.requires_gradient(x.clone().requires_grad_())
    with forward_ad.dual_level():
        assert arrays.requires_gradient(forward_ad.make_dual(x, x))
        assert not arrays.requires_gradient(x)
    for transform in (torch.func.grad, torch.func.jacfwd, torch.vmap):
        assert observe_requires_gradient(transform, x)
    for transform in (jax.grad, jax.jacfwd, jax.vmap, jax.jit):
        assert observe_requires_gradient(transform, jnp.ones(2))


@TENSOR_CONSTRUCTORS
@pytest.mark.parametrize("dimensions", [2, 12])
def test_tensor_backend_operations_match_scipy(create, dimensions):
    values = np.random.default_rng(0).normal(size=(5, dimensions)).astype(np.float32)
    x, indices = create(values), np.array([0, 1, 1, 0, 1])
    backend = arrays.get_tensor_backend(x)
    assert_close(backend.erf(x), special.erf(values))
    assert_close(backend.compute_min_max(x)[1], values.max())
    assert_close(backend.take_along_last_axis(x, backend.argsort(x)), np.sort(values))
    assert_close(backend.compute_distances(x, x), spatial.distance.cdist(values, values))
    expected_losses = -special.log_softmax(values, axis=1)[np.arange(5), indices]
    assert_close(backend.compute_cross_entropy(x, indices), expected_losses)
    assert_close(backend.compute_cross_entropy(x, create(indices)), expected_losses)
    matrix = values @ values.T + np.eye(5, dtype=np.float32)
    factor, is_definite = backend.compute_cholesky(create(matrix))
    assert is_definite
    assert not backend.compute_cholesky(create(-matrix))[1]
    expected_solution = linalg.solve_triangular(linalg.cholesky(matrix, lower=True), values, lower=True)
    assert_close(backend.solve_triangular(factor, x), expected_solution)


@pytest.mark.parametrize(
    ("create", "differentiate"),
    [(torch.tensor, torch.autograd.functional.jacobian), (jnp.array, lambda f, x: jax.jit(jax.grad(f))(x))],
    ids=["torch", "jax"],
)
def test_host_results_carry_their_gradient(create, differentiate):
    x = create([1.0, 2.0])
    backend = arrays.get_tensor_backend(x)

    def call_on_host(x):
        return backend.call_on_host(lambda a: a @ a, lambda cotangent, a: [2 * a * cotangent], (), x)

    def attach_gradient(x):
        return backend.attach_gradient(5.0, [np.array([2.0, 4.0])], lambda x: x @ x, x)

    for function in (call_on_host, attach_gradient):
        assert_close(function(x), 5)
        assert_close(differentiate(function, x), [2, 4])


def test_convert_to_tensors_rejects_mixed_libraries():
    with pytest.raises(TypeError, match="cannot be mixed"):
        arrays.convert_to_tensors(torch.ones(2), jnp.ones(2))


def test_backend_functions_compile_as_one_graph():
    def compute_loss(p, q):
        p, q = arrays.convert_to_tensors(arrays.convert_to_real_array(p, "p"), q)
        p = arrays.validate_elements(p >= 0, arrays.promote_to_float32(p), "p", "it must not be negative.")
        backend = arrays.get_tensor_backend(p)
        assert backend.requires_gradient(p)
        assert not backend.can_use_cpu_kernel(p, q)
        with backend.disable_autocast(p):
            terms = p * (log(where(p > 0, p, 1.0)) - backend.log_softmax(arrays.detach(q)))
        return arrays.cast_like(arrays.get_namespace(p).sum(terms), q)

    compiled = torch.compile(compute_loss, fullgraph=True, backend="eager")
    assert_close(compiled(torch.tensor([1.0, 0.0]), torch.zeros(2)), np.log(2))
    assert compiled(torch.tensor([2.0, -1.0]), torch.zeros(2)).isnan()


def test_convert_to_numpy_reads_tensors_inside_torch_transformations():
    constant, observed = torch.tensor([3.0]), []

    def record_values(x):
        observed.extend(arrays.convert_to_numpy(tensor).item() for tensor in (constant, 2 * x))
        return x.sum()

    torch.func.grad(record_values)(torch.ones(1))
    torch.func.jvp(record_values, (torch.ones(1),), (torch.ones(1),))
    assert observed == [3, 2, 3, 2]


def test_convert_to_numpy_promotes_bfloat16():
    for x in (torch.ones(2, dtype=torch.bfloat16), jnp.ones(2, jnp.bfloat16)):
        assert arrays.convert_to_numpy(x).dtype == np.float32


def test_convert_to_real_array_keeps_a_tangent_inside_a_list():
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.tensor(0.5), torch.tensor(1.0))
        result = arrays.convert_to_real_array([[0.5, 0.5], [0.5, dual]], "p")
        assert forward_ad.unpack_dual(result).tangent.tolist() == [[0, 0], [0, 1]]
