import pytest

from tests.gpu.loss_cases import assert_compiles


@pytest.mark.parametrize(
    "name",
    [
        "wasserstein",
        "wasserstein of unequal sizes",
        "energy on a line",
        "weighted energy",
        "mmd",
        "sliced_wasserstein",
        "sinkhorn divergence",
        "sinkhorn cost",
    ],
)
def test_loss_of_cpu_tensors_compiles_with_fullgraph(name):
    assert_compiles(name, "cpu", "aot_eager" if name.startswith("sinkhorn") else "eager")
