"""When each bar's close is known, on a clock that two series share. Whatever is uncertain delays the feature."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foretick.data.bars import Dates
from foretick.data.calendars import compute_close_times, compute_weekdays, get_regular_hours, predict_future_dates
from foretick.data.markets import EVERY_DAY, EVERY_WEEKDAY

_DAY, _HOUR = np.timedelta64(1, "D"), np.timedelta64(3600, "s")
_PERIOD_CODES = {"weekly": "W", "monthly": "M"}
_MIN_AGREEMENT = 0.9
"""The share of timestamps that must fit an exchange's hours, or another series', to identify their clock."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """The ascending `dates` (datetime64[s]) of one series, and the calendar of its `market`, or None if it is unknown.

    `has_range` says that the bars have a high, a low or a volume. `utc_offsets` (timedelta64[s]) are those that the
    source states for intraday `dates`.
    """

    dates: Dates
    interval: str
    market: str | None
    has_range: bool = False
    utc_offsets: Dates | None = None

    @property
    def exchange(self) -> str | None:
        """`market`, if it has holidays and opening hours."""
        return None if self.market in (EVERY_DAY, EVERY_WEEKDAY) else self.market

    @property
    def bar_length(self) -> np.timedelta64:
        gaps = np.sort(np.diff(self.dates))
        return np.timedelta64(gaps[len(gaps) // 2] if len(gaps) else 0, "s")

    def append_future_bars(self, count: int) -> Timeline:
        """A copy that also has the `count` bars that are expected next."""
        future_dates = predict_future_dates(self.dates, count, self.interval, self.exchange)
        offsets = None if self.utc_offsets is None else np.pad(self.utc_offsets, (0, count), "edge")
        return replace(self, dates=np.append(self.dates, future_dates), utc_offsets=offsets)


def compute_comparable_times(target: Timeline, feature: Timeline) -> tuple[Dates, Dates]:
    """The earliest time at which each bar of `target` may close, and the latest for each bar of `feature`.

    The feature's bars are no longer than the target's, unless both are intraday.
    """
    if target.interval == "intraday":
        return _compute_intraday_times(target, feature)
    target_days, feature_days = _find_closing_days(target, feature)
    if target.market and target.market == feature.market and feature.interval == "daily":
        return target_days, feature_days
    # Every market closes after its day begins in UTC, and by the end of that day.
    target_times = _compute_market_times(target, target_days) if target.market else target_days
    feature_times = _compute_market_times(feature, feature_days) if feature.market else feature_days + _DAY
    return target_times, feature_times


def has_same_clock(first: Timeline, second: Timeline) -> bool:
    """Whether equal timestamps of two intraday series are the same instant."""
    if first.utc_offsets is not None and second.utc_offsets is not None:
        _, first_rows, second_rows = np.intersect1d(first.dates, second.dates, assume_unique=True, return_indices=True)
        return len(first_rows) > 0 and np.array_equal(first.utc_offsets[first_rows], second.utc_offsets[second_rows])
    start, end = max(first.dates[0], second.dates[0]), min(first.dates[-1], second.dates[-1])
    period = max(first.bar_length, second.bar_length, _HOUR).astype(np.int64)
    first_periods, second_periods = (
        dates[(dates >= start) & (dates <= end)].astype(np.int64) // period for dates in (first.dates, second.dates)
    )
    common_count = len(np.intersect1d(first_periods, second_periods))
    is_coincident = common_count > _MIN_AGREEMENT * len(np.union1d(first_periods, second_periods))
    return is_coincident and (first.market == second.market or None in (first.market, second.market))


def _find_closing_days(target: Timeline, feature: Timeline) -> tuple[Dates, Dates]:
    """The day of each close of the two series. A weekly or monthly bar may be dated by any day of its period."""
    target_days, feature_days = (timeline.dates.astype("datetime64[D]") for timeline in (target, feature))
    shared_count = len(np.intersect1d(target_days, feature_days))
    is_dated_alike = target.interval == feature.interval and 2 * shared_count > min(len(target_days), len(feature_days))
    if target.interval in _PERIOD_CODES:
        index = pd.DatetimeIndex(target_days)
        is_dated_by_start = np.median(index.day_of_week if target.interval == "weekly" else index.day // 5) == 0
        # A close alone may be the price on its date, but a range or a volume covers the whole period.
        target_days = _move_to_closing_days(
            target, target_days, is_dated_alike or (is_dated_by_start and target.has_range)
        )
    if feature.interval == "weekly" and not is_dated_alike:
        feature_days = feature_days + _DAY * (compute_weekdays(feature_days) == 6)  # a Sunday may start its week
    if feature.interval in _PERIOD_CODES:
        feature_days = _move_to_closing_days(feature, feature_days, to_period_end=True)
    return target_days.astype("datetime64[s]"), feature_days.astype("datetime64[s]")


def _move_to_closing_days(timeline: Timeline, days: Dates, to_period_end: bool) -> Dates:
    if to_period_end:
        days = pd.DatetimeIndex(days).to_period(_PERIOD_CODES[timeline.interval]).end_time.to_numpy("datetime64[D]")
    return days if timeline.market == EVERY_DAY else np.asarray(np.busday_offset(days, 0, roll="backward"))


def _compute_market_times(timeline: Timeline, days: Dates) -> Dates:
    if timeline.exchange:
        return compute_close_times(days.astype("datetime64[D]"), timeline.exchange, timeline.interval != "daily")
    if timeline.market == EVERY_DAY:
        return days + _DAY
    return _convert_to_utc(days + 17 * _HOUR, "America/New_York")  # the currency market's convention


def _compute_intraday_times(target: Timeline, feature: Timeline) -> tuple[Dates, Dates]:
    # A timestamp may be the start of its bar, and then a longer bar ends later.
    delay = max(feature.bar_length - target.bar_length, np.timedelta64(0, "s"))
    if has_same_clock(target, feature) and target.market == feature.market:
        return target.dates, feature.dates + delay
    target_times, feature_times = _find_utc_times(target), _find_utc_times(feature)
    if (target_times is None or feature_times is None) and has_same_clock(target, feature):
        return target.dates, feature.dates + delay
    if target_times is None:
        target_times = target.dates - 14 * _HOUR  # time zones run from UTC+14 to UTC-12
    elif target.exchange and target.market != feature.market:
        # The session's close cuts its last bar short, but not the feature's bar that began with it.
        closes = compute_close_times(target.dates.astype("datetime64[D]"), target.exchange)
        is_cut = (target_times < closes) & (closes < target_times + target.bar_length)
        target_times = np.where(is_cut, closes - target.bar_length, target_times)
    return target_times, (feature.dates + 12 * _HOUR if feature_times is None else feature_times) + delay


def _find_utc_times(timeline: Timeline) -> Dates | None:
    """Intraday timestamps without an offset are in the exchange's time or in UTC, whichever fits its hours."""
    if timeline.utc_offsets is not None:
        return np.asarray(timeline.dates - timeline.utc_offsets)
    if not timeline.exchange:
        return None
    zone, opening, closing = get_regular_hours(timeline.exchange)

    def measure_fit(utc_times: Dates) -> float:
        local_times = pd.DatetimeIndex(utc_times, tz="UTC").tz_convert(zone).tz_localize(None)
        times_of_day = local_times - local_times.normalize()
        return float(np.mean((times_of_day > opening - timeline.bar_length) & (times_of_day <= closing)))

    best = max(_convert_to_utc(timeline.dates, zone), timeline.dates, key=measure_fit)
    return best if measure_fit(best) >= _MIN_AGREEMENT else None


def _convert_to_utc(local_times: Dates, zone: str) -> Dates:
    times = pd.DatetimeIndex(local_times).tz_localize(zone, ambiguous=False, nonexistent="shift_forward")
    return np.asarray(times.tz_convert(None).to_numpy(dtype="datetime64[s]"))
