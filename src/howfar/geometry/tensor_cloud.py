"""The distances within a cloud of tensor points, reduced on its device in linear memory."""

import math

from howfar.backends.arrays import Array, detach, get_namespace, get_tensor_backend
from howfar.numerics.elementary import expm1, where

BLOCK_ELEMENT_COUNT = 2**25
"""The array formulas hold about this many elements of each intermediate result."""

_BIN_COUNT = 2**20
_MAX_SAMPLE_SIZE, _MAX_SAMPLE_COORDINATE_COUNT = 2**18, 2**24
# The median of all pairs lies this many standard errors from that of a sample with probability 1e-9.
_BRACKET_STANDARD_ERRORS = 6


def compute_length_unit(points: Array) -> Array:
    """Return a power of 2 in which each coordinate of `points` (n, d) spans less than 4."""
    xp, halves = get_namespace(points), 0.5 * detach(points)
    extent = (xp.max(halves, axis=0) - xp.min(halves, axis=0)).max()
    return 2 ** xp.floor(xp.log2(where(extent == 0, 1.0, extent)))


def get_block_size(points: Array) -> int:
    """Return how many rows of distances to `points` (n, d) the array formulas take at once."""
    memory_factor = get_tensor_backend(points).get_distance_memory_factor(points)
    return max(1, BLOCK_ELEMENT_COUNT // (len(points) * memory_factor))


class TensorCloud:
    """Constant float32 or float64 points (n, d), stored in multiples of `unit`."""

    def __init__(self, points: Array) -> None:
        self._backend = get_tensor_backend(points)
        self.unit = compute_length_unit(points)
        self.points = points / self.unit
        self.triton_blocks = None
        if self._backend.can_use_triton(points):
            from howfar.geometry.kernels.triton_distances import DistanceBlocks

            self.triton_blocks = DistanceBlocks(self.points)

    def compute_decay_rate(self, bandwidth: Array) -> Array:
        """Return the factor of the squared distance in the exponent of a Gaussian kernel."""
        limit = 1e15 if self.points.dtype.itemsize == 4 else 1e150
        return 0.5 * (self.unit / bandwidth).clip(1 / limit, limit) ** 2

    def compute_quadratic_forms(self, decay_rate: Array | None, vectors: Array) -> Array:
        """Return cᵀKc for each column c of `vectors`, which sums to 0. K is Gaussian, or −distance."""
        if self.triton_blocks is not None:
            from howfar.geometry.kernels.triton_similarities import compute_quadratic_forms

            return compute_quadratic_forms(self.triton_blocks, decay_rate, vectors)

        def sum_block(start: int, points: Array, rows: Array) -> tuple[tuple[()], list[Array]]:
            distances = self._backend.compute_distances(points, self.points, start)
            similarities = -distances if decay_rate is None else expm1(-decay_rate * distances**2)
            return (), [((similarities @ vectors) * rows).sum(0)]

        return self._backend.map_row_blocks(sum_block, (self.points, vectors), get_block_size(self.points))[
            1
        ][0]

    def compute_median_distance(self, is_present: Array) -> Array:
        """Return the median non-zero distance between the present points; `unit` if there is none.

        Non-negative floats are ordered like their bit patterns. A sample of pairs brackets the median,
        and a histogram of the bit patterns in the bracket locates it, so the host reads nothing.
        """
        xp, bracket = self._backend.namespace, self._estimate_bracket(is_present)
        counts = self._count_squares(is_present, bracket)
        total = counts.sum()
        ranks = xp.stack([(total - 1) // 2, total // 2])
        lows, highs = self._locate_ranks(counts, bracket, ranks)
        if self.points.dtype.itemsize == 8:
            # One histogram resolves the 24 bits of float32, and three the 53 of float64.
            for _ in range(2):
                brackets = [_create_bounds(lows[k] - 1, highs[k] + 1) for k in range(2)]
                located = [
                    self._locate_ranks(self._count_squares(is_present, bounds), bounds, rank[None])
                    for bounds, rank in zip(brackets, ranks, strict=True)
                ]
                lows, highs = (xp.concat(parts) for parts in zip(*located, strict=True))
        middle = (lows + (highs - lows) // 2).view(self.points.dtype)
        return where(total > 0, xp.sqrt(middle).mean(), 1.0) * self.unit

    def _view_bits(self, squares: Array) -> Array:
        xp = self._backend.namespace
        return squares.view(xp.int32 if squares.dtype.itemsize == 4 else xp.int64)

    def _estimate_bracket(self, is_present: Array) -> Array:
        xp, (point_count, dimension) = self._backend.namespace, self.points.shape
        size = max(1024, min(_MAX_SAMPLE_SIZE, _MAX_SAMPLE_COORDINATE_COUNT // dimension, point_count**2))
        first, second = self._backend.draw_indices(point_count, (2, size), self.points)
        squares = ((self.points[first] - self.points[second]) ** 2).sum(-1)
        squares = where(is_present[first] & is_present[second] & (squares > 0), squares, math.inf)
        count = (squares < math.inf).sum()
        margin = xp.astype(0.5 * _BRACKET_STANDARD_ERRORS * count**0.5 + 2, count.dtype)
        # Past either end of the sample, the bracket is open.
        padded = xp.concat(
            [xp.zeros_like(squares[:1]), xp.sort(squares), xp.full_like(squares[:1], math.inf)]
        )
        ends = padded[xp.stack([count // 2 - margin, count // 2 + margin + 1]).clip(0, size + 1)]
        # The histogram's squares may be rounded differently from the sample's.
        low, high = self._view_bits(xp.stack([ends[0] * (1 - 2**-11), ends[1] * (1 + 2**-11)]))
        return _create_bounds(low, high)

    def _count_squares(self, is_present: Array, bounds: Array) -> Array:
        """Count the pairs' non-zero squares: at most low; in each bin from low + 1; at least high."""
        if self.triton_blocks is not None:
            from howfar.geometry.kernels.triton_histogram import count_squares

            return count_squares(self.triton_blocks, is_present, bounds, _BIN_COUNT)
        backend, (low, high, shift) = self._backend, bounds
        xp, dtype = backend.namespace, backend.get_widest_float_dtype(self.points)
        indices = xp.arange(len(self.points), **backend.get_device_options(self.points))

        def count_block(
            start: int, points: Array, rows: Array, is_row_present: Array
        ) -> tuple[tuple[()], list[Array]]:
            bits = self._view_bits(squares := backend.compute_distances(points, self.points, start) ** 2)
            is_counted = is_row_present[:, None] & is_present & (indices > rows[:, None]) & (squares > 0)
            is_inside = is_counted & (bits > low) & (bits < high)
            # The other pairs add 0 to many bins, since additions to a single one would be serial.
            bins = xp.where(is_inside, (bits - low - 1) >> shift, indices % _BIN_COUNT)
            inside = backend.sum_by_index(
                bins.reshape(-1), xp.astype(is_inside, dtype).reshape(-1), _BIN_COUNT
            )
            below, above = (
                (is_counted & mask).sum()[None] for mask in (bits <= low, (bits > low) & (bits >= high))
            )
            return (), [xp.concat([xp.astype(below, dtype), inside, xp.astype(above, dtype)])]

        arrays = self.points, indices, is_present
        return backend.map_row_blocks(count_block, arrays, max(1, get_block_size(self.points) // 2))[1][0]

    def _locate_ranks(self, counts: Array, bounds: Array, ranks: Array) -> tuple[Array, Array]:
        """Return the first and the last bit pattern of the bin of each rank."""
        xp, (low, high, shift) = self._backend.namespace, bounds
        bins = xp.astype(xp.searchsorted(counts.cumsum(0), ranks, side="right"), bounds.dtype)
        last = xp.where(bins > _BIN_COUNT, high, low + (bins << shift))
        return xp.where((bins == 0) | (bins > _BIN_COUNT), last, low + ((bins - 1) << shift) + 1), last


def _create_bounds(low: Array, high: Array) -> Array:
    """Return (low, high, shift), for the least bin width 2^shift with which the bins cover the range."""
    backend = get_tensor_backend(low)
    xp = backend.namespace
    shifts = xp.arange(8 * low.dtype.itemsize - 1, dtype=low.dtype, **backend.get_device_options(low))
    return xp.stack([low, high, xp.astype((((high - low) >> shifts) >= _BIN_COUNT).sum(), low.dtype)])
