"""Losses from bfloat16 logits at the size of a language model's batch, forward and backward."""

import torch

import howfar
from benchmarks.gpu_cases import (
    create_comparison,
    differentiate,
    draw_normal,
    has_gpu,
    has_peer,
    measure_peak_megabytes,
    synchronize_after,
)
from benchmarks.harness import Measurement, measure_best_time


def compute_formula(name, student, teacher):
    log_p, log_q = teacher.log_softmax(-1, dtype=torch.float32), student.log_softmax(-1, dtype=torch.float32)
    if name == "kl":
        return (log_p.exp() * (log_p - log_q)).sum(-1)
    if name == "cross_entropy":
        return -(log_p.exp() * log_q).sum(-1)
    if name == "hellinger":
        return (0.5 * ((0.5 * log_p).exp() - (0.5 * log_q).exp()).square().sum(-1)).sqrt()
    p, q = log_p.exp(), log_q.exp()
    log_mixture = (0.5 * (p + q)).log()
    return 0.5 * (p * (log_p - log_mixture) + q * (log_q - log_mixture)).sum(-1)


def create_liger_losses():
    if not has_peer("liger_kernel"):
        return {}
    from liger_kernel.transformers.jsd import LigerJSD
    from liger_kernel.transformers.kl_div import LigerKLDIVLoss

    losses = {"kl": LigerKLDIVLoss(log_target=True, reduction="sum"), "js": LigerJSD()}
    return {
        name: lambda b, a, loss=loss: loss(b.log_softmax(-1), a.log_softmax(-1))
        for name, loss in losses.items()
    }


def generate_cases():
    if not has_gpu():
        return
    liger_losses = create_liger_losses()
    for shape in ((4096, 128_256), (2048, 50_257)):
        tensors = [(2 * draw_normal(*shape, seed=seed)).bfloat16() for seed in range(2)]
        for name in ("kl", "js", "cross_entropy", "hellinger")[: 4 if shape[0] == 4096 else 2]:
            measure, label = getattr(howfar, name), f"{name}, {shape[0]:,} x {shape[1]:,}"
            howfar_call = differentiate(
                lambda b, a, f=measure: f(howfar.Categorical(logits=a), howfar.Categorical(logits=b)),
                *tensors,
            )
            torch.compiler.reset()
            losses = {"eager": lambda b, a, name=name: compute_formula(name, b, a)}
            losses["compiled"] = torch.compile(losses["eager"], dynamic=False)
            losses |= {"Liger": liger_losses[name]} if name in liger_losses else {}
            peers = {peer: differentiate(loss, *tensors) for peer, loss in losses.items()}
            yield create_comparison(label, howfar_call, peers, 1, Liger=2)
            excess = measure_peak_megabytes(howfar_call) - tensors[0].nbytes / 1e6
            yield Measurement(f"{label}: memory beyond the gradient", excess, "MB", at_most=3)
            if name == "kl" and shape[0] == 4096:
                # Two reads in each direction and one write, against a copy's read and write.
                copy_seconds = measure_best_time(synchronize_after(tensors[0].clone))
                proportion = 2.5 * copy_seconds / measure_best_time(synchronize_after(howfar_call))
                yield Measurement(
                    f"{label}: bandwidth, of that of a copy", 100 * proportion, "%", at_least=70
                )
