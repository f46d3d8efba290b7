"""The neighbor search of one partition of p through one partition of q, a tile at a time."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from howfar.all_pairs.candidate_filters import CandidateFilter
from howfar.all_pairs.kernels.tiles import Heaps, push_candidates, select_above_cutoffs, select_candidates
from howfar.all_pairs.tiling import TilePlan
from howfar.runtime.threads import get_threads, map_threads

# A filter that keeps more than this proportion of a tile saves no time.
_MAX_KEPT_PROPORTION = 1 / 16
# Candidates are buffered, since each call that computes their distances has a fixed cost.
_CANDIDATE_BATCH_SIZE = 2048


def split_range(size: int, step: int) -> list[slice]:
    """Split range(size) into nearly equal slices of at most `step`, in bit-reversed order.

    In their natural order, sorted rows would keep replacing the neighbors, and no bound would prune any.
    """
    count = -(-size // step)
    order = sorted(range(count), key=lambda index: f"{index:040b}"[::-1])
    return [slice(index * size // count, (index + 1) * size // count) for index in order]


class SearchPartition(NamedTuple):
    """The algorithms for the pairs of one partition of p and one of q."""

    plan: TilePlan
    candidate_filter: CandidateFilter | None
    q_indices: np.ndarray
    """The index in q of each row of the partition."""


def search_partition(heaps: Heaps, partition: SearchPartition, advance: Callable[[float], None]) -> None:
    """Update `heaps` with the rows of `partition`, calling `advance` with each tile's pair count."""
    plan = partition.plan
    row_slices, column_slices = map(split_range, (len(heaps[0]), len(partition.q_indices)), plan.tile_shape)
    # With fewer query blocks than threads, the columns are sharded too, each shard with its own heaps.
    shard_count = min(len(column_slices), -(-get_threads() // len(row_slices))) if plan.is_parallel else 1
    tasks = [(rows, shard) for rows in row_slices for shard in range(shard_count)]
    stop_event = threading.Event()

    def search_shard(task: tuple[slice, int]) -> Heaps:
        rows, shard = task
        shard_heaps = heaps[0][rows], heaps[1][rows]
        if shard_count > 1:
            shard_heaps = _repeat_roots(shard_heaps[0]), _repeat_roots(shard_heaps[1])
        block = _QueryBlock(shard_heaps, partition, rows)
        for columns in column_slices[shard::shard_count]:
            if stop_event.is_set():
                break
            block.search_tile(columns)
            advance((rows.stop - rows.start) * (columns.stop - columns.start))
        block.flush_candidates()
        return shard_heaps

    try:
        results = map_threads(search_shard, tasks) if plan.is_parallel else list(map(search_shard, tasks))
    finally:
        # After Ctrl-C the other threads would otherwise complete their shards.
        stop_event.set()
    if shard_count > 1:
        for (rows, _), (distances, indices) in zip(tasks, results, strict=True):
            query_indices = np.arange(rows.start, rows.stop).repeat(indices.shape[1])
            push_candidates(heaps, query_indices, indices.ravel(), distances.ravel())


def _repeat_roots(heaps: np.ndarray) -> np.ndarray:
    return heaps[:, :1].repeat(heaps.shape[1], axis=1)


class _QueryBlock:
    """The search for a few queries: filter a tile or else compute it, then evaluate the candidates."""

    def __init__(self, heaps: Heaps, partition: SearchPartition, rows: slice) -> None:
        self.heaps, self.rows = heaps, rows
        self.plan, self.candidate_filter, self.q_indices = partition
        self.index_buffer = np.empty(len(self.heaps[0]) * self.plan.tile_shape[1], np.int64)
        self.candidates: list[tuple[np.ndarray, np.ndarray]] = []
        self.candidate_count = 0
        self._update_cutoffs()

    def _update_cutoffs(self) -> None:
        if self.candidate_filter:
            self.cutoffs = self.candidate_filter.compute_cutoffs(self.rows, self.heaps[0][:, 0])

    def search_tile(self, columns: slice) -> None:
        """Buffer the entries of one tile that could be neighbors."""
        flat_indices = self._select_by_filter(columns)
        if flat_indices is None:
            flat_indices = self._select_by_distance(columns)
        if len(flat_indices):
            rows, offsets = np.divmod(flat_indices, columns.stop - columns.start)
            self.candidates.append((rows, columns.start + offsets))
            self.candidate_count += len(flat_indices)
            if self.candidate_count >= min(_CANDIDATE_BATCH_SIZE, self.heaps[0].size):
                self.flush_candidates()

    def _select_by_filter(self, columns: slice) -> np.ndarray | None:
        if not self.candidate_filter:
            return None
        products = self.candidate_filter.compute_products(self.rows, columns)
        buffer = self.index_buffer[: int(_MAX_KEPT_PROPORTION * products.size)]
        count = select_above_cutoffs(products, self.cutoffs, buffer)
        return buffer[:count] if count >= 0 else None

    def _select_by_distance(self, columns: slice) -> np.ndarray:
        q_indices = self.q_indices[columns]
        tile = np.empty((len(self.heaps[0]), len(q_indices)))
        self.plan.fill_tile(self.rows, columns, tile)
        count = select_candidates(tile, self.plan.relative_error, self.heaps, q_indices, self.index_buffer)
        flat_indices = self.index_buffer[:count]
        if self.plan.relative_error:
            return flat_indices
        # This plan gives identical entries for identical rows, so they can be ranked directly.
        distances = tile.ravel()[flat_indices]
        is_known = ~np.isnan(distances)
        rows, offsets = np.divmod(flat_indices[is_known], len(q_indices))
        push_candidates(self.heaps, rows, q_indices[offsets], distances[is_known])
        return flat_indices[~is_known]

    def flush_candidates(self) -> None:
        """Compute the distances of the buffered candidates, and push them onto the heaps."""
        if self.candidates:
            rows, columns = map(np.concatenate, zip(*self.candidates, strict=True))
            distances = self.plan.compute_entries(self.rows.start + rows, columns)
            push_candidates(self.heaps, rows, self.q_indices[columns], distances)
            self.candidates, self.candidate_count = [], 0
            self._update_cutoffs()
