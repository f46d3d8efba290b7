"""Daily batches of orders whose level varies more than sampling explains."""

import datetime
import functools

import numpy as np
import polars as pl

import howfar


def create_batch(day, row_count=800):
    rng = np.random.default_rng(day)
    start = datetime.datetime(2024, 1, 15) + datetime.timedelta(day)
    seconds = rng.normal(13 * 3600, 3 * 3600, row_count).clip(0, 86_399).astype("timedelta64[s]")
    return pl.DataFrame(
        {
            "order_id": [f"A-{1000 * day + row}" for row in range(row_count)],
            "price": rng.lognormal(rng.normal(3, 0.05), 0.5, row_count).round(2),
            "shop": rng.choice(["north", "south", "east", "west"], row_count, p=[0.5, 0.3, 0.15, 0.05]),
            "sold_at": np.datetime64(start) + seconds,
            "month": np.full(row_count, start.month),
        }
    )


@functools.cache
def get_profile(day):
    return howfar.build_profile(create_batch(day))


def get_profiles(start, stop):
    return list(map(get_profile, range(start, stop)))


def create_broken_batch(day):
    return create_batch(day).with_columns(pl.col("price") * 100)
