"""Every loss, as a function of two tensors of shape (n, d) with n > d."""

import torch

import howfar
from howfar import Categorical, Normal, Samples
from tests.gpu.device import assert_close, evaluate_with_gradients

distributions = torch.distributions

LOSSES = {
    **{
        name: lambda a, b, name=name: getattr(howfar, name)(Categorical(logits=a), Categorical(logits=b))
        for name in ("kl", "cross_entropy", "js", "hellinger", "psi", "bhattacharyya", "total_variation")
    },
    "kl of probabilities": lambda a, b: howfar.kl(a.softmax(-1), b.softmax(-1)),
    "renyi": lambda a, b: howfar.renyi(Categorical(a.exp()), b.softmax(-1), 2.0),
    "entropy": lambda a, b: howfar.entropy(Categorical(logits=a + b)),
    "log_loss": lambda a, b: howfar.log_loss(a.argmax(-1), Categorical(logits=a + b)),
    "wasserstein": lambda a, b: howfar.wasserstein(a[:, 0], b[:, 0], order=2),
    "wasserstein of unequal sizes": lambda a, b: howfar.wasserstein(a, b[2:], axis=0),
    "energy on a line": lambda a, b: howfar.energy(a[:, 0], b[1:, 0]),
    "energy": howfar.energy,
    "mmd": howfar.mmd,
    "mmd with a bandwidth": lambda a, b: howfar.mmd(a, b, bandwidth=2.0),
    "torch normals": lambda a, b: howfar.kl(
        distributions.Normal(a, b.exp(), validate_args=False),
        distributions.Normal(b, a.exp(), validate_args=False),
    ),
}
"""These make one call of howfar that validates values."""

OTHER_LOSSES = {
    "normals": lambda a, b: howfar.kl(Normal(a, b.exp()), Normal(0.0, 1.0)),
    "gammas": lambda a, b: howfar.hellinger(howfar.Gamma(a.exp(), 1.0), howfar.Gamma(2.0, b.exp())),
    "dirichlets": lambda a, b: howfar.kl(howfar.Dirichlet(a.exp()), howfar.Dirichlet(b.exp())),
    "multivariate normals": lambda a, b: howfar.kl(
        howfar.MultivariateNormal(a[0], a.T @ a), howfar.MultivariateNormal(b[0], b.T @ b)
    ),
    "weighted energy": lambda a, b: howfar.energy(Samples(a, b[:, 0].exp()), b),
    "sliced_wasserstein": lambda a, b: howfar.sliced_wasserstein(a, b, 5, rng=0),
    "sinkhorn divergence": lambda a, b: howfar.sinkhorn(a, b, 4.0).divergence,
    "sinkhorn cost": lambda a, b: howfar.sinkhorn(a, b, 4.0).cost,
    "pairwise": lambda a, b: howfar.pairwise(a.softmax(-1), b.softmax(-1), "kl"),
}


def assert_compiles(name, device, backend):
    """Check that the loss compiles as one graph, with the eager value and gradients."""
    function = (LOSSES | OTHER_LOSSES)[name]
    tensors = torch.randn(2, 8, 5, generator=torch.Generator().manual_seed(0)).to(device)
    torch.compiler.reset()
    actual = evaluate_with_gradients(torch.compile(function, fullgraph=True, backend=backend), *tensors)
    for compiled, eager in zip(actual, evaluate_with_gradients(function, *tensors), strict=True):
        assert_close(compiled, eager)
