import numpy as np
import pytest

import howfar
from tests.gpu.device import MARKS, requires_cuda

pytestmark = [*MARKS, requires_cuda]
X, Y = np.random.default_rng(0).normal(size=(2, 3000, 8)).astype(np.float32)


def normalize_rows(values):
    return values**2 / (values**2).sum(-1)[:, None]


CALLS = {
    "kl": lambda x, y: howfar.kl(howfar.Categorical(logits=x), normalize_rows(y)),
    "js": lambda x, y: howfar.js(normalize_rows(x), normalize_rows(y)),
    "log_loss": lambda x, y: howfar.log_loss(x.argmax(-1), howfar.Categorical(logits=y)),
    "normals": lambda x, y: howfar.kl(howfar.Normal(x, 2.0), howfar.Normal(y, 1.0)),
    "gammas": lambda x, y: howfar.kl(howfar.Gamma(x**2 + 1, 2.0), howfar.Gamma(y**2 + 1, 1.0)),
    "multivariate normals": lambda x, y: howfar.kl(
        howfar.MultivariateNormal(x[0], x[:20].T @ x[:20] / 20),
        howfar.MultivariateNormal(y[0], y[:20].T @ y[:20] / 20),
    ),
    "wasserstein": lambda x, y: howfar.wasserstein(x[:, 0], y[1:, 0] + 1),
    "ks": lambda x, y: howfar.ks(x[:, 0], y[1:, 0]),
    "sliced_wasserstein": lambda x, y: howfar.sliced_wasserstein(x, y + 1, rng=0),
    "energy": lambda x, y: howfar.energy(x, y + 1),
    "mmd": lambda x, y: howfar.mmd(x, y + 1),
    "sinkhorn": lambda x, y: howfar.sinkhorn(x[:500], y[:400] + 1, 1.0).divergence,
    "pairwise": lambda x, y: howfar.pairwise(normalize_rows(x[:50]), normalize_rows(y)),
    "nearest": lambda x, y: howfar.nearest(normalize_rows(x[:50]), normalize_rows(y), 3, "hellinger")[1],
    "compare_embeddings": lambda x, y: howfar.compare_embeddings(x[:200], y[:200], rng=0).density,
    "energy_test": lambda x, y: howfar.energy_test(x[:200], y[:200], rng=0).pvalue,
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_result_stays_in_library_and_matches_numpy(library, name):
    xp = pytest.importorskip(library)
    actual = CALLS[name](xp.asarray(X), xp.asarray(Y))
    assert isinstance(actual, float if name in ("energy_test", "compare_embeddings") else xp.ndarray)
    actual = actual.get() if hasattr(actual, "get") else actual
    np.testing.assert_allclose(
        actual, CALLS[name](X, Y), rtol=2e-3, atol=2e-3 if name == "energy_test" else 1e-5
    )
