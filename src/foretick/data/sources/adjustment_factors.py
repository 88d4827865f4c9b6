"""Return-preserving adjustment factors, recovered from adjusted prices that distort returns.

Eastmoney and Tencent multiply for bonus shares but add or subtract cash dividends, so between two ex-dates
adjusted = slope * raw + offset. A bar that deviates from the current linear fit marks an ex-date and starts a new fit.
Mapping the last close before it through the old fit, and through the inverse of the new one, gives the exchange's
ex-rights reference price, from which the ex-date's true return is measured.
"""

from dataclasses import dataclass
from itertools import pairwise
from math import inf, sqrt

import numpy as np

from foretick.data.bars import Floats


@dataclass
class _LinearFit:
    """An online least-squares fit of adjusted on raw prices (Welford's updates), from the bar `start_index` on."""

    start_index: int
    point_count: int = 0
    raw_mean: float = 0.0
    adjusted_mean: float = 0.0
    sum_of_squares: float = 0.0
    sum_of_products: float = 0.0

    def add_point(self, raw: float, adjusted: float) -> None:
        self.point_count += 1
        deviation = raw - self.raw_mean
        self.raw_mean += deviation / self.point_count
        self.adjusted_mean += (adjusted - self.adjusted_mean) / self.point_count
        self.sum_of_squares += deviation * (raw - self.raw_mean)
        self.sum_of_products += deviation * (adjusted - self.adjusted_mean)

    @property
    def slope(self) -> float:
        return self.sum_of_products / self.sum_of_squares if self.sum_of_squares else 0.0

    def predict_adjusted(self, raw: float) -> float:
        return self.adjusted_mean + self.slope * (raw - self.raw_mean)

    def has_reliable_slope(self, tick: float) -> bool:
        """False if the prices vary too little, relative to the rounding to `tick`, to determine the slope."""
        return self.slope * sqrt(self.sum_of_squares) > 10 * tick

    def compute_tolerance(self, raw: float) -> float:
        """The residual at `raw`, in ticks, that rounding can explain: half a tick plus the fit's error there."""
        return (
            0.5 + 1.5 * sqrt(1 / self.point_count + (raw - self.raw_mean) ** 2 / self.sum_of_squares)
            if self.sum_of_squares
            else inf
        )


def compute_adjustment_factors(raw: Floats, adjusted: Floats, tick: float) -> Floats:
    """The multiplier of each raw bar, which is 1 for the latest, and NaN where missing prices leave it undetermined.

    `raw` and `adjusted` have shape (bars, 4): open, high, low and close. Their prices are rounded to `tick`.
    """
    rows = np.flatnonzero((raw > 0).all(axis=1) & np.isfinite(adjusted).all(axis=1))
    fits: list[_LinearFit] = []
    for index, (raw_bar, adjusted_bar) in enumerate(zip(raw[rows].tolist(), adjusted[rows].tolist(), strict=True)):
        raw_mean, adjusted_mean = sum(raw_bar) / 4, sum(adjusted_bar) / 4
        if not fits or (
            abs(adjusted_mean - fits[-1].predict_adjusted(raw_mean)) > tick * fits[-1].compute_tolerance(raw_mean)
        ):
            fits.append(_LinearFit(index))
        for point in zip(raw_bar, adjusted_bar, strict=True):
            fits[-1].add_point(*point)
    event_factors, is_undetermined = np.ones(len(raw)), np.zeros(len(raw), dtype=bool)
    offset = 0.0
    for old_fit, new_fit in pairwise(fits):
        last_row = rows[new_fit.start_index - 1]
        is_undetermined[last_row + 1 : rows[new_fit.start_index]] = True  # on either side of the ex-date
        adjusted_close = old_fit.predict_adjusted(raw[last_row, 3])
        offset = old_fit.predict_adjusted(0) if old_fit.has_reliable_slope(tick) else offset
        # The fallback assumes an unchanged offset. That is exact for bonus shares, and for a cash dividend errs by
        # only the yield times the day's return.
        slope = (
            new_fit.slope if new_fit.has_reliable_slope(tick) else (new_fit.adjusted_mean - offset) / new_fit.raw_mean
        )
        reference_price = new_fit.raw_mean + (adjusted_close - new_fit.adjusted_mean) / slope if slope > 0 else 0.0
        event_factors[last_row] = reference_price / raw[last_row, 3] if reference_price > 0 else np.nan
    return np.where(is_undetermined, np.nan, np.cumprod(event_factors[::-1])[::-1])
