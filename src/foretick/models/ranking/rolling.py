"""Trailing-window statistics along the first axis of (dates, symbols) arrays. They skip NaN.

Each result is computed from its own window alone, in a fixed order. A running sum, as in pandas, has rounding errors
that depend on where the history starts, and those would break ties in a ranking differently.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Values = NDArray[np.floating[Any]]


def shift_rows(values: Values, lag: int) -> Values:
    """The values `lag` rows earlier, and NaN in the first `lag` rows."""
    shifted = np.empty_like(values)
    shifted[:lag], shifted[lag:] = np.nan, values[: max(len(values) - lag, 0)]
    return shifted


def fill_forward(values: Values, limit: int) -> Values:
    """Replace NaN with the latest value that is at most `limit` rows earlier."""
    filled, ages = np.array(values, order="C"), np.zeros(values.shape[1], np.int32)
    for row in range(1, len(filled)):
        is_missing = np.isnan(filled[row])
        ages = (ages + 1) * is_missing
        np.copyto(filled[row], filled[row - 1], where=is_missing & (ages <= limit))
    return filled


def compute_rolling_mean(values: Values, window: int) -> Values:
    """NaN unless at least half of the window has values."""
    is_missing = np.isnan(values)
    counts = _reduce_windows(np.add, (~is_missing).astype(np.min_scalar_type(window)), window)
    sums = _reduce_windows(np.add, np.where(is_missing, 0, values), window)
    np.copyto(sums, np.nan, where=counts < (window + 1) // 2)
    sums /= counts
    return sums


def compute_rolling_max(values: Values, window: int) -> Values:
    return _reduce_windows(np.fmax, values, window)


def compute_rolling_min(values: Values, window: int) -> Values:
    return _reduce_windows(np.fmin, values, window)


def compute_rolling_rms(values: Values, window: int) -> Values:
    """The root mean square, which is the usual estimate of volatility from returns."""
    return np.sqrt(compute_rolling_mean(values * values, window))


def compute_rolling_std(values: Values, window: int) -> Values:
    """The population standard deviation. In float32 it is accurate only for values whose mean is not far larger."""
    variance = compute_rolling_mean(values * values, window) - compute_rolling_mean(values, window) ** 2
    return np.sqrt(np.maximum(variance, 0))


def compute_rolling_correlation(first: Values, second: Values, window: int) -> Values:
    """Pearson's correlation, over the rows where both have values."""
    first, second = first + 0 * second, second + 0 * first
    first_mean, second_mean = compute_rolling_mean(first, window), compute_rolling_mean(second, window)
    first_variance = compute_rolling_mean(first * first, window) - first_mean**2
    second_variance = compute_rolling_mean(second * second, window) - second_mean**2
    covariance = compute_rolling_mean(first * second, window) - first_mean * second_mean
    return covariance / np.sqrt(first_variance * second_variance)


def _reduce_windows[Array: NDArray[Any]](combine: np.ufunc, values: Array, window: int) -> Array:
    """Doubles the window for each binary digit of `window`, so it takes at most 2 log2(window) passes."""
    result, spare, size = values.copy(), np.empty_like(values), 1
    for digit in f"{window:b}"[1:]:
        spare[:size] = result[:size]
        combine(result[size:], result[:-size], out=spare[size:])
        result, spare, size = spare, result, 2 * size
        if digit == "1":
            combine(result[size:], values[:-size], out=result[size:])
            size += 1
    return result
