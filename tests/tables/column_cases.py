"""Shortcuts for comparing single columns."""

import numpy as np
import polars as pl

import howfar

THRESHOLD = 0.2


def compare_single_column(a, b, **options):
    frames = (pl.DataFrame({"x": values}) for values in (a, b))
    return howfar.compare(*frames, joint=False, **options)["x"]


def compare_many_columns(a, b, **options):
    """Compare each row of `a` with the same row of `b`, as columns of two tables."""
    frames = (pl.DataFrame({str(index): row for index, row in enumerate(rows)}) for rows in (a, b))
    return howfar.compare(*frames, joint=False, **options).columns


def run_gate(name, a, b, **options):
    """Compare `a` and `b` as column `name`, beside an unchanged column, with `fail_above=THRESHOLD`."""
    frames = (pl.DataFrame({name: values, "size": np.resize(["S", "M"], len(values))}) for values in (a, b))
    return howfar.compare(*frames, **{"joint": False, "fail_above": THRESHOLD} | options)


def assert_column_fails(report, name):
    assert report.different and report[name].different
    assert any(f"column {name} " in failure for failure in report.failures)


def assert_no_difference(report):
    assert not report.different and report.failures == ()
