"""The last closes before a fit. They identify a model's series, and measure later dividend and split adjustments."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foretick.data.bars import Dates, Floats, format_date
from foretick.errors import DataError

_MAX_STORED_BARS = 750
_MIN_COMMON_DATES = 10
_RATIO_TOLERANCE = 0.003
"""The relative error that rounding may cause in the ratio of two closes."""
_MAX_RELATIVE_RESIDUAL = 0.2
"""The limit on how much one series' returns differ between sources. The S&P 500 and the NASDAQ differ by about 0.3."""


@dataclass(frozen=True)
class ReferencePrices:
    dates: Dates
    closes: Floats

    @classmethod
    def from_table(cls, table: pd.DataFrame, max_bars: int = _MAX_STORED_BARS) -> ReferencePrices:
        recent = table.iloc[-max_bars:]
        return cls(recent["date"].to_numpy(dtype="datetime64[s]"), recent["close"].to_numpy(dtype=np.float64))

    def compute_restatement_factor(self, table: pd.DataFrame, symbol: str) -> float:
        """The ratio of the closes in `table` to the reference closes, which later dividends and splits change.

        Raises DataError, naming `symbol`, if `table` is another series.
        """
        other = ReferencePrices.from_table(table, len(table))
        dates, rows, other_rows = np.intersect1d(self.dates, other.dates, assume_unique=True, return_indices=True)
        if len(dates) < _MIN_COMMON_DATES:
            self._validate_price_level(other, symbol)
            return 1.0
        expected, actual = self.closes[rows], other.closes[other_rows]
        ratios = actual / expected
        ratio_deviation = np.median(np.abs(ratios / np.median(ratios) - 1))
        if ratio_deviation > _RATIO_TOLERANCE and not _has_proportional_returns(expected, actual):
            raise DataError(
                f"These bars are not {symbol}'s: their returns do not match the model's training data (on "
                f"{format_date(dates[-1])} they close at {actual[-1]:.6g}, not {expected[-1]:.6g}). Check the data."
            )
        return float(np.median(ratios[-3:]))

    def overlaps_table(self, table: pd.DataFrame) -> bool:
        """Whether `table` has enough of the reference dates for `compute_restatement_factor` to measure a factor."""
        return bool(table["date"].isin(self.dates).sum() >= _MIN_COMMON_DATES)

    def is_proportional(self, table: pd.DataFrame) -> bool:
        """Whether the closes of `table`, which must overlap the reference, are one multiple of it on every date."""
        ratios = (table.set_index("date")["close"] / pd.Series(self.closes, self.dates)).dropna()
        return bool(ratios.max() / ratios.min() - 1 < _RATIO_TOLERANCE)

    def is_same_series(self, table: pd.DataFrame) -> bool:
        """Whether `table` is consistent with the reference closes."""
        try:
            return self.compute_restatement_factor(table, "") > 0
        except DataError:
            return False

    def _validate_price_level(self, other: ReferencePrices, symbol: str) -> None:
        """Without common dates, the two closes nearest in time must be within a random walk's range of each other."""
        other_row = min(int(np.searchsorted(other.dates, self.dates[-1])), len(other.dates) - 1)
        row = int(np.abs(self.dates - other.dates[other_row]).argmin())
        bars_apart = abs(other.dates[other_row] - self.dates[row]) / np.mean(np.diff(self.dates))
        max_log_ratio = 0.1 + 6 * np.std(np.diff(np.log(self.closes))) * np.sqrt(1 + bars_apart)
        if abs(np.log(other.closes[other_row] / self.closes[row])) > max_log_ratio:
            raise DataError(
                f"These bars do not look like {symbol}'s: they close at {other.closes[other_row]:.6g} on "
                f"{format_date(other.dates[other_row])}, and it closed at {self.closes[row]:.6g} on "
                f"{format_date(self.dates[row])}. If a split explains that, pass bars that include the weeks up to "
                f"{format_date(self.dates[-1])}."
            )


def _has_proportional_returns(first_closes: Floats, second_closes: Floats) -> bool:
    """Medians ignore ex-dividend dates. The slope allows for subtractive dividend adjustments, which scale returns."""
    returns = np.diff(np.log([first_closes, second_closes]))
    first, second = returns[:, (returns != 0).all(axis=0)]
    if not len(first):
        return False
    slope = np.median(second / first)
    residual = np.median(np.abs(second - slope * first))
    return bool(slope > 0 and residual < _MAX_RELATIVE_RESIDUAL * np.median(np.abs(second)))
