"""Rejecting mistyped dates, and series whose bar interval changes."""

import numpy as np

from foretick.data.bars import Dates, Mask, format_date
from foretick.data.resampling import infer_interval
from foretick.errors import DataError

_DAY = np.timedelta64(1, "D")
_INTERVAL_RUNS = {
    "intraday": (0, 0.8, 5),
    "daily": (0.9, 4, 10),
    "weekly": (6, 8, 6),
    "monthly": (27, 35, 4),
    "quarterly": (87, 95, 4),
}
"""The least and greatest gap in days, and how many consecutive such gaps show that a period has that interval."""


def flag_long_gaps(dates: Dates) -> Mask:
    """One element per gap in ascending `dates`. The longest regular closure, Chinese New Year, is under 14 days."""
    gap_days = np.diff(dates) / _DAY
    is_long = gap_days > 14
    return np.asarray(is_long & (gap_days > 1.9 * np.median(gap_days)) if is_long.any() else is_long)


def reject_mistyped_dates(source_dates: Dates, dates: Dates, today: np.datetime64) -> None:
    """Raise DataError for a date that is far from its neighbours.

    `source_dates` are in the source's row order, and `dates` are the ascending dates of the bars that are used.
    """
    if len(dates) < 3:
        return
    is_long = flag_long_gaps(dates)
    # Each pair is a suspect date and its neighbour. A simulated series runs into the future without a long gap.
    pairs = _find_out_of_order_dates(source_dates, dates)
    pairs += [(dates[row + 1], dates[row]) for row in np.flatnonzero(is_long & (dates[1:] > today + _DAY))]
    for end_index, next_index in ((0, 1), (-1, -2)):
        if is_long[end_index] and abs(dates[end_index] - dates[next_index]) > 5 * 365 * _DAY:
            pairs.append((dates[end_index], dates[next_index]))
    if pairs:
        date, neighbour = pairs[0]
        raise DataError(
            f"the row dated {format_date(date)} is {'in the future, and ' if date > today else ''}far from the row "
            f"next to it, dated {format_date(neighbour)}. Correct its date, or exclude it with data.start or data.end."
        )


def validate_interval(dates: Dates, requested_interval: str | None) -> str:
    """The interval of ascending `dates`. A change of interval is an error, unless resampling removes it."""
    gap_days, runs = np.diff(dates) / _DAY, {}
    for name, (lower, upper, length) in _INTERVAL_RUNS.items():
        counts = np.cumsum(np.append(0, (lower <= gap_days) & (gap_days <= upper)))
        if len(start_rows := np.flatnonzero(counts[length:] - counts[:-length] == length)):
            runs[name] = start_rows[0]
    if len(runs) < 2:
        return infer_interval(dates)
    shortest, *_, longest = runs
    if shortest in ("intraday", "daily") and requested_interval in list(_INTERVAL_RUNS)[_get_rank(longest) :]:
        return shortest
    first, second = sorted(runs, key=runs.__getitem__)[:2]
    date = format_date(dates[runs[second]])
    can_resample = shortest in ("intraday", "daily") and longest != "quarterly"
    raise DataError(
        f"its bars change from {first} to {second} on {date}. Select one part with data.start or data.end"
        + (f", or resample with data.interval={longest}." if can_resample else ".")
    )


def _get_rank(interval: str) -> int:
    return list(_INTERVAL_RUNS).index(interval)


def _find_out_of_order_dates(source_dates: Dates, dates: Dates) -> list[tuple[np.datetime64, np.datetime64]]:
    """In a sorted source, each of `dates` that is about a year or more from two neighbours that are close together.

    The first and last rows have one neighbour, and are suspect if they are whole years from where it implies.
    """
    steps = np.diff(source_dates) / _DAY
    if min(np.sum(steps > 0), np.sum(steps < 0)) > max(0.01 * len(steps), 1):
        return []
    is_far = np.abs(steps) > 300
    rows = np.flatnonzero(is_far[:-1] & is_far[1:] & (np.abs(steps[:-1] + steps[1:]) < 70)) + 1
    pairs = [(source_dates[row], source_dates[row - 1]) for row in rows]
    for end_index, next_index in ((0, 1), (-1, -2)):
        if is_far[end_index] and not is_far[next_index] and abs(usual_step := np.median(steps)) < 70:
            offset_years = (steps[end_index] - usual_step) / 365.25
            if abs(offset_years - round(offset_years)) < 5 / 365:
                pairs.append((source_dates[end_index], source_dates[next_index]))
    used_days = dates.astype("datetime64[D]") if pairs else dates
    return [pair for pair in pairs if pair[0].astype("M8[D]") in used_days]
