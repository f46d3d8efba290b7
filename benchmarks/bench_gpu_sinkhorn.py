"""The Sinkhorn divergence and its gradient on CUDA tensors, at equal error.

Each library runs at the cheapest of its settings whose value is within 0.1% and whose gradient is within
1% of a converged solution. A peer that meets neither bound at its last setting is timed there, and marked.
"""

import functools

import torch

import howfar
from benchmarks.gpu_cases import (
    create_comparison,
    differentiate,
    draw_clouds,
    has_gpu,
    has_peer,
    measure_peak_megabytes,
)
from benchmarks.harness import Measurement

TOLERANCES = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4)
SCALINGS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
ITERATION_COUNTS = (5, 7, 10, 14, 20, 28, 40, 56, 80, 112, 160, 224, 320, 448)


def create_howfar_call(x, y, reg, tolerance):
    return differentiate(lambda x, y: howfar.sinkhorn(x, y, reg, tolerance=tolerance).divergence, x, y)


def create_geomloss(x, y, reg, scaling):
    from geomloss import SamplesLoss

    # Its cost is half the squared distance.
    backend = "online" if x.ndim == 2 and x.shape[1] < 100 else "tensorized"
    loss = SamplesLoss("sinkhorn", blur=(reg / 2) ** 0.5, scaling=scaling, backend=backend)
    return differentiate(lambda x, y: 2 * loss(x, y), x, y)


def create_flash(x, y, reg, iteration_count):
    from flash_sinkhorn import SamplesLoss

    options = {"use_epsilon_scaling": False, "eps": reg, "n_iters": iteration_count, "backend": "alternating"}
    return differentiate(SamplesLoss(debias=True, **options), x, y)


def create_annealed_flash(x, y, reg, scaling):
    from flash_sinkhorn import SamplesLoss

    return differentiate(SamplesLoss(blur=reg**0.5, scaling=scaling, debias=True), x, y)


def create_pot(x, y, reg, iteration_count):
    import ot

    def solve(u, v, count):
        return ot.solve(ot.dist(u, v), reg=reg, max_iter=count, tol=0, grad="envelope").value

    # The problems of a cloud with itself need few iterations.
    return differentiate(
        lambda x, y: solve(x, y, iteration_count) - (solve(x, x, 10) + solve(y, y, 10)) / 2, x, y
    )


@functools.cache
def compile_ott():
    import jax
    from ott.geometry.pointcloud import PointCloud
    from ott.tools.sinkhorn_divergence import sinkhorn_divergence

    def compute_divergence(x, y, reg, threshold):
        return sinkhorn_divergence(PointCloud, x, y, epsilon=reg, solve_kwargs={"threshold": threshold})[0]

    return jax.jit(jax.value_and_grad(compute_divergence))


def create_ott(x, y, reg, threshold):
    import jax

    arguments = jax.dlpack.from_dlpack(x), jax.dlpack.from_dlpack(y), reg, threshold
    return lambda: [torch.from_dlpack(result) for result in jax.block_until_ready(compile_ott()(*arguments))]


def select_setting(create_call, settings, expected):
    """Return the first call that is accurate enough, and whether there is one."""
    for setting in settings:
        call = create_call(setting)
        value, gradient = call()
        if (
            abs(value / expected[0] - 1) <= 1e-3
            and (gradient - expected[1]).norm() <= 1e-2 * expected[1].norm()
        ):
            return call, True
    return call, False


def generate_cases():
    if not has_gpu():
        return
    # (name, module, factory, settings, whether it takes 100,000 points, whether it takes a batch)
    candidates = [
        ("Flash", "flash_sinkhorn", create_flash, ITERATION_COUNTS, True, True),
        ("annealed Flash", "flash_sinkhorn", create_annealed_flash, SCALINGS, False, True),
        ("GeomLoss", "geomloss", create_geomloss, SCALINGS, False, True),
        ("POT", "ot", create_pot, ITERATION_COUNTS, False, False),
        ("OTT", "ott", create_ott, TOLERANCES, False, False),
    ]
    candidates = [candidate for candidate in candidates if has_peer(candidate[1])]
    shapes = [((), count, dimension) for count in (10_000, 100_000) for dimension in (3, 64, 512)]
    for batch_shape, point_count, dimension in [*shapes, ((32,), 1000, 64)]:
        # The clouds have about unit norm, so reg is about 2% of the mean cost.
        (x, y), reg, peers = draw_clouds(point_count, dimension, batch_shape), 0.04, {}
        expected = create_howfar_call(x, y, reg, None)()
        for name, _, create_call, settings, takes_large, takes_batch in candidates:
            if (takes_large or point_count <= 10_000) and (takes_batch or not batch_shape):
                call, is_accurate = select_setting(
                    functools.partial(create_call, x, y, reg), settings, expected
                )
                peers[name if is_accurate else f"{name} (inaccurate)"] = call
        howfar_call, is_accurate = select_setting(
            functools.partial(create_howfar_call, x, y, reg), TOLERANCES, expected
        )
        assert is_accurate
        label = f"sinkhorn, {'32 x ' * len(batch_shape)}{point_count:,} points in {dimension} dimensions"
        if peers:
            yield create_comparison(label, howfar_call, peers, 2)
        if point_count > 10_000:
            yield Measurement(
                f"{label}: memory",
                measure_peak_megabytes(howfar_call),
                "MB",
                at_most=200 + 24 * x.nbytes / 1e6,
            )
