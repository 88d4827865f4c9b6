"""Conformal prediction intervals for each step, from the errors that are already observed at each origin."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from foretick.data.bars import Bars, Dates, Floats, Ints
from foretick.evaluation.objectives import forecast_baseline, get_actuals, get_objective
from foretick.models.ewma import compute_ewma_volatility

_MIN_INDEPENDENT_ERRORS = 20
_STALE_WINDOW, _STALE_COUNT = 60, 15
"""A price is stale at an origin if it was unchanged on more than `_STALE_COUNT` of the last `_STALE_WINDOW` bars."""
_ADAPTATION_RATE = 0.05
"""The step size of adaptive intervals, over the nominal miss rate. At 90% it is Gibbs and Candès's (2021) 0.005."""


@dataclass(frozen=True)
class ConformalScores:
    """A model's past forecasts and errors, in units that a dividend or split adjustment does not change.

    `offsets` and `scores` have shape (origins, steps). `offsets` is the forecast minus the baseline, divided by the
    EWMA volatility at the origin. `scores` is the error divided by that volatility, or for a volatility forecast the
    return divided by the forecast. A score is NaN until its actual is observed. `volatilities` is the EWMA volatility
    of the returns at each origin. It is NaN at the origins that release 0.1.0 stored.
    """

    origins: Dates
    offsets: Floats
    scores: Floats
    volatilities: Floats

    @classmethod
    def from_forecasts(cls, bars: Bars, origins: Ints, forecast: Floats) -> ConformalScores:
        horizon, volatility = forecast.shape[1], _compute_origin_volatility(bars, origins)
        location, scale = get_objective(bars.kind).get_location_and_scale(forecast, volatility)
        offsets = (forecast - forecast_baseline(bars, origins, horizon)) / volatility
        scores = (get_actuals(bars, origins, horizon) - location) / scale
        return cls(bars.dates[origins], offsets, scores, (volatility / _get_price_scale(bars, origins))[:, 0])

    def fill_actuals(self, bars: Bars) -> ConformalScores:
        """Return a copy in which each NaN score is computed if `bars` now contains its actual."""
        pending = np.flatnonzero(np.isnan(self.scores).any(axis=1) & np.isin(self.origins, bars.dates[1:]))
        origins = np.searchsorted(bars.dates, self.origins[pending])
        baseline = forecast_baseline(bars, origins, self.offsets.shape[1])
        forecast = baseline + self.offsets[pending] * _compute_origin_volatility(bars, origins)
        scores = self.scores.copy()
        scores[pending] = np.where(
            np.isnan(scores[pending]), ConformalScores.from_forecasts(bars, origins, forecast).scores, scores[pending]
        )
        return replace(self, scores=scores)

    def __add__(self, later: ConformalScores) -> ConformalScores:
        """Concatenate along the origins."""
        return ConformalScores(
            np.concatenate([self.origins, later.origins]),
            np.concatenate([self.offsets, later.offsets]),
            np.concatenate([self.scores, later.scores]),
            np.concatenate([self.volatilities, later.volatilities]),
        )

    def iterate_observed(
        self, values: Floats, step: int, bars: Bars, origins: Ints, window: int
    ) -> Iterator[list[float]]:
        """For each of the ascending `origins`, the latest `window` finite `values` observed by then, sorted.

        `values` has one element per score origin, which is observed `step` bars later. One list is updated in place.
        """
        return _iterate_sorted(*self._count_observed(values, step, bars, origins), window)

    def compute_intervals(
        self,
        bars: Bars,
        origins: Ints,
        forecast: Floats,
        level: float,
        widen_stale: bool = True,
        adapt_volatility: bool = True,
    ) -> tuple[Floats, Floats]:
        """Equal-tailed lower and upper bounds, from the scores whose actuals were observed by each of `origins`.

        Of n such scores, the bounds use the r-th smallest and r-th largest, where r = floor((n + 1)(1 - level) / 2).
        They are NaN while r = 0. With `widen_stale`, where the price is stale they are widened to contain the unchanged
        price: that outcome has much of the probability, and a bound that misses it by rounding loses all of it.

        With `adapt_volatility`, a volatility forecast's level is corrected for its past misses, because a model's bias
        drifts. The scores of a price forecast are divided by the EWMA volatility, which already follows such a drift.
        """
        lower, upper = np.full((2, len(origins), self.scores.shape[1]), np.nan)
        for step, step_scores in enumerate(self.scores.T):
            finite_scores, counts = self._count_observed(step_scores, step + 1, bars, origins)
            if adapt_volatility and bars.kind == "volatility":
                lower[:, step], upper[:, step] = _compute_adaptive_bounds(finite_scores, level)[counts].T
            else:
                lower[:, step], upper[:, step] = _compute_expanding_bounds(finite_scores, counts, level)
        volatility = _compute_origin_volatility(bars, origins)
        location, scale = get_objective(bars.kind).get_location_and_scale(forecast, volatility)
        minimum = bars.floor if bars.kind == "level" else -np.inf
        lower, upper = np.maximum(location + scale * lower, minimum), np.maximum(location + scale * upper, minimum)
        if not widen_stale:
            return lower, upper
        unchanged_counts = np.convolve(bars.compute_changes() == 0, np.ones(_STALE_WINDOW))[origins, None]
        is_stale, unchanged = unchanged_counts > _STALE_COUNT, bars.y[origins, None] if bars.kind == "level" else 0.0
        return (
            np.where(is_stale, np.minimum(lower, unchanged), lower),
            np.where(is_stale, np.maximum(upper, unchanged), upper),
        )

    def _count_observed(self, values: Floats, step: int, bars: Bars, origins: Ints) -> tuple[list[float], list[int]]:
        """The finite `values`, and how many of them are observed by each of `origins`."""
        rows = np.where(self.origins < bars.dates[0], -step, np.searchsorted(bars.dates, self.origins))
        is_finite = np.isfinite(values)
        return values[is_finite].tolist(), np.searchsorted(rows[is_finite] + step, origins, "right").tolist()


def _iterate_sorted(values: list[float], counts: list[int], window: int) -> Iterator[list[float]]:
    """For each of the ascending `counts`, the last `window` of `values[:count]`, sorted."""
    end = counts[0]
    sorted_values = sorted(values[max(0, end - window) : end])
    for count in counts:
        while end < count:
            bisect.insort(sorted_values, values[end])
            if end >= window:
                del sorted_values[bisect.bisect_left(sorted_values, values[end - window])]
            end += 1
        yield sorted_values


def _compute_rank(score_count: int, miss_rate: float) -> int:
    return int((score_count + 1) * miss_rate / 2 + 1e-9)


def _compute_expanding_bounds(scores: list[float], counts: list[int], level: float) -> tuple[list[float], list[float]]:
    """The lower and upper bounds from the first n `scores`, for each n in `counts`."""
    lower, upper, miss_rate = [], [], 1 - level
    for count, sorted_scores in zip(counts, _iterate_sorted(scores, counts, len(scores)), strict=True):
        rank = _compute_rank(count, miss_rate)
        lower.append(sorted_scores[rank - 1] if rank else math.nan)
        upper.append(sorted_scores[-rank] if rank else math.nan)
    return lower, upper


def _compute_adaptive_bounds(scores: list[float], level: float) -> Floats:
    """Adaptive conformal inference (Gibbs and Candès, 2021). Row n has the two bounds from the first n `scores`.

    The miss rate that sets the bounds falls after a score outside them, and rises after one inside.
    """
    nominal_rate = miss_rate = 1 - level
    bounds, sorted_scores = [(math.nan, math.nan)], list[float]()
    for count, score in enumerate(scores, 1):
        lower, upper = bounds[-1]
        if not math.isnan(lower):
            is_miss = not lower <= score <= upper
            miss_rate = min(max(miss_rate + _ADAPTATION_RATE * nominal_rate * (nominal_rate - is_miss), 0), 1)
        bisect.insort(sorted_scores, score)
        rank = max(_compute_rank(count, miss_rate), 1)
        bounds.append(
            (sorted_scores[rank - 1], sorted_scores[-rank]) if _compute_rank(count, nominal_rate) else bounds[0]
        )
    return np.array(bounds)


def widen_path_intervals(history: Bars, forecast: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Widen the bounds of a fixed-origin forecast of a level, so that they contain `forecast` and never narrow.

    The errors at a late step overlap, so few of them are independent. After the last step at which `history` has
    `_MIN_INDEPENDENT_ERRORS` non-overlapping errors, each half-width grows at least as the square root of the step.
    """
    steps = np.arange(1, forecast.shape[1] + 1)
    reliable_steps = min(max(len(history) // _MIN_INDEPENDENT_ERRORS, 1), len(steps))
    half_widths = np.maximum([forecast - lower, upper - forecast], 0)
    growth = np.where(steps > reliable_steps, np.sqrt(steps / reliable_steps), np.nan)
    below, above = np.fmax.accumulate(np.fmax(half_widths, half_widths[..., [reliable_steps - 1]] * growth), axis=-1)
    return np.maximum(forecast - below, history.floor), forecast + above


def _compute_origin_volatility(bars: Bars, origins: Ints) -> Floats:
    """The EWMA volatility in the units of `bars.y`, with shape (origins, 1)."""
    return compute_ewma_volatility(bars.compute_changes())[origins, None] * _get_price_scale(bars, origins)


def _get_price_scale(bars: Bars, origins: Ints) -> Floats | float:
    """The factor that converts a return at each origin to the units of `bars.y`."""
    return bars.y[origins, None] - bars.floor if bars.kind == "level" else 1.0
