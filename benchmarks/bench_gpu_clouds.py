"""`energy` and `mmd` forward and backward, and the permutation tests, on CUDA tensors."""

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


def compute_dense_loss(x, y, bandwidth):
    def average_kernel(u, v):
        distances = torch.cdist(u, v)
        return (
            -distances if bandwidth is None else (distances.square() * (-0.5 / bandwidth**2)).exp()
        ).mean()

    return (average_kernel(x, x) + average_kernel(y, y) - 2 * average_kernel(x, y)).sqrt()


def run_dense_test(x, y, is_mmd, permutation_count=999):
    points = torch.cat([x, y])
    distances = torch.cdist(points, points)
    kernel = (-0.5 * (distances / distances.median()).square()).exp() if is_mmd else -distances
    order = torch.rand(permutation_count + 1, len(points), device="cuda").argsort(1)
    order[0] = torch.arange(len(points), device="cuda")
    contrasts = torch.where(order < len(x), 1 / len(x), -1 / len(y))
    statistics = ((contrasts @ kernel) * contrasts).sum(1)
    return (statistics >= statistics[0]).float().mean().item()


def compare_dense_embeddings(x, y, k=5):
    """Return the plug-in Fréchet distance, KID, the four neighbor measures and a p-value."""
    x_cov, y_cov = x.double().T.cov(), y.double().T.cov()
    root = torch.linalg.cholesky(x_cov)
    overlap = torch.linalg.eigvalsh(root.T @ y_cov @ root).clamp(min=0).sqrt().sum()
    frechet = (x.mean(0) - y.mean(0)).square().sum() + x_cov.trace() + y_cov.trace() - 2 * overlap
    means = [((u @ v.T / x.shape[1] + 1) ** 3).mean() for u, v in ((x, x), (y, y), (x, y))]
    x_radii, y_radii = (torch.cdist(u, u).topk(k + 1, largest=False).values[:, -1] for u in (x, y))
    distances = torch.cdist(x, y)
    is_inside = distances < x_radii[:, None]
    counts = is_inside.any(0), (distances < y_radii).any(1), is_inside.sum(0) / k, is_inside.any(1)
    results = [frechet, means[0] + means[1] - 2 * means[2], *(count.float().mean() for count in counts)]
    return [result.item() for result in results], run_dense_test(x, y, False)


def generate_cases():
    if not has_gpu():
        return
    has_geomloss = has_peer("geomloss") and has_peer("pykeops")
    for dimension in (3, 64, 512):
        for point_count in (10_000, 100_000):
            x, y = draw_clouds(point_count, dimension)
            for name, bandwidth in (("energy", None), ("mmd", 1.0)):
                label = f"{name}, {point_count:,} points in {dimension} dimensions"
                howfar_call = differentiate(
                    howfar.energy
                    if bandwidth is None
                    else functools.partial(howfar.mmd, bandwidth=bandwidth),
                    x,
                    y,
                )
                peers = (
                    {"dense": differentiate(compute_dense_loss, x, y, bandwidth)}
                    if point_count == 10_000
                    else {}
                )
                # KeOps takes minutes at the largest size, where the dense formula goes in blocks.
                if has_geomloss and point_count * dimension < 1e7:
                    from geomloss import SamplesLoss

                    loss = SamplesLoss(
                        "energy" if bandwidth is None else "gaussian", blur=1.0, backend="online"
                    )
                    peers["KeOps"] = differentiate(loss, x, y)
                if point_count > 10_000 and dimension > 3:
                    peers["dense blocks"] = functools.partial(compute_blockwise_loss, x, y, bandwidth)
                if peers:
                    yield create_comparison(label, howfar_call, peers, 2)
                if point_count > 10_000 and bandwidth is None:
                    yield Measurement(
                        f"{label}: memory",
                        measure_peak_megabytes(howfar_call),
                        "MB",
                        at_most=600 + 20 * x.nbytes / 1e6,
                    )
    for dimension in (3, 512):
        x, y = draw_clouds(10_000, dimension)
        for test in (howfar.energy_test, howfar.mmd_test):
            peer = functools.partial(run_dense_test, x, y, test is howfar.mmd_test)
            label = f"{test.__name__}, 10,000 points in {dimension} dimensions"
            yield create_comparison(label, functools.partial(test, x, y, rng=0), {"plain torch": peer}, 2)
    x, y = draw_clouds(10_000, 768)
    howfar_call, peer = (
        functools.partial(howfar.compare_embeddings, x, y, rng=0),
        functools.partial(compare_dense_embeddings, x, y),
    )
    yield create_comparison("compare_embeddings, 10,000 x 768", howfar_call, {"plain torch": peer}, 2)


def compute_blockwise_loss(x, y, bandwidth):
    """Sum the dense formula over blocks of rows, with the gradient by `x` as a second product."""
    total, gradients = 0.0, []
    for rows, columns, factor in ((x, x, 1), (x, y, -2), (y, y, 1)):
        for block in rows.split(4096):
            distances = torch.cdist(block, columns)
            kernel = distances if bandwidth is None else distances.square_().mul_(-0.5 / bandwidth**2).exp_()
            total = total + factor * kernel.sum()
            if rows is x:
                weights = kernel.clamp_(min=1e-4).reciprocal_() if bandwidth is None else kernel
                gradients.append(weights @ columns - weights.sum(1, keepdim=True) * block)
    return total, gradients
