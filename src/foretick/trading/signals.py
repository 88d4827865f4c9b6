"""Converting a forecast table to the one number per origin and symbol that a strategy trades on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Ints
from foretick.data.targets import LEVEL_FLOORS, TARGET_KINDS
from foretick.errors import DataError
from foretick.evaluation.metrics import reshape_by_origin
from foretick.trading.market import Market

_ROUNDING_ERROR = 1e-12


@dataclass(frozen=True, eq=False)
class Signals:
    """`values` has shape (origins, symbols), and is NaN where a symbol has no forecast.

    A value is an expected return, one bar's volatility or a ranking score. `origins` are rows of the market, and
    `last_row` is the last row of their span.
    """

    origins: Ints
    values: Floats
    last_row: int


def compute_signals(
    forecasts: pd.DataFrame, market: Market, target: str, horizon: int, delay: int, column: str = "forecast"
) -> Signals:
    """The signals of one split. They cover the steps after `delay`, or all the steps if the horizon has none."""
    indices, origin_dates = pd.factorize(forecasts["origin"], sort=True)
    origins = pd.Index(market.dates).get_indexer(origin_dates).astype(np.int64)
    if (origins < 0).any():
        raise DataError(f"The forecasts have the origin {origin_dates[origins.argmin()]}, which the prices lack.")
    kind, skipped_count = TARGET_KINDS[target], delay if delay < horizon else 0
    # A ranking has an origin on every date of its span but the last, whatever its horizon.
    last_row = int(origins[-1]) + (1 if kind == "rank" else horizon)
    if kind == "rank":
        scores = np.full((len(origins), len(market.symbols)), np.nan)
        symbol_indices, symbols = pd.factorize(forecasts["symbol"])
        scores[indices, pd.Index(market.symbols).get_indexer(symbols)[symbol_indices]] = forecasts[column].to_numpy()
        return Signals(origins, scores, last_row)
    steps = reshape_by_origin(forecasts, column)
    if kind == "volatility":
        return Signals(origins, np.sqrt(np.mean(steps[:, skipped_count:] ** 2, axis=1, keepdims=True)), last_row)
    if kind == "level":
        origin_levels = reshape_by_origin(forecasts, "baseline")[:, :1]
        steps = np.diff(steps, axis=1, prepend=origin_levels) / (origin_levels - LEVEL_FLOORS[target])
    expected_returns = steps[:, skipped_count:].sum(axis=1, keepdims=True)
    return Signals(origins, np.where(np.abs(expected_returns) > _ROUNDING_ERROR, expected_returns, 0), last_row)
