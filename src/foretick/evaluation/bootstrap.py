"""The stationary bootstrap. `losses` has shape (origins, runs)."""

import functools

import numpy as np

from foretick.data.bars import Floats

RESAMPLE_COUNT = 1000
CONFIDENCE = 0.95
MCS_SIZE = 0.1
MAX_RANGE_STATISTIC_RUNS = 40
"""The cost of the MCS range statistic is cubic in the number of runs, so more runs use the max statistic."""


def choose_block_length(origin_count: int, horizon: int) -> int:
    """The mean length of a resampled block, which is long enough to keep overlapping forecasts together."""
    return max(round(float(np.cbrt(origin_count))), 2 * horizon)


def can_resample(origin_count: int, horizon: int) -> bool:
    return origin_count >= 4 * choose_block_length(origin_count, horizon)


def resample_means(losses: Floats, horizon: int, resample_count: int = RESAMPLE_COUNT) -> Floats:
    """The column means, with shape (resample_count, runs). All columns and all calls use the same resamples."""
    return _draw_resample_weights(len(losses), choose_block_length(len(losses), horizon), resample_count) @ losses


def compute_bootstrap_variances(losses: Floats, horizon: int) -> Floats:
    """The variance of each column's resampled mean, in closed form (Politis and Romano 1994, lemma 1)."""
    size, centered = len(losses), losses - losses.mean(axis=0)
    lags, survival = np.arange(size), 1 - 1 / choose_block_length(size, horizon)
    weights = (1 - lags / size) * survival**lags + lags / size * survival ** (size - lags)
    return np.asarray(np.sum(centered * (weights[np.abs(lags[:, None] - lags)] @ centered), axis=0) / size**2)


@functools.lru_cache(maxsize=4)
def _draw_resample_weights(origin_count: int, block_length: int, resample_count: int) -> Floats:
    """The relative frequency of each origin in each resample, with shape (resample_count, origin_count).

    The resamples are those of `arch.bootstrap.StationaryBootstrap` with seed 0, which is slow to import.
    """
    generator, indices = np.random.default_rng(0), np.arange(origin_count)
    counts = np.empty((resample_count, origin_count))
    for row in counts:
        first_origins = generator.integers(origin_count, size=origin_count)
        block_starts = np.maximum.accumulate(indices * (generator.random(origin_count) <= 1 / block_length))
        origins = (first_origins[block_starts] + indices - block_starts) % origin_count
        row[:] = np.bincount(origins, minlength=origin_count)
    return counts / origin_count
