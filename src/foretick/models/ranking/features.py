"""The feature library: scale-free functions of prices and volumes, in named groups.

Windows are in bars. Only a feature's rank within a date is used, so a ratio needs no logarithm and no `- 1`. NaN and
infinity mean that the value is missing. Saved models store the names, so never change a released feature's meaning.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from foretick.data.panel import Panel
from foretick.models.ranking.cross_section import compute_member_mean
from foretick.models.ranking.rolling import (
    Values,
    compute_rolling_correlation,
    compute_rolling_max,
    compute_rolling_mean,
    compute_rolling_min,
    compute_rolling_rms,
    fill_forward,
    shift_rows,
)

type FeatureFunction = Callable[[Panel], Mapping[str, ArrayLike] | Iterable[tuple[str, ArrayLike]]]
"""Returns or yields named arrays of shape (dates, symbols), whose row t depends only on the panel's rows up to t."""
type Features = Iterator[tuple[str, Values]]

FEATURE_MEMORY = 260
"""The number of bars, up to and including a date, that determine every feature on that date."""
_FILL_LIMIT = 10
"""The number of bars for which a suspended symbol keeps its last close."""


def compute_return_features(panel: Panel) -> Features:
    close, returns = _fill_close(panel), _compute_returns(panel)
    for window in (1, 2, 3, 5, 10, 20, 60, 120):
        yield f"return_{window}", close / shift_rows(close, window)
    for lag in (1, 2, 3, 4, 5):
        yield f"lagged_return_{lag}", shift_rows(returns, lag)
    for window in (120, 240):
        yield f"momentum_{window}", shift_rows(close, 20) / shift_rows(close, window)
    yield "seasonal_return", shift_rows(close, 228) / shift_rows(close, 248)
    for window in (5, 20, 60):
        yield f"mean_sign_{window}", compute_rolling_mean(np.sign(returns), window)


def compute_trend_features(panel: Panel) -> Features:
    close = _get_column(panel, "close")
    for window in (5, 10, 20, 60):
        yield f"close_to_mean_{window}", close / compute_rolling_mean(close, window)
    for window in (5, 20, 60, 240):
        highest, lowest = compute_rolling_max(close, window), compute_rolling_min(close, window)
        yield f"range_position_{window}", (close - lowest) / (highest - lowest)
        if window in (20, 240):
            yield f"close_to_max_{window}", close / highest
            yield f"close_to_min_{window}", close / lowest


def compute_volatility_features(panel: Panel) -> Features:
    returns = _compute_returns(panel)
    volatilities = {window: compute_rolling_rms(returns, window) for window in (5, 20, 60, 240)}
    for window, volatility in volatilities.items():
        yield f"volatility_{window}", volatility
    for short, long in ((5, 60), (20, 240)):
        yield f"volatility_ratio_{short}_{long}", volatilities[short] / volatilities[long]
    for window in (5, 20, 60):
        yield f"max_return_{window}", compute_rolling_max(returns, window)
        yield f"min_return_{window}", compute_rolling_min(returns, window)
    for window in (20, 60):
        third_moment, volatility = compute_rolling_mean(returns**2 * returns, window), volatilities[window]
        yield f"skewness_{window}", third_moment / (volatility**2 * volatility)
    yield "autocorrelation_20", compute_rolling_correlation(returns, shift_rows(returns, 1), 20)


def compute_market_features(panel: Panel) -> Features:
    """The market is the equal-weighted mean of each date's members."""
    returns = _compute_returns(panel)
    market = compute_member_mean(returns, panel.members)
    beta = compute_rolling_mean(returns * market, 120) / compute_rolling_mean(market**2 + 0 * returns, 120)
    yield "beta_120", beta
    yield "beta_return_5", (beta - 1) * compute_rolling_mean(market, 5)
    for window in (20, 60):
        yield f"market_correlation_{window}", compute_rolling_correlation(returns, market, window)
    residuals = returns - np.where(np.isfinite(beta), beta, 1) * market
    volatilities = {window: compute_rolling_rms(residuals, window) for window in (5, 20, 60)}
    for window, volatility in volatilities.items():
        yield f"residual_volatility_{window}", volatility
        yield f"residual_return_{window}", compute_rolling_mean(residuals, window) / volatilities[60]
    excess = returns - market
    bounded_excess = excess / (np.abs(excess) + compute_member_mean(np.abs(excess), panel.members))
    for window in (20, 60, 240):
        yield f"robust_return_{window}", compute_rolling_mean(bounded_excess, window)


def compute_range_features(panel: Panel) -> Features:
    if not {"high", "low"} <= panel.columns.keys():
        return
    high, low, close = (_get_column(panel, name) for name in ("high", "low", "close"))
    ranges, above_low = np.log(high / low), np.log(close / low)
    mean_ranges = {window: compute_rolling_mean(ranges, window) for window in (5, 20, 60)}
    yield "range_1", ranges
    yield "range_20", mean_ranges[20]
    yield "range_ratio_1_20", ranges / mean_ranges[20]
    yield "range_ratio_5_60", mean_ranges[5] / mean_ranges[60]
    yield "range_variation_20", compute_rolling_rms(ranges, 20) / mean_ranges[20]
    yield "close_to_low", above_low
    for window in (1, 5, 20):
        yield f"close_to_midpoint_{window}", compute_rolling_mean(above_low - ranges / 2, window)
    yield "close_position_60", compute_rolling_mean(above_low / ranges, 60)
    returns = _compute_returns(panel)
    excess, is_narrow = returns - compute_member_mean(returns, panel.members), ranges < mean_ranges[20]
    for window in (20, 60, 240):
        yield f"narrow_range_return_{window}", compute_rolling_mean(excess * is_narrow, window)
    yield "wide_range_return_20", compute_rolling_mean(excess * ~is_narrow, 20)


def compute_candle_features(panel: Panel) -> Features:
    if "open" not in panel.columns:
        return
    opens, close = _get_column(panel, "open"), _get_column(panel, "close")
    gaps = np.log(opens / shift_rows(_fill_close(panel), 1))
    components = {"gap": gaps, "body": np.log(close / opens)}
    if {"high", "low"} <= panel.columns.keys():
        components["upper_shadow"] = np.log(_get_column(panel, "high") / np.maximum(opens, close))
        components["lower_shadow"] = np.log(np.minimum(opens, close) / _get_column(panel, "low"))
    for name, values in components.items():
        for window in (1, 5, 20):
            yield f"{name}_{window}", compute_rolling_mean(values, window)
    yield "gap_240", compute_rolling_mean(gaps, 240)
    excess_gaps = np.abs(gaps - compute_member_mean(gaps, panel.members))
    for window in (5, 20):
        yield f"absolute_gap_{window}", compute_rolling_mean(excess_gaps, window)


def compute_volume_features(panel: Panel) -> Features:
    """No feature uses the traded value, since an adjusted price level depends on later dividends and splits."""
    if "volume" not in panel.columns:
        return
    volume, close, returns = _get_column(panel, "volume"), _get_column(panel, "close"), _compute_returns(panel)
    means = {window: compute_rolling_mean(volume, window) for window in (1, 5, 20, 60, 240)}
    for short, long in ((1, 20), (5, 60), (20, 240)):
        yield f"volume_ratio_{short}_{long}", means[short] / means[long]
    changes = np.log(volume / shift_rows(volume, 1))
    yield "volume_change", changes
    yield "volume_variation_20", compute_rolling_rms(volume, 20) / means[20]
    yield "return_times_volume", (returns - compute_member_mean(returns, panel.members)) * (volume / means[20])
    for window in (5, 20):
        yield f"volume_volatility_{window}", compute_rolling_rms(changes, window)
        yield f"close_to_vwap_{window}", close * means[window] / compute_rolling_mean(close * volume, window)
    for window in (5, 20, 60):
        yield f"return_volume_correlation_{window}", compute_rolling_correlation(returns, changes, window)


FEATURE_FUNCTIONS: Mapping[str, FeatureFunction] = {
    "returns": compute_return_features,
    "trend": compute_trend_features,
    "volatility": compute_volatility_features,
    "market": compute_market_features,
    "range": compute_range_features,
    "candles": compute_candle_features,
    "volume": compute_volume_features,
}


def _get_column(panel: Panel, name: str) -> Values:
    """In float32, which halves the time. A price or a volume of zero is missing."""
    values = panel.columns[name].astype(np.float32, order="C")
    return np.where(values > 0, values, np.nan)


def _fill_close(panel: Panel) -> Values:
    return fill_forward(_get_column(panel, "close"), _FILL_LIMIT)


def _compute_returns(panel: Panel) -> Values:
    """One-bar log returns. The first bar after a short suspension has the return over the whole suspension."""
    return np.log(_get_column(panel, "close") / shift_rows(_fill_close(panel), 1))
