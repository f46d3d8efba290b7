"""The long-run variance of time series, from their lowest cosine frequencies.

A mean is the coefficient at frequency 0, so it varies like the coefficients near 0. A parametric
spectrum, fitted by Whittle's likelihood, says how many are near enough, and corrects their decay.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from howfar.inference.resampling.designs.score_sums import (
    Residuals,
    ScoreSums,
    compute_effective_degrees,
    compute_t_p_values,
)

_FITTED_FREQUENCY_COUNT = 128
_MIN_FREQUENCY_COUNT, _MAX_FREQUENCY_COUNT = 18, 64
# The highest frequency that is used, relative to the corner frequency.
_MAX_RELATIVE_FREQUENCY = 0.8
_CORNER_COUNT, _FLOORS = 24, (0, 0.01, 0.03, 0.1, 0.3, 1)
# In units of twice the log-likelihood.
_FLOOR_PENALTY, _MAX_DEVIANCE = 1.0, 1.0


class CosineBasis(NamedTuple):
    """The lowest frequencies of all samples, ascending."""

    samples: np.ndarray
    orders: np.ndarray
    """The number of half periods in the sample."""
    frequencies: np.ndarray
    """In radians per unit of weight."""


def create_cosine_basis(totals: np.ndarray, block_counts: np.ndarray) -> CosineBasis:
    """Return the basis for samples with these total weights and numbers of time blocks."""
    orders = np.arange(1, _FITTED_FREQUENCY_COUNT + 1)
    samples, indices = np.nonzero(orders < block_counts[:, None])
    counts = block_counts[samples]
    frequencies = 2 * np.sin(np.pi * orders[indices] / (2 * counts)) * counts / totals[samples]
    kept = np.argsort(frequencies, kind="stable")[:_FITTED_FREQUENCY_COUNT]
    return CosineBasis(samples[kept], orders[indices[kept]], frequencies[kept])


def compute_midpoints(sizes: np.ndarray) -> np.ndarray:
    """Return the center of each of consecutive blocks, as a proportion of their total size."""
    return (sizes.cumsum() - sizes / 2) / sizes.sum()


class Spectra(NamedTuple):
    """Spectra proportional to floor + 1/(1 + (frequency/corner)²): an AR(1) process plus white noise."""

    corners: np.ndarray
    floors: np.ndarray

    def compute_gains(self, frequencies: np.ndarray) -> np.ndarray:
        """Return the power at frequency 0 over that at each frequency, as (frequency, spectrum)."""
        return (1 + self.floors) / (self.floors + 1 / (1 + (frequencies[:, None] / self.corners) ** 2))

    def compute_used_gains(self, frequencies: np.ndarray) -> np.ndarray:
        """Return `compute_gains`, with 0 for the frequencies that are too far from 0 to be used."""
        ranks = np.arange(len(frequencies))[:, None]
        is_used = (ranks < _MIN_FREQUENCY_COUNT) | (
            frequencies[:, None] <= _MAX_RELATIVE_FREQUENCY * self.corners
        )
        return self.compute_gains(frequencies) * (is_used & (ranks < _MAX_FREQUENCY_COUNT))


FLAT_SPECTRUM = Spectra(np.array([np.inf]), np.zeros(1))


def fit_spectra(frequencies: np.ndarray, coefficients: np.ndarray) -> tuple[Spectra, np.ndarray]:
    """Return the spectrum of each column, and its deviance against a flat one.

    A series that happens to lack slow variation gets both a small variance and a flat fit. So among the
    corners that fit about equally well, the one with the largest variance is taken.
    """
    corners = np.geomspace(frequencies[0], 3 * frequencies[-1], _CORNER_COUNT)
    grid = Spectra(
        np.append(np.inf, corners.repeat(len(_FLOORS))), np.append(0, np.tile(_FLOORS, _CORNER_COUNT))
    )
    gains = grid.compute_gains(frequencies).T
    powers = gains @ coefficients**2 + 1e-300
    losses = (
        len(frequencies) * np.log(powers)
        + (_FLOOR_PENALTY * (grid.floors > 0) - np.log(gains).sum(axis=1))[:, None]
    )
    deviances = losses - losses.min(axis=0)
    is_plausible = (deviances <= _MAX_DEVIANCE) & (grid.floors[:, None] == grid.floors[losses.argmin(axis=0)])
    indices = (powers * is_plausible).argmax(axis=0)
    return Spectra(grid.corners[indices], grid.floors[indices]), deviances[0]


@dataclass(frozen=True, eq=False)
class SerialSums(ScoreSums):
    """The sums of consecutive blocks of time, for samples that each cover a stretch of one process."""

    is_single_period: np.ndarray | None = None
    """For each sample, whether it is one period, which shows nothing of the variation between periods."""

    def _pool_arrays(self, split: Sequence[list[int]]) -> Self:
        flags = self.is_single_period
        if flags is not None:
            flags = np.array([len(indices) == 1 and flags[indices[0]] for indices in split])
        return replace(super()._pool_arrays(split), is_single_period=flags)

    @cached_property
    def _block_counts(self) -> np.ndarray:
        counts = np.count_nonzero(self.sizes, axis=1)
        flags = self.is_single_period
        return counts if flags is None or flags.all() else np.where(flags, 1, counts)

    @cached_property
    def basis(self) -> CosineBasis:
        return create_cosine_basis(self.totals, self._block_counts)

    @cached_property
    def coefficients(self) -> np.ndarray:
        """Shape (frequency_count, score_count), scaled to the variance of one independent row."""
        coefficients = np.empty((len(self.basis.orders), self.sums.shape[2]))
        for sample, (sizes, deviations) in enumerate(zip(self.sizes, self.compute_deviations(), strict=True)):
            is_own, is_present = self.basis.samples == sample, sizes > 0
            sizes = sizes[is_present]
            cosines = np.cos(np.pi * np.outer(self.basis.orders[is_own], compute_midpoints(sizes)))
            cosines -= (cosines @ sizes / sizes.sum())[:, None]
            coefficients[is_own] = cosines @ deviations[is_present] / np.sqrt(cosines**2 @ sizes)[:, None]
        return coefficients

    @property
    def _variance_factor(self) -> float:
        """The variance of the difference of means, relative to the long-run variance."""
        # More rows in a single period do not average out the effect of that period.
        period_size = (self.totals / self._block_counts)[self._block_counts.argmax()]
        return float(
            (1 / np.where(self._block_counts > 1, self.totals, self.totals.clip(None, period_size))).sum()
        )

    @property
    def _max_degrees_of_freedom(self) -> float:
        return _MAX_FREQUENCY_COUNT

    def _compute_gains(self, coefficients: np.ndarray) -> np.ndarray:
        frequencies = self.basis.frequencies
        return fit_spectra(frequencies, coefficients)[0].compute_used_gains(frequencies)

    def compute_residuals(self, guide: np.ndarray | None = None) -> Residuals:
        if not len(self.coefficients):
            return Residuals(np.zeros((1, len(self.differences))), 1)
        series = self.coefficients[:, :1] if guide is None else self.coefficients @ guide[:, None]
        gains = np.trim_zeros(self._compute_gains(series)[:, 0])
        scales = np.sqrt(gains * self._variance_factor / len(gains))
        return Residuals(
            self.coefficients[: len(gains)] * scales[:, None], min(len(gains), self._max_degrees_of_freedom)
        )

    @cached_property
    def _variances(self) -> tuple[np.ndarray, np.ndarray]:
        """The variance of each score, with its own number of frequencies, and that number."""
        if not len(self.coefficients):
            return self.differences**2, np.ones(len(self.differences))
        gains = self._compute_gains(self.coefficients)
        counts = np.count_nonzero(gains, axis=0)
        return (gains * self.coefficients**2).sum(axis=0) / counts * self._variance_factor, counts.clip(
            max=self._max_degrees_of_freedom
        )

    def estimate_variances(self) -> np.ndarray:
        return self._variances[0]

    def compute_p_values(self) -> np.ndarray:
        return compute_t_p_values(self.differences, *self._variances)


class InterleavedSums(SerialSums):
    """The sums of consecutive blocks of time, for samples that alternate many times.

    The terms of the difference of the means form one series, in which a common trend cancels.
    """

    @cached_property
    def _series(self) -> SerialSums:
        first, second = self.compute_deviations() / self.totals[:, None, None]
        return SerialSums(self.sizes.sum(axis=0)[None], (first - second)[None])

    @cached_property
    def basis(self) -> CosineBasis:
        return self._series.basis

    @cached_property
    def coefficients(self) -> np.ndarray:
        return self._series.coefficients

    @property
    def _variance_factor(self) -> float:
        return float(self.totals.sum())

    @property
    def _max_degrees_of_freedom(self) -> float:
        """A sample of a few blocks dominates the variance, however many frequencies there are."""
        return compute_effective_degrees(self.sizes / self.totals[:, None])
