"""What the GPU suites share. A peer that is not installed is named and left out."""

import importlib.util

import torch

from benchmarks.harness import SpeedComparison


def has_gpu() -> bool:
    """Print the name of the GPU, and return whether there is one."""
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "Skipped: there is no CUDA GPU.")
    return torch.cuda.is_available()


def has_peer(module: str) -> bool:
    is_installed = importlib.util.find_spec(module) is not None
    if not is_installed:
        print(f"Peer {module} is not installed.")
    return is_installed


def draw_normal(*shape: int, seed: int = 0) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", generator=torch.Generator("cuda").manual_seed(seed))


def draw_clouds(point_count: int, dimension: int, batch_shape: tuple[int, ...] = ()) -> list[torch.Tensor]:
    """Return two mixtures of the same eight clusters in different proportions, of about unit norm."""
    centers, clouds = draw_normal(8, dimension, seed=2), []
    for seed, power in enumerate((1.0, 1.5)):
        labels = (8 * (torch.arange(point_count, device="cuda") / point_count) ** power).long()
        noise = draw_normal(*batch_shape, point_count, dimension, seed=seed)
        clouds.append((centers[labels] + 0.7 * noise) / (1.5 * dimension) ** 0.5)
    return clouds


def differentiate(loss, *tensors):
    """Return the function that gives the sum of `loss(*tensors)` and its gradient by the first tensor."""
    leaf = tensors[0].detach().requires_grad_()

    def compute_gradient():
        value = loss(leaf, *tensors[1:]).sum()
        return value.detach(), torch.autograd.grad(value, leaf)[0]

    return compute_gradient


def synchronize_after(call):
    return lambda: (call(), torch.cuda.synchronize())


def create_comparison(
    name: str, howfar_call, peers: dict, target: float, **peer_targets: float
) -> SpeedComparison:
    peers = {peer: synchronize_after(call) for peer, call in peers.items()}
    return SpeedComparison(name, synchronize_after(howfar_call), peers, target, peer_targets)


def measure_peak_megabytes(call) -> float:
    """Return the most GPU memory that `call` holds beyond what was allocated before it."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6
