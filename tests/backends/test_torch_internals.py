"""These fail when torch changes the private API that `backends/torch_internals.py` calls."""

import operator

import pytest
import torch
from torch.autograd import forward_ad

from howfar.backends import torch_internals


@pytest.mark.parametrize(
    "name",
    [
        "_C._functorch.is_functorch_wrapped_tensor",
        "_C._functorch.is_batchedtensor",
        "_C._functorch.get_unwrapped",
        "_C._are_functorch_transforms_active",
        "_C._is_tracing",
        "_C._has_storage",
        "_C._autograd._get_current_graph_task_keep_graph",
        "_C._DisableFuncTorch",
        "autograd.forward_ad._current_level",
    ],
)
def test_private_torch_attribute_exists(name):
    try:
        operator.attrgetter(name)(torch)
    except AttributeError:
        pytest.fail(f"torch {torch.__version__} has no torch.{name}; update backends/torch_internals.py.")


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda f: f, (False, False, False)),
        (torch.func.grad, (True, False, True)),
        (torch.vmap, (True, True, True)),
        (lambda f: torch.vmap(torch.func.grad(f)), (True, True, True)),
    ],
    ids=["eager", "grad", "vmap", "vmap_of_grad"],
)
def test_predicates_detect_each_transformation(transform, expected):
    observed = []

    def record_state(x):
        is_active = torch_internals.is_transformation_active()
        observed.append((torch_internals.is_transformed(x), torch_internals.is_vmapped(x), is_active))
        return x.sum()

    transform(record_state)(torch.ones(2, 3))
    assert observed == [expected], "torch's private API changed; update backends/torch_internals.py."


def test_is_forward_mode_active_only_inside_dual_level():
    with forward_ad.dual_level():
        assert torch_internals.is_forward_mode_active()
    assert not torch_internals.is_forward_mode_active()
