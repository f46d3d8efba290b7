"""Reports that the tests of the terminal and of the page share."""

from datetime import date, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import howfar
from tests.tables.row_cases import generate_correlated_table, generate_noise_table

DATA_DIRECTORY = Path(__file__).parents[2] / "examples" / "data"

MARKUP = [
    "<script>document.title='ran'</script>",
    '"><img src=absent.png>',
    "[bold red]x[/] [/b] :smile:",
    "\x1b[2J\x1b]0;title\x07\x9b",
    "</style></title></svg>&amp;\u202e",
]


def _create_markup_frames():
    rng = np.random.default_rng(0)
    a = pl.DataFrame({name: rng.choice(MARKUP[:3], 300) for name in [*MARKUP, f"only {MARKUP[0]}"]})
    b = pl.DataFrame({name: rng.choice(MARKUP[1:], 300) for name in MARKUP})
    return [
        frame.with_columns(pl.lit(sample_index).alias(f"table {MARKUP[3]}"))
        for sample_index, frame in enumerate([a, b])
    ]


def _compare_long_names():
    rng = np.random.default_rng(1)
    names = ["x" * 300, "東京の列の名前" * 9, "a name of many words " * 6]
    return howfar.compare(
        *({name: rng.choice(names[sample_index:], 200) for name in names} for sample_index in (0, 1))
    )


def _compare_degenerate_columns():
    table = pl.DataFrame(
        {
            "null": pl.Series([None] * 40, dtype=pl.Float64),
            "half null": [None] * 20 + list(range(20)),
            "null words": ["a", "b"] * 10 + [None] * 20,
            "extreme": [np.inf, -np.inf, 1e308, -1e308, 5e-324, None, 0.0, 1.0] * 5,
            "id": [f"key-{row}" for row in range(40)],
            "mixed types": [str(row) for row in range(20)] + ["red", "green"] * 10,
        }
    )
    return howfar.compare(table[:20], table[20:], types={"id": "id"})


def _compare_wide_tables():
    rng = np.random.default_rng(2)
    b = generate_noise_table(rng, 200, 500).with_columns(
        pl.col(f"c{index}" for index in range(0, 500, 5)) + 1
    )
    return howfar.compare(generate_noise_table(rng, 200, 500), b, joint=False)


def _compare_days():
    days = np.arange(31).repeat(12)
    when = [date(2024, 1, 1) + timedelta(int(day)) for day in days]
    table = generate_noise_table(np.random.default_rng(3), len(days), 5).with_columns(
        pl.col("c0") + days / 10, when=pl.Series(when)
    )
    return howfar.compare(table, by="when:day", joint=False)


def _compare_groups(group_count):
    table = generate_noise_table(np.random.default_rng(group_count), 20 * group_count, 2)
    return howfar.compare(
        table.with_columns(shop=pl.format("shop {}", pl.row_index() % group_count)), by="shop", joint=False
    )


def _compare_changed_correlation():
    rng = np.random.default_rng(4)
    return howfar.compare(
        generate_correlated_table(rng, 500, 0.5, 2), generate_correlated_table(rng, 500, -0.5, 2)
    )


def _compare_overlapping_tables():
    table = generate_noise_table(np.random.default_rng(5), 500, 5)
    return howfar.compare(table[:400], table[375:])


_REPORT_FACTORIES = {
    "flights": lambda: howfar.compare(
        DATA_DIRECTORY / "flights_jan.csv.gz", DATA_DIRECTORY / "flights_jul.csv.gz"
    ),
    "tate": lambda: howfar.compare(
        DATA_DIRECTORY / "tate_1990s.csv.gz", DATA_DIRECTORY / "tate_2000s.csv.gz"
    ),
    "species": lambda: howfar.compare(DATA_DIRECTORY / "penguins_2007.csv", by="species"),
    "markup": lambda: howfar.compare(*_create_markup_frames(), fail_above=0.1),
    "markup groups": lambda: howfar.compare(_create_markup_frames()[1], by=MARKUP[1]),
    "long names": _compare_long_names,
    "degenerate columns": _compare_degenerate_columns,
    "one row": lambda: howfar.compare({"x": [1.5]}, {"x": [2.5]}),
    "only keys": lambda: howfar.compare({"id": ["a1", "a2"]}, {"id": ["a3"]}, types={"id": "id"}),
    "wide": _compare_wide_tables,
    "days": _compare_days,
    "16 groups": lambda: _compare_groups(16),
    "25 groups": lambda: _compare_groups(25),
    "changed correlation": _compare_changed_correlation,
    "overlapping": _compare_overlapping_tables,
}
REPORT_NAMES = list(_REPORT_FACTORIES)


@cache
def get_report(name):
    return _REPORT_FACTORIES[name]()
