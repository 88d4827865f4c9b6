"""`data.weights`: several symbols as one series, which is rebalanced to the weights at each close."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import pandas as pd

from foretick.data.anomalies import find_anomalies
from foretick.data.bars import Dates, Floats, Ints, format_date
from foretick.data.calendars import compute_period_numbers
from foretick.data.prices import Prices
from foretick.data.validation import RawBars, describe_rows
from foretick.errors import DataError
from foretick.formatting import format_names

INITIAL_LEVEL = 100.0
_MAX_NAME_LENGTH = 60


def format_portfolio_name(weights: Mapping[str, float]) -> str:
    """Such as KO=0.5+PEP=0.5, which is valid in a registered name. A long one is replaced by a hash of it."""
    name = "+".join(f"{symbol}={weight:.10g}" for symbol, weight in weights.items())
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return name if len(name) <= _MAX_NAME_LENGTH else f"portfolio-{len(weights)}-{digest}"


def build_portfolio(weights: Mapping[str, float], constituents: Mapping[str, Prices], columns: Sequence[str]) -> Prices:
    """The portfolio on the bars that all `constituents` have, with their shared feature `columns`.

    Its return is the weighted sum of their simple returns, so the rest of the capital is cash that earns nothing. It
    has only a close: the constituents reach their highs and lows at different times.
    """
    first = next(iter(constituents.values()))
    if len({prices.interval for prices in constituents.values()}) > 1:
        intervals = format_names(f"{symbol} {prices.interval}" for symbol, prices in constituents.items())
        raise DataError(f"data.weights needs bars of one interval, and has: {intervals}. Set data.interval.")
    tables = _select_common_bars(constituents)
    dates = np.max([table["date"].to_numpy(dtype="datetime64[s]") for table in tables], axis=0)
    close = _compute_levels(weights, np.column_stack([table["close"] for table in tables]), dates)
    features = {name: _get_shared_column(name, tables) for name in columns}
    calendars = {prices.calendar for prices in constituents.values()}
    cautions = _describe_total_weight(weights)
    anomalies = find_anomalies(RawBars(dates, {"close": close, "source_close": close}))
    return Prices(
        symbol=format_portfolio_name(weights),
        table=pd.DataFrame({"date": dates, "close": close} | features),
        source=first.source,
        adjustment="; ".join(sorted({prices.adjustment for prices in constituents.values()})),
        interval=first.interval,
        calendar=calendars.pop() if len(calendars) == 1 else None,
        notes=(*cautions, *_describe_unused_bars(constituents, tables), *anomalies),
        cautions=cautions,
    )


def _compute_bar_keys(prices: Prices, reference_dates: Dates) -> Ints:
    """Equal for the same bar of two symbols. A holiday can give their weeks or months different dates."""
    dates = prices.table["date"].to_numpy(dtype="datetime64[s]")
    if prices.interval in ("weekly", "monthly"):
        return compute_period_numbers(dates, prices.interval, reference_dates)
    return np.asarray(dates, dtype=np.int64)


def _select_common_bars(constituents: Mapping[str, Prices]) -> list[pd.DataFrame]:
    all_dates = np.concatenate([prices.table["date"].to_numpy("datetime64[s]") for prices in constituents.values()])
    keys = [_compute_bar_keys(prices, all_dates) for prices in constituents.values()]
    if len(common_keys := reduce(np.intersect1d, keys)) < 2:
        spans = (
            f"{symbol} {' to '.join(map(format_date, prices.table['date'].to_numpy()[[0, -1]]))}"
            for symbol, prices in constituents.items()
        )
        raise DataError(
            f"The symbols of data.weights have fewer than two bars in common: {format_names(spans)}. Remove one."
        )
    return [
        prices.table.iloc[np.searchsorted(symbol_keys, common_keys, "right") - 1]
        for prices, symbol_keys in zip(constituents.values(), keys, strict=True)
    ]


def _compute_levels(weights: Mapping[str, float], closes: Floats, dates: Dates) -> Floats:
    returns = ((closes[1:] / closes[:-1] - 1) * list(weights.values())).sum(axis=1)
    if len(ruin_rows := np.flatnonzero(returns <= -1)):
        raise DataError(
            f"The portfolio of data.weights loses {-returns[ruin_rows[0]]:.0%} on "
            f"{format_date(dates[ruin_rows[0] + 1])}, which is all its capital. Use smaller weights: 0.5 is 50%."
        )
    return np.asarray(INITIAL_LEVEL * np.cumprod(np.append(1, 1 + returns)))


def _get_shared_column(name: str, tables: Sequence[pd.DataFrame]) -> Floats:
    values = tables[0][name].to_numpy()
    if not all(np.array_equal(values, table[name], equal_nan=True) for table in tables[1:]):
        raise DataError(
            f"data.features lists {name}, which differs between the symbols of data.weights. A portfolio's features "
            "are symbols, or columns that all its symbols share."
        )
    return np.asarray(values)


def _describe_total_weight(weights: Mapping[str, float]) -> tuple[str, ...]:
    """No caution for a fully invested portfolio, nor for a neutral one, whose weights sum to 0."""
    total = math.fsum(weights.values())
    if min(abs(total), abs(total - 1)) < 0.005:
        return ()
    remainder = "held in cash" if total < 1 else "borrowed"
    return (f"data.weights sum to {total:.4g}, so {abs(1 - total):.0%} of the capital is {remainder} at no interest.",)


def _describe_unused_bars(constituents: Mapping[str, Prices], tables: Sequence[pd.DataFrame]) -> list[str]:
    """Notes on the symbols that limit the portfolio's span, and on the dates within it that some symbol lacks."""
    earlier, later, skipped_dates = [], [], list[Dates]()
    for (symbol, prices), table in zip(constituents.items(), tables, strict=True):
        dates, used_dates = prices.table["date"].to_numpy(), table["date"].to_numpy()
        earlier += [symbol] if dates[0] < used_dates[0] else []
        later += [symbol] if dates[-1] > used_dates[-1] else []
        skipped_dates.append(np.setdiff1d(dates[(dates > used_dates[0]) & (dates < used_dates[-1])], used_dates))
    notes = [
        f"The portfolio {verb} on {format_date(tables[0]['date'].to_numpy()[row])}, the {edge} date that all its "
        f"symbols have. The bars of {format_names(symbols)} {side} it are unused."
        for symbols, row, verb, edge, side in (
            (earlier, 0, "starts", "first", "before"),
            (later, -1, "ends", "last", "after"),
        )
        if symbols
    ]
    if len(skipped := np.unique(np.concatenate(skipped_dates))):
        rows = describe_rows(skipped, "that a symbol of the portfolio lacks")
        notes.append(f"Dropped {rows}. Their returns are part of the next bar's.")
    return notes
