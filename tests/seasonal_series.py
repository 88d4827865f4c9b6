"""Series for the tests of seasonal ARIMA and ETS."""

import numpy as np
import pandas as pd

from foretick.data.bars import Bars
from foretick.testing import prices_from


def make_bars(values, kind="level", features=None):
    y = np.array(values, dtype=float)
    dates = pd.bdate_range("2000-01-03", periods=len(y)).to_numpy("datetime64[s]")
    return Bars(dates, y, kind, {"close": y}, features or {})


def simulate_seasonal_returns(size, period):
    """A fixed cycle of mean returns, and the noise around it. Both have a standard deviation of 1%."""
    cycle = np.sin(2 * np.pi * np.arange(size) / period + 1)
    return 0.01 * np.sqrt(2) * cycle, np.random.default_rng(period).normal(0, 0.01, size)


def simulate_seasonal_prices(size=700, period=5):
    """The best possible one-step relative RMSE is the square root of 1/2."""
    return prices_from(sum(simulate_seasonal_returns(size, period)))
