"""Identifying the market of a symbol, whose closing time decides which bars of other symbols it could have seen.

A wrong market can leak the future, so the evidence must be stronger than `calendars.infer_calendar` needs for the dates
of future bars. The result is a calendar, or None if the market is unknown.
"""

import re

import numpy as np

from foretick.data.bars import Dates, Mask
from foretick.data.calendars import INFERRED_CALENDARS, infer_calendar, list_closed_days
from foretick.data.prices import Prices
from foretick.data.readers.column_names import normalize_name

EVERY_DAY, EVERY_WEEKDAY = "24/7", "24/5"
"""The calendars of the markets that have no holidays, such as cryptocurrencies and currencies."""

# Indices whose names have no suffix. The VIX settles 15 minutes after the stock market's close.
_INDEX_PATTERNS = {
    "XCBF": "vix|vixcls",
    "XNYS": "sp500|spx|gspc|nasdaq|nasdaqcom|ixic|ndx|dji|djia",
    "XSHG": "(csi|hs|sse)(50|300|500|800|1000)|ssecomposite",
}
_YEAR = np.timedelta64(366, "D")
_MIN_DAY_COUNT = 14
_MAX_UNEXPLAINED_GAPS = 1
"""In a year. A table that keeps only the common dates of two markets has more."""
_MIN_DAYS_WITHOUT_HOLIDAYS = 300
"""Frankfurt can go 200 days without a holiday."""


def find_named_market(symbol: str) -> str | None:
    """The market of a well-known index."""
    name = normalize_name(symbol)
    return next((market for market, pattern in _INDEX_PATTERNS.items() if re.fullmatch(pattern, name)), None)


def infer_market(prices: Prices) -> str | None:
    """The market that the source, the symbol or the last year of holidays identifies. `prices` are not resampled."""
    if market := find_named_market(prices.symbol) or prices.calendar:
        return market
    # Futures (CL=F) have an exchange's holidays but not its hours, and Yahoo samples currencies at its own time.
    if prices.interval not in ("daily", "intraday") or "=" in prices.symbol:
        return None
    dates = prices.table["date"].to_numpy(dtype="datetime64[D]")
    is_recent: Mask = dates > dates[-1] - _YEAR
    # A forward fill repeats the last bar on holidays.
    is_traded = (prices.table.filter(["high", "low", "close"]).diff().abs() > 0).any(axis=1).to_numpy()
    days, traded_days = np.unique(dates[is_recent]), np.unique(dates[is_recent & is_traded])
    if len(traded_days) < _MIN_DAY_COUNT:
        return None
    all_days = np.arange(days[0], days[-1] + np.timedelta64(1, "D"))
    is_weekday = np.is_busday(all_days)
    if np.isin(all_days[~is_weekday], traded_days).mean() > 0.9:
        return EVERY_DAY
    weekdays = all_days[is_weekday]
    if calendar := infer_calendar(traded_days) or infer_calendar(days):
        return calendar if _is_only_explanation(calendar, weekdays, days, traded_days) else None
    has_no_holidays = len(np.setdiff1d(weekdays, days)) <= 2 and np.isin(weekdays, traded_days).mean() > 0.975
    return EVERY_WEEKDAY if has_no_holidays and len(all_days) >= _MIN_DAYS_WITHOUT_HOLIDAYS else None


def _is_only_explanation(calendar: str, weekdays: Dates, days: Dates, traded_days: Dates) -> bool:
    """False if the series may belong to another market, and have been aligned to the dates of `calendar`."""
    sessions = np.setdiff1d(weekdays, list_closed_days(calendar, days[-1]))
    if len(np.unique(np.searchsorted(days, np.setdiff1d(sessions, days)))) > _MAX_UNEXPLAINED_GAPS:
        return False
    if len(idle_sessions := np.setdiff1d(sessions, traded_days)) <= _MAX_UNEXPLAINED_GAPS:
        return True
    other_holidays = (list_closed_days(other, days[-1]) for other in INFERRED_CALENDARS if other != calendar)
    return not any(
        np.isin(idle_sessions, holidays).any() and not np.isin(traded_days, holidays).any()
        for holidays in other_holidays
    )
