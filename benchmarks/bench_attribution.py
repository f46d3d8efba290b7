"""The error of importance weights, and the level, power and coverage of `compare(target=, loss=)`."""

import numpy as np

import howfar
from benchmarks.harness import Measurement, compute_max_rate

RUN_COUNT = 100
RELATIONS = {
    "linear": lambda x: x[0] + x[1] / 2,
    "nonlinear": lambda x: np.sin(2 * x[0]) + x[0] * x[1],
}


def _measure_weight_errors():
    from densratio import densratio

    rng = np.random.default_rng(0)
    for dimensions in (1, 10):
        errors = []
        for _ in range(10):
            x, y = rng.normal(size=(2, 1000, dimensions))
            y[:, 0] += 0.5
            peer = densratio(y, x, method="uLSIF", verbose=False).compute_density_ratio(x)
            weights = np.array([howfar.estimate_density_ratio(x, y, rng=rng).weights, peer])
            errors.append(np.sqrt(np.mean((weights - np.exp(x[:, 0] / 2 - 1 / 8)) ** 2, axis=1)))
        howfar_call, peer = np.mean(errors, axis=0)
        yield Measurement(
            f"RMSE of weights, {dimensions} dimensions",
            howfar_call,
            f"(uLSIF: {peer:.3f})",
            at_most=round(peer / 2, 3),
        )


def draw_table(rng, row_count, relation, is_categorical, shift=0.0, is_reversed=False, unit_size=1):
    """Return four numeric inputs, a region and y. The relation may be reversed in one region of ten."""
    units = np.arange(row_count) // unit_size
    x, regions = rng.normal(size=(4, row_count))[:, units], rng.choice(list("abcdefghij"), row_count)
    x[0] += shift
    signal = RELATIONS[relation](x) * np.where(is_reversed & (regions == "c"), -1, 1)
    y = signal + rng.normal(size=row_count)[units] / 2 + rng.normal(size=row_count) / 2
    table = {f"x{index}": column for index, column in enumerate(x)} | {"region": regions}
    return table | {"y": np.where(y > 0, "yes", "no") if is_categorical else y}


def _test_relation(a, b, **options):
    return howfar.compare(a, b, target="y", joint=False, **options).attribution["conditional_shift"]


def measure_conditional_test():
    rng, max_rate = np.random.default_rng(0), compute_max_rate(0.05, RUN_COUNT)
    for relation, is_categorical in ("linear", True), ("nonlinear", False):
        name = f"{relation}, {'categorical' if is_categorical else 'numeric'} target"
        for shift in (0.5, 1.5):
            pairs = (
                [draw_table(rng, 1000, relation, is_categorical, own) for own in (0, shift)]
                for _ in range(RUN_COUNT)
            )
            rate = float(np.mean([_test_relation(*pair)["different"] for pair in pairs]))
            yield Measurement(f"type I error rate, {name}, inputs shifted {shift} sd", rate, at_most=max_rate)
        pairs = (
            [draw_table(rng, 2500, relation, is_categorical, 0, own) for own in (False, True)]
            for _ in range(RUN_COUNT // 2)
        )
        results = [_test_relation(*pair) for pair in pairs]
        yield Measurement(
            f"reversal found, {name}", float(np.mean([own["different"] for own in results])), at_least=0.9
        )
        is_located = [any("region is c" in rule["rule"] for rule in own["where"]) for own in results]
        yield Measurement(f"reversal located, {name}", float(np.mean(is_located)), at_least=0.9)


def measure_clustered_rows():
    rng, units, rejection_count = np.random.default_rng(0), np.arange(2000) // 10, 0
    for _ in range(RUN_COUNT):
        a, b = (
            draw_table(rng, 2000, "linear", False, index, unit_size=10) | {"unit": units + 200 * index}
            for index in (0, 1)
        )
        rejection_count += bool(_test_relation(a, b, cluster="unit")["different"])
    yield Measurement(
        "type I error rate, clusters of 10 rows",
        rejection_count / RUN_COUNT,
        at_most=compute_max_rate(0.05, RUN_COUNT),
    )


def measure_loss_coverage():
    """The loss is exponential with mean 1 + x², so a shift s of x adds s², and the relation nothing."""
    rng, min_rate = np.random.default_rng(0), 1 - compute_max_rate(0.05, RUN_COUNT)
    for shift in (0.5, 1):
        is_covered = []
        for _ in range(RUN_COUNT):
            x = rng.normal([[0], [shift]], size=(2, 2000))
            a, b = (
                {"x": own, "other": rng.normal(size=2000), "loss": rng.exponential(1 + own**2)} for own in x
            )
            split = howfar.compare(a, b, loss="loss", joint=False).attribution["loss"]
            forecast = howfar.compare(
                a, {"x": b["x"], "other": b["other"]}, loss="loss", joint=False
            ).attribution["loss"]
            intervals = (
                split["conditional_interval"],
                split["covariate_interval"],
                forecast["expected_interval"],
            )
            is_covered.append(
                [
                    low <= own <= high
                    for (low, high), own in zip(intervals, (0, shift**2, 2 + shift**2), strict=True)
                ]
            )
        for name, rate in zip(
            ("conditional part", "covariate part", "expected loss"), np.mean(is_covered, axis=0), strict=True
        ):
            yield Measurement(f"coverage, {name}, inputs shifted {shift} sd", float(rate), at_least=min_rate)


def generate_cases():
    yield from _measure_weight_errors()
    yield from measure_conditional_test()
    yield from measure_clustered_rows()
    yield from measure_loss_coverage()
