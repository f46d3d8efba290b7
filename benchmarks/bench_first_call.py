"""The first call of each part in a fresh process: with an empty kernel cache, and with a full one."""

import os
import subprocess
import sys
import tempfile

from benchmarks.harness import Measurement

_MAX_COMPILE_SECONDS = 3
_SCRIPT = """
import time, numpy as np, howfar
p, q = np.random.default_rng(0).dirichlet(np.ones(10), (2, 500))
x, y = np.random.default_rng(0).normal(size=(2, 500, 3))
start = time.perf_counter()
howfar.{}
print(time.perf_counter() - start)
"""
_CALLS = {
    "kl of vectors": "kl(p, q)",
    "univariate wasserstein": "wasserstein(x[:, 0], y[:, 0])",
    "ks_test": "ks_test(x[:, 0], y[:99, 0])",
    "discrete ks_test": "ks_test(x[:, 0].round(), howfar.Poisson(1))",
    "joint table": "Joint.from_frame({0: x[:, 0] > 0, 1: y[:, 0] > 0}).mutual_information(0, 1)",
    "energy": "energy(x, y)",
    "kl of Normals": "kl(howfar.Normal(0, 1), howfar.Normal(1, 2))",
    "kl of Dirichlets": "kl(howfar.Dirichlet(p), howfar.Dirichlet(q))",
    "js by quadrature": "js(howfar.Normal(3, 1), howfar.Gamma(3, 1))",
    "pairwise": "pairwise(p, q)",
    "tiny pairwise": "pairwise(p[:3], q[:3], 'kl')",
    "transport": "transport(x, y)",
    "sinkhorn": "sinkhorn(x, y, 0.5)",
    "two_sample_test": "two_sample_test(x, y)",
    "estimate": "estimate(x, y + 1)",
    "compute_interval": "compute_interval(x[:, 0], y[:, 0])",
    "check_equivalence": "check_equivalence(x, y, 0.5, 'energy')",
    "check_fit": "check_fit(p[:, 0], howfar.Gamma)",
    "estimate_density_ratio": "estimate_density_ratio(x, y + 1)",
    "estimate_mutual_information": "estimate_mutual_information(x, x + y)",
    "compare_embeddings": "compare_embeddings(x, y)",
    "honest forest": "HonestForestClassifier().fit(x, y[:, 0] > 0)",
}


def generate_cases():
    for name, call in _CALLS.items():
        with tempfile.TemporaryDirectory() as cache_directory:
            command = [sys.executable, "-c", _SCRIPT.format(call)]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
            cold, cached = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
        yield Measurement(f"{name}, from the cache", cached, "s")
        yield Measurement(f"{name}, added by compiling", cold - cached, "s", at_most=_MAX_COMPILE_SECONDS)
