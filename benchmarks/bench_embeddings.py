"""`compare_embeddings` beside torchmetrics and prdc, and embedding columns beside Evidently.

The sentences are those of Debian's package `fortunes`. FORTUNES_DIRECTORY overrides their location.
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import howfar
from benchmarks.harness import Measurement, SpeedComparison

_TOPICS = ("food", "law", "perl", "sports", "startrek")
_BACKGROUND = (
    "art",
    "definitions",
    "men-women",
    "people",
    "platitudes",
    "politics",
    "science",
    "wisdom",
    "work",
)
_RUN_COUNT, _PEER_RUN_COUNT = 100, 20
_PRINT_PEAK = (
    '\nprint(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))'
)


def measure_peak_megabytes(script, *arguments):
    command = [
        sys.executable,
        "-c",
        f"import sys, howfar, numpy as np\n{script}{_PRINT_PEAK}",
        *map(str, arguments),
    ]
    return int(subprocess.run(command, check=True, capture_output=True, text=True).stdout) / 1000


def run_peers(x, y, **kid_options):
    """Return what prdc and torchmetrics give for features that are already extracted."""
    import torch
    from prdc import compute_prdc
    from torchmetrics.image.fid import FrechetInceptionDistance
    from torchmetrics.image.kid import KernelInceptionDistance

    identity = torch.nn.Identity()
    identity.num_features = x.shape[1]
    fid, kid = FrechetInceptionDistance(identity), KernelInceptionDistance(identity, **kid_options)
    for metric in (fid, kid):
        metric.update(torch.from_numpy(x), real=True)
        metric.update(torch.from_numpy(y), real=False)
    with contextlib.redirect_stdout(io.StringIO()):
        return {
            "frechet_plugin": float(fid.compute()),
            "kid": float(kid.compute()[0]),
            **compute_prdc(x, y, 5),
        }


def generate_features(row_count, width, seed):
    """Return non-negative features with a decaying spectrum, as an image model gives."""
    rng = np.random.default_rng(seed)
    mixing = np.random.default_rng(0).normal(size=(width, width)) * np.arange(1, width + 1)[:, None] ** -0.5
    return np.maximum(rng.normal(0.01 * seed, size=(row_count, width)) @ mixing / 4 + 0.3, 0).astype(
        np.float32
    )


def generate_peer_cases():
    x, y = (generate_features(3000, 768, seed).astype(np.float64) for seed in (1, 2))
    result = howfar.compare_embeddings(x, y, rng=0)
    for name, expected in run_peers(x, y, subsets=1, subset_size=len(x)).items():
        yield Measurement(
            f"{name}: error relative to the peer", abs(getattr(result, name) / expected - 1), at_most=1e-6
        )
    x, y = (generate_features(10_000, 768, seed) for seed in (1, 2))
    peers = {"torchmetrics + prdc": lambda: run_peers(x, y)}
    yield SpeedComparison(
        "compare_embeddings, 10,000 × 768", lambda: howfar.compare_embeddings(x, y), peers, target=3
    )


def read_fortunes(name):
    path = Path(os.environ.get("FORTUNES_DIRECTORY", "/usr/share/games/fortunes"), name)
    return [
        " ".join(text.split()) for text in path.read_text(encoding="utf-8").split("\n%\n") if text.strip()
    ]


def draw_pair(background, topic, rng, row_count=2000):
    a, b = np.split(rng.permutation(background)[: 2 * row_count], 2)
    if topic is not None:
        b[: row_count // 20] = rng.permutation(topic)[: row_count // 20]
    return a, b


def detect_with_evidently(a, b):
    """Return whether each of Evidently's methods, with its defaults, reports drift."""
    os.environ["DO_NOT_TRACK"] = "1"
    import pandas as pd
    from evidently.legacy.metrics.data_drift import embedding_drift_methods as methods

    # The method "model" adds a column to its arguments, so each method gets its own frames.
    return {
        name: getattr(methods, name)()(pd.DataFrame(b), pd.DataFrame(a))[1]
        for name in ("model", "distance", "ratio", "mmd")
    }


def generate_sentence_cases(background, topics):
    rng = np.random.default_rng(0)
    for row_count in (200, 1000):
        results = [
            howfar.compare_embeddings(*draw_pair(background, None, rng, row_count), rng=rng)
            for _ in range(10)
        ]
        plugin = np.mean([result.frechet_plugin for result in results])
        yield Measurement(f"plug-in Fréchet of one distribution, {row_count:,} rows", plugin)
        yield Measurement("  frechet", np.mean([result.frechet for result in results]), at_most=plugin / 10)
        for name in ("precision", "recall", "density", "coverage"):
            yield Measurement(f"  {name}", np.mean([getattr(result, name) for result in results]))
    for name, vectors in {"new topic": list(topics.values()), "no change": [None]}.items():
        bounds = {"at_most": 0.05} if name == "no change" else {"at_least": 0.9}
        alarms, peer_alarms = [], []
        for run in range(_RUN_COUNT):
            a, b = draw_pair(background, vectors[run % len(vectors)], rng)
            alarms.append(
                howfar.compare(pl.DataFrame({"v": a}), pl.DataFrame({"v": b}), joint=False).different
            )
            if run < _PEER_RUN_COUNT:
                peer_alarms.append(detect_with_evidently(a, b))
        yield Measurement(f"alarms, {name}", np.mean(alarms), **bounds)
        for method in peer_alarms[0]:
            yield Measurement(f"  Evidently, {method}", np.mean([one[method] for one in peer_alarms]))


def write_embeddings(path, row_count, seed):
    import pyarrow.parquet as pq

    rng, batch_size = np.random.default_rng(seed), 50_000
    with contextlib.ExitStack() as stack:
        writer = None
        for _ in range(row_count // batch_size):
            batch = pl.DataFrame(
                {"v": pl.Series(rng.random((batch_size, 768), np.float32)).arr.to_list()}
            ).to_arrow()
            writer = writer or stack.enter_context(
                pq.ParquetWriter(path, batch.schema, compression="none", use_dictionary=False)
            )
            writer.write_table(batch)


def generate_memory_cases():
    script = "howfar.compare_embeddings(*np.random.default_rng(0).random((2, 50_000, 2048), np.float32))"
    yield Measurement(
        "compare_embeddings, 50,000 × 2,048: peak", measure_peak_megabytes(script), "MB", at_most=3000
    )
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{name}.parquet") for name in "ab"]
        for seed, path in enumerate(paths):
            write_embeddings(path, 1_000_000, seed)
        peak = measure_peak_megabytes("howfar.compare(*sys.argv[1:])", *paths)
    yield Measurement("compare, 1,000,000 × 768 a side in Parquet: peak", peak, "MB", at_most=2000)


def generate_cases():
    yield from generate_peer_cases()
    texts = list(dict.fromkeys(text for name in _BACKGROUND for text in read_fortunes(name)))
    start = time.process_time()
    background = howfar.embed_text(texts)
    yield Measurement("embed_text: texts per CPU second", len(texts) / (time.process_time() - start))
    yield from generate_sentence_cases(
        background, {name: howfar.embed_text(read_fortunes(name)) for name in _TOPICS}
    )
    yield from generate_memory_cases()
