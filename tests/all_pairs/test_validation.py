import _thread
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from scipy import sparse

import howfar
from howfar.all_pairs import matrix, neighbors
from tests.all_pairs.cases import generate_random_rows

ROWS = generate_random_rows(20, 4)
each_function = pytest.mark.parametrize("function", [howfar.pairwise, howfar.nearest])


@each_function
@pytest.mark.parametrize("row_count", [20, 3000])
@pytest.mark.parametrize(
    ("value", "message"),
    [(-0.2, r"q\[17, 1\] is -0.2"), (np.nan, r"q\[17, 1\] is nan"), (7, r"q\[17, :\] sums to")],
)
def test_error_names_invalid_entry(function, row_count, value, message):
    q = generate_random_rows(row_count, 4)
    q[17, 1] = value
    for p in (ROWS, ROWS[:1]):
        with pytest.raises(ValueError, match=message):
            function(p, q)


@each_function
@pytest.mark.parametrize(
    ("p", "options", "error", "message"),
    [
        (ROWS, {"measure": "cosine"}, ValueError, "must be one of bhattacharyya"),
        (ROWS, {"measure": howfar.entropy}, TypeError, "must be one of"),
        (ROWS, {"measure": "renyi"}, TypeError, "requires the option alpha="),
        (ROWS, {"measure": "renyi", "alpha": -1}, ValueError, "alpha must be.*got -1"),
        (ROWS, {"measure": "hellinger", "base": 2}, TypeError, "no option base=. It takes squared"),
        (ROWS, {"q": "kl"}, TypeError, "write measure='kl'"),
        (ROWS, {"base": 1}, ValueError, "base.* 1"),
        (ROWS, {"axis": 0}, TypeError, "each row is one distribution"),
        (ROWS, {"q": generate_random_rows(20, 5)}, ValueError, "p has 4 outcomes and q has 5"),
        (ROWS.reshape(4, 5, 4), {}, ValueError, r"p is a batch of shape \(4, 5\)"),
        ([*ROWS, [0.5, 0.7]], {}, ValueError, r"p\[20\] sums to 1.2"),
        (ROWS, {"measure": "wasserstein"}, ValueError, "probabilities or observations"),
        (ROWS * 2, {"measure": "wasserstein", "order": 0.5}, ValueError, "order"),
        (howfar.Samples(ROWS, axis=1), {}, TypeError, "estimate"),
        (sparse.csr_array(ROWS), {"measure": "ks"}, TypeError, "p is sparse"),
        (sparse.csr_array(ROWS), {"q": sparse.eye_array(20)}, ValueError, "p has 4 outcomes and q has 20"),
        (sparse.csr_array([[1, 0], [0, -3]]), {}, ValueError, r"p\[1, 1\] is -3"),
        (sparse.csr_array([[1, 0], [0, 0], [0, 3]]), {}, ValueError, r"p\[1, :\] is all zeros"),
    ],
)
def test_error_names_invalid_argument(function, p, options, error, message):
    with pytest.raises(error, match=message):
        function(p, **options)


@pytest.mark.parametrize(
    ("k", "message"), [(0, "at least 1"), (2.5, "an integer"), (21, "at most 20, the number of rows in q")]
)
def test_nearest_rejects_invalid_k(k, message):
    with pytest.raises(ValueError, match=message):
        howfar.nearest(ROWS, ROWS, k)


def test_error_names_failing_pair_of_list():
    with pytest.raises(ValueError, match="row 0 and column 2"):
        howfar.pairwise([[1, 0], [0, 1], [1, 0, 0]])


def test_oversized_result_error_gives_size_and_alternative():
    rows = np.broadcast_to([0.5, 0.5], (1_000_000, 2))
    with pytest.raises(ValueError, match=r"1,000,000 x 1,000,000 entries and take 8,000.0 GB.*nearest"):
        howfar.pairwise(rows)
    with pytest.raises(ValueError, match="1,000,000 x 5,000 neighbors"):
        howfar.nearest(rows, rows, 5000)


@pytest.mark.parametrize(("module", "function"), [(matrix, howfar.pairwise), (neighbors, howfar.nearest)])
def test_progress_sums_to_total_and_interrupt_stops_work(module, function, monkeypatch):
    proportions, interrupt = [], threading.Semaphore(0)

    @contextmanager
    def record_progress(description, total):
        def advance(amount):
            proportions.append(amount / total)
            if interrupt.acquire(blocking=False):
                _thread.interrupt_main()

        yield advance

    monkeypatch.setattr(module, "track_progress", record_progress)
    rows = generate_random_rows(6000, 4)
    function(rows[:2000], rows)
    assert sum(proportions) == pytest.approx(1)
    proportions.clear()
    interrupt.release()
    with pytest.raises(KeyboardInterrupt):
        function(rows, rows)
    assert sum(proportions) < 0.9
