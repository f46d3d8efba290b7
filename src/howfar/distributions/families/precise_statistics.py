"""Double-double versions of the functions that `statistics` builds on, from their definitions."""

from collections.abc import Callable
from typing import Any

from howfar.distributions.families import continuous_bernoulli, statistics
from howfar.numerics.double_double import (
    DoubleDouble,
    compute_exp,
    compute_log,
    convert_number,
    select_number,
)


def _expand_log_partition(logit: DoubleDouble) -> tuple[DoubleDouble, DoubleDouble]:
    """Return the log-partition function and the mean of a continuous Bernoulli distribution."""
    rate, is_positive, is_zero = abs(logit), logit.high > 0, logit.high == 0
    mass = -compute_exp(-rate, -1.0)
    log_partition = compute_log(mass / rate) + select_number(is_positive, rate, 0.0)
    distance = convert_number(1.0) / rate - compute_exp(-rate) / mass
    mean = select_number(is_positive, -distance + 1.0, distance)
    return select_number(is_zero, 0.0, log_partition), select_number(is_zero, 0.5, mean)


def _compute_logit_kl(p_logit: DoubleDouble, q_logit: DoubleDouble, _: DoubleDouble) -> DoubleDouble:
    p_log_partition, p_mean = _expand_log_partition(p_logit)
    return _expand_log_partition(q_logit)[0] - p_log_partition - (q_logit - p_logit) * p_mean


PRECISE_FUNCTIONS: dict[Any, Callable[..., DoubleDouble]] = {
    statistics.compute_log_ratio: lambda x, y: compute_log(x) - compute_log(y),
    statistics.subtract_from_product: lambda a, b, c: a * b - c,
    continuous_bernoulli.compute_logit: lambda p: compute_log(p / (-p + 1.0)),
    continuous_bernoulli.compute_logit_kl: _compute_logit_kl,
    continuous_bernoulli.compute_mean_from_logit: lambda logit: _expand_log_partition(logit)[1],
}
