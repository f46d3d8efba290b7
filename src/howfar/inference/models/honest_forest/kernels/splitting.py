"""Growing honest trees on bin codes of shape (column_count, row_count).

A tree is a table with a row (column, low, high, left child) for each node, in order of
creation. The right child follows the left one, and a leaf has the left child 0.
"""

import numpy as np

from howfar.inference.models.kernels.binning import BIN_COUNT, is_left_branch
from howfar.runtime.intrinsics import count_trailing_zeros
from howfar.runtime.jit import jitable, kernel

OUT_OF_BAG, STRUCTURE, ESTIMATION = 0, 1, 2
"""The role of a row in one tree: not drawn, used to choose the splits, or used to estimate the leaves."""

_BITSET_LENGTH = BIN_COUNT // 64
# A call returns after reading about this many codes, so that Ctrl-C is handled.
_MAX_READS_PER_CALL = 50_000_000


@jitable
def _draw_integer(count: int, state: np.ndarray) -> int:
    """Return a random integer in [0, count), by SplitMix64."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(bits >> np.uint64(11)) * 2.0**-53 * count)


@kernel
def draw_roles(
    rows: np.ndarray, offsets: np.ndarray, draw_counts: np.ndarray, state: np.ndarray, roles: np.ndarray
) -> None:
    """Draw from each stratum of `rows` with replacement, and divide the distinct rows between two roles."""
    for stratum in range(len(draw_counts)):
        members = rows[offsets[stratum] : offsets[stratum + 1]]
        distinct_count = 0
        for _ in range(draw_counts[stratum]):
            row = members[_draw_integer(len(members), state)]
            distinct_count += roles[row] == OUT_OF_BAG
            roles[row] = ESTIMATION
        structure_count = (distinct_count + _draw_integer(2, state)) // 2
        for row in members:
            if roles[row] == ESTIMATION:
                is_structure = _draw_integer(distinct_count, state) < structure_count
                roles[row] = STRUCTURE if is_structure else ESTIMATION
                structure_count -= is_structure
                distinct_count -= 1


@kernel
def _find_best_split(
    histogram: np.ndarray,
    observed_codes: np.ndarray,
    counts: np.ndarray,
    size: int,
    left_counts: np.ndarray,
    low: int,
) -> tuple[float, int, int]:
    """Return the purity, highest left code and left size of the best split of `observed_codes[low:]`.

    Purity is Σ count²/size over classes and sides, so maximizing it minimizes the Gini impurity.
    """
    best_purity, best_high, best_size, left_size = 0.0, 0, 0, 0
    for label in range(len(left_counts)):
        left_counts[label] = 0
    for index in range(low, len(observed_codes) - 1):
        left_squares = right_squares = 0
        for label in range(len(left_counts)):
            count = histogram[observed_codes[index], label]
            left_size += count
            left_counts[label] += count
            left_squares += left_counts[label] * left_counts[label]
            right_squares += (counts[label] - left_counts[label]) * (counts[label] - left_counts[label])
        right_size = size - left_size
        purity = (float(left_squares) * right_size + float(right_squares) * left_size) / (
            left_size * right_size
        )
        if purity > best_purity:
            midpoint = int(np.int64(observed_codes[index]) + np.int64(observed_codes[index + 1]) - 1) // 2
            best_purity, best_high, best_size = purity, midpoint if observed_codes[index] else 0, left_size
    return best_purity, best_high, best_size


@jitable
def _fill_histogram(
    column: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
    histogram: np.ndarray,
    bitset: np.ndarray,
    observed_codes: np.ndarray,
) -> int:
    """Count the rows by code and class, list the observed codes in order, and return their number."""
    code_count = 0
    if len(rows) > BIN_COUNT:
        for row in rows:
            histogram[column[row], labels[row]] += 1
        for code in range(BIN_COUNT):
            total = 0
            for label in range(histogram.shape[1]):
                total += histogram[code, label]
            observed_codes[code_count] = code
            code_count += total > 0
        return code_count
    # Most nodes are small, and a bitset avoids a scan of all bins.
    for row in rows:
        code = column[row]
        histogram[code, labels[row]] += 1
        bitset[np.uint64(code >> 6)] |= 1 << np.intp(code & 63)
    for word in range(_BITSET_LENGTH):
        bits, bitset[word] = bitset[word], 0
        while bits:
            observed_codes[code_count] = 64 * word + count_trailing_zeros(bits)
            code_count += 1
            bits &= bits - 1
    return code_count


@kernel
def grow_nodes(
    codes: np.ndarray,
    labels: np.ndarray,
    class_count: int,
    max_features: int,
    rows: np.ndarray,
    state: np.ndarray,
    nodes: np.ndarray,
    spans: np.ndarray,
    gains: np.ndarray,
    node: int,
    node_count: int,
) -> tuple[int, int]:
    """Split nodes from `node` on until they are pure; return the next node and the node count.

    `spans[n]` is the range of `rows` in node n. `gains` accumulates each column's impurity decrease.
    """
    histogram, bitset = np.zeros((BIN_COUNT, class_count), np.int64), np.zeros(_BITSET_LENGTH, np.int64)
    counts, left_counts = np.zeros(class_count, np.int64), np.zeros(class_count, np.int64)
    observed_codes, columns, read_count = np.zeros(BIN_COUNT, np.uint8), np.arange(len(codes)), 0
    while node < node_count and read_count < _MAX_READS_PER_CALL:
        start, stop = spans[node, 0], spans[node, 1]
        node_rows, size, square_sum = rows[start:stop], stop - start, 0
        for label in range(class_count):
            counts[label] = 0
        for row in node_rows:
            square_sum += 2 * counts[labels[row]] + 1
            counts[labels[row]] += 1
        best_purity, tried_count = 0.0, 0
        for draw in range(len(columns) if square_sum < size * size else 0):
            other = draw + _draw_integer(len(columns) - draw, state)
            columns[draw], columns[other] = columns[other], columns[draw]
            code_count = _fill_histogram(
                codes[columns[draw]], node_rows, labels, histogram, bitset, observed_codes
            )
            has_missing = observed_codes[0] == 0
            for low in range(1 + has_missing):
                purity, high, left_size = _find_best_split(
                    histogram, observed_codes[:code_count], counts, size, left_counts, low
                )
                if purity > best_purity:
                    # Missing values that first occur in prediction follow the larger child.
                    best_purity, low_code = purity, low if has_missing else int(2 * left_size < size)
                    nodes[node, 0], nodes[node, 1], nodes[node, 2] = columns[draw], low_code, high
            for index in range(code_count):
                for label in range(class_count):
                    histogram[observed_codes[index], label] = 0
            read_count += size + code_count * class_count
            tried_count += code_count > 1
            if tried_count == max_features:
                break
        if best_purity > 0:
            column, middle = codes[nodes[node, 0]], 0
            for index in range(size):
                row = node_rows[index]
                node_rows[index], node_rows[middle] = node_rows[middle], row
                middle += is_left_branch(column[row], nodes[node, 1], nodes[node, 2])
            gains[nodes[node, 0]] += best_purity - square_sum / size
            nodes[node, 3] = node_count
            spans[node_count, 0], spans[node_count, 1] = start, start + middle
            spans[node_count + 1, 0], spans[node_count + 1, 1] = start + middle, stop
            node_count += 2
        node += 1
    return node, node_count
