import functools
import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import howfar
from tests.measures.reference import (
    DEFINITIONS,
    call_measure,
    compute_exact_softmax,
    compute_reference,
    normalize_exactly,
)

CASES = json.loads((Path(__file__).parents[1] / "data" / "hard_cases.json").read_text())
ALPHAS = [0, 1e-9, 0.3, 0.5, 1 - 1e-12, 1, 1 + 1e-7, 2, 40, 1e6, np.inf]
MEASURES = [(name,) for name in DEFINITIONS if name != "renyi"] + [("renyi", alpha) for alpha in ALPHAS]
each_measure = pytest.mark.parametrize("measure", MEASURES, ids=str)


def assert_accurate(actual, expected):
    # Subnormal results have fewer digits than 1e-12 requires.
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-320)
    assert np.all(np.asarray(actual)[np.asarray(expected) == 0] == 0)
    assert not np.any(np.signbit(actual))


@pytest.mark.parametrize(
    "case", [case for case in CASES if case["kind"] == "vector"], ids=lambda c: f"{c['measure']}, {c['why']}"
)
def test_hard_case_matches_stored_value(case):
    p, q = (howfar.Categorical(np.array(case[side] or [1], dtype=case.get("dtype"))) for side in "pq")
    assert_accurate(call_measure((case["measure"],), p, q), float(case["expected"]))


def generate_edge_case_pairs(rng, size):
    """Yield pairs of weights: close, distant, sparse, concentrated, proportional, and at every scale."""
    p, q = rng.random((2, size))
    wide = 10 ** rng.uniform(-320, 0, (2, size))
    first = np.arange(size) == 0
    counts = rng.integers(1, 1000, size).astype(float)
    yield p, q
    yield p, p
    yield from ((p, p * (1 + 10.0**-digits * rng.normal(size=size) / 4)) for digits in (1, 2, 5, 11, 15))
    yield p, p * rng.uniform(0.1, 10)
    yield counts, 3 * counts
    yield counts * 1e11, counts * 7e11 + first
    yield np.where(first, 1e-200, counts), np.where(first, 3e-190, 3 * counts)
    yield p * ~first, q
    yield p, q * ~first
    yield p * ~first, p * ~first * (1 + 1e-9 * q)
    yield p * first, q * ~first
    yield p * first + 1e-250 * q, q * ~first + 5e-324
    yield np.where(first, 1, 1e-12 * p), np.where(first, 1, 1e-12 * q)
    yield 1.0 * first + 5e-324 * ~first, 1.0 * first
    yield wide
    yield wide[0], wide[0] * (1 + 1e-7 * q)
    yield p * 1.7e308, q * 1e-310
    yield 10 ** rng.uniform(-300, 300, (2, size))


@functools.cache
def generate_cases(size, seed):
    p, q = (
        np.array(list(generate_edge_case_pairs(np.random.default_rng(seed), size))).transpose(1, 0, 2).copy()
    )
    return p, q, [(normalize_exactly(a), normalize_exactly(b)) for a, b in zip(p, q, strict=True)]


@each_measure
@pytest.mark.parametrize(("size", "seed"), [(2, 0), (3, 1), (7, 2), (50, 3)])
def test_generated_weights_match_mpmath(measure, size, seed):
    p, q, pairs = generate_cases(size, seed)
    expected = [
        0.0 if a == b and "entropy" not in measure[0] else compute_reference(measure[0], a, b, *measure[1:])
        for a, b in pairs
    ]
    assert_accurate(call_measure(measure, howfar.Categorical(p), howfar.Categorical(q)), expected)


@each_measure
def test_logits_match_mpmath(measure):
    rng = np.random.default_rng(4)
    z, w = 3 * rng.normal(size=(2, 5))
    masked = np.where(np.arange(5) == 1, -np.inf, z)
    pairs = [
        (z, w),
        (z, z + 1e-6 * w),
        (z, z + 1e-14 * w),
        (z, z + 1000),
        (30 * z, 30 * w),
        (3e3 * z, 3e3 * w),
    ]
    pairs += [(masked, w), (w, masked), (masked, masked + 1e-9 * w), (np.maximum(masked, -1e9), w)]
    p, q = np.array(pairs).transpose(1, 0, 2).copy()
    expected = [
        compute_reference(measure[0], compute_exact_softmax(a), compute_exact_softmax(b), *measure[1:])
        for a, b in pairs
    ]
    assert_accurate(
        call_measure(measure, howfar.Categorical(logits=p), howfar.Categorical(logits=q)), expected
    )


def test_kl_resolves_logits_from_their_rounded_probabilities():
    logits = howfar.Categorical(logits=[0.3, -1.2, 2.5])
    expected = compute_reference(
        "kl", compute_exact_softmax([0.3, -1.2, 2.5]), normalize_exactly(logits.probabilities)
    )
    assert 0 < expected < 1e-30
    assert howfar.kl(logits, logits.probabilities) == pytest.approx(expected, rel=1e-10, abs=0)


def test_kl_of_shifted_logits_is_zero():
    assert howfar.kl(howfar.Categorical(logits=[0.5, -3, 2]), howfar.Categorical(logits=[8.5, 5, 10])) == 0


def test_kl_is_accurate_for_integers_beyond_float64():
    p = np.array([2**62 + 1, 2**61 + 12345, 2**60 + 7])
    q = p + np.array([1, -2, 3])
    assert_accurate(
        howfar.kl(howfar.Categorical(p), howfar.Categorical(q)),
        compute_reference("kl", *map(normalize_exactly, (p, q))),
    )
    assert howfar.kl(howfar.Categorical(p // 8 * 3), howfar.Categorical(p // 8 * 7)) == 0


def test_prior_is_added_without_rounding():
    p, q = [10**13, 3 * 10**12], [10**13 + 5, 3 * 10**12]
    actual = howfar.kl(howfar.Categorical(p, prior=0.1), howfar.Categorical(q, prior=0.1))
    assert_accurate(actual, compute_reference("kl", normalize_exactly(p, 0.1), normalize_exactly(q, 0.1)))


@pytest.mark.parametrize("name", ["entropy", "kl", "js", "hellinger", "total_variation"])
@pytest.mark.parametrize("increment", [1e-9, 1e3, 1e12])
def test_million_equal_terms_accumulate_no_rounding_error(name, increment):
    size = 1_000_000
    p, q = np.full((2, size), 0.1)
    p[0] += increment
    # The equal outcomes act as one outcome, except for the entropy among them.
    merged = [normalize_exactly([Fraction(side[0]), (size - 1) * Fraction(0.1)]) for side in (p, q)]
    within_entropy = float(merged[0][1]) * np.log(size - 1) if name == "entropy" else 0
    assert_accurate(
        call_measure((name,), howfar.Categorical(p), howfar.Categorical(q)),
        compute_reference(name, *merged) + within_entropy,
    )
