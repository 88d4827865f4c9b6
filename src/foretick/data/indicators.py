"""Technical indicators from TA-Lib, normalized so that they do not depend on the price scale."""

from collections.abc import Collection
from typing import Literal, get_args

import numpy as np
import pandas as pd

from foretick.data.bars import Bars, Floats

Family = Literal["sma", "ema", "bollinger", "rsi", "macd", "atr", "volume"]
FAMILIES: tuple[Family, ...] = get_args(Family)

INDICATOR_MEMORY = 200
"""The bar count after which EMA, RSI, MACD and ATR depend on the start of the history by less than 1e-4."""


def compute_indicators(bars: Bars, families: Collection[Family] = FAMILIES) -> dict[str, Floats]:
    """Arrays named `ta.*`, whose row t uses only the bars up to t and is NaN during the indicator's warm-up.

    A family is omitted if `bars` lacks the columns that it needs.
    """
    if not families:
        return {}
    import talib

    # TA-Lib treats very small numbers as zero, so prices are rescaled to start at 1.
    first_close = bars.columns["close"][0]
    close = bars.columns["close"] / first_close
    indicators: dict[str, Floats] = {}
    if "sma" in families:
        indicators |= {f"sma_{period}": np.log(close / talib.SMA(close, period)) for period in (5, 20, 50)}
    if "ema" in families:
        indicators |= {f"ema_{period}": np.log(close / talib.EMA(close, period)) for period in (12, 26)}
    if "bollinger" in families:
        upper, middle, lower = talib.BBANDS(close, 20, 2, 2)
        indicators["bollinger_position"] = _divide_or_nan(close - middle, upper - middle)
        indicators["bollinger_width"] = (upper - lower) / middle
    if "rsi" in families:
        indicators["rsi_14"] = talib.RSI(close, 14)
    if "macd" in families:
        macd, _, histogram = talib.MACD(close, 12, 26, 9)
        indicators |= {"macd": macd / close, "macd_histogram": histogram / close}
    if "atr" in families and {"high", "low"} <= bars.columns.keys():
        # fmax and fmin replace NaN by the close: TA-Lib would propagate it to every later row.
        high, low = (
            np.fmax(bars.columns["high"] / first_close, close),
            np.fmin(bars.columns["low"] / first_close, close),
        )
        indicators["atr_14"] = talib.ATR(high, low, close, 14) / close
    if "volume" in families and "volume" in bars.columns:
        volume = bars.columns["volume"]
        mean_volume = pd.Series(volume).rolling(20, min_periods=10).mean().to_numpy()
        indicators["volume_20"] = np.log1p(_divide_or_nan(volume, mean_volume))
    # The prefix prevents collisions with the names of a user's features.
    return {f"ta.{name}": values for name, values in indicators.items()}


def _divide_or_nan(numerator: Floats, denominator: Floats) -> Floats:
    return np.asarray(np.divide(numerator, denominator, out=np.full(len(numerator), np.nan), where=denominator > 0))
