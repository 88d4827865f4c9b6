"""Mistyped dates, mixed intervals and unfinished daily bars."""

import os

import numpy as np
import pandas as pd
import pytest

from foretick.data.calendars import get_close_time
from foretick.data.prices import DataRequest
from foretick.data.sources import downloads
from foretick.data.sources.dispatch import load_frame
from foretick.errors import DataError

DAYS = pd.bdate_range("2021-03-01", "2021-04-30")


@pytest.mark.parametrize(
    ("index", "year"),
    [(-1, 2062), (20, 2062), (20, 2020), (20, 2022), (0, 1921), (0, 2020), (0, 2022), (-1, 2022), (-1, 2018)],
)
def test_mistyped_year_is_rejected(load_closes, index, year):
    dates = list(DAYS)
    dates[index] = dates[index].replace(year=year)
    with pytest.raises(DataError, match=f"the row dated {dates[index].date()}"):
        load_closes(range(100, 145), dates)


@pytest.mark.parametrize("frequency", ["B", "W-FRI", "ME"])
def test_simulated_series_runs_into_future(load_closes, frequency):
    dates = pd.date_range(pd.Timestamp.now().normalize() - pd.Timedelta(days=90), periods=200, freq=frequency)
    assert len(load_closes(range(100, 300), dates).table) == 200


def test_change_of_interval_is_rejected_unless_resampled(load_closes):
    dates = DAYS.append(pd.date_range("2021-05-07", periods=10, freq="7D"))
    with pytest.raises(DataError, match="from daily to weekly on 2021-04-30"):
        load_closes(range(100, 155), dates)
    assert len(load_closes(range(100, 155), dates, {"interval": "weekly"}).table) == 19
    assert load_closes(range(100, 155), dates, {"end": "2021-04-30"}).interval == "daily"


@pytest.mark.parametrize(
    ("calendar", "now", "is_finished"),
    [
        ("XNYS", "2021-04-30 19:59", False),
        ("XNYS", "2021-04-30 20:01", True),
        ("XASX", "2021-04-29 23:59", False),
        ("XSHG", "2021-04-30 07:01", True),
        (None, "2021-04-30 23:00", False),
        (None, "2021-05-01 00:01", True),
    ],
)
@pytest.mark.parametrize("dates", [DAYS, pd.date_range(end="2021-04-30", periods=45, freq="7D")])
def test_last_bar_is_dropped_until_market_closes(monkeypatch, dates, calendar, now, is_finished):
    monkeypatch.setattr(downloads, "get_current_time", lambda: pd.Timestamp(now, tz="UTC"))
    prices = load_frame(pd.DataFrame({"date": dates, "close": range(100, 145)}), DataRequest("file", calendar=calendar))
    assert prices.table["close"].iloc[-1] == (144 if is_finished else 143)
    assert ("unfinished on 2021-04-30" in "".join(prices.notes)) != is_finished


def test_resampled_intraday_day_is_dropped_during_its_last_bar(monkeypatch, load_closes):
    monkeypatch.setattr(downloads, "get_current_time", lambda: pd.Timestamp("2021-04-30 23:10", tz="UTC"))
    times = pd.date_range(end="2021-04-30 23:00", periods=240, freq="h")
    assert load_closes(range(1000, 1240), times, {"interval": "daily"}).table["close"].iloc[-1] == 1215


def test_first_bar_after_long_suspension_loads(load_closes):
    assert len(load_closes(range(100, 146), [*DAYS, pd.Timestamp("2022-07-11")]).table) == 46


def test_day_without_session_in_calendar_has_regular_close():
    assert get_close_time(np.datetime64("2021-05-01"), "XSHG") == pd.Timestamp("2021-05-01 07:00", tz="UTC")


def test_last_bar_of_file_written_before_close_stays_unfinished(load_file, tmp_path):
    content = pd.DataFrame({"date": DAYS, "close": range(100, 145)}).to_csv(index=False)
    assert len(load_file(content, calendar="XNYS").table) == 45
    os.utime(tmp_path / "prices.csv", (pd.Timestamp("2021-04-30 17:00", tz="UTC").timestamp(),) * 2)
    assert len(load_file(None, calendar="XNYS").table) == 44
