import itertools

import numpy as np

from howfar.numerics.shapes import broadcast_shapes


def test_broadcast_shapes_matches_numpy():
    shapes = [shape for ndim in range(3) for shape in itertools.product((0, 1, 2), repeat=ndim)]
    for arguments in itertools.product(shapes, repeat=3):
        try:
            expected = np.broadcast_shapes(*arguments)
        except ValueError:
            expected = None
        assert broadcast_shapes(*arguments) == expected


def test_broadcast_of_no_shapes_is_a_scalar():
    assert broadcast_shapes() == ()
