"""The latency from Ctrl-C to the end of each long-running call."""

import os
import signal
import threading
import time

import numpy as np

import howfar
from benchmarks.harness import Measurement
from benchmarks.table_cases import create_mixed_table

_INTERRUPT_DELAYS = 0.3, 1.0, 2.5


def _measure_max_latency(call):
    latencies = []
    for delay in _INTERRUPT_DELAYS:
        timer = threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT])
        start = time.perf_counter()
        timer.start()
        try:
            call()
            timer.cancel()
        except KeyboardInterrupt:
            latencies.append(time.perf_counter() - start - delay)
    return max(latencies, default=0.0)


def generate_cases():
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rng = np.random.default_rng(0)
    p = rng.dirichlet(np.ones(64), 500_000)
    x, y = rng.normal(size=(2, 2_000_000, 10))
    y += 0.1
    tables = create_mixed_table(3_000_000, 20, 0), create_mixed_table(3_000_000, 20, 1, shift=0.05)
    shapes = howfar.Gamma(rng.uniform(1, 9, 100_000), 1)
    # Each call takes a row count, so that a small call can compile its kernels first.
    calls = {
        "pairwise": (20_000, lambda n: howfar.pairwise(p[:n])),
        "nearest": (500_000, lambda n: howfar.nearest(p[:n])),
        "js by quadrature": (100_000, lambda n: howfar.js(shapes.select((slice(n),)), howfar.Normal(3, 1))),
        "transport": (40_000, lambda n: howfar.transport(x[:n], y[:n])),
        "sinkhorn": (15_000, lambda n: howfar.sinkhorn(x[:n], y[:n], 0.05)),
        "sliced_wasserstein": (2_000_000, lambda n: howfar.sliced_wasserstein(x[:n], y[:n])),
        "energy": (200_000, lambda n: howfar.energy(x[:n], y[:n])),
        "mmd_test": (200_000, lambda n: howfar.mmd_test(x[:n], y[:n])),
        "two_sample_test": (1_000_000, lambda n: howfar.two_sample_test(x[:n], y[:n])),
        "estimate": (2_000_000, lambda n: howfar.estimate(x[:n], y[:n])),
        "honest forest": (2_000_000, lambda n: howfar.HonestForestClassifier().fit(x[:n], y[:n, 0] > 0)),
        "compare": (3_000_000, lambda n: howfar.compare(*(table.head(n) for table in tables))),
    }
    for name, (row_count, call) in calls.items():
        call(500)
        latency = _measure_max_latency(lambda call=call, row_count=row_count: call(row_count))
        yield Measurement(f"{name}, {row_count:,} rows, after Ctrl-C", latency, "s", at_most=2)
