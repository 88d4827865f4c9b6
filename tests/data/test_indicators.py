import numpy as np
import pandas as pd
import pytest

from foretick.data.indicators import INDICATOR_MEMORY, compute_indicators
from foretick.data.targets import Target
from foretick.testing import simulated_prices

TABLE = simulated_prices(600)


def compute_indicator_frame(table, *families):
    return pd.DataFrame(compute_indicators(Target().make_bars(table), *families))


def test_indicators_match_textbook_formulas():
    close, high, low, volume = (TABLE[name] for name in ("close", "high", "low", "volume"))
    change, previous_close = close.diff(), close.shift()
    gain, loss = (side.clip(lower=0).ewm(alpha=1 / 14).mean() for side in (change, -change))
    macd = close.ewm(span=12).mean() - close.ewm(span=26).mean()
    mean, deviation = close.rolling(20).mean(), close.rolling(20).std(ddof=0)
    expected = {
        "sma_20": np.log(close / mean),
        "ema_12": np.log(close / close.ewm(span=12).mean()),
        "bollinger_position": (close - mean) / (2 * deviation),
        "bollinger_width": 4 * deviation / mean,
        "rsi_14": 100 * gain / (gain + loss),
        "macd": macd / close,
        "macd_histogram": (macd - macd.ewm(span=9).mean()) / close,
        "atr_14": (np.maximum(high, previous_close) - np.minimum(low, previous_close)).ewm(alpha=1 / 14).mean() / close,
        "volume_20": np.log1p(volume / volume.rolling(20).mean()),
    }
    actual = compute_indicator_frame(TABLE)
    for name, values in expected.items():
        np.testing.assert_allclose(actual[f"ta.{name}"][400:], values[400:], atol=1e-7, err_msg=name)


@pytest.mark.parametrize("scale", [1e-9, 1e6])
def test_indicators_are_scale_invariant(scale):
    rescaled = TABLE.assign(**{name: TABLE[name] * scale for name in TABLE.columns.drop("date")})
    pd.testing.assert_frame_equal(compute_indicator_frame(rescaled), compute_indicator_frame(TABLE), atol=1e-9)


def test_indicators_converge_within_declared_memory():
    full_history = compute_indicator_frame(TABLE)
    assert (
        (compute_indicator_frame(TABLE[-INDICATOR_MEMORY:]).iloc[-1] - full_history.iloc[-1]).abs()
        < 1e-4 * full_history.std()
    ).all()


def test_families_without_required_columns_are_omitted():
    assert list(compute_indicator_frame(TABLE[["date", "close"]], ["rsi", "atr", "volume"])) == ["ta.rsi_14"]


def test_missing_high_or_volume_does_not_propagate():
    with_missing_values = TABLE.copy()
    with_missing_values.loc[100, ["high", "low", "volume"]] = np.nan
    assert compute_indicator_frame(with_missing_values)[101:].notna().all(axis=None)
