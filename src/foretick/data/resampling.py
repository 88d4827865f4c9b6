"""Inferring the bar interval, aggregating to a longer one, and dropping an unfinished last bar."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from foretick.data.bars import Dates, format_date
from foretick.data.calendars import compute_period_numbers, get_close_time, infer_calendar, predict_future_dates
from foretick.errors import DataError

_INTERVAL_GAP_DAYS = {"intraday": (0, 0.83), "daily": (0.83, 5), "weekly": (5, 10), "monthly": (26, 36)}
"""The half-open range, in days, of each interval's median gap between bars."""
_PERIOD_NAMES = {"daily": "day", "weekly": "week", "monthly": "month"}
_MAX_HOLIDAY_WEEKDAYS = 7
"""Without a calendar, up to this many weekdays between the last bar and its period's end may be holidays."""
_AGGREGATIONS = {"open": "first", "high": "max", "low": "min"}


def infer_interval(dates: Dates) -> str:
    """`intraday`, `daily`, `weekly`, `monthly` or `irregular`, from the median gap between ascending `dates`."""
    gap = np.median(np.diff(dates) / np.timedelta64(1, "D")) if len(dates) > 1 else 1
    return next((name for name, (lower, upper) in _INTERVAL_GAP_DAYS.items() if lower <= gap < upper), "irregular")


def resample_bars(
    table: pd.DataFrame, source_interval: str, interval: str, calendar: str | None, complete_until: np.datetime64
) -> tuple[pd.DataFrame, list[str]]:
    """Aggregate `table` to `interval`, and return it with a note if an unfinished last bar was dropped.

    Each bar is dated by its last trading day. `complete_until` is the latest time up to which `table` lacks no bar.
    """
    if source_interval in ("weekly", "monthly"):
        raise DataError(
            f"its bars are {source_interval}, and cannot be resampled to data.interval={interval}. Omit data.interval."
        )
    dates = table["date"].to_numpy(dtype="datetime64[s]")
    periods = compute_period_numbers(dates, interval, reference_dates=dates)
    groups = table.groupby(periods)
    bars = groups.agg({name: _AGGREGATIONS.get(name, "last") for name in table.columns}).reset_index(drop=True)
    if "volume" in table:
        bars["volume"] = groups["volume"].sum(min_count=1).to_numpy()
    bars["date"] = bars["date"].dt.normalize()
    next_date = max(predict_future_dates(dates, 1, source_interval, calendar)[0], complete_until)
    if compute_period_numbers(np.array([next_date]), interval, reference_dates=dates)[0] > periods[-1]:
        return bars, []
    if len(bars) == 1:
        raise DataError(
            f"its bars do not cover one whole {_PERIOD_NAMES[interval]}. "
            f"Widen data.start and data.end, or omit data.interval={interval}."
        )
    return bars.iloc[:-1], [_describe_unfinished_bar(interval, dates)]


def is_session_open(dates: Dates, calendar: str | None, times: Sequence[pd.Timestamp]) -> bool:
    """Whether, at any of `times`, the day of the last of `dates` had begun and its market had not closed.

    A day that has not begun in any time zone belongs to a simulated series.
    """
    days = dates.astype("datetime64[D]")
    midnight = pd.Timestamp(days[-1], tz="UTC")
    # Time zones run from UTC+14. The calendar is slow to load, so it is consulted only within the day.
    times = [time for time in times if -14 <= (time - midnight) / pd.Timedelta(hours=1) < 24]
    return bool(times) and min(times) < get_close_time(days[-1], calendar or infer_calendar(days))


def drop_unfinished_bar(
    table: pd.DataFrame, interval: str, calendar: str | None, times: Sequence[pd.Timestamp]
) -> tuple[pd.DataFrame, list[str]]:
    """Drop the last period of a weekly or monthly `table` if it was exported before its end, with a note.

    `times` are when the table was written, if known, and the current time.
    """
    if interval not in ("weekly", "monthly") or len(table) < 4:
        return table, []
    days, today = table["date"].to_numpy(dtype="datetime64[D]"), np.datetime64(times[-1].date())
    periods = table["date"].dt.to_period("W" if interval == "weekly" else "M")
    last_weekdays = np.busday_offset(periods.dt.end_time.to_numpy(dtype="datetime64[D]"), 0, roll="backward")
    is_earlier_period = last_weekdays < last_weekdays[-1]
    remaining_weekdays = np.maximum(np.busday_count(days, last_weekdays), 0)
    # Only the last period has two rows: Yahoo appends one for the day of the download.
    is_unfinished = (
        not is_earlier_period[-2] and len(np.unique(last_weekdays[is_earlier_period])) == is_earlier_period.sum()
    )
    is_unfinished |= is_session_open(days, calendar, times)
    is_current_period = periods.iloc[-1].start_time <= today <= last_weekdays[-1]
    if np.median(remaining_weekdays) == 0:  # bars are dated by the period's end
        has_later_session = (
            predict_future_dates(days[-1:], 1, "daily", calendar)[0] <= last_weekdays[-1]
            if calendar and remaining_weekdays[-1]
            else remaining_weekdays[-1] > _MAX_HOLIDAY_WEEKDAYS
        )
        is_unfinished |= bool(has_later_session or (is_current_period and days[-1] > today))
    elif np.median(remaining_weekdays) >= 4:  # bars are dated by the period's start
        # A close alone may be the price on its date, but a range or a volume covers the whole period.
        is_unfinished |= is_current_period and ("high" in table or "volume" in table)
    return (table[is_earlier_period], [_describe_unfinished_bar(interval, days)]) if is_unfinished else (table, [])


def _describe_unfinished_bar(interval: str, dates: Dates) -> str:
    return f"Dropped the last {_PERIOD_NAMES[interval]}, which is unfinished on {format_date(dates[-1])}."
