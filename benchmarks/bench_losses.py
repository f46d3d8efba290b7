"""Density measures as losses: forward plus backward, compared with torch's functions."""

import torch
from torch.nn import functional

import howfar
from benchmarks.harness import SpeedComparison


def _add_backward_pass(loss, *arguments):
    def run_step():
        for argument in arguments:
            argument.grad = None
        loss(*arguments).backward()

    return run_step


def _compute_kl_from_logits(target, logits):
    return howfar.kl(target, howfar.Categorical(logits=logits)).mean()


def _compute_kl_between_logits(teacher, logits):
    return howfar.kl(howfar.Categorical(logits=teacher), howfar.Categorical(logits=logits)).mean()


def _compute_torch_kl_from_logits(target, logits):
    return functional.kl_div(logits.log_softmax(-1), target, reduction="batchmean")


def _compute_torch_kl_between_logits(teacher, logits):
    logs = logits.log_softmax(-1), teacher.log_softmax(-1)
    return functional.kl_div(*logs, reduction="batchmean", log_target=True)


def _compute_torch_js(p, q):
    mixture = ((p + q) / 2).log()
    return sum(functional.kl_div(mixture, operand, reduction="batchmean") for operand in (p, q)) / 2


def generate_cases():
    torch.manual_seed(0)
    for shape in [(32, 10), (4_096, 100), (256, 32_000)]:
        teacher, logits = torch.randn(shape), torch.randn(shape, requires_grad=True)
        target, probabilities = teacher.softmax(-1), logits.detach().softmax(-1).requires_grad_()
        labels = torch.randint(shape[1], shape[:1])
        for name, arguments, howfar_call, peer in [
            (
                "kl of probabilities from logits",
                (target, logits),
                _compute_kl_from_logits,
                _compute_torch_kl_from_logits,
            ),
            (
                "kl between logits",
                (teacher, logits),
                _compute_kl_between_logits,
                _compute_torch_kl_between_logits,
            ),
            (
                "kl between probabilities",
                (target, probabilities),
                lambda p, q: howfar.kl(p, q).mean(),
                lambda p, q: functional.kl_div(q.log(), p, reduction="batchmean"),
            ),
            ("js", (target, probabilities), lambda p, q: howfar.js(p, q).mean(), _compute_torch_js),
            (
                "log_loss from logits",
                (logits, labels),
                lambda z, labels: howfar.log_loss(labels, howfar.Categorical(logits=z)),
                functional.cross_entropy,
            ),
        ]:
            yield SpeedComparison(
                f"{name} with its gradient, torch, {shape[0]:,} x {shape[1]:,}",
                _add_backward_pass(howfar_call, *arguments),
                {"torch": _add_backward_pass(peer, *arguments)},
            )
