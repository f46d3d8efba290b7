"""The p-value of a batch's score, from the scores of the baseline's batches."""

import bisect
import math
from collections.abc import Sequence

# The gamma prior on the index of the scores' Pareto tail has this shape and rate.
_TAIL_PRIOR_SHAPE, _TAIL_PRIOR_RATE = 8.0, 2.3
_TAIL_PROPORTION, _MIN_TAIL_COUNT = 0.1, 3
# Two sampling errors are no evidence, even if every score in the baseline is 0.
_MIN_SCORE = 2 / 3


class Calibration:
    """Ranks among `scores`, which are sorted, and a Pareto tail where ranks cannot resolve a p-value."""

    def __init__(self, scores: Sequence[float], min_tail_p_value: float) -> None:
        self.scores, self._min_tail_p_value = scores, min_tail_p_value
        count = max(round(_TAIL_PROPORTION * len(scores)), _MIN_TAIL_COUNT)
        self._threshold = max(scores[-count], 1.0)
        excesses = [math.log(score / self._threshold) for score in scores[-count:] if score > self._threshold]
        self._tail_p_value = max((len(excesses) + 1) / (len(scores) + 1), min_tail_p_value)
        self._shape, self._rate = _TAIL_PRIOR_SHAPE + len(excesses), _TAIL_PRIOR_RATE + sum(excesses)

    def add_score(self, score: float) -> "Calibration":
        return Calibration(sorted([*self.scores, score]), self._min_tail_p_value)

    def compute_p_value(self, score: float) -> float:
        """Return the conformal p-value or, in the tail, the posterior predictive one."""
        if score <= _MIN_SCORE:
            return 1.0
        if score <= self._threshold:
            rank = 1 + len(self.scores) - bisect.bisect_left(self.scores, score)
            return max(rank / (len(self.scores) + 1), self._tail_p_value)
        return self._tail_p_value * (1 + math.log(score / self._threshold) / self._rate) ** -self._shape

    def compute_critical_score(self, alpha: float) -> float:
        """Return the score above which `compute_p_value` is at most `alpha`."""
        if alpha >= self._tail_p_value:
            return max(self.scores[-max(int(alpha * (len(self.scores) + 1)), 1)], _MIN_SCORE)
        exponent = self._rate * ((self._tail_p_value / alpha) ** (1 / self._shape) - 1)
        return self._threshold * math.exp(min(exponent, 700))
