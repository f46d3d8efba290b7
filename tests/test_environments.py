"""The library gives the same results without the JIT, and after the main thread has exited."""

import json
import math
import os
import subprocess
import sys

import pytest

PROGRAM = """
import atexit, json, threading
import howfar

def compute_results():
    import numpy as np
    from scipy import sparse, stats

    howfar.set_threads(2)
    rng = np.random.default_rng(0)
    p, q = rng.dirichlet(np.ones(6), (2, 20))
    x, y = rng.normal(size=(2, 30, 3)) + np.array([0, 0.8])[:, None, None]
    weighted = howfar.Samples(x[:, 0], p.ravel()[:30])
    cov = np.cov(x.T)
    results = {
        "kl": howfar.kl(p, q),
        "js of long rows": howfar.js(p.ravel() / 20, q.ravel() / 20),
        "kl of logits": howfar.kl(howfar.Categorical(logits=x), howfar.Categorical(logits=y)),
        "kl of families": howfar.kl(howfar.Gamma(p, 2), howfar.Gamma(q, 1)),
        "kl of tiny scales": howfar.kl(howfar.Normal(0, 1e-300), howfar.Normal(0, 1.0000000001e-300)),
        "kl of close scales": howfar.kl(howfar.Gamma(2, 1), howfar.Gamma(2, 1 + 1e-12)),
        "quadrature of a sample": howfar.wasserstein(weighted, stats.gamma(3)),
        "kl of Dirichlets": howfar.kl(howfar.Dirichlet(p), howfar.Dirichlet(q)),
        "kl of normals": howfar.kl(*(howfar.MultivariateNormal(z[:2], [cov, 2 * cov]) for z in (x, y))),
        "quadrature": howfar.js(stats.norm(3, 1), stats.gamma(3)),
        "pairwise": howfar.pairwise(p, q),
        "sparse pairwise": howfar.pairwise(sparse.csr_array(p), measure="hellinger"),
        "nearest": howfar.nearest(p, q, k=2)[1],
        "univariate": [f(weighted, y[:, 0]) for f in (howfar.wasserstein, howfar.ks, howfar.energy)],
        "energy": howfar.energy(x, x + 1e-9 * y),
        "mmd": howfar.mmd(x, y),
        "transport": howfar.transport(x, y, 1.5).distance,
        "sinkhorn": howfar.sinkhorn(x, y, 2).divergence,
        "sliced": howfar.sliced_wasserstein(x, y, 5, rng=0),
        "joint": howfar.Joint(p).mutual_information(0, 1),
        "ks_test": howfar.ks_test(x[:, 0].round(), y[:, 0].round()).pvalue,
        "energy_test": howfar.energy_test(x, y, permutations=19, rng=0).pvalue,
        "two_sample_test": howfar.two_sample_test(x, y, permutations=19, rng=0).pvalue,
        "estimate": howfar.estimate(x, y, rng=0).value,
        "forest": howfar.HonestForestClassifier(20, random_state=0).fit(x, y[:, 0] > 1).predict_proba(y),
        "compare": howfar.compare(*({"a": z[:, 0], "b": z[:, 1] > 0} for z in (x, y))).p_value,
    }
    print(json.dumps({name: np.ravel(value).tolist() for name, value in results.items()}))

def start_after_main_thread(function):
    threading.Thread(target=lambda: (threading.main_thread().join(), function())).start()

def compute_in_parallel():
    import numpy as np
    from howfar.runtime.threads import map_threads

    howfar.set_threads(2)
    assert map_threads(abs, [-1, -2, -3]) == [1, 2, 3]
    print(howfar.kl(np.tile([1.0, 0.0], (500_000, 1)), [0.5, 0.5]).mean())
"""


def run_program(statement, **variables):
    command = [sys.executable, "-c", PROGRAM + statement]
    process = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert "Traceback" not in process.stderr, process.stderr
    return [json.loads(line) for line in process.stdout.splitlines()]


def test_results_without_jit_match_compiled_results_from_a_thread_that_outlives_main():
    (expected,) = run_program("start_after_main_thread(compute_results)")
    (actual,) = run_program("compute_results()", NUMBA_DISABLE_JIT="1")
    for name, values in expected.items():
        assert actual[name] == pytest.approx(values, rel=1e-6, abs=0), name


def test_parallel_call_completes_during_interpreter_shutdown():
    statement = "compute_in_parallel(); start_after_main_thread(compute_in_parallel)"
    results = run_program(f"{statement}; atexit.register(compute_in_parallel)")
    assert results == pytest.approx([math.log(2)] * 3, rel=1e-12, abs=0)
