"""The rows of tests/data/version_1.howfar. Never change them, and never regenerate that file."""

import datetime

import polars as pl


def create_table(start=0, row_count=3000):
    rows = range(start, start + row_count)
    words = ["red", "green", "blue", "small", "large", "round", "square"]
    return pl.DataFrame(
        {
            "order_id": [f"A-{row:06}" for row in rows],
            "price": [row * 7919 % 10_007 / 100 for row in rows],
            "total": [row * 7919 % 10_007 / 50 + row % 40 for row in rows],
            "quantity": [None if row % 10 == 0 else row % 7 for row in rows],
            "level": ["<0.5" if row % 50 == 0 else str(row % 13 + 0.5) for row in rows],
            "shop": [["north", "south", "Zürich"][row % 3] for row in rows],
            "sold_at": [datetime.datetime(2024, 1, 1) + datetime.timedelta(minutes=row) for row in rows],
            "comment": [" ".join(words[row // 7**power % 7] for power in range(6)) for row in rows],
            "sizes": [[row % 101 + 0.5] * (1 + row % 3) + [row / 7] for row in rows],
        }
    )
