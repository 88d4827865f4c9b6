"""A test of equal accuracy on many symbols at once, which allows for any correlation between them.

The loss differences of all symbols are summed by origin date, and the variance is that of the resulting time series, as
in Driscoll and Kraay (1998). Correlated symbols therefore count as fewer than independent ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from foretick.data.bars import Dates, Floats
from foretick.evaluation.bootstrap import CONFIDENCE
from foretick.evaluation.significance import HypothesisTest, estimate_long_run_variance

_OVERLAP_QUANTILE = 0.95
"""The overlap is that of this fraction of the forecasts, so that one trading suspension does not determine it."""


@dataclass(frozen=True, eq=False)
class LossDifferences:
    """One symbol's scale-free loss difference at each of its `origins`. `ends` has each origin's last target date."""

    symbol: str
    origins: Dates
    ends: Dates
    values: Floats


@dataclass(frozen=True, eq=False)
class PooledSeries:
    """`sums` and `counts` of the loss differences at each of `dates`, which are the origins of any symbol.

    Forecasts from up to `overlap` of these dates apart have correlated errors.
    """

    dates: Dates
    sums: Floats
    counts: Floats
    overlap: int

    @property
    def mean(self) -> float:
        """Each symbol and origin has the same weight."""
        return float(self.sums.sum() / self.counts.sum())

    @property
    def values(self) -> Floats:
        """One value per date, such that their mean is `mean` and has the standard error of `mean`."""
        return np.asarray(self.mean + (self.sums - self.counts * self.mean) / self.counts.mean())

    @property
    def effective_size(self) -> float:
        """Satterthwaite's number of dates. One with few symbols adds little to the estimate of the variance."""
        return float(np.sum(self.counts**2) ** 2 / np.sum(self.counts**4))

    @property
    def lag_count(self) -> int:
        """Pooling removes each symbol's noise and exposes weak serial correlation, so it is at least the cube root."""
        return max(self.overlap, round(float(np.cbrt(self.effective_size))))


@dataclass(frozen=True)
class PooledTest:
    """A two-sided `test`, and the `interval` of the mean at `CONFIDENCE`, which is None if the test is undefined."""

    test: HypothesisTest
    interval: tuple[float, float] | None = None


def pool_differences(series: Sequence[LossDifferences]) -> PooledSeries:
    """Several series of one symbol, such as those of several seeds, are averaged at each origin that they share."""
    origins, ends, values = (
        np.concatenate([getattr(item, name) for item in series]) for name in ("origins", "ends", "values")
    )
    dates, date_indices = np.unique(origins, return_inverse=True)
    _, symbol_indices = np.unique([item.symbol for item in series], return_inverse=True)
    cells = np.repeat(symbol_indices, [len(item.values) for item in series]) * len(dates) + date_indices
    _, cell_indices, repeat_counts = np.unique(cells, return_inverse=True, return_counts=True)
    weights = 1 / repeat_counts[cell_indices]
    # On one calendar this is the horizon. That is one lag more than a single symbol needs, for markets that close at
    # different times of day.
    overlap = np.quantile(np.searchsorted(dates, ends) - date_indices, _OVERLAP_QUANTILE, method="higher")
    return PooledSeries(
        dates, np.bincount(date_indices, weights * values), np.bincount(date_indices, weights), int(overlap)
    )


def run_pooled_test(series: PooledSeries) -> PooledTest:
    """Test that the mean is zero. A negative statistic favours the run.

    This is the conservative form of `run_diebold_mariano_test`, with `effective_size` as the number of origins.
    """
    values, size, lag_count = series.values, series.effective_size, series.lag_count
    if np.abs(values).max() <= 1e-10:
        return PooledTest(HypothesisTest(0.0, 1.0, "the two forecasts have the same losses"), (0.0, 0.0))
    if (degrees_of_freedom := (size - 1) / (2 * lag_count + 1)) < 1:
        return PooledTest(HypothesisTest(None, None, f"{size:.0f} dates are too few to test with {lag_count} lags"))
    variance = max(estimate_long_run_variance(values, lag_count, bartlett) for bartlett in (False, True))
    if variance <= 1e-20 * series.mean**2:
        return PooledTest(HypothesisTest(None, None, "the losses differ by a constant"))
    correction = (size - 1 - 2 * lag_count + lag_count * (lag_count + 1) / size) / size
    standard_error = float(np.sqrt(variance / (correction * len(values))))
    statistic = series.mean / standard_error
    margin = standard_error * float(scipy.special.stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2))
    return PooledTest(
        HypothesisTest(statistic, float(2 * scipy.special.stdtr(degrees_of_freedom, -abs(statistic)))),
        (series.mean - margin, series.mean + margin),
    )
