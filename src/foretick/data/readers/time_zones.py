"""Converting intraday times that have a time zone to naive timestamps, without changing their order or spacing."""

import re
from contextlib import suppress
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from foretick.data.bars import Dates, Floats, is_intraday
from foretick.data.readers.dates import TIME_PATTERN, convert_to_text

# Only the differences within a table matter, so it is harmless that CST also denotes China Standard Time.
_ABBREVIATIONS_BY_HOURS = {
    -8: "PST", -7: "PDT MST", -6: "MDT CST", -5: "CDT EST", -4: "EDT", 0: "Z UTC GMT WET", 1: "BST WEST CET MET MEZ",
    2: "CEST MEST MESZ EET", 3: "EEST", 10: "AEST", 11: "AEDT", 12: "NZST", 13: "NZDT",
}  # fmt: skip
_HOURS_BY_ABBREVIATION = {name: hours for hours, names in _ABBREVIATIONS_BY_HOURS.items() for name in names.split()}
_MIN_CLOSURE_SECONDS = 20 * 3600


def align_time_zones(dates: Dates, column: pd.Series) -> tuple[Dates, tuple[str, ...]]:
    """Return one symbol's `dates`, the local times that were parsed from `column`, and a note if they were converted.

    Local time is kept if the UTC offset changes only by daylight saving while the market is closed. Otherwise every
    time is converted to the earliest row's offset, so that appending rows never changes an earlier timestamp.
    """
    if not is_intraday(dates[~np.isnat(dates)]) or (offsets := _compute_offsets(dates, column)) is None:
        return dates, ()
    rows = np.flatnonzero(~np.isnat(dates) & np.isfinite(offsets))
    instants = dates[rows].astype(np.int64) - offsets[rows]
    rows, gaps = rows[np.argsort(instants)], np.diff(np.sort(instants))
    is_change = np.diff(offsets[rows]) != 0
    if not is_change.any() or (np.ptp(offsets[rows]) <= 3600 and gaps[is_change].min() >= _MIN_CLOSURE_SECONDS):
        return dates, ()
    shifts = np.nan_to_num(offsets[rows[0]] - offsets).astype("timedelta64[s]")
    return dates + shifts, (f"The UTC offset changes, so all times are given in UTC{offsets[rows[0]] / 3600:+g}.",)


def _compute_offsets(dates: Dates, column: pd.Series) -> Floats | None:
    """Each row's UTC offset in seconds, NaN where it is unknown. None if `column` has no zones, or one fixed offset."""
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return _get_offsets(pd.DatetimeIndex(column))
    up_to_zone = rf"^.*?{TIME_PATTERN}\s*|^[^:]*$"
    sample = convert_to_text(column.iloc[:: len(column) // 200 + 1]).str.replace(up_to_zone, "", regex=True)
    if not (label := max(sample)) or ("/" not in label and convert_to_text(column).str.endswith(label).all()):
        return None
    codes, zones = pd.factorize(convert_to_text(column).str.replace(up_to_zone, "", regex=True))
    offsets = np.array([_parse_offset(zone) for zone in zones])[codes]
    for code in np.flatnonzero(zones.str.fullmatch(r"\[?[A-Za-z]+/[\w/]+\]?")):
        times = pd.DatetimeIndex(dates[codes == code])
        # Of two equal local times, the earlier is in daylight saving time.
        is_daylight = ~times.duplicated(keep="first" if times[0] <= times[-1] else "last")
        with suppress(KeyError, ValueError, OSError):  # an unknown zone name
            zone = ZoneInfo(zones[code].strip("[]"))
            offsets[codes == code] = _get_offsets(times.tz_localize(zone, ambiguous=is_daylight, nonexistent="NaT"))
    return np.asarray(offsets)


def _get_offsets(times: pd.DatetimeIndex) -> Floats:
    return np.asarray((times.tz_localize(None) - times.tz_convert(None)).total_seconds())


def _parse_offset(zone: str) -> float:
    """The seconds of +02:00, GMT-0500 or EST. NaN for any other text."""
    if match := re.search("([-+])([0-9]{1,2}):?([0-9]{2})?(?![0-9])", zone):
        return int(f"{match[1]}1") * (3600 * int(match[2]) + 60 * int(match[3] or 0))
    return 3600 * _HOURS_BY_ABBREVIATION.get(zone.partition(" ")[0], np.nan)
