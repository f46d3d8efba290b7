"""The cost of detecting and applying a design, and the cluster test beside hyppo."""

import functools

import numpy as np

import howfar
from benchmarks import design_cases
from benchmarks.harness import SpeedComparison


def _race_independent(name, pair, max_ratio):
    call = functools.partial(howfar.compare, *pair[:2])
    return SpeedComparison(
        name, call, {"independent=True": functools.partial(call, independent=True)}, target=1 / max_ratio
    )


def _compare_with_hyppo(rng):
    from hyppo.independence import Dcorr

    units = np.arange(1000) // 10
    values, is_y = rng.normal(size=(100, 5))[units] + rng.normal(size=(1000, 5)), units >= 50
    return SpeedComparison(
        "energy_test, 100 clusters of 10 rows × 5, 999 permutations",
        lambda: howfar.energy_test(values[~is_y], values[is_y], clusters=(units[~is_y], units[is_y])),
        {"hyppo": lambda: Dcorr().test(values, is_y.astype(float), reps=999, auto=False, perm_blocks=units)},
        target=20,
    )


def generate_cases():
    rng, flights = np.random.default_rng(0), design_cases.load_flights(1)
    is_b = rng.random(flights.height) < 0.5
    yield _race_independent(
        "detection, flights split by row", (flights.filter(~is_b), flights.filter(is_b)), 1.1
    )
    for name, correlation, max_ratio in ("detection, successive independent rows", 0, 1.1), ("AR(1)", 0.9, 2):
        pair = design_cases.generate_stretches(rng, correlation, row_count=500_000)[0]
        yield _race_independent(f"{name}, 500,000 × 6 a side", pair, max_ratio)
    yield _race_independent("80,000 customers", design_cases.generate_customers(rng, 80_000)[0], 2)
    for name in ("tailnum", "day"):
        yield _race_independent(f"flights split by {name}", design_cases.split_by_unit(rng, flights, name), 2)
    yield _compare_with_hyppo(rng)
