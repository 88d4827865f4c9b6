"""Simulated universes with a known cross-sectional signal, as the long tables that users load."""

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Mask

VOLATILITY = 0.02
"""The standard deviation of a symbol's own daily log return. The market adds 0.01, common to all symbols."""
REVERSAL_WINDOW = 5
FACTOR_COLUMN = "alpha"
_FACTOR_PERSISTENCE = 0.95


def simulate_panel(
    symbol_count: int,
    date_count: int,
    *,
    seed: int = 0,
    signal: float = 0.0,
    column_signal: float | None = None,
    listings: float = 0.0,
    delistings: float = 0.0,
    suspensions: float = 0.0,
    start: str = "2010-01-04",
) -> pd.DataFrame:
    """A table of `symbol,date,open,high,low,close,volume` on weekdays, sorted by date and then symbol.

    The symbols are S0000, S0001 and so on. Each signal is about the IC of its factor at origin t with the return from
    the close of t + 1 to that of t + 2, which is the label at horizon 1. Keep them at 0.4 or less.

    - `signal`: the factor is minus the symbol's return over the last `REVERSAL_WINDOW` bars.
    - `column_signal`: the factor is an extra column, `FACTOR_COLUMN`, which exists unless this is None. It is a slow
      AR(1) process, so `data.feature_lag=1` costs it only 5% of its IC.
    - `listings`, `delistings`: the fraction of symbols that list late, or delist early.
    - `suspensions`: about the fraction of bars that are absent, in runs of five.
    """
    generator, shape = np.random.default_rng(seed), (date_count, symbol_count)
    shocks, factor = generator.standard_normal(shape), generator.standard_normal(shape)
    for row in range(1, date_count):
        factor[row] = _FACTOR_PERSISTENCE * factor[row - 1] + np.sqrt(1 - _FACTOR_PERSISTENCE**2) * factor[row]
    shocks *= np.sqrt(1 - signal**2 - (column_signal or 0) ** 2)
    for row in range(REVERSAL_WINDOW + 1, date_count):
        past_return = shocks[row - REVERSAL_WINDOW - 1 : row - 1].sum(axis=0) / np.sqrt(REVERSAL_WINDOW)
        shocks[row] += (column_signal or 0) * factor[row - 2] - signal * past_return
    log_returns = VOLATILITY * shocks + generator.normal(0, 0.01, (date_count, 1))
    columns = _simulate_bars(generator, log_returns) | ({} if column_signal is None else {FACTOR_COLUMN: factor})
    has_bar = _simulate_trading_days(generator, shape, listings, delistings, suspensions)
    rows, symbol_indices = np.nonzero(has_bar)
    keys = {
        "symbol": pd.Index([f"S{index:04d}" for index in range(symbol_count)]).take(symbol_indices),
        "date": pd.bdate_range(start, periods=date_count, unit="s")[rows],
    }
    return pd.DataFrame(keys | {name: columns.pop(name)[has_bar] for name in list(columns)}, copy=False)


def simulate_members(table: pd.DataFrame, *, seed: int = 0, turnover: float = 0.5) -> pd.DataFrame:
    """A table of `symbol,start,end` for the symbols of `table`. An empty `end` is a membership that continues.

    The fraction `turnover` of the symbols join late, leave early, or leave and rejoin, in equal parts.
    """
    generator, dates = np.random.default_rng(seed), pd.DatetimeIndex(table["date"].unique()).sort_values()
    periods = []
    for symbol in sorted(table["symbol"].unique()):
        early, late = dates[np.sort(generator.choice(np.arange(1, len(dates) - 1), 2, replace=False))]
        patterns = [[(dates[0], None)], [(early, None)], [(dates[0], late)], [(dates[0], early), (late, None)]]
        pattern = patterns[generator.choice(4, p=[1 - turnover, *[turnover / 3] * 3])]
        periods += [(symbol, *period) for period in pattern]
    return pd.DataFrame(periods, columns=["symbol", "start", "end"])


def _simulate_bars(generator: np.random.Generator, log_returns: Floats) -> dict[str, Floats]:
    shape = log_returns.shape
    close = generator.uniform(10, 100, shape[1]) * np.exp(np.cumsum(log_returns, axis=0))
    opens = close * np.exp(generator.normal(0, 0.3 * VOLATILITY, shape) - 0.8 * log_returns)
    return {
        "open": opens,
        "high": np.maximum(opens, close) * np.exp(generator.exponential(0.3 * VOLATILITY, shape)),
        "low": np.minimum(opens, close) / np.exp(generator.exponential(0.3 * VOLATILITY, shape)),
        "close": close,
        "volume": np.round(generator.lognormal(13, 1, shape[1]) * generator.lognormal(0, 0.3, shape)),
    }


def _simulate_trading_days(
    generator: np.random.Generator, shape: tuple[int, int], listings: float, delistings: float, suspensions: float
) -> Mask:
    """Listings fall in the first 60% of the dates, and delistings in the last 30%."""
    date_count, symbol_count = shape
    first_rows = np.where(generator.random(symbol_count) < listings, generator.uniform(0, 0.6, symbol_count), 0)
    last_rows = np.where(generator.random(symbol_count) < delistings, generator.uniform(0.7, 1, symbol_count), 1)
    positions = np.arange(date_count)[:, None] / date_count
    is_suspended = (generator.random((date_count // 5 + 1, symbol_count)) < suspensions).repeat(5, axis=0)
    return np.asarray((positions >= first_rows) & (positions <= last_rows) & ~is_suspended[:date_count])
