"""The 40 tasks of `benchmark-mi` 0.1.3 (Czyż et al., MIT license), written from their definitions.

A task is a function from a generator and a row count to x, y and their mutual information in nats.
"""

from functools import partial

import numpy as np
from scipy import special, stats


def draw_normal(covariance, rng, row_count):
    half = len(covariance) // 2
    values = rng.multivariate_normal(np.zeros(2 * half), covariance, row_count, method="cholesky")
    whole, part = (np.linalg.slogdet(own)[1] for own in (covariance, covariance[:half, :half]))
    return values[:, :half], values[:, half:], part - whole / 2


def create_dense_task(dimensions, correlation=0.5):
    return partial(draw_normal, (1 - correlation) * np.eye(2 * dimensions) + correlation)


def create_two_pair_task(dimensions):
    cross = np.diag([0.8, 0.8] + [0] * (dimensions - 2))
    return partial(draw_normal, np.eye(2 * dimensions) + np.kron([[0, 1], [1, 0]], cross))


def draw_student(dimensions, df, rng, row_count):
    values = rng.normal(size=(2, row_count, dimensions)) / np.sqrt(rng.chisquare(df, (row_count, 1)) / df)
    part, whole = (
        stats.multivariate_t(shape=np.eye(k), df=df).entropy() for k in (dimensions, 2 * dimensions)
    )
    return *values, float(2 * part - whole)


def draw_additive_noise(width, rng, row_count):
    x = rng.random((row_count, 1))
    return (
        x,
        x + rng.uniform(-width, width, x.shape),
        0.25 / width if width > 0.5 else width - np.log(2 * width),
    )


def transform_task(task, transform_x, transform_y=None):
    def draw(rng, row_count):
        x, y, information = task(rng, row_count)
        return transform_x(x), (transform_y or transform_x)(y), information

    return draw


def rotate_by_radius(axis, values):
    rotated = values.copy()
    angles = (values**2).sum(axis=1) / values.shape[1]
    plane = (values[:, axis] + 1j * values[:, axis + 1]) * np.exp(1j * angles)
    rotated[:, axis], rotated[:, axis + 1] = plane.real, plane.imag
    return rotated


def invert_mixture_cdf(weights, means, levels):
    grid = np.linspace(-10, 15, 20_000)
    return np.interp(levels, special.ndtr(grid[:, None] - means) @ weights, grid)


def roll_up(levels):
    angles = 1.5 * np.pi * (1 + 2 * levels)
    return np.hstack([np.cos(angles), np.sin(angles)]) * angles / 21


def create_tasks():
    normal = create_dense_task(1, 0.75)
    uniform = transform_task(normal, special.ndtr)
    tasks = {
        "normal 1": normal,
        "uniform 1": uniform,
        **{f"additive noise {width}": partial(draw_additive_noise, width) for width in (0.1, 0.75)},
        "bimodal 1": transform_task(
            uniform,
            partial(invert_mixture_cdf, [0.3, 0.7], [0, 5]),
            partial(invert_mixture_cdf, [0.5, 0.5], [-1, 3]),
        ),
        "wiggly 1": transform_task(
            normal,
            lambda x: x + 0.4 * np.sin(x) + 0.2 * np.sin(1.7 * x + 1) + 0.03 * np.sin(3.3 * x - 2.5),
            lambda y: y - 0.4 * np.sin(0.4 * y) + 0.17 * np.sin(1.3 * y + 3.5) + 0.02 * np.sin(4.3 * y - 2.5),
        ),
        "half-cube 1": transform_task(normal, lambda x: x * np.sqrt(abs(x))),
        "Swiss roll": transform_task(uniform, roll_up, np.asarray),
        **{f"dense {dimensions}": create_dense_task(dimensions) for dimensions in (2, 3, 5, 25, 50)},
        **{f"two pairs {dimensions}": create_two_pair_task(dimensions) for dimensions in (2, 3, 5, 25)},
    }
    for dimensions, df in (1, 1), (2, 1), (2, 2), (3, 2), (3, 3), (5, 2), (5, 3):
        tasks[name := f"Student {dimensions}, df {df}"] = partial(draw_student, dimensions, df)
        if (dimensions, df) in ((1, 1), (2, 1), (3, 2), (5, 2)):
            tasks[f"asinh of {name}"] = transform_task(tasks[name], np.arcsinh)
    spirals = partial(rotate_by_radius, 0), partial(rotate_by_radius, 1)
    for dimensions in (3, 5, 25):
        pairs = tasks[name := f"two pairs {dimensions}"]
        tasks[f"normal CDF of {name}"] = transform_task(pairs, special.ndtr)
        tasks[f"half-cube of {name}"] = transform_task(pairs, lambda x: x * np.sqrt(abs(x)))
        tasks[f"spiral of {name}"] = transform_task(pairs, *spirals)
        tasks[f"spiral of normal CDF of {name}"] = transform_task(tasks[f"normal CDF of {name}"], *spirals)
    return tasks
