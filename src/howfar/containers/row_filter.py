"""Selection of rows from a user's frame, keeping the type of the frame."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.containers.adapters import is_dask_frame


def filter_rows(frame: Any, compute_mask: Callable[[Any], np.ndarray]) -> Any:
    """Return the rows of `frame` where `compute_mask(frame)` is true; for Dask, partition by partition."""
    if is_dask_frame(frame):
        return frame.map_partitions(functools.partial(filter_rows, compute_mask=compute_mask))
    if not hasattr(frame, "filter"):
        raise TypeError(f"frame must be a pandas, Polars, Arrow or Dask frame; got {type(frame).__name__}.")
    mask = compute_mask(frame)
    # In pandas, `filter` selects labels.
    return frame.loc[mask] if hasattr(frame, "loc") else frame.filter(mask)
