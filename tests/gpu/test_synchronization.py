import pytest
import torch

import howfar
from tests.gpu.device import (
    DEVICE,
    IS_INTERPRETED,
    MARKS,
    draw_normal,
    record_synchronizations,
)
from tests.gpu.loss_cases import LOSSES, OTHER_LOSSES, assert_compiles

pytestmark = MARKS
ALL_PAIRS = {
    "pairwise": lambda a, b: howfar.pairwise(a.detach().softmax(-1), b.detach().softmax(-1)),
    "nearest": lambda a, b: howfar.nearest(a.softmax(-1), b.softmax(-1), 2, "kl")[1],
}


@pytest.fixture(params=[True, False], ids=["validated", "unvalidated"])
def is_validated(request):
    howfar.set_device_validation(request.param)
    yield request.param
    howfar.set_device_validation(True)


@pytest.mark.parametrize("name", [*LOSSES, *ALL_PAIRS, "normals"])
def test_call_synchronizes_only_once_to_validate(name, is_validated):
    function = (OTHER_LOSSES | LOSSES | ALL_PAIRS)[name]
    a, b = draw_normal(8, 5).requires_grad_(), draw_normal(8, 5, seed=1)
    with record_synchronizations() as reads:
        value = function(a, b)
        if value.requires_grad:
            value.sum().backward()
    assert len(reads) == is_validated, reads


@pytest.mark.parametrize("name", ["transport", "wasserstein", "energy_test", "sliced_wasserstein"])
def test_call_rejects_non_finite_point(name):
    x = draw_normal(8, 2)
    with pytest.raises(ValueError, match=r"(?i)nan"):
        getattr(howfar, name)(x, x.where(x > 0, torch.nan))


def test_failed_check_does_not_affect_later_calls():
    a = draw_normal(4).abs()
    with pytest.raises(ValueError, match=r"sd\[0\] is -"):
        howfar.Normal(a, -a)
    invalid = howfar.Categorical(-a)
    for _ in range(2):
        with pytest.raises(ValueError, match="negative"):
            howfar.entropy(invalid)
    assert howfar.kl(howfar.Normal(a, a), howfar.Normal(a, a)).sum() == 0


@pytest.mark.parametrize("name", ["kl", "mmd"] if IS_INTERPRETED else [*LOSSES, *OTHER_LOSSES])
def test_compiled_loss_matches_eager_loss(name):
    uses_inductor = not IS_INTERPRETED and name in ("kl", "mmd", "sinkhorn divergence", "normals")
    assert_compiles(name, DEVICE, "inductor" if uses_inductor else "aot_eager")
