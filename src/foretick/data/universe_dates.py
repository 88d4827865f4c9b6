"""The dates of a universe: which are sessions of its market, and the period of each when it is resampled."""

from collections.abc import Collection
from dataclasses import dataclass
from statistics import mode

import numpy as np
import pandas as pd

from foretick.data.bars import Dates, Floats, Ints, Mask, format_date
from foretick.data.calendars import compute_period_numbers, infer_calendar
from foretick.data.date_checks import validate_interval
from foretick.data.prices import DataRequest
from foretick.data.resampling import drop_unfinished_bar, infer_interval, is_session_open, resample_bars
from foretick.data.sources import downloads
from foretick.data.universe_sources import RawUniverse
from foretick.data.validation import RawBars

_MAX_STRAY_SHARE, _MAX_WEEKEND_STRAY_SHARE = 1 / 3, 1 / 2
_MAX_CLOSURE_DAYS = {"weekly": 28, "monthly": 93}
_MAX_DAILY_CLOSURE_DAYS = 14
_MIN_RUN_LENGTH = 4


@dataclass(frozen=True, eq=False)
class Timeline:
    """`sessions` are the source's dates on which the market traded, and `dates` are those of the resulting table.

    They differ if the bars are resampled from `source_interval` to `interval`, or if the last period is unfinished.
    """

    sessions: Dates
    dates: Dates
    source_interval: str
    interval: str
    calendar: str | None
    notes: tuple[str, ...]

    def align_bars(self, bars: RawBars) -> tuple[Ints, dict[str, Floats], Dates]:
        """The index in `dates` of each resulting bar, the columns of those bars, and the dropped stray dates.

        A weekly or monthly bar that ends early, as before a suspension, moves to the session of its period.
        """
        rows = np.searchsorted(self.sessions, bars.dates)
        next_sessions = self.sessions[np.minimum(rows, len(self.sessions) - 1)]
        if self.source_interval in ("weekly", "monthly"):
            is_kept = (bars.dates <= next_sessions) & self._have_same_period(bars.dates, next_sessions)
        else:
            is_kept = bars.dates == next_sessions
        stray_dates = bars.dates[~is_kept]
        if self.interval != self.source_interval:
            rows = np.searchsorted(self.dates, bars.dates.astype("datetime64[D]"))
        is_kept &= rows < len(self.dates)
        columns = bars.features | bars.values
        if not is_kept.all():
            rows, columns = rows[is_kept], {name: values[is_kept] for name, values in columns.items()}
        if (rows[1:] == rows[:-1]).any():
            rows, start_indices = np.unique(rows, return_index=True)
            columns = {name: _aggregate_column(name, values, start_indices) for name, values in columns.items()}
        return rows, columns, stray_dates

    def _have_same_period(self, first: Dates, second: Dates) -> Mask:
        first_periods, second_periods = (
            compute_period_numbers(dates, self.source_interval, self.sessions) for dates in (first, second)
        )
        return np.asarray(first_periods == second_periods)


def infer_universe_interval(universe: Collection[RawBars], request: DataRequest) -> str:
    """The commonest bar interval within the requested span, among up to 25 evenly spaced symbols."""
    sample = [np.unique(bars.dates) for bars in list(universe)[:: len(universe) // 25 + 1]]
    selected = [dates for all_dates in sample if len(dates := all_dates[request.is_in_span(all_dates)]) > 20]
    return mode([infer_interval(dates) for dates in selected or sample if len(dates) > 1] or ["daily"])


def build_timeline(universe: RawUniverse, source_interval: str, request: DataRequest) -> Timeline:
    """Find the sessions among the dates of validated `universe.bars`, and drop an unfinished last day or period."""
    calendar = request.calendar or next((name for name, _ in universe.calendars.most_common(1)), None)
    now = downloads.get_current_time()
    times, symbol_dates = [universe.export_time or now, now], [bars.dates for bars in universe.bars.values()]
    counts = pd.Series(np.concatenate(symbol_dates), copy=False).value_counts(sort=False).sort_index()
    sessions = _select_sessions(counts.index.to_numpy(dtype="datetime64[s]"), counts.tolist(), source_interval)
    validate_interval(sessions, request.interval)
    interval, notes, last_day = request.interval or source_interval, [], sessions[-1].astype("datetime64[D]")
    finished_sessions = sessions
    has_daily_closes = universe.export_time and source_interval in ("intraday", "daily") and interval != "intraday"
    if has_daily_closes and sessions[0] < last_day and is_session_open(sessions, calendar, times):
        advice = "" if calendar else " If its market had closed, set data.calendar."
        notes.append(f"Dropped the last day, which is unfinished on {format_date(sessions[-1])}.{advice}")
        finished_sessions = sessions[sessions < last_day]
    table = pd.DataFrame({"date": finished_sessions})
    if interval == source_interval:
        table, period_notes = drop_unfinished_bar(table, interval, calendar, times)
    else:
        if source_interval == "daily":  # infer it now, since the resampled dates will not show the holidays
            calendar = calendar or infer_calendar(sessions.astype("datetime64[D]"))
        table, period_notes = resample_bars(table, source_interval, interval, calendar, finished_sessions[-1])
    dates = table["date"].to_numpy(dtype="datetime64[s]")
    return Timeline(sessions, dates, source_interval, interval, calendar, (*notes, *period_notes))


def _select_sessions(dates: Dates, symbol_counts: list[int], interval: str) -> Dates:
    """The `dates` whose symbol count is not a small share of that of the session before.

    A run of stray dates that is longer than any market closure means that the universe has shrunk.
    """
    max_closure = np.timedelta64(_MAX_CLOSURE_DAYS.get(interval, _MAX_DAILY_CLOSURE_DAYS), "D")
    is_weekday, indices = np.is_busday(dates.astype("datetime64[D]")), [0]
    max_shares = np.where(is_weekday, _MAX_STRAY_SHARE, _MAX_WEEKEND_STRAY_SHARE).tolist()
    for index, count in enumerate(symbol_counts[1:], 1):
        run_start = indices[-1] + 1
        if count > max_shares[index] * symbol_counts[indices[-1]] or (
            index - run_start >= _MIN_RUN_LENGTH and dates[index] - dates[run_start] >= max_closure
        ):
            indices.append(index)
    return dates[indices]


def _aggregate_column(name: str, values: Floats, start_indices: Ints) -> Floats:
    """One value for each group of rows that begins at one of `start_indices`, ignoring NaN, as `resample_bars` does."""
    if name in ("high", "low"):
        return np.asarray((np.fmax if name == "high" else np.fmin).reduceat(values, start_indices))
    valid_indices = np.where(np.isnan(values), np.nan, np.arange(len(values)))
    indices = (np.fmin if name == "open" else np.fmax).reduceat(valid_indices, start_indices)
    if name == "volume":
        return np.where(np.isnan(indices), np.nan, np.add.reduceat(np.nan_to_num(values), start_indices))
    return np.where(np.isnan(indices), np.nan, values[np.nan_to_num(indices).astype(np.int64)])
