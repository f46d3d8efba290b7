import numpy as np
import polars as pl
import pytest

import howfar


def compare_codes(a, b):
    tables = ({"code": "c" + pl.Series(codes).cast(pl.String)} for codes in (a, b))
    return howfar.compare(*tables, types={"code": "category"}, joint=False)["code"]


@pytest.mark.parametrize("shared_count", [50, 250, 450])
@pytest.mark.parametrize(
    "draw", [lambda rng, n: rng.zipf(1.3, n) % 50_000, lambda rng, n: rng.integers(0, 40_000, n)]
)
def test_compare_holds_type_i_error_for_unequal_tables_with_shared_rows(draw, shared_count):
    rng = np.random.default_rng(shared_count)
    results = []
    for _ in range(15):
        a = draw(rng, 5000)
        results.append(compare_codes(a, np.r_[a[:shared_count], draw(rng, 500 - shared_count)]))
    assert sum(result.different for result in results) <= 2
    assert max(result.low for result in results) < 0.1


@pytest.mark.parametrize("new_codes", [np.full(40, 10**6), 10**6 + np.arange(400)])
def test_compare_detects_new_categories_beside_shared_rows(new_codes):
    a = np.random.default_rng(0).zipf(1.3, 5000) % 50_000
    assert compare_codes(a, np.r_[a[:400], new_codes]).different
