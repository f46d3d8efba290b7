"""The types of benchmark case, and how a call is timed.

A suite is a module `bench_NAME` whose `generate_cases()` yields `SpeedComparison` and `Measurement`.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

# A round must outlast the 0.1 s for which BLAS threads keep spinning after a call.
_ROUND_COUNT, _SECONDS_PER_ROUND = 2, 0.25
_SLOW_CALL_SECONDS = 2.0
# Faster calls are repeated until one timing takes this long.
_MIN_TIMING_SECONDS = 0.005


@dataclass(frozen=True)
class SpeedComparison:
    """A call of howfar and its peers on one input. The speedup is a peer's time divided by howfar's."""

    name: str
    howfar_call: Callable[[], object]
    peers: dict[str, Callable[[], object]]
    target: float = 1.0
    """The minimum speedup over every peer; 1/3 allows three times the peer's time."""
    peer_targets: dict[str, float] = field(default_factory=dict)
    """Higher minimum speedups over single peers."""
    references: dict[str, Callable[[], object]] = field(default_factory=dict)
    """Bare formulas, which skip validation or lose digits. Their only target is in `peer_targets`."""

    def get_target(self, name: str, seconds: float) -> float:
        """Return the minimum speedup over a peer or a reference that takes `seconds`.

        Where the target is at least 1, it is at least 2 against a peer that takes over a millisecond.
        """
        if name in self.references:
            return self.peer_targets.get(name, 0)
        is_slow_peer = self.target >= 1 and seconds > 1e-3
        return max(self.target, self.peer_targets.get(name, 0), 2 * is_slow_peer)


@dataclass(frozen=True)
class Measurement:
    """One measured value, such as a duration, a memory size or an error rate, and its bounds."""

    name: str
    value: float
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def is_within_bounds(self) -> bool:
        is_below_maximum = self.at_most is None or self.value <= self.at_most
        return is_below_maximum and (self.at_least is None or self.value >= self.at_least)


def _measure_mean_time(call: Callable[[], object], repeat_count: int) -> float:
    start = time.perf_counter()
    for _ in range(repeat_count):
        call()
    return (time.perf_counter() - start) / repeat_count


def measure_best_times(calls: Sequence[Callable[[], object]]) -> list[float]:
    """Return the minimum seconds of each call. They alternate, so that load on the machine affects all alike.

    After a warm-up, a call that takes seconds runs once more, and any other at least twice.
    """
    min_seconds = [_measure_mean_time(call, 1) for call in calls]
    for round_index in range(_ROUND_COUNT):
        for index, call in enumerate(calls):
            if round_index and min_seconds[index] > _SLOW_CALL_SECONDS:
                continue
            deadline = time.perf_counter() + _SECONDS_PER_ROUND
            while True:
                repeat_count = max(1, int(_MIN_TIMING_SECONDS / min_seconds[index]))
                min_seconds[index] = min(min_seconds[index], _measure_mean_time(call, repeat_count))
                if time.perf_counter() > deadline:
                    break
    return min_seconds


def measure_best_time(call: Callable[[], object]) -> float:
    """Return the minimum seconds of `call`."""
    return measure_best_times([call])[0]


def compute_max_rate(level: float, run_count: int) -> float:
    """Return the largest observed rate that is within two standard errors of `level`."""
    return round(level + 2 * (level * (1 - level) / run_count) ** 0.5, 3)
