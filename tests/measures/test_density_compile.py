"""The tensor path of the density measures traces as one graph under torch.compile."""

import numpy as np
import pytest
import torch

import howfar
from howfar import Categorical
from howfar.measures.registry import MEASURE_REGISTRY

LABELS = torch.tensor([0, 3, 1])
LOSSES = {
    "entropy": lambda z, w: howfar.entropy(Categorical(logits=z + w)),
    "axis": lambda z, w: howfar.kl(Categorical(logits=z), w.softmax(0), axis=0),
    "broadcast": lambda z, w: howfar.js(Categorical(logits=z[:, None]), Categorical(logits=w)),
    "prior": lambda z, w: howfar.kl(Categorical(z.exp(), prior=0.5), Categorical(w.exp(), prior=w[0].exp())),
    "log_loss": lambda z, w: howfar.log_loss(LABELS, Categorical(logits=z + w)),
    "pairwise": lambda z, w: howfar.pairwise(Categorical(logits=z), w.softmax(-1), "kl"),
}


def assert_compiles_to_same_values(loss):
    inputs = [
        torch.tensor(array, requires_grad=True) for array in np.random.default_rng(0).normal(size=(2, 3, 4))
    ]
    torch.compiler.reset()
    # The eager backend runs the traced graph without generating code.
    compiled = torch.compile(loss, fullgraph=True, backend="eager")
    actual, expected = compiled(*inputs), loss(*inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-12, atol=1e-14)
    gradients = (
        torch.autograd.grad(value.sum(), inputs, materialize_grads=True) for value in (actual, expected)
    )
    torch.testing.assert_close(*gradients, rtol=1e-10, atol=1e-13)


def test_every_density_measure_compiles_with_fullgraph():
    # One graph traces the conversion and validation of the operands only once.
    calls = [
        (measure.function, options)
        for measure in MEASURE_REGISTRY.list_measures()
        if measure.input_kind == "probabilities"
        for options in measure.example_options
    ]

    def compute_measures(z, w):
        p, q = Categorical(logits=z), Categorical(w.exp())
        return torch.stack(
            [(index + 1) * function(p, q, **options) for index, (function, options) in enumerate(calls)]
        )

    assert_compiles_to_same_values(compute_measures)


@pytest.mark.parametrize("case", LOSSES)
def test_loss_compiles_with_fullgraph(case):
    assert_compiles_to_same_values(LOSSES[case])
