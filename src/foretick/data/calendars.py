"""Exchange calendars, and the dates of future bars.

A `calendar` is an exchange's code in the exchange-calendars library, such as XNYS, or None if the exchange is unknown.
"""

import re
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from foretick.data.bars import Dates, Ints
from foretick.errors import ConfigError

# For each calendar: the time zones that Yahoo reports for it, and its ticker suffixes.
_CALENDAR_ALIASES = {
    "XNYS": "America/New_York America/Chicago US",
    "XSHG": "Asia/Shanghai SS SH SZ BJ XSHG XSHE",
    "XHKG": "Asia/Hong_Kong HK",
    "XTKS": "Asia/Tokyo T JP",
    "XKRX": "Asia/Seoul KS KQ",
    "XTAI": "Asia/Taipei TW TWO",
    "XSES": "Asia/Singapore SI",
    "XBOM": "Asia/Kolkata NS BO",
    "XIDX": "Asia/Jakarta JK",
    "XBKK": "Asia/Bangkok BK",
    "XKLS": "Asia/Kuala_Lumpur KL",
    "XSAU": "Asia/Riyadh SR",
    "XTAE": "Asia/Jerusalem TA",
    "XASX": "Australia/Sydney AX",
    "XNZE": "Pacific/Auckland NZ",
    "XLON": "Europe/London L UK",
    "XETR": "Europe/Berlin DE",
    "XPAR": "Europe/Paris PA",
    "XAMS": "Europe/Amsterdam AS",
    "XBRU": "Europe/Brussels BR",
    "XLIS": "Europe/Lisbon LS",
    "XMAD": "Europe/Madrid MC",
    "XMIL": "Europe/Rome MI",
    "XSWX": "Europe/Zurich SW",
    "XWBO": "Europe/Vienna VI",
    "XSTO": "Europe/Stockholm ST",
    "XOSL": "Europe/Oslo OL",
    "XCSE": "Europe/Copenhagen CO",
    "XHEL": "Europe/Helsinki HE",
    "XWAR": "Europe/Warsaw WA",
    "XIST": "Europe/Istanbul IS",
    "XJSE": "Africa/Johannesburg JO",
    "XTSE": "America/Toronto TO V",
    "BVMF": "America/Sao_Paulo SA",
    "XMEX": "America/Mexico_City MX",
    "XBOG": "America/Bogota CL",
    "XSGO": "America/Santiago SN",
    "XBUE": "America/Argentina/Buenos_Aires BA",
}
_CALENDAR_BY_ALIAS = {alias: calendar for calendar, aliases in _CALENDAR_ALIASES.items() for alias in aliases.split()}
# A calendar takes up to 0.1 s to build, so `infer_calendar` tries only the largest exchanges, the likeliest first.
INFERRED_CALENDARS = ("XNYS", "XSHG", "XLON", "XETR", "XPAR", "XHKG", "XTKS", "XBOM", "XTSE", "BVMF", "XASX")
_HISTORY_YEARS = (1990, 2035)
"""A calendar takes about as long to build for any span, so closing times share one that covers most series."""
_RECENT_BAR_COUNT = 260
"""Future dates follow the pattern of this many of the latest bars."""
_DAY, _MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
_FRIDAY, _SATURDAY, _SUNDAY = 4, 5, 6


def find_symbol_calendar(symbol: str) -> str | None:
    """The calendar that an A-share code (sh600519) or a ticker suffix (7203.T) implies."""
    if re.fullmatch(r"(?i)(sh|sz|bj)\.?\d{6}|6[08]\d{4}", symbol):
        return "XSHG"
    return _CALENDAR_BY_ALIAS.get(symbol.rpartition(".")[2]) if "." in symbol else None


def find_zone_calendar(time_zone: str) -> str | None:
    """The calendar of the main exchange in an IANA time zone."""
    return _CALENDAR_BY_ALIAS.get(time_zone)


def check_calendar(calendar: str, key: str = "data.calendar") -> None:
    import exchange_calendars

    if calendar not in exchange_calendars.get_calendar_names():
        raise ConfigError(f"{key}={calendar} is unknown. Use a code of exchange-calendars, such as XNYS or XSHG.")


def infer_calendar(days: Dates) -> str | None:
    """The calendar whose holidays best explain the weekdays missing from the last year of ascending daily bars."""
    days = days[days > days[-1] - 366 * _DAY]
    all_days = np.arange(days[0], days[-1] + _DAY, _DAY)
    missing_days = np.setdiff1d(all_days[np.is_busday(all_days)], days)
    if not np.is_busday(days).all() or not 2 <= len(missing_days) <= len(days):
        return None
    holiday_counts = {}
    for calendar in INFERRED_CALENDARS:
        closed_days = list_closed_days(calendar, days[-1])
        if not np.isin(days, closed_days).any():
            holiday_count = int(np.isin(missing_days, closed_days).sum())
            # A suspension of any length counts as one unexplained gap between two bars.
            gap_count = len(np.unique(np.searchsorted(days, np.setdiff1d(missing_days, closed_days))))
            if holiday_count >= 5 and not gap_count:
                return calendar
            if holiday_count >= 1.5 * gap_count:
                holiday_counts[calendar] = holiday_count
    best = [calendar for calendar, count in holiday_counts.items() if count == max(holiday_counts.values())]
    return best[0] if len(best) == 1 else None


def predict_future_dates(dates: Dates, count: int, interval: str, calendar: str | None) -> Dates:
    """The dates of the `count` bars after ascending `dates`, as datetime64[s].

    They skip the holidays of `calendar` or, for daily bars without one, of `infer_calendar`'s. Otherwise they continue
    the series' pattern of weekdays or times. Weekly and monthly bars keep the series' dating convention.
    """
    dates = dates.astype("datetime64[s]")
    days = dates[-_RECENT_BAR_COUNT:].astype("datetime64[D]")
    if interval == "daily":
        future_dates = _predict_daily_dates(days, count, calendar or infer_calendar(days))
    elif interval == "weekly":
        future_dates = _predict_weekly_dates(days, count, calendar)
    elif interval == "monthly":
        future_dates = _predict_monthly_dates(days, count, calendar, month_step=1)
    elif interval == "intraday":
        future_dates = _predict_intraday_dates(dates, count, calendar)
    elif len(days) > 1 and np.median(np.diff(days).astype(np.int64)) > 55:  # such as quarterly or yearly bars
        month_step = int(np.median(np.diff(days.astype("datetime64[M]")).astype(np.int64)))
        future_dates = _predict_monthly_dates(days, count, calendar, month_step)
    else:
        future_dates = _predict_evenly_spaced_dates(dates, count)
    return future_dates.astype("datetime64[s]")


def get_close_time(day: np.datetime64, calendar: str | None) -> pd.Timestamp:
    """When trading on `day` ends. Without a `calendar` it is midnight UTC, which is after every exchange's close."""
    exchange = calendar and _load_exchange(calendar, _get_year(day) - 1, _get_year(day) + 1)[0]
    if not exchange:
        return pd.Timestamp(day, tz="UTC") + pd.Timedelta(days=1)
    # Some calendars end with the last year whose holidays are announced. Later days get the regular closing time.
    regular_close = pd.Timestamp(f"{day} {exchange.close_times[-1][1]}", tz=exchange.tz)
    return pd.Timestamp(exchange.closes.get(pd.Timestamp(day), regular_close))


def list_closed_days(calendar: str, last_day: np.datetime64) -> Dates:
    """The days without a session from the year before that of `last_day` to the year after, weekends included."""
    return _load_calendar_days(calendar, _get_year(last_day) - 1, _get_year(last_day) + 1)[0]


def get_regular_hours(calendar: str) -> tuple[str, pd.Timedelta, pd.Timedelta]:
    """The exchange's time zone, and its current opening and closing times as offsets from local midnight."""
    exchange, _ = _load_exchange_history(calendar, *_HISTORY_YEARS)
    opening = pd.Timedelta(days=exchange.open_offset) + pd.Timedelta(str(exchange.open_times[-1][1]))
    closing = pd.Timedelta(days=exchange.close_offset) + pd.Timedelta(str(exchange.close_times[-1][1]))
    return str(exchange.tz), opening, closing


def compute_close_times(days: Dates, calendar: str, roll_back: bool = False) -> Dates:
    """When trading ends on each of the ascending `days`, in UTC, with daylight saving and early closes.

    A day without a session gets the regular closing time or, with `roll_back`, the close of the previous session.
    """
    first_year, last_year = min(_HISTORY_YEARS[0], _get_year(days[0])), max(_HISTORY_YEARS[1], _get_year(days[-1]))
    exchange, covered_days = _load_exchange_history(calendar, first_year, last_year)
    zone, _, closing = get_regular_hours(calendar)
    local_times = (pd.DatetimeIndex(days) + closing).tz_localize(zone, ambiguous=False, nonexistent="shift_forward")
    times = local_times.tz_convert(None).to_numpy(dtype="datetime64[s]", copy=True)
    sessions = exchange.sessions.to_numpy(dtype="datetime64[D]")
    rows = np.searchsorted(sessions, days, "right") - 1
    is_listed = (rows >= 0) & ((sessions[rows] == days) | (roll_back & (days <= covered_days[-1])))
    times[is_listed] = exchange.closes.dt.tz_convert(None).to_numpy(dtype="datetime64[s]")[rows[is_listed]]
    return np.asarray(times)


def count_missing_sessions(starts: Dates, stops: Dates, listed_dates: Dates, calendar: str | None) -> Ints:
    """For each pair of dates, the number of trading days between them that are not among `listed_dates`."""
    days = np.unique(listed_dates.astype("datetime64[D]"))
    starts, stops, week_mask = starts.astype("datetime64[D]"), stops.astype("datetime64[D]"), _infer_week_mask(days)
    counts = np.busday_count(starts, stops, week_mask, holidays=days)
    if counts.any() and (calendar := calendar or infer_calendar(days)):
        years = _get_year(starts[counts > 0].min()), _get_year(stops[counts > 0].max())
        counts = np.busday_count(starts, stops, week_mask, np.append(days, _load_calendar_days(calendar, *years)[0]))
    return np.asarray(counts)


def compute_period_numbers(dates: Dates, interval: str, reference_dates: Dates) -> Ints:
    """The ordinal of each date's day, week or month.

    Weeks start on Monday, or on Sunday if `reference_dates` has far more Sundays than Saturdays.
    """
    if interval != "weekly":
        return dates.astype("datetime64[M]" if interval == "monthly" else "datetime64[D]").astype(np.int64)
    weekday_counts = np.bincount(compute_weekdays(reference_dates), minlength=7)
    # Day 0, 1970-01-01, is 3 days after a Monday and 4 after a Sunday.
    offset = 4 if weekday_counts[_SUNDAY] > 3 * weekday_counts[_SATURDAY] else 3
    return (dates.astype("datetime64[D]").astype(np.int64) + offset) // 7


def compute_weekdays(dates: Dates) -> Ints:
    """0 for Monday to 6 for Sunday."""
    return (dates.astype("datetime64[D]").astype(np.int64) + 3) % 7


def _get_year(day: np.datetime64) -> int:
    return int(day.astype("datetime64[Y]").astype(np.int64)) + 1970


@lru_cache(maxsize=64)
def _load_calendar_days(calendar: str, first_year: int, last_year: int) -> tuple[Dates, Dates]:
    """The closed days and the sessions of `calendar`, over the part of these years that it covers."""
    exchange, days = _load_exchange(calendar, first_year, last_year)
    sessions = exchange.sessions.to_numpy(dtype="datetime64[D]") if exchange else days
    return np.setdiff1d(days, sessions), sessions


def _load_exchange(calendar: str, first_year: int, last_year: int) -> tuple[Any, Dates]:
    """The `ExchangeCalendar` and the days of these years that it covers. It is None if it covers none."""
    import exchange_calendars

    check_calendar(calendar)
    first, last = np.datetime64(f"{first_year:04}-01-01"), np.datetime64(f"{min(last_year, 2200):04}-12-31")
    try:
        exchange = exchange_calendars.get_calendar(calendar, start=str(first), end=str(last))
    except ValueError:  # the years extend beyond those whose holidays are recorded
        exchange = exchange_calendars.get_calendar(calendar)
        first = max(first, np.datetime64(str(exchange.bound_min() or first), "D"))
        last = min(last, np.datetime64(str(exchange.bound_max() or last), "D"))
        if first >= last:
            return None, np.array([], dtype="datetime64[D]")
        exchange = exchange_calendars.get_calendar(calendar, start=str(first), end=str(last))
    return exchange, np.arange(first, last + _DAY, _DAY)


@lru_cache(maxsize=16)
def _load_exchange_history(calendar: str, first_year: int, last_year: int) -> tuple[Any, Dates]:
    """exchange-calendars itself caches only one span of each calendar."""
    return _load_exchange(calendar, first_year, last_year)


def _list_trading_days(after: np.datetime64, day_count: int, week_mask: list[bool], calendar: str | None) -> Dates:
    """The trading days among the `day_count` days that follow `after`: by `calendar`, and beyond it by `week_mask`."""
    days = after + np.arange(1, day_count + 1) * _DAY
    is_open = np.is_busday(days, weekmask=week_mask)
    if calendar:
        # At least the years that `infer_calendar` requests, so that the two usually share one cache entry.
        year = _get_year(after)
        closed_days, sessions = _load_calendar_days(calendar, year - 1, max(_get_year(days[-1]), year + 1))
        is_open = (is_open & ~np.isin(days, closed_days)) | np.isin(days, sessions)
    return np.asarray(days[is_open])


def _infer_week_mask(days: Dates) -> list[bool]:
    """For Monday to Sunday, whether daily bars usually fall on that weekday."""
    weekday_counts = np.bincount(compute_weekdays(days), minlength=7)
    if days[-1] - days[0] < 14 * _DAY:  # too few bars to exclude any of Monday to Friday
        return [weekday < _SATURDAY or bool(weekday_counts[weekday]) for weekday in range(7)]
    return [bool(count > 0.3 * weekday_counts.max()) for count in weekday_counts]


def _predict_daily_dates(days: Dates, count: int, calendar: str | None) -> Dates:
    week_mask = _infer_week_mask(days)
    # Nine days per week, plus 60, leave a margin for holidays.
    return _list_trading_days(days[-1], 9 * count // sum(week_mask) + 60, week_mask, calendar)[:count]


def _predict_period_boundaries(days: Dates, count: int, interval: str, calendar: str | None, at_start: bool) -> Dates:
    """The last trading day, or with `at_start` the first, of the `count` weeks or months after the last bar's."""
    day_count = (count + 3) * (8 if interval == "weekly" else 31) + 30
    trading_days = _list_trading_days(days[-1], day_count, [True] * 5 + [False] * 2, calendar)
    periods = compute_period_numbers(np.append(days[-1], trading_days), interval, reference_dates=trading_days)
    start_indices = np.flatnonzero(np.diff(periods))
    return np.asarray(trading_days[start_indices if at_start else start_indices[1:] - 1][:count])


def _predict_weekly_dates(days: Dates, count: int, calendar: str | None) -> Dates:
    weekdays = compute_weekdays(days)
    modal_weekday = int(np.bincount(weekdays).argmax())
    # Two years of only Fridays are period labels: real last trading days would include a Thursday before a holiday.
    if modal_weekday == _FRIDAY and (len(days) < 104 or (weekdays != _FRIDAY).any()):
        return _predict_period_boundaries(days, count, "weekly", calendar, at_start=False)
    return np.asarray(days[-1] + (modal_weekday - weekdays[-1] + 7 * np.arange(1, count + 1)) * _DAY)


def _predict_monthly_dates(days: Dates, count: int, calendar: str | None, month_step: int) -> Dates:
    """Continue the series' convention: the month's end, a fixed day of the month, or its first or last trading day."""
    index = pd.DatetimeIndex(days)
    months = days[-1].astype("datetime64[M]") + month_step * np.arange(1, count + 1) * _MONTH
    month_ends = (months + _MONTH).astype("datetime64[D]") - _DAY
    modal_day = int(np.bincount(index.day).argmax())
    has_weekends = not np.is_busday(days).all()
    if index.is_month_end.mean() > 0.9 and has_weekends:
        return np.asarray(month_ends)
    if (index.day == modal_day).mean() > 0.8 and (modal_day < 26 or has_weekends):
        return np.asarray(np.minimum(months.astype("datetime64[D]") + (modal_day - 1) * _DAY, month_ends))
    boundaries = _predict_period_boundaries(days, count * month_step, "monthly", calendar, at_start=modal_day < 15)
    return boundaries[month_step - 1 :: month_step]


def _predict_intraday_dates(dates: Dates, count: int, calendar: str | None) -> Dates:
    """Repeat the usual times of day of the last four weeks, on the rest of the last day and then on trading days."""
    recent_dates = dates[dates > dates[-1] - 28 * _DAY]
    midnights = recent_dates.astype("datetime64[D]")
    days = np.unique(midnights)
    times, time_counts = np.unique(recent_dates - midnights, return_counts=True)
    times = times[time_counts > 0.4 * len(days)]
    if len(days) < 2 or len(times) < 2:
        return _predict_evenly_spaced_dates(dates, count)
    future_days = np.append(days[-1], _predict_daily_dates(days, count // len(times) + 1, calendar))
    timestamps = (future_days[:, None] + times).ravel()
    return np.asarray(timestamps[timestamps > dates[-1]][:count])


def _predict_evenly_spaced_dates(dates: Dates, count: int) -> Dates:
    gaps = np.sort(np.diff(dates[-_RECENT_BAR_COUNT:]))
    median_gap = gaps[(len(gaps) - 1) // 2] if len(gaps) else _DAY
    return np.asarray(dates[-1] + median_gap * np.arange(1, count + 1))
