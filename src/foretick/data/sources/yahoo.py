"""Daily bars from Yahoo Finance, through yfinance."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import pandas as pd

from foretick.data.calendars import find_symbol_calendar, find_zone_calendar
from foretick.data.sources import downloads
from foretick.data.sources.downloads import Download
from foretick.errors import DataError

_SERVICE = "Yahoo"
_SYMBOL_HINT = "Spell it as Yahoo does, such as BRK-B, ^GSPC or 600519.SS."
_COLUMN_ROLES = {
    "Open": "open",
    "High": "high",
    "Low": "low",
    "Close": "close",
    "Adj Close": "adj_close",
    "Volume": "volume",
}
# The closing auction's price reaches Yahoo's delayed feed up to this long after the close.
_FEED_DELAY = pd.Timedelta(minutes=30)


def fetch_history(symbol: str) -> Download:
    """Download every finished daily bar of `symbol`, with both the close and the adjusted close."""
    if not re.fullmatch(r"[\w^=.&-]+", symbol):
        raise DataError(f"data.symbol is not a valid ticker. {_SYMBOL_HINT}")
    history, metadata, ex_dates = _request_history(symbol)
    # The index is midnight at the exchange. Converted to UTC, Asian dates would fall a day early.
    table = history.rename(columns=_COLUMN_ROLES).reindex(columns=list(_COLUMN_ROLES.values())).astype("float64")
    table.insert(0, "date", history.index.tz_localize(None).normalize().as_unit("s"))
    finished = table[table["date"] < _get_first_unfinished_day(metadata)].reset_index(drop=True)
    if not (finished["close"] > 0).any():
        raise downloads.make_empty_response_error(_SERVICE)
    # Currencies, futures and cryptocurrencies do not follow a stock exchange's holidays.
    is_listed = metadata.get("instrumentType") in ("EQUITY", "ETF", "INDEX", "MUTUALFUND")
    calendar = (
        find_symbol_calendar(symbol.upper()) or find_zone_calendar(metadata["exchangeTimezoneName"])
        if is_listed
        else None
    )
    notes = (downloads.UNFINISHED_BAR_NOTE,) if len(finished) < len(table) else ()
    return Download(finished, calendar, notes, ex_dates)


def _request_history(symbol: str) -> tuple[pd.DataFrame, Mapping[str, Any], tuple[pd.Timestamp, ...]]:
    import yfinance
    from yfinance.data import YfData
    from yfinance.exceptions import YFException

    ticker = None
    with _enable_exceptions(yfinance.config):
        try:
            ticker = yfinance.Ticker(symbol)
            history = ticker.history(
                period="max", auto_adjust=False, actions=False, keepna=True, timeout=downloads.TIMEOUT
            )
            metadata = ticker.get_history_metadata()
        except (YFException, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise _translate_error(error, ticker) from None
        finally:
            # yfinance memoises the response to its time zone lookup for the process, even if it is an error.
            YfData.cache_get.cache_clear()
    if history.empty:
        raise downloads.make_empty_response_error(_SERVICE)
    return history, metadata, _get_ex_dates(ticker)


def _get_ex_dates(ticker: Any) -> tuple[pd.Timestamp, ...]:
    """The dates of the dividends, splits and capital gains in the last response to `ticker.history`.

    These attributes are private, but `history` moves the event of an omitted bar to the previous bar, and
    `ticker.actions` downloads the history again.
    """
    scraper = getattr(ticker, "_price_history", None)
    events = [getattr(scraper, name, pd.Series()) for name in ("_dividends", "_splits", "_capital_gains")]
    return tuple(pd.Timestamp(time.date()) for series in events for time in series.index)


def _translate_error(error: Exception, ticker: Any) -> DataError:
    """The cause of `error`. yfinance ignores the HTTP status, and reports a server error as a delisted ticker."""
    from yfinance import exceptions

    if isinstance(error, exceptions.YFRateLimitError):
        return downloads.make_rate_limit_error(_SERVICE)
    # yfinance raises HTTPError only in the quote lookup, its fallback if the chart API returns an error.
    is_lookup_error = isinstance(error, exceptions.YFTzMissingError) or type(error).__name__ == "HTTPError"
    if isinstance(error, OSError) and not (is_lookup_error or isinstance(error, ValueError)):
        return downloads.make_network_error(_SERVICE, error)
    status, body = _get_lookup_response(ticker)
    reason = body if is_lookup_error else getattr(error, "yahoo_reason", None) or ""
    if status >= 500:
        return downloads.make_outage_error(_SERVICE, f"HTTP {status}")
    if status in (401, 403):
        return downloads.make_rate_limit_error(_SERVICE)
    if "delisted" in reason or (is_lookup_error and status == 404):
        return downloads.make_unknown_symbol_error(_SERVICE, _SYMBOL_HINT)
    if isinstance(error, exceptions.YFPricesMissingError):
        with suppress(LookupError):  # only a successful response has metadata
            if "Data doesn't exist" in reason or ticker.get_history_metadata()["exchangeTimezoneName"]:
                return downloads.make_empty_response_error(_SERVICE)
        return downloads.make_outage_error(_SERVICE, reason or "an error response")
    return downloads.make_response_error(_SERVICE, error)


def _get_lookup_response(ticker: Any) -> tuple[int, str]:
    """The HTTP status (0 without a response) and body of yfinance's time zone lookup, reused if it is memoised."""
    from yfinance.data import YfData

    with suppress(Exception):
        url = f"https://query2.finance.yahoo.com/v8/finance/chart/{ticker.ticker}"
        response = YfData().cache_get(url=url, params={"range": "1d", "interval": "1d"}, timeout=downloads.TIMEOUT)
        return response.status_code, response.text
    return 0, ""


@contextmanager
def _enable_exceptions(config: Any) -> Iterator[None]:
    """Make yfinance raise on a failure, instead of logging it and returning no rows. Restores its global settings."""
    logger = logging.getLogger("yfinance")
    original_settings = config.debug.hide_exceptions, logger.disabled
    config.debug.hide_exceptions, logger.disabled = False, True
    try:
        yield
    finally:
        config.debug.hide_exceptions, logger.disabled = original_settings


def _get_first_unfinished_day(metadata: Mapping[str, Any]) -> pd.Timestamp:
    """Today in the exchange's time zone, or tomorrow if today's closing price is final."""
    now = downloads.get_current_time().tz_convert(metadata["exchangeTimezoneName"])
    session_end = metadata.get("currentTradingPeriod", {}).get("regular", {}).get("end")
    # After the close, the current period is either today's or already the next session's.
    is_closed = session_end is not None and (
        session_end.date() > now.date() or (session_end.date() == now.date() and now >= session_end + _FEED_DELAY)
    )
    return now.tz_localize(None).normalize() + pd.Timedelta(days=1 if is_closed else 0)
