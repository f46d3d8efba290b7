"""The density measures on probability vectors, for every input container."""

import numkong
import numpy as np
import pandas as pd
import polars as pl
from scipy import special, stats
from scipy.spatial.distance import jensenshannon
from sklearn import metrics

import howfar
from benchmarks.harness import SpeedComparison

SCIPY = {
    "entropy": lambda p, q: stats.entropy(p, axis=-1),
    "kl": lambda p, q: stats.entropy(p, q, axis=-1),
    "js": lambda p, q: jensenshannon(p, q, axis=-1),
}
# The textbook formulas, with no validation and no handling of zeros.
NUMPY = {
    "entropy": lambda p, q: -(p * np.log(p)).sum(-1),
    "kl": lambda p, q: (p * np.log(p / q)).sum(-1),
    "js": lambda p, q: (p * np.log(p / (m := (p + q) / 2)) + q * np.log(q / m)).sum(-1) / 2,
    "hellinger": lambda p, q: np.sqrt(1 - np.sqrt(p * q).sum(-1)),
    "cross_entropy": lambda p, q: -(p * np.log(q)).sum(-1),
    "bhattacharyya": lambda p, q: -np.log(np.sqrt(p * q).sum(-1)),
    "total_variation": lambda p, q: np.abs(p - q).sum(-1) / 2,
    "psi": lambda p, q: ((p - q) * np.log(p / q)).sum(-1),
    "renyi": lambda p, q: np.log((p**0.3 * q**0.7).sum(-1)) / -0.7,
}
NUMKONG = {"kl": numkong.kld, "js": numkong.jsd}
HOWFAR = {name: getattr(howfar, name) for name in NUMPY} | {
    "entropy": lambda p, q: howfar.entropy(p),
    "renyi": lambda p, q: howfar.renyi(p, q, 0.3),
}
MAIN_MEASURES = ["entropy", "kl", "js", "hellinger"]


def _generate_pair(*shape, seed=0):
    weights = np.random.default_rng(seed).exponential(size=(2, *shape))
    return tuple(weights / weights.sum(-1, keepdims=True))


def _create_comparison(measure, label, p, q, libraries, target=1, scipy_target=1):
    tables = {"SciPy": SCIPY, "NumPy": NUMPY, "numkong": NUMKONG}
    peers = {name: tables[name][measure] for name in libraries if measure in tables[name]}
    calls = {name: lambda peer=peer: peer(p, q) for name, peer in peers.items()}
    references = {"NumPy": calls.pop("NumPy")} if "NumPy" in calls else {}
    peer_targets = {"NumPy": target, "SciPy": scipy_target}
    return SpeedComparison(
        f"{measure}, {label}", lambda: HOWFAR[measure](p, q), calls, target, peer_targets, references
    )


def _generate_main_cases():
    for row_count, size in [(1_000_000, 10), (20_000, 1_000)]:
        p, q = _generate_pair(row_count, size)
        for measure in NUMPY:
            targets = {"target": 2, "scipy_target": 15} if measure in MAIN_MEASURES else {}
            yield _create_comparison(
                measure, f"{row_count:,} x {size:,}", p, q, ["SciPy", "NumPy", "numkong"], **targets
            )
    yield _create_comparison("js", "one pair of 10", *_generate_pair(10), ["SciPy"], target=3)
    for measure in ["entropy", "kl"]:
        yield _create_comparison(measure, "one pair of 10", *_generate_pair(10), ["SciPy"])


def _generate_shape_cases():
    p, q = _generate_pair(100_000, 30, seed=1)
    sparse = p * (np.random.default_rng(2).random(p.shape) < 0.1) + (np.arange(30) == 0) / 10
    inputs = {
        "1,000,000 x 3": _generate_pair(1_000_000, 3),
        "50 x 100,000": _generate_pair(50, 100_000),
        "one pair of 1,000,000": _generate_pair(1_000_000),
        "100 x 10": _generate_pair(100, 10),
        "nearly equal rows": (p, p * (1 + 1e-7 * q)),
        "one row against 100,000": (p[0], q),
        "float32": (p.astype(np.float32), q.astype(np.float32)),
        "every other row": (p[::2], q[::2]),
        "column-major": (np.asfortranarray(p), np.asfortranarray(q)),
    }
    for label, pair in inputs.items():
        for measure in MAIN_MEASURES:
            yield _create_comparison(measure, label, *pair, ["SciPy", "NumPy"])
    for measure in SCIPY:
        yield _create_comparison(measure, "90% zeros", sparse / sparse.sum(-1, keepdims=True), q, ["SciPy"])


def _generate_container_cases():
    p, q = _generate_pair(20_000, 50, seed=3)
    yield _create_comparison("js", "two lists of 10", *(x.tolist() for x in _generate_pair(10)), ["SciPy"])
    yield _create_comparison("kl", "lists of lists", p[:2000].tolist(), q[:2000].tolist(), ["SciPy"])
    yield _create_comparison("kl", "pandas frames", pd.DataFrame(p), pd.DataFrame(q), ["SciPy"])
    yield _create_comparison("kl", "Polars frames", pl.DataFrame(p), pl.DataFrame(q), ["SciPy"])
    a, b = np.random.default_rng(4).integers(1, 1000, (2, *p.shape))
    yield SpeedComparison(
        "kl, integer counts",
        lambda: howfar.kl(howfar.Categorical(a), howfar.Categorical(b)),
        {"SciPy": lambda: stats.entropy(a, b, axis=-1)},
    )
    z, w = np.log(p), np.log(q)
    yield SpeedComparison(
        "kl, logits",
        lambda: howfar.kl(howfar.Categorical(logits=z), howfar.Categorical(logits=w)),
        {"SciPy": lambda: stats.entropy(special.softmax(z, -1), special.softmax(w, -1), axis=-1)},
    )
    for size in [10, 1_000_000]:
        labels = np.array([f"word{i}" for i in range(size)])
        s, t = (
            pd.Series(x, labels).sample(frac=1, random_state=i) for i, x in enumerate(_generate_pair(size))
        )
        yield SpeedComparison(
            f"js, two Series of {size:,} labels",
            lambda s=s, t=t: howfar.js(s, t),
            {"pandas and SciPy": lambda s=s, t=t: jensenshannon(*s.align(t, fill_value=0))},
        )


def _generate_log_loss_cases():
    rng = np.random.default_rng(5)
    for row_count, names in [
        (100, np.arange(3)),
        (1_000_000, np.arange(10)),
        (100_000, np.array(list("abc"))),
    ]:
        labels, (p, _) = np.resize(rng.permutation(names), row_count), _generate_pair(row_count, len(names))
        yield SpeedComparison(
            f"log_loss, {row_count:,} x {len(names)}, labels of {names.dtype}",
            lambda labels=labels, p=p: howfar.log_loss(labels, p),
            {"scikit-learn": lambda labels=labels, p=p: metrics.log_loss(labels, p)},
        )
    outcomes, probabilities = rng.integers(0, 2, 1_000_000), rng.random(1_000_000)
    yield SpeedComparison(
        "log_loss, 1,000,000 binary",
        lambda: howfar.log_loss(outcomes, probabilities),
        {"scikit-learn": lambda: metrics.log_loss(outcomes, probabilities)},
    )


def generate_cases():
    for generate_cases in (
        _generate_main_cases,
        _generate_shape_cases,
        _generate_container_cases,
        _generate_log_loss_cases,
    ):
        yield from generate_cases()
