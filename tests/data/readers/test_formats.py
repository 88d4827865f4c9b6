"""Round trips of formatted numbers and dates: a value is parsed correctly or rejected, never misparsed."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foretick.data.readers.dates import parse_dates
from foretick.data.readers.numbers import infer_decimal_mark, parse_numbers
from foretick.errors import DataError

deterministic = settings(derandomize=True, database=None, deadline=None, max_examples=120)
# (thousands separator, decimal mark)
SEPARATORS = [("", "."), (",", "."), ("'", "."), (" ", "."), ("", ","), (".", ","), ("\u00a0", ",")]
TEMPLATES = ["{}", " {} ", "${}", "R$ {}", "{} €", "¥{}", "{}元", "USD {}", '="{}"']
SUFFIXES = {"": 0, "K": 3, "M": 6, "B": 9, "万": 4, "亿": 8, "%": -2}


def make_column(*cells):
    return pd.Series(cells, dtype="str")


def format_amount(amount, precision, separators):
    return f"{Decimal(amount).scaleb(-precision):,f}".translate({ord(","): separators[0], ord("."): separators[1]})


@deterministic
@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=8),
    st.integers(0, 6),
    st.sampled_from(SEPARATORS),
    st.sampled_from(TEMPLATES),
    st.sampled_from(list(SUFFIXES)),
)
def test_numbers_round_trip_exactly(amounts, precision, separators, template, suffix):
    cells = make_column(*(template.format(format_amount(amount, precision, separators) + suffix) for amount in amounts))
    values, is_invalid = parse_numbers(cells, "point" if separators[1] == "." else "comma")
    assert list(values) == [float(Decimal(amount).scaleb(SUFFIXES[suffix] - precision)) for amount in amounts]
    assert not is_invalid.any()


@deterministic
@given(st.lists(st.integers(1, 10**8), min_size=1, max_size=8), st.integers(0, 5), st.sampled_from(SEPARATORS))
def test_decimal_mark_is_inferred_correctly_or_rejected(amounts, precision, separators):
    cells = make_column(*(format_amount(amount, precision, separators) for amount in amounts))
    try:
        mark = infer_decimal_mark([cells], [], has_semicolons=separators[1] == ",")
    except DataError:
        assert precision in (0, 3)
    else:
        assert list(parse_numbers(cells, mark)[0]) == [float(Decimal(amount).scaleb(-precision)) for amount in amounts]


@pytest.mark.parametrize(
    ("prices", "other_cells", "mark"),
    [
        (["71.500", "72.100"], ["12,5M"], "comma"),
        (["71,500", "72,100"], ["1,234,567"], "point"),
        (["987", "1.012"], [], "comma"),
        (["3.456", "3.461"], [], "point"),
    ],
)
def test_three_decimal_places_are_disambiguated_by_other_cells(prices, other_cells, mark):
    assert infer_decimal_mark([make_column(*prices)], [make_column(*other_cells)], has_semicolons=False) == mark


def test_placeholders_are_missing_and_malformed_numbers_are_invalid():
    values, is_invalid = parse_numbers(
        make_column("", "null", ".", "#DIV/0!", "inf", "1,2,3", "12x", "(2.5)", "１.５"), "point"
    )
    np.testing.assert_array_equal(values, [np.nan] * 7 + [-2.5, 1.5])
    assert list(np.flatnonzero(is_invalid)) == [5, 6]


UNAMBIGUOUS_FORMATS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%Y年%m月%d日",
    "%d %b %Y",
    "%B %d, %Y",
    "%d-%b-%y",
    "%a %b %d %Y",
]
ORDER_BY_FORMAT = {"%d/%m/%Y": "dayfirst", "%d.%m.%y": "dayfirst", "%m/%d/%Y": "monthfirst", "%m-%d-%y": "monthfirst"}
TIME_FORMATS = [" %H:%M:%S", "T%H:%M:%S.000-05:00", " %I:%M:%S %p", " %H:%M:%S EST"]
date_sequences = st.builds(
    lambda first, count, step, direction: [first + timedelta(days=step * row) for row in range(count)][::direction],
    st.dates(date(1975, 1, 1), date(2022, 1, 1)).map(lambda day: datetime(day.year, day.month, day.day)),
    st.integers(2, 40),
    st.sampled_from([1, 7, 30]),
    st.sampled_from([1, -1]),
)


def assert_dates_equal(parsed, expected):
    np.testing.assert_array_equal(parsed, np.array(expected, dtype="datetime64[s]"))


@deterministic
@given(
    date_sequences,
    st.sampled_from(UNAMBIGUOUS_FORMATS),
    st.sampled_from(["", *TIME_FORMATS]),
    st.integers(0, 22 * 3600),
)
def test_unambiguous_date_formats_round_trip(days, date_format, time_format, seconds):
    timestamps = [day + timedelta(seconds=seconds if time_format else 0) for day in days]
    assert_dates_equal(
        parse_dates(make_column(*(timestamp.strftime(date_format + time_format) for timestamp in timestamps))),
        timestamps,
    )


@deterministic
@given(date_sequences, st.sampled_from(list(ORDER_BY_FORMAT)))
def test_day_month_order_is_inferred_or_rejected(days, date_format):
    cells = make_column(*(day.strftime(date_format) for day in days))
    assert_dates_equal(parse_dates(cells, ORDER_BY_FORMAT[date_format]), days)
    assert_dates_equal(parse_dates(cells, date_format), days)
    if max(day.day for day in days) > 12:
        assert_dates_equal(parse_dates(cells), days)
    elif any(day.day != day.month for day in days):
        with pytest.raises(DataError, match=r"ambiguous.*data\.date_format=dayfirst"):
            parse_dates(cells)


@deterministic
@given(date_sequences, st.sampled_from([1, 10**3, 10**6, 10**9]), st.booleans())
def test_unix_time_is_parsed_in_any_unit(days, unit, as_text):
    unix_times = pd.Series([int((day - datetime(1970, 1, 1)).total_seconds()) * unit for day in days])
    assert_dates_equal(parse_dates(unix_times.astype("str") if as_text else unix_times), days)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["07 sept 2022", "02 ene 2018", "3 de dez. de 2019"], ["2022-09-07", "2018-01-02", "2019-12-03"]),
        (["Jan 20", "Feb-20", "2020-03", "2020年4月", "05/2020"], [f"2020-0{month}-01" for month in range(1, 6)]),
        (["202011", "202012"], ["2020-11-01", "2020-12-01"]),
        (["1613088000000", "1503014400.0"], ["2021-02-12", "2017-08-18"]),
        (["-86400000", "1613088000000", "1613174400000"], ["1969-12-31", "2021-02-12", "2021-02-13"]),
        (["12/29/50", "1/2/51"], ["1950-12-29", "1951-01-02"]),
        ([f"21-03-{day:02}" for day in range(8, 20)], [f"2021-03-{day:02}" for day in range(8, 20)]),
        (["20,241,230", "20,241,231"], ["2024-12-30", "2024-12-31"]),
        (["2021-02-30", "Total", "2021-03-01"], ["NaT", "NaT", "2021-03-01"]),
    ],
)
def test_uncommon_date_formats_are_parsed(cells, expected):
    assert_dates_equal(parse_dates(make_column(*cells)), expected)


def test_dates_partly_converted_by_spreadsheet_are_rejected():
    days = pd.bdate_range("2021-03-01", "2021-04-30")
    cells = [datetime(2021, day.day, day.month) if day.day <= 12 else f"{day:%m/%d/%Y}" for day in days]
    with pytest.raises(DataError, match="swapped day and month"):
        parse_dates(pd.Series(cells, dtype=object))


def test_two_digit_year_with_month_name_is_parsed_or_rejected():
    years, months = pd.date_range("2001", periods=20, freq="YE"), pd.date_range("2011", periods=100, freq="MS")
    assert_dates_equal(parse_dates(make_column(*years.strftime("%d-%b-%y"))), years)
    assert_dates_equal(parse_dates(make_column(*months.strftime("%d-%b-%y"))), months)
    assert_dates_equal(parse_dates(make_column(*months.strftime("%y-%b-%d")), "yearfirst"), months)
    with pytest.raises(DataError, match="in order only if the year comes first"):
        parse_dates(make_column(*months.strftime("%y-%b-%d")))
