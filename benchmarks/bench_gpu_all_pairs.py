"""`pairwise` and `nearest` of 20,000 against 20,000 vectors of 128 outcomes, on CUDA tensors."""

import functools

import torch

import howfar
from benchmarks.gpu_cases import create_comparison, draw_normal, has_gpu


def compute_broadcast_js(p, q):
    mixture = 0.5 * (p[:, None] + q)
    entropies = 0.5 * ((p * p.log()).sum(-1)[:, None] + (q * q.log()).sum(-1))
    return entropies - (mixture * mixture.log()).sum(-1)


def select_smallest(compute_matrix):
    return compute_matrix().topk(10, largest=False)


def generate_cases():
    if not has_gpu():
        return
    p, q = (draw_normal(20_000, 128, seed=seed).softmax(-1) for seed in range(2))
    compiled = functools.partial(torch.compile(compute_broadcast_js), p, q)
    product = functools.partial(torch.mm, p, q.T)
    for name in ("js", "kl", "hellinger", "psi"):
        peer_name, peer, target = (
            ("compiled broadcast", compiled, 2) if name == "js" else ("matrix product", product, 1)
        )
        yield create_comparison(
            f"pairwise {name}", functools.partial(howfar.pairwise, p, q, name), {peer_name: peer}, target
        )
        peers = {f"{peer_name} and topk": functools.partial(select_smallest, peer)}
        yield create_comparison(
            f"nearest {name}", functools.partial(howfar.nearest, p, q, 10, name), peers, target
        )
