"""The normal variation of each metric, and the score of a batch against it.

A metric's deviation is divided by the largest deviation that the same metric had in the baseline, on the
same side. A batch's score is its largest such ratio. The baseline batches are scored in the same way, each
without itself, and calibrate the score. That allows for the number of metrics and for their dependence.

Invariants form a second group with its own score and its own part of `alpha`. Otherwise the heavy tails of
the distributions would decide how many nulls a column without any may have.
"""

import math
from typing import NamedTuple

import numpy as np

from howfar.tables.monitoring.calibration import Calibration
from howfar.tables.monitoring.centers import CenterModel, compute_means, compute_medians
from howfar.tables.monitoring.checks import Checks
from howfar.tables.monitoring.metric_matrix import MIN_VALUE_COUNT, MetricLayout, MetricMatrix, Observation

# The parts of alpha for the other checks, and for the invariants.
_GROUP_WEIGHTS = (0.7, 0.3)
# However long a group stayed within its units, a batch that barely leaves them is no incident. Otherwise the
# start of a slow drift would raise an alarm, and freeze the baseline.
_MIN_RECORD_P_VALUES = (0.07, 0.015)
# The largest deviation counts as at least this many sampling errors, and this many standard deviations.
_MIN_RECORD_ERRORS, _MIN_RECORD_DEVIATIONS = 3.0, 3.0
# A baseline batch with a higher score was an incident before checking began, and sets no records.
_MAX_BASELINE_SCORE = 6.0
# Deviations grow linearly up to at least this many median absolute deviations between batches.
_MIN_WIDTH_DEVIATIONS = 8.0
# The evidence of a rare defect is matched at this many rows. It never gets the error of a batch with more
# rows than the last number, since a few defects among those are no incident.
_DEFECT_ROW_COUNT, _MAX_EVIDENCE_FACTOR, _MAX_DEFECT_BATCH_SIZE = 4, 1.7, 250


class Judgement(NamedTuple):
    """One batch against its baseline. Arrays have one entry per check, or two with the lower side first."""

    checks: Checks
    groups: np.ndarray
    """1 for an invariant, and otherwise 0."""
    scores: list[float]
    calibrations: list[Calibration]
    """Both by group."""
    values: np.ndarray
    centers: np.ndarray
    """The expected values."""
    ratios: np.ndarray
    z_scores: np.ndarray
    """The compressed deviation toward each side, in `units`."""
    records: np.ndarray
    """The z-scores at which the ratio is 1."""
    units: np.ndarray
    widths: np.ndarray
    usual_deviations: np.ndarray
    """The least and the greatest deviation in the baseline."""

    @property
    def p_value(self) -> float:
        return min(map(self.compute_p_value, range(len(self.scores)), self.scores))

    def compute_p_value(self, group: int, ratio: float) -> float:
        return min(self.calibrations[group].compute_p_value(ratio) / _GROUP_WEIGHTS[group], 1.0)

    def compute_critical_ratios(self, alpha: float) -> np.ndarray:
        pairs = zip(self.calibrations, _GROUP_WEIGHTS, strict=True)
        return np.array([one.compute_critical_score(alpha * weight) for one, weight in pairs])[self.groups]

    def compute_limits(self, alpha: float) -> np.ndarray:
        """Return the values beyond which a metric raises an alarm."""
        with np.errstate(all="ignore"):
            distances = self.compute_critical_ratios(alpha) * self.records * self.units
            distances = np.where(self.widths > 0, self.widths * np.sinh(distances / self.widths), distances)
        return self.centers + np.where(self.checks.signs, distances, np.inf) * [[-1], [1]]


class Baseline:
    """Centers and scales that are fitted to some batches, and records that later batches raise too."""

    def __init__(self, layout: MetricLayout) -> None:
        self._layout, matrix = layout, layout.tabulate_baseline()
        self._checks = Checks(layout, matrix)
        matrix = self._checks.append_null_excesses(matrix)
        is_kept = (scores := self._fit_matrix(matrix)).max(axis=0) <= _MAX_BASELINE_SCORE
        if MIN_VALUE_COUNT <= is_kept.sum() < len(is_kept):
            scores = self._fit_matrix(matrix.select_rows(is_kept))
        self._calibrations = [
            Calibration(sorted(own), min_p_value)
            for own, min_p_value in zip(scores.tolist(), _MIN_RECORD_P_VALUES, strict=True)
        ]

    def _fit_matrix(self, matrix: MetricMatrix) -> np.ndarray:
        """Fit the rows of `matrix`. Return the score of each against the others, of shape (group, row)."""
        self._center_model = CenterModel(matrix.numbers[0], matrix.phases)
        deviations = matrix.numbers[0] - self._center_model.centers
        self._usual_deviations = np.array([np.fmin.reduce(deviations), np.fmax.reduce(deviations)])
        self._fit_scales(matrix, np.abs(deviations))

        present_counts = len(deviations) - np.isnan(deviations).sum(axis=0)
        deviations, min_units = self._compress_deviations(deviations, matrix)
        # The standard deviation from the mean absolute deviation of the other rows.
        factors = _MIN_RECORD_DEVIATIONS * math.sqrt(math.pi / 2) / np.maximum(present_counts - 2, 1)
        contributions = np.abs(deviations) * factors
        self._spreads = contributions.sum(axis=0)
        z_scores = deviations / np.fmax(min_units, self._spreads - contributions)
        ratios, records, checks = np.zeros_like(z_scores), [], np.arange(z_scores.shape[1])
        for signs in self._checks.signs:
            own = z_scores * signs
            top_rows = own.argmax(axis=0)
            largest = own[top_rows, checks]
            own[top_rows, checks] = 0
            # Each record holder is scored against the runner-up, and every other batch against the record.
            records.append(largest.clip(1))
            top_ratios = largest / own.max(axis=0).clip(1)
            own /= records[-1]
            own[top_rows, checks] = top_ratios
            np.maximum(ratios, own, out=ratios)
        self._records = np.array(records)
        return self._compute_scores(ratios)

    def _fit_scales(self, matrix: MetricMatrix, magnitudes: np.ndarray) -> None:
        values, errors, widths = matrix.numbers
        mean_errors, self._widths = compute_means(errors), compute_means(widths)
        self._value_checks = checks = np.flatnonzero(self._widths > 0)
        min_widths = _MIN_WIDTH_DEVIATIONS * compute_medians(magnitudes.take(checks, axis=1))
        self._widths[checks] = np.fmax(self._widths[checks], min_widths)
        self._min_errors = mean_errors * self._checks.is_spread
        self._value_errors, self._row_count = mean_errors[checks], np.median(matrix.row_counts)
        self._groups = self._checks.find_invariants(compute_means(magnitudes), mean_errors).astype(int)
        self._group_checks = [np.flatnonzero(self._groups == group) for group in range(len(_GROUP_WEIGHTS))]
        # k defects where m << 1 are expected have the Poisson deviance 2k (ln(k / m) - 1), of which the
        # arcsine shows only 4k. The baseline counts half a defect more than it has.
        self._rate_checks = checks = np.flatnonzero(self._checks.is_defect_rate)
        expected_counts = compute_means(np.sin(values[:, checks]) ** 2) * self._row_count + 0.5 / len(values)
        deviance_ratios = (np.log(_DEFECT_ROW_COUNT / expected_counts) - 1) / 2
        self._evidence_factors = np.sqrt(deviance_ratios.clip(1, _MAX_EVIDENCE_FACTOR**2))

    def _compress_deviations(
        self, deviations: np.ndarray, matrix: MetricMatrix
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the deviations, 0 for a gap and logarithmic beyond their width, and their least units."""
        is_missing, checks = np.isnan(deviations), self._value_checks
        deviations, errors = np.where(is_missing, 0, deviations), np.where(is_missing, 1, matrix.numbers[1])
        widths = self._widths[checks]
        deviations[:, checks] = widths * np.arcsinh(deviations.take(checks, axis=1) / widths)
        # The errors of a quantile grow with a fault in its column, so those of the baseline are used.
        size_factors = np.sqrt(np.maximum(self._row_count / matrix.row_counts, 1))
        errors[:, checks] = self._value_errors * size_factors[:, None]
        # The error of a spread is small where one of its quantiles has jumped over a gap.
        np.maximum(errors, self._min_errors, out=errors)
        rate_errors = errors.take(self._rate_checks, axis=1)
        reduced_errors = np.maximum(rate_errors / self._evidence_factors, 0.5 / _MAX_DEFECT_BATCH_SIZE**0.5)
        errors[:, self._rate_checks] = np.minimum(rate_errors, reduced_errors)
        return deviations, _MIN_RECORD_ERRORS * errors

    def _compute_scores(self, ratios: np.ndarray) -> np.ndarray:
        return np.array([ratios.take(own, axis=-1).max(axis=-1, initial=0) for own in self._group_checks])

    def judge_batch(self, observation: Observation) -> Judgement:
        matrix = self._checks.append_null_excesses(self._layout.tabulate_batches([observation]))
        centers, values = self._center_model.predict_centers(observation.phases), matrix.numbers[0, 0]
        [deviations], [min_units] = self._compress_deviations(matrix.numbers[0] - centers, matrix)
        units = np.maximum(min_units, self._spreads)
        z_scores = deviations / units * self._checks.signs
        ratios, offsets = (z_scores / self._records).max(axis=0), self._checks.compute_offsets(values)
        return Judgement(
            self._checks,
            self._groups,
            self._compute_scores(ratios).tolist(),
            self._calibrations,
            values + offsets,
            centers + offsets,
            ratios,
            z_scores,
            self._records,
            units,
            self._widths,
            self._usual_deviations,
        )

    def add_judgement(self, judgement: Judgement) -> None:
        """Add the batch that was judged last. Earlier judgements keep their arrays."""
        (low, high), deviations = self._usual_deviations, judgement.values - judgement.centers
        self._usual_deviations = np.array([np.fmin(low, deviations), np.fmax(high, deviations)])
        self._records = np.maximum(self._records, judgement.z_scores)
        self._calibrations = list(map(Calibration.add_score, self._calibrations, judgement.scores))
