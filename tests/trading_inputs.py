"""Markets and forecast tables for the tests of trading, built from arrays."""

import numpy as np
import pandas as pd

from foretick.data.prices import Prices
from foretick.trading.market import Market
from foretick.trading.simulation import trade_forecasts


def make_dates(count, start="2021-01-04"):
    return pd.bdate_range(start, periods=count)


def make_market(closes, symbol="TEST", start="2021-01-04", calendar=None, **columns):
    table = pd.DataFrame({"date": make_dates(len(closes), start), "close": closes, **columns})
    table = table.astype(dict.fromkeys(["close", *columns], float))
    return Market.from_prices(Prices(symbol, table, "file", "none", "daily", calendar))


def make_forecasts(market, values, baselines=0.0, first_origin=0):
    """A test span with one origin for each row of `values`, which has shape (origins,) or (origins, steps)."""
    values = np.asarray(values, dtype=float).reshape(len(values), -1)
    origin_count, horizon = values.shape
    return pd.DataFrame(
        {
            "origin": np.repeat(market.dates[first_origin:][:origin_count], horizon),
            "step": np.tile(np.arange(1, horizon + 1), origin_count),
            "split": "test",
            "forecast": values.ravel(),
            "baseline": np.repeat(np.broadcast_to(baselines, origin_count), horizon),
        }
    )


def trade_universe(strategy, closes, scores, members=True, symbols=None):
    """The arrays have shape (dates, symbols). A NaN close is a missing bar. `scores` has two dates fewer."""
    closes = np.asarray(closes, dtype=float)
    symbols = symbols or [f"S{index:02}" for index in range(closes.shape[1])]
    index = pd.MultiIndex.from_product([make_dates(len(closes)), symbols], names=["date", "symbol"])
    padded_scores = np.full(closes.shape, np.nan)
    padded_scores[:-2], padded_scores[-2] = scores, 0  # the last origin is too late to be traded
    columns = {"close": closes, "member": np.broadcast_to(members, closes.shape), "forecast": padded_scores}
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
    table = table.dropna(subset="close").reset_index()
    forecasts = table[table["member"]].dropna().rename(columns={"date": "origin"}).assign(split="test")
    market = Market.from_prices(Prices("universe", table, "file", "none", "daily"))
    return trade_forecasts(forecasts, market, strategy, "rank", 1)


def simulate_universe_arrays(date_count=120, symbol_count=12, seed=0):
    """Closes with suspensions, a listing and a delisting, persistent scores, and a membership that changes."""
    rng = np.random.default_rng(seed)
    closes = 50 * np.exp(np.cumsum(rng.normal(0, 0.02, (date_count, symbol_count)), axis=0))
    closes[20:30, 0] = closes[:40, 1] = closes[60:, 2] = np.nan
    closes[rng.random(closes.shape) < 0.02] = np.nan
    members = np.repeat(rng.random((date_count // 20, symbol_count)) < 0.85, 20, axis=0)
    return closes, np.cumsum(rng.normal(size=(date_count - 2, symbol_count)), axis=0), members
