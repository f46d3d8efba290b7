"""Type I error of the two-sample tests, and the omnibus test's power compared with five baselines."""

import numpy as np

import howfar
from benchmarks.harness import Measurement
from benchmarks.two_sample_cases import BASELINES, DIFFERENCES, NULL_CASES
from howfar.runtime.threads import limit_blas_threads

ALPHA = 0.05
NULL_RUN_COUNT, POWER_RUN_COUNT = 400, 100


def _compute_rejection_rate(pvalues):
    return float(np.mean(np.array(pvalues) <= ALPHA))


def _measure_type_i_error():
    # An exact test's rate stays within three standard errors of its level.
    max_rate = round(ALPHA + 3 * np.sqrt(ALPHA * (1 - ALPHA) / NULL_RUN_COUNT), 3)
    for test in (howfar.two_sample_test, howfar.energy_test, howfar.mmd_test):
        rates = []
        for name, draw in NULL_CASES.items():
            rng = np.random.default_rng(len(rates))
            rates.append(
                _compute_rejection_rate(
                    [test(*draw(rng), permutations=99, rng=rng).pvalue for _ in range(NULL_RUN_COUNT)]
                )
            )
            yield Measurement(f"type I error rate, {test.__name__}, {name}", rates[-1], at_most=max_rate)
        yield Measurement(f"type I error rate, {test.__name__}, mean", float(np.mean(rates)))


def _measure_power():
    tests = {"default": lambda x, y, rng: howfar.two_sample_test(x, y, rng=rng).pvalue} | BASELINES
    table = []
    for name, (draw, size) in DIFFERENCES.items():
        rng = np.random.default_rng(len(table))
        pairs = [draw(rng, size) for _ in range(POWER_RUN_COUNT)]
        with limit_blas_threads():
            powers = {
                label: _compute_rejection_rate([test(x, y, rng) for x, y in pairs])
                for label, test in tests.items()
            }
        table.append(powers)
        best = max(BASELINES, key=powers.get)
        yield Measurement(f"power, {name}", powers["default"], f"({best}: {powers[best]:.2f})", at_least=0.6)
    for label in tests:
        mean = float(np.mean([powers[label] for powers in table]))
        yield Measurement(f"mean power, {label}", mean, at_least=0.88 if label == "default" else None)


def generate_cases():
    yield from _measure_type_i_error()
    yield from _measure_power()
