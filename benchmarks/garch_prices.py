"""Simulated prices with clustered volatility, on which no default was tuned."""

import numpy as np
import pandas as pd

from foretick.testing import prices_from


def simulate_garch_prices(bar_count, seed=0):
    """Return daily bars with GARCH(1,1) returns and t(5) shocks."""
    shocks = np.random.default_rng([bar_count, seed]).standard_t(5, bar_count) / np.sqrt(5 / 3)
    variance = 1.0
    for index in range(bar_count):
        shocks[index] *= np.sqrt(variance)
        variance = 0.03 + 0.07 * shocks[index] ** 2 + 0.9 * variance
    return prices_from(shocks * 0.01, seed).assign(date=pd.date_range(end="2024-12-31", periods=bar_count, freq="B"))
