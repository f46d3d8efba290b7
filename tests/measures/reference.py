"""The measures of probability vectors from their definitions, in exact or 400-digit arithmetic."""

from fractions import Fraction

import mpmath
import numpy as np

import howfar

DIGITS = 400


def normalize_exactly(weights, prior=0):
    fractions = [Fraction(w) + Fraction(prior) for w in np.asarray(weights).tolist()]
    total = sum(fractions)
    with mpmath.workdps(DIGITS):
        return [mpmath.mpf((w / total).numerator) / (w / total).denominator for w in fractions]


def compute_exact_softmax(logits):
    with mpmath.workdps(DIGITS):
        weights = [mpmath.exp(mpmath.mpf(float(z)) - float(max(logits))) for z in logits]
        return [w / mpmath.fsum(weights) for w in weights]


def _compute_kl(p, q):
    return mpmath.fsum(a * mpmath.log(a / b) if b else mpmath.inf for a, b in zip(p, q, strict=True) if a)


def _compute_renyi(p, q, alpha):
    pairs = [(a, b) for a, b in zip(p, q, strict=True) if a]
    if alpha == 1:
        return _compute_kl(p, q)
    if alpha > 1 and not all(b for _, b in pairs):
        return mpmath.inf
    if alpha == np.inf:
        return mpmath.log(max(a / b for a, b in pairs))
    alpha = mpmath.mpf(alpha)
    return mpmath.log(mpmath.fsum(a**alpha * b ** (1 - alpha) for a, b in pairs if b)) / (alpha - 1)


def _compute_js(p, q):
    mixture = [(a + b) / 2 for a, b in zip(p, q, strict=True)]
    return (_compute_kl(p, mixture) + _compute_kl(q, mixture)) / 2


def _compute_cross_entropy(p, q):
    return -mpmath.fsum(a * mpmath.log(b) for a, b in zip(p, q, strict=True) if a)


def _compute_hellinger(p, q):
    return mpmath.sqrt(sum((mpmath.sqrt(a) - mpmath.sqrt(b)) ** 2 for a, b in zip(p, q, strict=True)) / 2)


DEFINITIONS = {
    "entropy": lambda p, q: _compute_cross_entropy(p, p),
    "cross_entropy": _compute_cross_entropy,
    "kl": _compute_kl,
    "psi": lambda p, q: _compute_kl(p, q) + _compute_kl(q, p),
    "js": _compute_js,
    "hellinger": _compute_hellinger,
    "bhattacharyya": lambda p, q: _compute_renyi(p, q, 0.5) / 2,
    "total_variation": lambda p, q: sum(abs(a - b) for a, b in zip(p, q, strict=True)) / 2,
    "renyi": _compute_renyi,
}


def compute_reference(measure, p, q, *options):
    """Return the measure between two lists of mpmath probabilities, as a float."""
    with mpmath.workdps(DIGITS):
        return float(DEFINITIONS[measure](p, q, *options)) + 0.0


def call_measure(measure, p, q):
    """Return howfar's value for a (name, *options) tuple."""
    name, *options = measure
    return howfar.entropy(p) if name == "entropy" else getattr(howfar, name)(p, q, *options)
