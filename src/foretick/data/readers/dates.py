"""Parsing a column of dates to naive, exchange-local timestamps. `date_formats` has the formats of a single date."""

import re
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow
from numpy.typing import NDArray

from foretick.data.bars import Dates, Floats, Ints, Mask, is_intraday
from foretick.data.calendars import compute_weekdays
from foretick.data.prices import DATE_ORDERS
from foretick.data.readers.date_formats import parse_day_candidates
from foretick.errors import ConfigError, DataError

_NAT = np.datetime64("NaT", "s")
_SECONDS_PER_DAY = 86400
_EXCEL_SERIAL_OF_1970 = 25569
# The earliest hour at which an exchange's next midnight can fall: in UTC, and in a fixed offset that ignores DST.
_MIN_MIDNIGHT_HOUR_UTC, _MIN_MIDNIGHT_HOUR_FIXED_OFFSET = 11, 23

_AM_PM_PATTERN = r"[AaPp]\.? ?[Mm]\.?"
# 9:30, 09:30:00.5, 9:30 PM or 12-AM
TIME_PATTERN = rf"[0-9]{{1,2}}(?::[0-9]{{2}}(?::[0-9]{{2}}(?:[.,:][0-9]+)?)?(?:\s*{_AM_PM_PATTERN})?|-{_AM_PM_PATTERN})"
# Z, EST, +01:00, GMT+8, US/Eastern, +01:00[Europe/Paris] or GMT-0500 (Eastern Standard Time)
_ZONE_PATTERN = (
    r"\s*(?:[A-Z][A-Za-z]+(?:/[A-Za-z_]+)+|Hongkong|Japan|Singapore|Israel|Z|[A-Z]{2,4})?"
    r"\s*(?:[-+][0-9]{1,2}(?::?[0-9]{2})?)?(?:\[[A-Za-z_/]+\]| \([A-Za-z ]+\))?"
)
_TIME_AND_ZONE_PATTERN = rf"(?:[\sT_]+|^){TIME_PATTERN}{_ZONE_PATTERN}"
_ISO_DATE_PATTERN = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
# 20210310 0930, 20210310T093000Z or 20210310093000000
_COMPACT_PATTERN = r"^((?:19|20)[0-9]{2}[01][0-9][0-3][0-9])[ T]?([0-2][0-9])([0-5][0-9])([0-5][0-9])?(?:000)?(Z?)$"
_NUMBER_PATTERN = r"-?[0-9]+(?:\.0*)?|[0-9]{5,}[.,][0-9]+|[0-9]\.[0-9]+[eE]\+?[0-9]+"
# A spreadsheet may write 20241231 with thousands separators, as it does any number.
_GROUPED_DIGITS_PATTERN = "[0-9]{1,3}(?:[,. \u00a0\u202f][0-9]{3}){2,}"
# Taiwan counts years from 1912, so 112/02/01, 112年2月1日 and 1120201 are in 2023. %Ey is C's directive for it.
_ROC_YEAR_DIRECTIVE, _ROC_YEAR_OFFSET = "%Ey", 1911
_ROC_YEAR_PATTERN = r"^(?:民國)?(1[0-4][0-9]|0?[0-9]{2})(?=[/.年-][0-9]{1,2}[/.月-][0-9]|[01][0-9][0-3][0-9]$)"
_ROC_DATE_PATTERN = r"民國|(?:1[0-4]|0[5-9])[0-9](?:[/.年-][0-9]{1,2}[/.月-][0-9]{1,2}|[01][0-9][0-3][0-9])(?:$|\D)"
_PADDING_CHARACTERS = " \t\u00a0'\"="


def convert_to_text(column: pd.Series) -> pd.Series:
    """The cells as strings without padding or quotes. A missing value becomes '', and the float 5.0 becomes '5'."""
    text = column.astype("str").fillna("").str.strip(_PADDING_CHARACTERS)
    return text if isinstance(column.dtype, pd.StringDtype) else text.str.replace(r"^([0-9]+)\.0$", r"\1", regex=True)


def factorize_text(column: pd.Series) -> tuple[Ints, pd.Index]:
    """`pd.factorize(convert_to_text(column))`, converting each distinct cell only once."""
    codes, cells = pd.factorize(column, use_na_sentinel=False)
    text_codes, labels = pd.factorize(convert_to_text(pd.Series(cells)))
    return (codes if len(labels) == len(cells) else text_codes[codes]), labels


@lru_cache(maxsize=4096)  # the files of a directory share their dates
def is_date(cell: str) -> bool:
    """Whether `cell` is recognisable as a date by itself. Excel serial numbers and bare years are not."""
    text = cell.strip(_PADDING_CHARACTERS)
    # Unix time in any unit, or YYYYMMDD stored as a float.
    is_numeric_date = re.fullmatch(r"[1-3][0-9]{9}([0-9]{3}){0,3}(\.0+)?|(19|20)[0-9]{6}\.0", text)
    is_roc_date = not text.isdecimal() and re.match(_ROC_DATE_PATTERN, text)
    return bool(is_numeric_date or is_roc_date or re.match(_COMPACT_PATTERN, text)) or (
        len(text) < 64 and any(parse_day_candidates(re.sub(_TIME_AND_ZONE_PATTERN, " ", text)))
    )


def parse_dates(column: pd.Series, date_format: str | None = None) -> Dates:
    """Naive datetime64[s], with NaT where a cell is not a date. Times are local: see `time_zones`.

    `date_format` is one of `DATE_ORDERS`, a strptime format, or None to infer the order from the whole column.
    """
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        dates: Dates = column.dt.tz_localize(None).to_numpy(dtype="datetime64[s]")
        is_utc = re.fullmatch("(?i)(Etc/)?(UTC|GMT)|tzutc..", str(column.dt.tz))
        return _restore_local_dates(dates, _MIN_MIDNIGHT_HOUR_UTC) if is_utc else dates
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "M":
        return np.asarray(column.to_numpy(dtype="datetime64[s]"))
    if date_format in (None, *DATE_ORDERS) and (iso_dates := _cast_iso_dates(column)) is not None:
        return iso_dates
    codes, unique_cells = factorize_text(column)
    text = pd.Series(unique_cells, dtype="str")
    if _ROC_YEAR_DIRECTIVE in (date_format or "") or _has_roc_years(text):
        text = text.str.replace(_ROC_YEAR_PATTERN, lambda year: str(int(year[1]) + _ROC_YEAR_OFFSET), regex=True)
        date_format = date_format and date_format.replace(_ROC_YEAR_DIRECTIVE, "%Y")
    if date_format and date_format not in DATE_ORDERS:
        dates = _parse_with_user_format(text, date_format)
    elif text.str.fullmatch(_ISO_DATE_PATTERN).all():
        dates = _parse_with_strptime(text, "%Y-%m-%d")
    else:
        dates = _parse_any_format(text, date_format)
    return np.asarray(dates[codes])


def resolve_two_digit_years(column: pd.Series, dates: Dates, names: list[str]) -> Dates:
    """`dates`, or their ROC reading if `names` are the Taiwan Stock Exchange's: 99/02/01 is then in 2010, not 1999.

    Raises if only traditional Chinese `names`, or bars on Sundays, suggest the ROC calendar.
    """
    if _cast_iso_dates(column) is not None:
        return dates
    text = convert_to_text(column.iloc[:: len(column) // 200 + 1])
    matches = text[text.str.match("[5-9][0-9][/.年-][0-9]{1,2}[/.月-][0-9]")]
    if 2 * len(matches) <= len(text) or _has_roc_years(convert_to_text(column)):
        return dates
    separators = re.findall("[^0-9]", matches.iloc[0])
    roc_format = "{}{}%m{}%d".format(_ROC_YEAR_DIRECTIVE, *separators) + "日" * ("日" in separators)
    roc_dates = parse_dates(column, roc_format)
    if any(name.startswith(("成交股數", "成交仟股")) for name in names):
        return roc_dates
    has_sundays, roc_has_sundays = (
        (compute_weekdays(days[~np.isnat(days)]) == 6).sum() > 0.02 * len(days) for days in (dates, roc_dates)
    )
    if re.search("[盤價數漲開]", "".join(names)) or (has_sundays and not roc_has_sundays):
        raise DataError(
            f"the year of {matches.iloc[0]} is ambiguous. Add data.date_format=yearfirst for 19{matches.iloc[0][:2]}, "
            f"or data.date_format={roc_format} for Taiwan's ROC calendar."
        )
    return dates


def parse_times(column: pd.Series) -> NDArray[np.timedelta64]:
    """Times of day, such as 09:30, 9:30 PM or 093000, as offsets from midnight. Any other cell gives 0."""
    codes, cells = pd.factorize(convert_to_text(column))
    digit_count = 6 if any(cell.isdigit() and len(cell) > 4 for cell in cells) else 4
    # 93000 -> 09:30:00
    times = [re.sub(r"(..)(?=.)", r"\1:", cell.zfill(digit_count)) if cell.isdigit() else cell for cell in cells]
    return np.asarray(np.array([_parse_seconds_of_day(time) or 0 for time in times], dtype="timedelta64[s]")[codes])


def _cast_iso_dates(column: pd.Series) -> Dates | None:
    """None unless every cell is a valid YYYY-MM-DD. This takes a twentieth of the time of inferring the format."""
    if isinstance(column.dtype, pd.StringDtype) and len(column) and re.fullmatch(_ISO_DATE_PATTERN, str(column.iat[0])):
        with suppress(pyarrow.ArrowInvalid):
            return np.array(pyarrow.array(column).cast(pyarrow.date32()), dtype="datetime64[s]")
    return None


def _has_roc_years(text: pd.Series) -> bool:
    """Whether a cell has a three-digit year, and most others start with a year from 50 to 149."""
    head = text.head(200)
    is_plausible = 2 * head.str.match("(?:民國)?(?:1[0-4]|0?[5-9])[0-9](?:[^0-9]|[0-9]{4}$)").sum() > len(head)
    return bool(is_plausible and text.str.match(_ROC_DATE_PATTERN).any())


def _parse_seconds_of_day(text: str) -> int | None:
    """Seconds since midnight: 0 if `text` contains no time, and None if its time is out of range."""
    if not (match := re.search(TIME_PATTERN, text)):
        return 0
    hour, minute, second = [*map(int, re.findall("[0-9]+", match[0])), 0, 0][:3]
    if meridiem := re.search("[ap]", match[0].lower()):
        hour = hour % 12 + (12 if meridiem[0] == "p" else 0)
    return hour * 3600 + minute * 60 + second if hour <= 24 and minute < 60 and second <= 60 else None


def _parse_with_strptime(text: pd.Series, date_format: str) -> Dates:
    return np.array(pd.to_datetime(text, format=date_format, errors="coerce"), dtype="datetime64[s]")


def _parse_with_user_format(text: pd.Series, date_format: str) -> Dates:
    if date_format.endswith(("%z", "%Z")):
        text, date_format = text.str.replace(f"{_ZONE_PATTERN}$", "", regex=True), date_format[:-2].rstrip()
    try:
        dates = _parse_with_strptime(text, date_format)
    except (ValueError, re.error) as error:
        raise ConfigError(f"data.date_format={date_format} is not a strptime format: {error}.") from None
    # A workbook's date cells, and the bars sent to a saved model, are ISO whatever `date_format` says.
    if (is_iso := np.isnat(dates) & text.str.match(_ISO_DATE_PATTERN).to_numpy()).any():
        dates[is_iso] = _parse_any_format(text[is_iso], None)
    return dates


def _parse_any_format(text: pd.Series, order: str | None) -> Dates:
    """Parse distinct cells: numeric timestamps first, then the time of day and the calendar day of the rest."""
    dates = np.full(len(text), _NAT)
    if (is_grouped := text.str.fullmatch(_GROUPED_DIGITS_PATTERN)).any():
        text = text.mask(is_grouped, text.str.replace("[^0-9]", "", regex=True))
    is_numeric = text.str.fullmatch(_NUMBER_PATTERN).to_numpy()
    is_compact = text.str.match(_COMPACT_PATTERN).to_numpy()
    is_text = np.ones(len(text), dtype=bool)
    if is_compact.any() and not (is_numeric & ~is_compact).any():
        text = text.str.replace(_COMPACT_PATTERN, r"\1 \2:\3:\4\5", regex=True).str.replace(":(Z?)$", r"\1", regex=True)
    elif is_numeric.any():
        values = text[is_numeric].str.replace(",", ".").to_numpy(dtype=np.float64)
        if (timestamps := _parse_numeric_timestamps(values)) is not None:
            dates[is_numeric], is_text = timestamps, ~is_numeric
        else:
            text = text.mask(is_numeric, pd.Series(_format_digit_dates(values), text.index[is_numeric]))
    text = text[is_text]
    has_time = text.str.contains("[0-9]:[0-9]|[0-9]-[AaPp][Mm]$").to_numpy()
    seconds = np.zeros(len(text), dtype="timedelta64[s]")
    is_utc = text.str.contains(r"(?:Z|UTC|GMT|\+00:?00)$").any()
    has_zone = is_utc or text.str.contains(":[0-9]{2}[-+][0-9:]+$").any()
    if has_time.any():
        # Without group references in the replacement, pandas delegates both calls to Arrow, which is 10x faster.
        codes, times = pd.factorize(text[has_time].str.replace(r"^[^:]*[\sT_]", "", regex=True))
        seconds[has_time] = np.array([_parse_seconds_of_day(time) for time in times], dtype="timedelta64[s]")[codes]
        text = text.str.replace(_TIME_AND_ZONE_PATTERN, " ", regex=True).str.strip()
    codes, days = pd.factorize(text)
    dates[is_text] = _parse_days(pd.Series(days, dtype="str"), order)[codes] + seconds
    min_midnight_hour = _MIN_MIDNIGHT_HOUR_UTC if is_utc else _MIN_MIDNIGHT_HOUR_FIXED_OFFSET
    return _restore_local_dates(dates, min_midnight_hour) if has_zone else dates


def _parse_numeric_timestamps(values: Floats) -> Dates | None:
    """Unix time in s, ms, µs or ns, or Excel serial numbers. None if the digits spell a date, such as 20200131."""
    magnitudes = np.abs(values)
    if np.median(magnitudes) >= 1e8:
        units_per_second = 1000.0 ** np.clip(np.floor(np.log10(np.maximum(magnitudes, 1) / 1e8) / 3), 0, 3)
        seconds = values / units_per_second
        # Some exports change unit midway. Near 1970 a magnitude does not determine the unit, so the finest is used.
        seconds = seconds if ((seconds > 6e8) & (seconds < 7e9)).all() else values / units_per_second.max()
        return _restore_local_dates(_convert_unix_seconds(np.floor(seconds)), _MIN_MIDNIGHT_HOUR_UTC)
    if 3000 < np.median(values) < 80000:
        # Serial numbers up to 60 are invalid: they precede Excel's nonexistent 1900-02-29.
        seconds = np.round((values - _EXCEL_SERIAL_OF_1970) * _SECONDS_PER_DAY)
        return _convert_unix_seconds(np.where(values > 60, seconds, np.inf))
    return None


def _convert_unix_seconds(seconds: Floats) -> Dates:
    """NaT beyond about 230 years from 1970."""
    is_valid = np.abs(seconds) < 7.3e9
    return np.where(is_valid, np.where(is_valid, seconds, 0).astype(np.int64).astype("datetime64[s]"), _NAT)


def _format_digit_dates(values: Floats) -> list[str]:
    """Rewrite years, months (202001) or days (200131, 20200131) in a format that `parse_day_candidates` accepts."""
    digit_strings = [f"{value:.0f}" for value in values]
    if all(re.fullmatch("(1[6-9]|20)[0-9]{2}(0[1-9]|1[0-2])?", text) for text in digit_strings):
        return [f"{text[:4]}-{text[4:] or '01'}" for text in digit_strings]
    if all(4 < len(text) <= 6 for text in digit_strings):
        return [re.sub("(..)(..)(..)", r"\1-\2-\3", text.zfill(6)) for text in digit_strings]
    # As a number, 01022020 has lost its leading zero.
    return [text.zfill(8) if len(text) == 7 and text[-4:-2] in ("19", "20") else text for text in digit_strings]


def _parse_days(text: pd.Series, order: str | None) -> Dates:
    """Parse distinct days, given in file order, with a single day/month/year `order`, which None infers."""
    iso_days = _parse_with_strptime(text.where(text.str.len() == 10), "%Y-%m-%d")
    candidates = np.tile(iso_days, (len(DATE_ORDERS), 1))
    if (is_other_format := np.isnat(iso_days)).any():
        parsed = [parse_day_candidates(cell) for cell in text[is_other_format]]
        candidates[:, is_other_format] = np.array(parsed, dtype="datetime64[D]").T
    days = candidates[DATE_ORDERS.index(order)] if order else _select_date_order(candidates, text)
    _reject_swapped_day_and_month(days, is_unambiguous=candidates[0] == candidates[1], text=text)
    _reject_dates_without_year(days, text)
    return np.asarray(days)


def _select_date_order(candidates: Dates, text: pd.Series) -> Dates:
    """Return the row of `candidates`, one for each of `DATE_ORDERS`, that parses the most cells. A tie is an error."""
    day_first, month_first, year_first = candidates
    day_first_count, month_first_count, year_first_count = (~np.isnat(candidates)).sum(axis=1)
    year_last = day_first if day_first_count >= month_first_count else month_first
    # Nearly any dd/mm/yy is also a valid yy/mm/dd, but in the wrong order consecutive rows are years apart.
    is_year_first_valid = year_first_count >= max(day_first_count, month_first_count)
    if is_year_first_valid and not np.array_equal(year_first, year_last, equal_nan=True):
        # Yearly bars are the exception: 31-Dec-01, 31-Dec-02 would read as consecutive days of December 1931.
        next_days = year_last + np.timedelta64(1, "D")
        are_year_ends = (next_days.astype("datetime64[Y]") > year_last.astype("datetime64[Y]")).all()
        if 3 * _compute_mean_gap(year_first) < _compute_mean_gap(year_last) and not are_year_ends:
            return np.asarray(year_first)
        if year_first_count > 12 and _is_monotonic(year_first) and not _is_monotonic(year_last):
            raise DataError(
                f"dates such as {text.iloc[0]} are ambiguous: they are in order only if the year comes first. "
                "Add data.date_format=yearfirst, dayfirst or monthfirst."
            )
    is_ambiguous = (day_first != month_first) & ~np.isnat(day_first)
    if day_first_count == month_first_count and is_ambiguous.any():
        raise DataError(
            f"dates such as {text[is_ambiguous].iloc[0]} are ambiguous: the column is valid both day first and month "
            "first. Add data.date_format=dayfirst or data.date_format=monthfirst."
        )
    return np.asarray(year_last)


def _is_monotonic(days: Dates) -> bool:
    return len(set(np.diff(days[~np.isnat(days)]) > np.timedelta64(0, "D"))) < 2


def _compute_mean_gap(days: Dates) -> float:
    """The mean absolute difference between consecutive valid `days`, or infinity if there are fewer than two."""
    gaps = np.abs(np.diff(days[~np.isnat(days)]).astype(np.float64))
    return float(gaps.mean()) if len(gaps) else np.inf


def _reject_swapped_day_and_month(days: Dates, is_unambiguous: Mask, text: pd.Series) -> None:
    """A spreadsheet in the wrong locale converts 03/04 to the wrong date cell, and leaves 13/04 as text."""
    is_unconverted = ~is_unambiguous & ~np.isnat(days)
    if not (is_unambiguous.any() and is_unconverted.any()):
        return
    converted = pd.DatetimeIndex(days[is_unambiguous])
    if converted.day.max() <= 12 < pd.DatetimeIndex(days[is_unconverted]).day.min():
        swapped = days.copy()
        swapped[is_unambiguous] = pd.to_datetime(converted.strftime("%Y-%d-%m"), format="%Y-%m-%d")
        if 2 * _compute_mean_gap(swapped) < _compute_mean_gap(days):
            raise DataError(
                f"a spreadsheet has swapped day and month in some dates ({text[is_unambiguous].iloc[0]}) and left "
                f"others as text ({text[is_unconverted].iloc[0]}). Use the file as it was downloaded."
            )


def _reject_dates_without_year(days: Dates, text: pd.Series) -> None:
    """Jan 15, Jan 16, ... parse as January 2015, January 2016, ...: cells with one short number, a year apart."""
    is_valid = ~np.isnat(days)
    gap_days = np.abs(np.diff(days[is_valid]).astype("timedelta64[D]").astype(np.int64))
    is_yearly = len(gap_days) and np.median(gap_days) > 300
    if is_yearly and not text[is_valid].str.contains("[0-9]{4}|[0-9][^0-9]+[0-9]").any():
        raise DataError(
            f"dates such as {text[is_valid].iloc[0]} seem to have no year. Save the file with full dates or, if the "
            "number is the year, set data.date_format, such as %b-%y."
        )


def _restore_local_dates(dates: Dates, min_midnight_hour: int) -> Dates:
    """Undo the conversion of daily or longer bars to a time zone west of their exchange.

    That conversion moves local midnight into the previous day, at or after `min_midnight_hour`. It is detected by
    weeks that run from Sunday to Thursday, or by monthly bars on the last evening of the previous month.
    """
    valid_dates = dates[~np.isnat(dates)]
    if is_intraday(valid_dates):
        return dates
    seconds, shift = valid_dates.astype(np.int64), np.timedelta64(24 - min_midnight_hour, "h")
    is_late = seconds % _SECONDS_PER_DAY >= min_midnight_hour * 3600
    # UTC offsets are multiples of 15 minutes, so a close stamped 23:59:59 is not a converted midnight.
    enters_next_month = (valid_dates + shift).astype("datetime64[M]") > valid_dates.astype("datetime64[M]")
    is_month_start = is_late & (seconds % 900 == 0) & enters_next_month
    # Exchanges hold occasional weekend sessions, so Sundays must clearly outnumber Fridays and Saturdays.
    *_, friday_count, saturday_count, sunday_count = np.bincount(compute_weekdays(valid_dates[is_late]), minlength=7)
    if sunday_count > 2 * (friday_count + saturday_count) or is_month_start.mean() > 0.9:
        return (dates + shift).astype("datetime64[D]").astype("datetime64[s]")
    return dates
