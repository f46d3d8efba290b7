import math

import numpy as np
import pytest

from howfar.numerics import lanes
from howfar.runtime.jit import create_interpreted_kernel, kernel


def combine_lanes(values, indices, sums, minima, positives):
    total, product, maximum, maximum_index, positive_count = 0.0, 1.0, -np.inf, -1, 0
    for rows in lanes.iterate_lanes(len(values)):
        value = values[rows]
        total = lanes.add_lanes(total, lanes.compute_libm_log(abs(value)))
        product = lanes.accumulate_products(product, 1 + value / 1000)
        maximum, maximum_index = lanes.update_maximum(maximum, maximum_index, np.rint(value), rows)
        positive_count = lanes.append_lanes(positives, positive_count, value, value > 0)
        lanes.add_at(sums, indices[rows], value)
        lanes.lower_at(minima, indices[rows], value)
    return total, lanes.get_last_lane(product), maximum_index, positive_count


@pytest.mark.parametrize("create_kernel", [kernel, create_interpreted_kernel])
def test_lanes_give_the_bits_of_a_plain_loop(create_kernel):
    rng = np.random.default_rng(0)
    values, indices = rng.normal(size=20_000), rng.integers(0, 7, 20_000)
    sums, minima, positives = np.zeros(7), np.zeros(7), np.zeros(len(values))
    actual = create_kernel(combine_lanes)(values, indices, sums, minima, positives)

    total, product, expected_sums = 0.0, 1.0, [0.0] * 7
    for value, index in zip(values.tolist(), indices.tolist(), strict=True):
        total += math.log(abs(value))
        product *= 1 + value / 1000
        expected_sums[index] += value
    assert actual == (total, product, values.round().argmax(), np.count_nonzero(values > 0))
    assert sums.tolist() == expected_sums
    assert minima.tolist() == [values[indices == index].min() for index in range(7)]
    assert positives[: actual[3]].tolist() == values[values > 0].tolist()
