"""Run the suites: `python -m benchmarks [SUITE ...] [-k TEXT]`. A summary sorts the speedups, worst first."""

import argparse
import math
import pkgutil
import sys
import tracemalloc
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Measurement, SpeedComparison, measure_best_times

_MAX_TRACED_SECONDS = 2
_SUMMARY_THRESHOLD = 20


def _format_duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def _format_status(is_met: bool) -> str:
    return "ok  " if is_met else "MISS"


def _measure_peak_megabytes(call: Callable[[], object]) -> float:
    """Measure the allocations of Python, NumPy and Numba; those of Polars and torch are not traced."""
    tracemalloc.start()
    call()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1e6


def _run_comparison(case: SpeedComparison) -> tuple[float, str]:
    """Return the smallest ratio of a speedup to its target, and the line to print."""
    others = case.peers | case.references
    seconds, *other_seconds = measure_best_times([case.howfar_call, *others.values()])
    ratios, descriptions = [math.inf], []
    for name, duration in zip(others, other_seconds, strict=True):
        speedup, target = duration / seconds, case.get_target(name, duration)
        notes = [_format_duration(duration)] + ["bare formula"] * (name in case.references)
        if target:
            ratios.append(speedup / target)
            notes.append(f"target {target:.2g}x")
        descriptions.append(f"{speedup:.3g}x {name} ({', '.join(notes)})")
    cost = _format_duration(seconds)
    if seconds < _MAX_TRACED_SECONDS:
        cost += f", {_measure_peak_megabytes(case.howfar_call):.0f} MB"
    return min(ratios), f"{_format_status(min(ratios) >= 1)} {case.name}: {cost}; {', '.join(descriptions)}"


def _format_measurement(case: Measurement) -> str:
    bounds = {"at most": case.at_most, "at least": case.at_least}
    targets = "".join(f", {label} {bound:g}" for label, bound in bounds.items() if bound is not None)
    value = f"{case.value:.3g} {case.unit}".strip()
    return f"{_format_status(case.is_within_bounds)} {case.name}: {value}{targets}"


def main() -> int:
    modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    suites = [name.removeprefix("bench_") for name in modules if name.startswith("bench_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(suites))
    parser.add_argument("-k", default="", metavar="TEXT", help="only comparisons whose name contains TEXT")
    arguments = parser.parse_args()
    # The peers divide by zero and take roots of negative numbers.
    warnings.simplefilter("ignore", RuntimeWarning)
    comparisons, missed_count = [], 0
    for suite in arguments.suites or suites:
        print(f"\n## {suite}")
        for case in import_module(f"benchmarks.bench_{suite}").generate_cases():
            if isinstance(case, Measurement):
                missed_count += not case.is_within_bounds
                print(_format_measurement(case), flush=True)
            elif arguments.k in case.name:
                ratio, line = _run_comparison(case)
                comparisons.append((ratio, line))
                missed_count += ratio < 1
                print(line, flush=True)
    if len(comparisons) > _SUMMARY_THRESHOLD:
        lines = [line for _, line in sorted(comparisons)]
        print("\n## All comparisons, by ratio to target", *lines, sep="\n")
    print(f"\n{missed_count} targets missed")
    return int(missed_count > 0)


if __name__ == "__main__":
    sys.exit(main())
