"""Simulated prices, for the conformance suite and for users' own tests."""

import numpy as np
import pandas as pd

from foretick.data.bars import PRICE_COLUMNS, Floats
from foretick.data.panel import Panel


def prices_from(returns: Floats, seed: int = 0) -> pd.DataFrame:
    """Weekday bars whose closes have the log returns `returns`. The other columns have no predictive power."""
    rng = np.random.default_rng(seed)
    close = 100 * np.exp(np.cumsum(returns))
    gap, up, down = np.std(returns) * rng.normal(0, 0.3, (3, len(returns)))
    open_price = close * np.exp(gap - returns)
    return pd.DataFrame(
        {
            "date": pd.bdate_range("2010-01-04", periods=len(returns)),
            "open": open_price,
            "high": np.maximum(open_price, close) * np.exp(np.abs(up)),
            "low": np.minimum(open_price, close) * np.exp(-np.abs(down)),
            "close": close,
            "volume": np.round(rng.lognormal(13, 0.3, len(returns))),
        }
    )


def simulated_prices(size: int = 361, seed: int = 0, autocorrelation: float = 0.0) -> pd.DataFrame:
    """Bars with a daily volatility near 1%. `autocorrelation` is the AR(1) coefficient of the returns."""
    returns = np.random.default_rng([seed, 1]).normal(0, 0.01, size)
    for row in range(1, size):
        returns[row] += autocorrelation * returns[row - 1]
    return prices_from(returns, seed)


def simulate_universe(symbol_count: int, date_count: int) -> Panel:
    """A panel with predictable returns, listings, delistings, suspensions, changing members and one extra column.

    Those events occur throughout, so that a model that reads later dates scores differently without them.
    """
    generator, shape = np.random.default_rng(0), (date_count, symbol_count)
    tables = [simulated_prices(date_count, seed, autocorrelation=0.7) for seed in range(symbol_count)]
    rows, indices = np.indices(shape)
    event_rows = date_count - 1 - indices**2 * date_count // (2 * symbol_count**2) - 10
    has_bar = np.select([indices % 4 == 1, indices % 4 == 2], [rows >= event_rows, rows <= event_rows], True)
    has_bar &= (rows + 7 * indices) % 97 >= 3
    columns = {name: np.column_stack([table[name] for table in tables]) for name in PRICE_COLUMNS}
    return Panel(
        dates=tables[0]["date"].to_numpy(dtype="datetime64[s]"),
        symbols=tuple(f"S{index:02d}" for index in range(symbol_count)),
        columns={name: np.where(has_bar, values, np.nan) for name, values in columns.items()},
        members=has_bar & ((rows + indices) % symbol_count >= 4),
        features={"extra": np.where(has_bar, generator.standard_normal(shape), np.nan)},
    )
