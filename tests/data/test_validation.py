"""Rows that are adjusted, dropped or rejected."""

import numpy as np
import pandas as pd
import pytest

from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import load_frame
from foretick.data.validation import RawBars, clean_bars
from foretick.errors import DataError
from foretick.testing import simulated_prices


def test_missing_closes_and_suspended_days_are_dropped_with_notes(load_closes):
    result = load_closes([10, np.nan, 0, 10, 10, 10.5, 10.5], volume=[5, 0, 0, 0, 0, 7, 3])
    assert list(result.table["close"]) == [10, 10.5, 10.5]
    assert result.notes == (
        "Dropped 1 row without a close (2021-03-02).",
        "Dropped 1 row with a close of zero, as suspended (2021-03-03).",
        "Dropped 2 rows with a carried close and no trading, as suspended (2021-03-04, 2021-03-05).",
    )


def test_suspension_is_detected_on_first_row_of_span(load_closes):
    assert list(load_closes([10, 10, 11], options={"start": "2021-03-02"}, volume=[5, 0, 7]).table["close"]) == [11]


@pytest.mark.parametrize("volume", [[0] * 9, [np.nan] * 9, [0] * 8 + [5]])
def test_unrecorded_volume_drops_no_rows(load_closes, volume):
    result = load_closes([10, 11, 11, 12, 13, 12, 11, 12, 13], volume=volume)
    assert (len(result.table), result.notes) == (9, ())


def test_zero_open_becomes_nan(load_closes):
    np.testing.assert_array_equal(load_closes([10, 11], open=[0, 10.5]).table["open"], [np.nan, 10.5])


def test_negative_price_error_names_dates_and_fix(load_closes):
    close = [1.0, -2.01, 1.0, 1.1]
    with pytest.raises(DataError, match=r"negative price \(2021-03-02\).*data\.start=2021-03-03"):
        load_closes(close)
    assert len(load_closes(close, options={"start": "2021-03-03"}).table) == 2
    with pytest.raises(DataError, match=r"data\.adjust=false"):
        load_closes([3, 3, 3, 3], adj_close=close)


def test_duplicate_dates_are_merged_only_if_closes_agree(load_closes):
    dates = ["2021-03-02", "2021-03-01", "2021-03-02"]
    assert list(load_closes([11, 10, 11], dates, volume=[1, 2, 3]).table["volume"]) == [2, 3]
    with pytest.raises(DataError, match=r"duplicate date.*2021-03-02.*11 and 12.*data\.duplicates"):
        load_closes([11, 10, 12], dates)
    assert list(load_closes([11, 10, 12], dates, {"duplicates": "first"}).table["close"]) == [10, 11]
    assert list(load_closes([11, 10, 12], dates, {"duplicates": "last"}).table["close"]) == [10, 12]


def test_adjustment_factor_is_relative_to_latest_bar(load_closes):
    assert list(load_closes([20, 10], adj_factor=[3.0, 6.0]).table["close"]) == [10, 10]


def test_forward_filled_holiday_is_dropped_from_short_series():
    bars = simulated_prices(30).set_index("date")
    assert len(load_frame(bars.drop(bars.index[20]).asfreq("B").ffill(), DataRequest("file")).table) == 29


@pytest.mark.parametrize("columns", [["close"], ["open", "high", "low", "close", "volume"]])
def test_forward_filled_weekends_are_dropped(columns):
    bars = simulated_prices(200).set_index("date")[columns]
    result = load_frame(bars.asfreq("D").ffill(), DataRequest("file"))
    assert result.fingerprint == load_frame(bars, DataRequest("file")).fingerprint
    assert result.notes[0].startswith("Dropped 78 rows with a copy of the bar before")


def test_returns_passed_as_prices_are_rejected(load_closes):
    with pytest.raises(DataError, match="returns, not prices"):
        load_closes(np.random.default_rng(0).normal(0, 0.01, 100))


def test_weekly_period_index_is_dated_by_period_end():
    weeks = pd.DataFrame({"close": np.linspace(10, 12, 9)}, pd.period_range("2021-03-01", periods=9, freq="W-FRI"))
    assert list(load_frame(weeks, DataRequest("file")).table["date"]) == list(
        pd.date_range("2021-03-05", periods=9, freq="7D")
    )


def test_feature_that_ends_early_is_rejected_but_monthly_feature_loads(load_closes):
    rows, options = np.arange(100.0), {"features": ("spx",)}
    with pytest.raises(DataError, match="the feature spx ends on 2021-05-07"):
        load_closes(100 + rows, options=options, spx=np.where(rows < 50, rows % 7, np.nan))
    assert len(load_closes(100 + rows, options=options, spx=np.where(rows % 21, np.nan, rows)).table) == 100


@pytest.mark.parametrize("seed", range(6))
def test_dropped_rows_depend_on_no_later_row(seed):
    generator, dates = (
        np.random.default_rng(seed),
        np.datetime64("2021-03-01", "s") + 86400 * np.arange(120, dtype="m8[s]"),
    )
    # Each block of 20 rows has its own probability of a price change and of a recorded volume.
    change_rates, volume_rates = generator.choice([0, 0.3, 0.8, 1], (2, 6)).repeat(20, axis=1)
    is_trading_day = np.is_busday(dates.astype("datetime64[D]")) | (np.arange(120) > 20 * seed + 20)
    close = 100.0 + np.cumsum((generator.random(120) < change_rates) & is_trading_day)
    values = {"close": close} | ({"volume": 1.0 * (generator.random(120) < volume_rates)} if seed % 3 else {})
    bars = RawBars(dates, values)
    kept_dates = clean_bars(bars, DataRequest("file")).dates
    assert len(kept_dates) < 120
    for length in range(1, 120):
        prefix_dates = clean_bars(bars[np.arange(length)], DataRequest("file")).dates
        np.testing.assert_array_equal(prefix_dates, kept_dates[kept_dates < dates[length]])
