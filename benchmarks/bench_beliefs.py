"""Speed of multivariate normals, beliefs and joint tables. howfar's times include input validation."""

from functools import partial

import numpy as np
import ot
import pandas as pd
import polars as pl
import torch
from scipy import linalg, special, stats
from sklearn.metrics import mutual_info_score

import howfar
from benchmarks.harness import Measurement, SpeedComparison, measure_best_time


def _generate_normal(rng, size, batch=()):
    factor = rng.normal(size=(*batch, size, 2 * size))
    return rng.normal(size=(*batch, size)), factor @ factor.mT / size


def _create_howfar_call(measure, *normals, **options):
    return lambda: measure(*(howfar.MultivariateNormal(*normal) for normal in normals), **options)


def _compute_half_log_det(root):
    return np.log(root.diagonal()).sum()


def _compute_cholesky_kl(p, q):
    a, b = (linalg.cholesky(normal[1], lower=True) for normal in (p, q))
    whitened = linalg.solve_triangular(b, np.column_stack([a, p[0] - q[0]]), lower=True)
    return 0.5 * ((whitened**2).sum() - len(a)) + _compute_half_log_det(b) - _compute_half_log_det(a)


def _compute_cholesky_bhattacharyya(p, q):
    a, b, average_root = (linalg.cholesky(cov, lower=True) for cov in (p[1], q[1], (p[1] + q[1]) / 2))
    whitened = linalg.solve_triangular(average_root, p[0] - q[0], lower=True)
    return (
        whitened @ whitened / 8
        + _compute_half_log_det(average_root)
        - (_compute_half_log_det(a) + _compute_half_log_det(b)) / 2
    )


def _compute_torch_kl(*normals):
    return torch.distributions.kl_divergence(
        *(torch.distributions.MultivariateNormal(*map(torch.as_tensor, normal)) for normal in normals)
    )


def _generate_normal_cases(rng):
    for size, is_nearly_equal in ((3, False), (50, False), (500, False), (500, True)):
        p, q = _generate_normal(rng, size), _generate_normal(rng, size)
        q = (p[0], p[1] + 1e-9 * q[1]) if is_nearly_equal else q
        name = f"{size} variables{', nearly equal' * is_nearly_equal}"
        allowance = {"Cholesky formula": 1 / 3}
        yield SpeedComparison(
            f"kl, {name}",
            _create_howfar_call(howfar.kl, p, q),
            {"torch": partial(_compute_torch_kl, p, q)},
            peer_targets=allowance,
            references={"Cholesky formula": partial(_compute_cholesky_kl, p, q)},
        )
        yield SpeedComparison(
            f"bhattacharyya, {name}",
            _create_howfar_call(howfar.bhattacharyya, p, q),
            {},
            peer_targets=allowance,
            references={"Cholesky formula": partial(_compute_cholesky_bhattacharyya, p, q)},
        )
        peers = {"POT": partial(ot.gaussian.bures_wasserstein_distance, p[0], q[0], p[1], q[1])}
        yield SpeedComparison(
            f"wasserstein, {name}", _create_howfar_call(howfar.wasserstein, p, q, order=2), peers
        )
    peers = {"SciPy": lambda: stats.multivariate_normal(*p).entropy()}
    yield SpeedComparison("entropy, 500 variables", _create_howfar_call(howfar.entropy, p), peers)
    p, q = (howfar.MultivariateNormal(*_generate_normal(rng, 3)) for _ in range(2))
    yield Measurement(
        "kl, 3 variables, already built", measure_best_time(partial(howfar.kl, p, q)) * 1e6, "µs", at_most=20
    )
    for count, size in ((100_000, 3), (1000, 40)):
        p, q = _generate_normal(rng, size, [count]), _generate_normal(rng, size, [count])
        yield SpeedComparison(
            f"kl, {count} normals of {size}",
            _create_howfar_call(howfar.kl, p, q),
            {"torch": partial(_compute_torch_kl, p, q)},
        )


def _adjust_by_textbook(mean, cov, new_mean, new_cov):
    """Adjust by a new belief about the first variables, and validate the resulting covariance."""
    count = len(new_mean)
    gain = cov[:, :count] @ np.linalg.pinv(cov[:count, :count], hermitian=True)
    adjusted = cov - gain @ (cov[:count, :count] - new_cov) @ gain.T
    return stats.multivariate_normal(mean + gain @ (new_mean - mean[:count]), adjusted, allow_singular=True)


def _generate_belief_cases(rng):
    for size in (10, 1000):
        normal, update = _generate_normal(rng, size), _generate_normal(rng, size // 5)
        prior, info = howfar.Belief(range(size), *normal), howfar.Belief(range(size // 5), *update)
        for name, call, new_cov in [
            ("adjust", partial(prior.adjust, info), update[1]),
            ("observe", partial(prior.observe, dict(enumerate(update[0]))), 0),
        ]:
            references = {"pinv into SciPy": partial(_adjust_by_textbook, *normal, update[0], new_cov)}
            yield SpeedComparison(
                f"{name}, {size} variables", call, {}, 1, {"pinv into SciPy": 1}, references
            )


def _compute_mutual_information(frame):
    return howfar.Joint.from_frame(frame).mutual_information("a", "b")


def _generate_joint_cases(rng):
    for row_count in (100, 1_000_000):
        a, b = rng.integers(30, size=(2, row_count))
        for frame in (pd.DataFrame({"a": a, "b": b}), pl.DataFrame({"a": a, "b": b})):
            name = f"mutual information of {row_count} rows, {type(frame).__module__.partition('.')[0]}"
            yield SpeedComparison(
                name,
                partial(_compute_mutual_information, frame),
                {"scikit-learn": partial(mutual_info_score, a, b)},
            )
    p, q = rng.integers(1, 100, size=(2, 1000, 1000))
    for label, table in {"": p, ", 60% zeros": rng.poisson(0.5, p.shape)}.items():
        yield SpeedComparison(
            f"mutual information of 1000 x 1000{label}",
            lambda table=table: howfar.Joint(table).mutual_information(0, 1),
            {"scikit-learn": partial(mutual_info_score, None, None, contingency=table)},
        )
    peers = {"SciPy": lambda: special.rel_entr(p / p.sum(), q / q.sum()).sum()}
    yield SpeedComparison(
        "kl of tables of 1000 x 1000", partial(howfar.kl, howfar.Joint(p), howfar.Joint(q)), peers
    )


def generate_cases():
    rng = np.random.default_rng(0)
    yield from _generate_normal_cases(rng)
    yield from _generate_belief_cases(rng)
    yield from _generate_joint_cases(rng)
