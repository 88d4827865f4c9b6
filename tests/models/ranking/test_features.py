"""The rolling statistics, the ranks and the feature library, against pandas in float64."""

import numpy as np
import pandas as pd
import pytest
from panel_factory import make_irregular_panel, replace_fields

from foretick.models.ranking import rolling
from foretick.models.ranking.cross_section import MemberLayout, compute_member_mean, rank_rows
from foretick.models.ranking.features import FEATURE_FUNCTIONS, FEATURE_MEMORY

PANEL = make_irregular_panel(12, 330)


def compute_library(panel):
    with np.errstate(all="ignore"):
        return {name: values for function in FEATURE_FUNCTIONS.values() for name, values in function(panel)}


def roll(frame, window):
    return frame.rolling(window, min_periods=(window + 1) // 2)


def compute_rms(frame, window):
    return np.sqrt(roll(frame**2, window).mean())


def compute_expected_features(panel):
    """Every feature, from its definition in docs/models/rankers.md."""
    opens, high, low, close, volume = (pd.DataFrame(panel.columns[name]) for name in panel.columns)
    last_close = close.ffill(limit=10)
    returns, gaps = np.log(close / last_close.shift()), np.log(opens / last_close.shift())
    ranges, changes = np.log(high / low), np.log(volume / volume.shift())

    def broadcast_mean(frame):
        return pd.DataFrame(dict.fromkeys(frame.columns, frame.where(panel.members).mean(axis=1)))

    market = broadcast_mean(returns)
    excess = returns - market
    beta = roll(returns * market, 120).mean() / roll(market.where(returns.notna()) ** 2, 120).mean()
    residuals, is_narrow = returns - beta.fillna(1) * market, ranges < roll(ranges, 20).mean()
    upper, lower = (lambda frame, n: frame.rolling(n, 1).max()), (lambda frame, n: frame.rolling(n, 1).min())
    return {
        "return": lambda n: last_close / last_close.shift(n),
        "lagged_return": returns.shift,
        "momentum": lambda n: last_close.shift(20) / last_close.shift(n),
        "seasonal_return": lambda: last_close.shift(228) / last_close.shift(248),
        "mean_sign": lambda n: roll(np.sign(returns), n).mean(),
        "close_to_mean": lambda n: close / roll(close, n).mean(),
        "range_position": lambda n: (close - lower(close, n)) / (upper(close, n) - lower(close, n)),
        "close_to_max": lambda n: close / upper(close, n),
        "close_to_min": lambda n: close / lower(close, n),
        "volatility": lambda n: compute_rms(returns, n),
        "volatility_ratio": lambda m, n: compute_rms(returns, m) / compute_rms(returns, n),
        "max_return": lambda n: upper(returns, n),
        "min_return": lambda n: lower(returns, n),
        "skewness": lambda n: roll(returns**3, n).mean() / compute_rms(returns, n) ** 3,
        "autocorrelation": lambda n: roll(returns, n).corr(returns.shift()),
        "beta": lambda n: beta,
        "beta_return": lambda n: (beta - 1) * roll(market, n).mean(),
        "market_correlation": lambda n: roll(returns, n).corr(market),
        "residual_volatility": lambda n: compute_rms(residuals, n),
        "residual_return": lambda n: roll(residuals, n).mean() / compute_rms(residuals, 60),
        "robust_return": lambda n: roll(excess / (excess.abs() + broadcast_mean(excess.abs())), n).mean(),
        "range": lambda n: roll(ranges, n).mean(),
        "range_ratio": lambda m, n: roll(ranges, m).mean() / roll(ranges, n).mean(),
        "range_variation": lambda n: compute_rms(ranges, n) / roll(ranges, n).mean(),
        "close_to_low": lambda: np.log(close / low),
        "close_to_midpoint": lambda n: roll(np.log(close / np.sqrt(high * low)), n).mean(),
        "close_position": lambda n: roll(np.log(close / low) / ranges, n).mean(),
        "narrow_range_return": lambda n: roll(excess * is_narrow, n).mean(),
        "wide_range_return": lambda n: roll(excess * ~is_narrow, n).mean(),
        "gap": lambda n: roll(gaps, n).mean(),
        "body": lambda n: roll(np.log(close / opens), n).mean(),
        "upper_shadow": lambda n: roll(np.log(high / np.maximum(opens, close)), n).mean(),
        "lower_shadow": lambda n: roll(np.log(np.minimum(opens, close) / low), n).mean(),
        "absolute_gap": lambda n: roll((gaps - broadcast_mean(gaps)).abs(), n).mean(),
        "volume_ratio": lambda m, n: roll(volume, m).mean() / roll(volume, n).mean(),
        "volume_change": lambda: changes,
        "volume_variation": lambda n: compute_rms(volume, n) / roll(volume, n).mean(),
        "return_times_volume": lambda: excess * volume / roll(volume, 20).mean(),
        "volume_volatility": lambda n: compute_rms(changes, n),
        "close_to_vwap": lambda n: close / (roll(close * volume, n).sum() / roll(volume, n).sum()),
        "return_volume_correlation": lambda n: roll(returns, n).corr(changes),
    }


def test_every_feature_matches_pandas():
    definitions = compute_expected_features(PANEL)
    for name, values in compute_library(PANEL).items():
        family = name.rstrip("_0123456789")
        expected = definitions[family](*map(int, name.removeprefix(family).split("_")[1:])).to_numpy()
        assert np.isfinite(expected).any(), name
        np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-3 * np.nanstd(expected), err_msg=name)


def test_features_are_bit_identical_from_memory_dates_in_any_order_of_symbols():
    recent = PANEL[-FEATURE_MEMORY:]
    columns = {name: values[:, ::-1] for name, values in recent.columns.items()}
    actual = compute_library(replace_fields(recent, columns=columns, members=recent.members[:, ::-1]))
    for name, values in compute_library(PANEL).items():
        np.testing.assert_array_equal(actual[name][-1, ::-1], values[-1], name)


def test_features_do_not_depend_on_the_units_of_prices_and_volumes():
    factors = 2.0 ** np.arange(-6, 6)
    columns = {
        name: values * (factors[::-1] if name == "volume" else factors) for name, values in PANEL.columns.items()
    }
    np.testing.assert_equal(compute_library(replace_fields(PANEL, columns=columns)), compute_library(PANEL))


@pytest.mark.parametrize("window", [1, 2, 7, 60, 400])
def test_rolling_statistics_match_pandas(window):
    values = np.diff(np.log(PANEL.columns["close"]), axis=0)
    frame = pd.DataFrame(values)
    np.testing.assert_allclose(rolling.compute_rolling_mean(values, window), roll(frame, window).mean(), atol=1e-14)
    np.testing.assert_array_equal(rolling.compute_rolling_max(values, window), frame.rolling(window, 1).max())
    np.testing.assert_array_equal(rolling.fill_forward(values, window), frame.ffill(limit=window))
    np.testing.assert_array_equal(rolling.shift_rows(values, window), frame.shift(window))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(40, 1), (40, 7), (150, 300), (2, 20_000)])
def test_ranks_match_pandas_with_ties_and_missing_values(shape, dtype):
    generator = np.random.default_rng(0)
    values = generator.standard_normal(shape).astype(dtype)
    is_special = generator.random(shape) < 0.5
    values[is_special] = generator.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -2.5], is_special.sum())
    frame = pd.DataFrame(np.where(np.isfinite(values), values, np.nan))
    expected = (2 * frame.rank(axis=1).to_numpy() - 1) / frame.count(axis=1).to_numpy()[:, None] - 1
    np.testing.assert_allclose(rank_rows(np.asfortranarray(values)), np.nan_to_num(127 * expected), atol=0.5001)


def test_values_that_differ_by_rounding_are_tied():
    assert rank_rows(np.array([[0.1 + 0.2, 0.3, np.nextafter(0.5, 0), 0.5]])).tolist() == [[-64, -64, 64, 64]]


def test_non_members_affect_neither_ranks_nor_means():
    values, members = np.array([[0.5, 9.0, 0.25, np.nan]]), np.array([[True, False, True, True]])
    assert MemberLayout(members).rank_members(values).tolist() == [[64, -64, 0]]
    assert compute_member_mean(values, members).item() == 0.375
