import numpy as np
import pandas as pd
import pytest

from foretick.data.calendars import predict_future_dates
from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import load, load_frame


def predict_date_strings(dates, count, interval="daily", calendar=None):
    future_dates = predict_future_dates(pd.DatetimeIndex(dates).to_numpy(), count, interval, calendar)
    assert future_dates.dtype == "datetime64[s]"
    return list(pd.DatetimeIndex(future_dates).astype(str))


def make_weekdays(end, count=30):
    return pd.bdate_range(end=end, periods=count)


def test_future_dates_skip_holidays():
    assert predict_date_strings(make_weekdays("2024-07-03"), 2, calendar="XNYS") == ["2024-07-05", "2024-07-08"]
    assert predict_date_strings(make_weekdays("2024-09-30"), 1, calendar="XSHG") == ["2024-10-08"]


@pytest.mark.parametrize("interval", ["daily", "weekly", "monthly"])
def test_future_dates_match_historical_sp500_dates(tmp_path, interval):
    dates = load(DataRequest("sp500", start="2005", interval=interval), tmp_path).table["date"].to_numpy()
    count = len(dates) // 2
    np.testing.assert_array_equal(predict_future_dates(dates[:-count], count, interval, "XNYS"), dates[-count:])


def test_calendar_is_inferred_from_missing_weekdays(tmp_path):
    assert predict_date_strings(load(DataRequest("sp500", end="2018-07-03"), tmp_path).table["date"], 1) == [
        "2018-07-05"
    ]
    holidays = ["01-01", "02-09", *(f"02-{day}" for day in range(12, 17)), "04-04", "04-05", "05-01", "05-02", "05-03"]
    holidays = pd.to_datetime([f"2024-{day}" for day in (*holidays, "06-10", "09-16", "09-17")])
    assert predict_date_strings(pd.bdate_range("2024-01-01", "2024-09-30").difference(holidays), 1) == ["2024-10-08"]


def test_future_dates_fall_back_to_weekdays_beyond_calendar_range():
    assert predict_date_strings(make_weekdays("2099-09-30"), 3, calendar="XSHG") == [
        "2099-10-01",
        "2099-10-02",
        "2099-10-05",
    ]
    future_dates = predict_date_strings(make_weekdays("2024-09-30"), 5000, calendar="XSHG")
    assert (future_dates[0], len(set(future_dates))) == ("2024-10-08", 5000)


@pytest.mark.parametrize(
    ("frequency", "interval"),
    [
        ("B", "daily"),
        ("D", "daily"),
        (pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu"), "daily"),
        ("W-MON", "weekly"),
        ("W-FRI", "weekly"),
        ("W-SUN", "weekly"),
        ("MS", "monthly"),
        ("ME", "monthly"),
        ("BMS", "monthly"),
        ("BME", "monthly"),
        ("QE", "irregular"),
        ("BQE", "irregular"),
        ("14D", "irregular"),
        ("h", "intraday"),
        ("bh", "intraday"),
    ],
)
def test_future_dates_continue_frequency_without_calendar(frequency, interval):
    dates = pd.date_range("2021-01-04", periods=250, freq=frequency)
    assert predict_date_strings(dates[:200], 50, interval) == list(dates[200:].astype(str))


def test_future_dates_from_single_bar():
    assert predict_date_strings(["2021-03-05"], 1) == ["2021-03-08"]


def test_calendar_is_inferred_despite_suspension_or_monthly_resampling(tmp_path):
    daily = load(DataRequest("sp500", end="2018-07-03"), tmp_path).table
    assert predict_date_strings(daily["date"].drop(daily.index[-100:-60]), 1) == ["2018-07-05"]
    monthly = load_frame(daily, DataRequest("file", interval="monthly", end="2018-02"))
    assert predict_date_strings(monthly.table["date"], 1, interval="monthly", calendar=monthly.calendar) == [
        "2018-03-29"
    ]
