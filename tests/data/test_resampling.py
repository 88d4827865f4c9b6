"""Aggregation to longer bars, and unfinished last bars."""

import numpy as np
import pandas as pd
import pytest

from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import load, load_frame
from foretick.errors import DataError


@pytest.mark.parametrize(("interval", "frequency"), [("weekly", "W"), ("monthly", "ME")])
def test_resampled_bars_match_pandas_and_are_dated_by_last_trading_day(tmp_path, interval, frequency):
    span = {"start": "2017", "end": "2018-11-30"}
    daily = load(DataRequest("sp500", **span), tmp_path).table
    aggregations = {"date": "last", "open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
    expected = daily.set_index(daily["date"].to_numpy()).resample(frequency).agg(aggregations).reset_index(drop=True)
    result = load(DataRequest("sp500", interval=interval, **span), tmp_path)
    pd.testing.assert_frame_equal(result.table, expected)
    assert result.interval == interval
    assert load_frame(result.table, DataRequest("file", interval=interval)).table.equals(result.table)


@pytest.mark.parametrize(("end", "last_date"), [("2018-03-28", "2018-02-28"), ("2018-03-29", "2018-03-29")])
def test_unfinished_month_is_dropped_allowing_for_good_friday(tmp_path, end, last_date):
    daily = load(DataRequest("sp500", start="2017", end=end), tmp_path).table
    result = load_frame(daily, DataRequest("file", interval="monthly"))
    assert result.table["date"].iloc[-1] == pd.Timestamp(last_date)
    assert bool(result.notes) == (end != last_date)


def test_hourly_bars_resample_to_daily_without_unfinished_day(load_closes):
    hours = pd.date_range("2021-03-01", "2021-03-04 11:00", freq="h")
    table = load_closes(100.0 + np.arange(len(hours)), hours, {"interval": "daily"}).table
    assert table.astype(str).to_numpy().tolist() == [[f"2021-03-0{day}", f"{99.0 + 24 * day}"] for day in (1, 2, 3)]


def test_sunday_bar_belongs_to_next_week(load_closes):
    days = pd.bdate_range("2021-02-28", "2021-03-12", freq="C", weekmask="Sun Mon Tue Wed Thu Fri")
    table = load_closes([10] * len(days), days, {"interval": "weekly"}).table
    assert list(table["date"].astype(str)) == ["2021-03-05", "2021-03-12"]


def test_upsampling_is_rejected(load_closes):
    with pytest.raises(DataError, match=r"monthly, and cannot be resampled to data\.interval=daily"):
        load_closes([10, 11, 12], ["2021-01-29", "2021-02-26", "2021-03-31"], {"interval": "daily"})


def test_resampling_reproduces_published_monthly_bars(shared, tmp_path):
    daily, monthly = (str(shared / "papers" / f"601318_unadjusted_{name}.csv") for name in ("daily", "monthly"))
    resampled = load(DataRequest("file", path=daily, interval="monthly"), tmp_path).table
    pd.testing.assert_frame_equal(resampled, load(DataRequest("file", path=monthly), tmp_path).table)


@pytest.mark.parametrize(
    ("frequency", "last_dates", "retained_count"),
    [
        ("MS", ["2024-03-01", "2024-03-14"], 0),  # Yahoo's row for the day of the download
        ("MS", ["2024-03-01"], 1),
        ("BME", ["2024-03-14"], 0),
        ("BME", ["2024-03-28"], 1),  # Good Friday follows
    ],
)
def test_unfinished_last_bar_of_monthly_file_is_dropped(load_closes, frequency, last_dates, retained_count):
    complete_months = pd.date_range(end="2024-02-29", periods=30, freq=frequency)
    result = load_closes(np.linspace(10, 12, 30 + len(last_dates)), [*complete_months, *pd.to_datetime(last_dates)])
    assert (len(result.table), any("unfinished" in note for note in result.notes)) == (
        30 + retained_count,
        not retained_count,
    )


@pytest.mark.parametrize(("calendar", "retained_count"), [("XNYS", 0), ("XSHG", 1), (None, 1)])
def test_calendar_distinguishes_unfinished_week_from_holiday_week(load_closes, calendar, retained_count):
    dates = [*pd.date_range(end="2024-04-26", periods=30, freq="W-FRI"), pd.Timestamp("2024-04-30")]
    assert len(load_closes(np.linspace(10, 12, 31), dates, {"calendar": calendar}).table) == 30 + retained_count


def test_current_month_is_unfinished_only_with_volume(load_closes, monkeypatch):
    monkeypatch.setattr(
        "foretick.data.sources.downloads.get_current_time", lambda: pd.Timestamp("2024-03-14", tz="UTC")
    )
    months, closes = pd.date_range(end="2024-03-01", periods=30, freq="MS"), np.linspace(10, 12, 30)
    assert [len(load_closes(closes, months, **columns).table) for columns in ({"volume": 5}, {})] == [29, 30]
