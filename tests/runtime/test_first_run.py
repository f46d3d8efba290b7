import json
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import polars as pl
import pytest

import howfar
from howfar.inference.models.honest_forest import classifier
from howfar.numerics.elementary import fma
from howfar.optimal_transport import exact
from howfar.runtime import first_run
from howfar.runtime.first_run import KernelPlan, shorten_first_run
from howfar.runtime.jit import kernel
from howfar.runtime.precompile import import_kernel, parse_signature
from howfar.tables.comparison.kernel_plan import KERNEL_PLAN

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="Nothing is compiled.")

PENGUINS = [Path(__file__).parents[2] / "examples" / "data" / f"penguins_{year}.csv" for year in (2007, 2009)]


def compute_square_error(x):
    return fma(x, x, -x * x)


@pytest.fixture
def create_kernel(tmp_path, monkeypatch):
    """Return a factory of new dispatchers that share an empty cache, as successive processes do."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(first_run, "_previously_interpreted", set())
    monkeypatch.setattr(first_run, "get_threads", lambda: 1)
    return lambda: kernel(compute_square_error)


def create_plan(cost):
    return KernelPlan({f"{__name__}:compute_square_error": lambda x: cost}, {})


@pytest.mark.parametrize(("cost", "expected_counts"), [(90_000, [0, 0, 1, 1]), (2000, [0] * 4)])
def test_third_process_compiles_a_kernel_only_if_it_was_costly_to_interpret(
    create_kernel, cost, expected_counts
):
    dispatchers = [create_kernel() for _ in range(4)]
    for dispatcher in dispatchers:
        first_run._previously_interpreted.clear()
        with shorten_first_run(create_plan(cost)):
            assert [dispatcher(1 + 2**-30) for _ in range(7)] == [2**-60] * 7
    assert [len(dispatcher.signatures) for dispatcher in dispatchers] == expected_counts
    assert [len(dispatcher.stats.cache_hits) for dispatcher in dispatchers] == [0, *expected_counts[:-1]]


def test_kernel_is_compiled_for_the_second_call_of_a_process(create_kernel):
    dispatcher = create_kernel()
    for expected_count in 0, 1:
        with shorten_first_run(create_plan(1)):
            dispatcher(1.5)
        assert len(dispatcher.signatures) == expected_count


@pytest.mark.parametrize(("cost", "call_count"), [(10**6, 1), (90_000, 10)])
def test_kernel_is_compiled_once_interpretation_costs_more(create_kernel, cost, call_count):
    dispatcher = create_kernel()
    with shorten_first_run(create_plan(cost)):
        assert {dispatcher(1 + 2**-30) for _ in range(call_count)} == {2**-60}
    assert dispatcher.signatures


def test_plan_names_kernels_and_the_signatures_that_compare_calls():
    assert all(map(import_kernel, KERNEL_PLAN.interpreter_costs))
    flights = [
        path.with_name(f"flights_{month}.csv.gz")
        for path, month in zip(PENGUINS, ("jan", "jul"), strict=True)
    ]
    # With an empty cache, the first call interprets some kernels.
    for _ in range(2):
        howfar.compare(*flights, columns=["carrier", "flight", "distance", "air_time"])
    assert_signatures_are_loaded(KERNEL_PLAN)


def test_plans_of_transport_and_forest_have_the_signatures_that_they_call():
    x, y = np.random.default_rng(0).normal(size=(2, 500, 3))
    howfar.transport(x, y)
    howfar.HonestForestClassifier(n_estimators=30).fit(x, y[:, 0] > 0)
    for plan in exact.KERNEL_PLAN, classifier.KERNEL_PLAN:
        assert import_kernel(plan.first_kernel).signatures
        assert_signatures_are_loaded(plan)


def assert_signatures_are_loaded(plan):
    for name, signature in plan.signatures.items():
        dispatcher = import_kernel(name)
        assert parse_signature(signature, dispatcher) in dispatcher.signatures, name


def create_table(rng, row_count, is_changed):
    """Its columns take every branch of the kernels, and it has more rows than a block of lanes."""
    x, y = rng.normal(size=(2, row_count))
    kinds = rng.choice(
        ["a", "", "twelve bytes", "thirteen byte", "a label of more than three words"], row_count
    )
    is_cell = is_changed & (x > 0.7) & (y > 0.3) & (kinds != "a")
    counts = np.where(rng.random(row_count) < 0.1, np.nan, rng.poisson(30 - 12 * is_cell))
    return pl.DataFrame(
        {"x": x, "y": y.round(2), "kind": kinds, "count": pl.Series(counts).cast(int, strict=False)}
    )


def test_first_run_gives_the_report_of_later_runs_and_compiles_nothing(tmp_path):
    rng, paths = np.random.default_rng(0), [tmp_path / "a.csv", tmp_path / "b.csv"]
    create_table(rng, 9000, is_changed=False).write_csv(paths[0])
    create_table(rng, 2500, is_changed=True).write_csv(paths[1])
    command = [sys.executable, "-m", "howfar", "compare", *paths, "--json", "-"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "OMP_NUM_THREADS": "1"}
    actual = json.loads(subprocess.check_output(command, env=environment))
    # The first call may be interpreted too.
    expected = [howfar.compare(*paths).to_dict() for _ in range(2)][-1]
    assert actual == expected
    assert actual["where"]
    assert not [path.name for path in tmp_path.rglob("*.nbc") if path.stat().st_size > 1000]
