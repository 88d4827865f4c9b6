"""The formats of a single date, without a time of day. To support another, extend `parse_day_candidates`."""

import re
from datetime import date
from functools import lru_cache

from foretick.data.readers.column_names import normalize_name

type DayCandidates = tuple[date | None, date | None, date | None]
"""A text parsed in each of `prices.DATE_ORDERS`: day first, month first and year first. None where it is invalid."""

# English, Spanish, Portuguese, German, French, Italian. Any abbreviation of three letters or more counts.
_MONTH_NAMES = (
    "january enero janeiro januar janner janvier gennaio",
    "february febrero fevereiro februar fevrier febbraio",
    "march marzo marco marz mrz mars",
    "april abril avril aprile",
    "may mayo maio mai maggio",
    "june junio junho juni juin giugno",
    "july julio julho juli juillet luglio",
    "august agosto aout",
    "september septiembre setembro septembre settembre",
    "october octubre outubro oktober octobre ottobre",
    "november noviembre novembro novembre",
    "december diciembre dezembro dezember decembre dicembre",
)
_MONTH_BY_NAME = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
}
# Words that may accompany a date: ordinal suffixes, prepositions, CJK unit characters and weekday names.
_IGNORED_WORD = re.compile(
    "st|nd|rd|th|of|de|del|m|[年月日년월일]|日?(星期|周)?[一二三四五六日天]|"
    "(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|lunes|martes|miercoles|jueves|viernes|sabado|domingo"
)
_NO_CANDIDATES: DayCandidates = (None, None, None)


@lru_cache(maxsize=1024)
def parse_day_candidates(text: str) -> DayCandidates:
    """Parse `text` in each order. The three are equal if the format is unambiguous. A missing day is the 1st."""
    if len(text) > 48 or not re.fullmatch(r"[\w\s./,'()–-]+", text):
        return _NO_CANDIDATES
    words = [normalize_name(word) for word in re.findall(r"[^\W\d_]+", text)]
    months = [_MONTH_BY_NAME[word] for word in words if word in _MONTH_BY_NAME]
    if len(months) > 1 or not all(word in _MONTH_BY_NAME or _IGNORED_WORD.fullmatch(word) for word in words):
        return _NO_CANDIDATES
    numbers, day = re.findall(r"\d+", text), None
    if months:
        day = _parse_with_month_name(numbers, months[0])
        if re.fullmatch(r"\d\d\W*[^\W\d]+\W*\d\d", text):  # 21-Mar-15: either number may be the year
            return day, day, _make_date(numbers[0], months[0], numbers[1])
    elif len(numbers) == 1 and len(digits := numbers[0]) == 8:  # 20210315, else 15032021 or 03152021
        if (day := _make_date(digits[:4], digits[4:6], digits[6:])) is None:
            return _parse_in_all_orders(digits[:2], digits[2:4], digits[4:])
    elif len(numbers) == 3 and len(numbers[0]) < 4:  # 15.03.21 or 3/15/2021
        return _parse_in_all_orders(*numbers)
    elif len(numbers) == 3:  # 2021/03/15 or 2021年3月15日
        day = _make_date(*numbers)
    elif len(numbers) == 2 and not re.search("[.,]", text):  # 2021-03 or 03/2021, but not the price 2021.03
        month, year = sorted(numbers, key=len)
        day = _make_date(year, month, 1) if len(year) == 4 else None
    return day, day, day


def _parse_with_month_name(numbers: list[str], month: int) -> date | None:
    """Mar 15, 2021; 15 sept 2021; 2021 Mar 15; or, with the year alone, Mar 2021."""
    if len(numbers) == 2:
        day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
        return _make_date(year, month, day)
    return _make_date(numbers[0], month, 1) if len(numbers) == 1 else None


def _parse_in_all_orders(first: str, second: str, third: str) -> DayCandidates:
    return _make_date(third, second, first), _make_date(third, first, second), _make_date(first, second, third)


def _make_date(year: str, month: str | int, day: str | int) -> date | None:
    """None if the date does not exist, or its year is outside 1600 to 2200."""
    full_year = int(year)
    if len(year) == 2:
        # Prices are historical, so a two-digit year is in this century only up to next year.
        full_year += 2000 if 2000 + full_year <= date.today().year + 1 else 1900
    try:
        return date(full_year, int(month), int(day)) if 1600 <= full_year <= 2200 else None
    except ValueError, OverflowError:
        return None
