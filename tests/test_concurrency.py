"""Results are identical across threads and processes, and inputs are never modified."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import howfar


def compute_results(_=None):
    rng = np.random.default_rng(0)
    p, q = rng.dirichlet(np.ones(10), (2, 20_000))
    x, y = rng.normal(size=(2, 400, 3)) + np.array([[[0.0]], [[0.5]]])
    inputs = p, q, x, y
    original_inputs = [array.copy() for array in inputs]
    results = [
        howfar.kl(p, q),
        howfar.kl(howfar.Dirichlet(p), howfar.Dirichlet(q)),
        howfar.js(stats.norm(3, 1), stats.gamma(3)),
        howfar.wasserstein(p.ravel(), q.ravel()),
        howfar.pairwise(p[:500], q[:500]),
        howfar.nearest(p[:50], q)[0],
        howfar.transport(x, y).distance,
        howfar.sinkhorn(x, y, 0.5).divergence,
        howfar.sliced_wasserstein(x, y, rng=0),
        howfar.energy_test(x, y, rng=0).statistic,
        howfar.two_sample_test(x, x[::-1] + 0.1, rng=0).pvalue,
        howfar.estimate(x, y, rng=0).posteriors,
    ]
    report = howfar.compare(x, y).to_dict()
    assert all(map(np.array_equal, inputs, original_inputs))
    return [np.asarray(value).tobytes() for value in results], report


@pytest.fixture(scope="module")
def expected():
    return compute_results()


def test_eight_concurrent_callers_get_identical_results(expected):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(compute_results, range(8))) == [expected] * 8


def test_single_thread_gives_identical_results(expected):
    howfar.set_threads(1)
    try:
        assert compute_results() == expected
    finally:
        howfar.set_threads(None)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_worker_process_gets_identical_results(expected, method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(compute_results).get(timeout=120) == expected
