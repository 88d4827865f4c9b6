"""Splits, bad prices, and adjustment by a table's previous-close and change columns."""

import numpy as np
import pandas as pd
import pytest

from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import load, load_frame
from foretick.errors import DataError
from foretick.testing import simulated_prices

TABLE = simulated_prices(120)
OHLC = ["open", "high", "low", "close"]


def load_table(table, **options):
    return load_frame(table, DataRequest("file", **options))


def scale_prices(table, rows, factor):
    table = table.copy()
    table.loc[table.index[rows], OHLC] *= factor
    return table


def plant_split(table, index, ratio):
    volume = table["volume"] / np.where(np.arange(len(table)) < index, ratio, 1)
    return scale_prices(table, slice(index), ratio).assign(volume=volume)


def format_date_at(index):
    return str(TABLE["date"].iloc[index].date())


@pytest.mark.parametrize("columns", [[*OHLC, "volume"], ["close"]])
@pytest.mark.parametrize("index", [1, 60, 119])
@pytest.mark.parametrize("terms", [(2, 1), (3, 1), (3, 2), (10, 1), (1, 10), (1, 35)])
def test_split_is_rejected_by_default_and_adjusted_exactly(columns, index, terms):
    table = plant_split(TABLE, index, terms[0] / terms[1])[["date", *columns]]
    with pytest.raises(DataError, match=rf"{terms[0]}:{terms[1]} on {format_date_at(index)}.*data\.splits=adjust"):
        load_table(table)
    np.testing.assert_allclose(load_table(table, splits="adjust").table[columns], TABLE[columns], rtol=1e-12)


@pytest.mark.parametrize("ratio", [5 / 4, 4 / 3])
def test_small_split_is_adjusted(ratio):
    np.testing.assert_allclose(load_table(plant_split(TABLE, 60, ratio), splits="adjust").table[OHLC], TABLE[OHLC])


def test_split_between_intraday_sessions_is_adjusted():
    times = pd.bdate_range("2021-03-01", periods=30).repeat(4) + pd.to_timedelta([10, 11, 12, 13] * 30, unit="h")
    table = plant_split(TABLE.assign(date=times), 60, 2)
    np.testing.assert_allclose(load_table(table, splits="adjust").table[OHLC], TABLE[OHLC])


def test_split_is_not_settled_in_adjusted_source_or_without_adjustment():
    table = plant_split(TABLE, 60, 2)
    for prices in (
        load_table(table, adjust=False),
        load_table(table.assign(adj_close=table["close"]), splits="adjust"),
    ):
        np.testing.assert_allclose(prices.table["close"], table["close"])
        assert prices.cautions[0].startswith("Likely unadjusted split: 2:1")


def test_keep_until_keeps_earlier_jump_and_adjusts_later_split():
    crashed = plant_split(TABLE, 30, 2)
    table = plant_split(crashed, 90, 3)
    np.testing.assert_allclose(load_table(table, splits="keep").table["close"], table["close"])
    adjusted = load_table(table, splits="adjust", keep_until=format_date_at(30))
    np.testing.assert_allclose(adjusted.table["close"], crashed["close"])


def test_crash_during_session_loads():
    table = scale_prices(TABLE, slice(60), 2)
    table.loc[60, ["open", "high"]] = table["close"][59]
    assert load_table(table).notes == ()


def test_earnings_gap_with_volume_surge_loads():
    table = scale_prices(TABLE, slice(60), 1.27)
    table.loc[60, ["volume", "low"]] *= [10, 0.94]
    assert load_table(table).notes == ()


def test_twenty_percent_limit_down_loads():
    table = scale_prices(TABLE, slice(60), 1.25)
    table.loc[60, OHLC] = 0.8 * table["close"][59]
    assert load_table(table).notes == ()


@pytest.mark.parametrize("name", ["vix", "wti"])
def test_real_spikes_in_close_only_series_load(name, load_closes):
    series = pytest.importorskip(f"arch.data.{name}").load().iloc[:, 0].dropna()
    np.testing.assert_array_equal(load_closes(series.to_numpy(), series.index).table["close"], series)


def test_one_tick_move_of_penny_stock_is_not_a_split(load_closes):
    assert len(load_closes([0.03] * 30 + [0.02] * 30 + [0.01] * 3 + [0.02] * 30).table) == 93


@pytest.mark.parametrize("rows", [slice(60, 61), slice(60, 63), slice(40, 80), slice(119, 120)])
@pytest.mark.parametrize("factor", [100, 0.01])
def test_close_in_another_unit_is_rejected_as_bad_price(rows, factor):
    table = TABLE.copy()
    table.loc[table.index[rows], "close"] *= factor
    with pytest.raises(DataError, match=f"bad price.*the close on {format_date_at(rows.start)}"):
        load_table(table, splits="adjust")
    assert len(load_table(table, splits="keep").table) == 120


def add_reference_column(table, column, ex_dates=None):
    """`ex_dates` maps a row to the ratio of its previous close to the close before it."""
    table = table.round(dict.fromkeys(OHLC, 2))
    previous_close = (table["close"].shift() * pd.Series(ex_dates or {}, table.index, float).fillna(1)).round(2)
    columns = {
        "pre_close": previous_close,
        "change": (table["close"] - previous_close).round(2),
        "pct_chg": (100 * (table["close"] / previous_close - 1)).round(2),
    }
    return table.assign(**{column: columns[column]})


@pytest.mark.parametrize("column", ["pre_close", "change", "pct_chg"])
def test_reference_column_adjusts_dividend_and_bonus_issue(column):
    traded = scale_prices(scale_prices(TABLE, slice(31), 1 / 0.98), slice(82), 1.1)
    table = add_reference_column(traded, column, {31: 0.98, 82: 1 / 1.1})
    np.testing.assert_allclose(load_table(table).table[OHLC], TABLE[OHLC], rtol=5e-4)
    np.testing.assert_array_equal(load_table(table, adjust=False).table["close"], table["close"])


@pytest.mark.parametrize("column", ["pre_close", "change", "pct_chg"])
def test_reference_column_that_repeats_raw_move_changes_nothing_and_hides_no_split(column):
    table = add_reference_column(TABLE, column)
    for rows in (table, table.drop(index=[20, 41, 42, 77, 100])):
        np.testing.assert_array_equal(load_table(rows).table["close"], rows["close"])
    with pytest.raises(DataError, match="likely unadjusted split: 2:1"):
        load_table(add_reference_column(plant_split(TABLE, 60, 2), column))


@pytest.mark.parametrize("column", ["pre_close", "change", "pct_chg"])
def test_large_fall_during_missing_rows_is_settled_by_splits_option(column):
    table = add_reference_column(scale_prices(TABLE, slice(55), 1.4), column).drop(index=range(50, 60))
    with pytest.raises(DataError, match=rf"previous close on {format_date_at(60)}.*data\.splits=keep"):
        load_table(table)
    for options in ({"splits": "keep"}, {"keep_until": format_date_at(60)}):
        np.testing.assert_array_equal(load_table(table, **options).table["close"], table["close"])
    returns = load_table(table, splits="adjust").table["close"].pct_change()
    assert returns[50] == pytest.approx(TABLE["close"].pct_change()[60], abs=5e-4)


@pytest.mark.parametrize("factor", [2, 0.5])
def test_last_close_far_outside_its_range_is_rejected(factor):
    table = TABLE.copy()
    table.loc[119, "close"] *= factor
    with pytest.raises(DataError, match=f"bad price.*the close on {format_date_at(119)}"):
        load_table(table)


@pytest.mark.parametrize("ratio", [2, 0.1])
@pytest.mark.parametrize("index", [60, 62])
def test_week_with_split_keeps_no_price_of_old_scale(index, ratio):
    aggregations = {"date": "last", "open": "first", "high": "max", "low": "min", "close": "last"}
    expected, table = (
        days.assign(date=pd.bdate_range("2021-03-01", periods=120)).groupby(days.index // 5).agg(aggregations)
        for days in (TABLE, plant_split(TABLE, index, ratio))
    )
    if index % 5:
        expected.loc[12, ["open", "high", "low"]] = np.nan
    np.testing.assert_allclose(load_table(table, splits="adjust").table[OHLC], expected[OHLC])


def test_inconsistent_reference_column_changes_nothing():
    table = TABLE.assign(pre_close=TABLE["open"] * 0.99)
    np.testing.assert_array_equal(load_table(table).table["close"], TABLE["close"])


def test_corrected_close_is_not_an_ex_date():
    table = add_reference_column(TABLE, "pct_chg")
    table.loc[50, "close"] += 1
    np.testing.assert_array_equal(load_table(table).table["close"], table["close"])


def test_netease_export_has_exchange_returns(shared, tmp_path):
    table = load(DataRequest("file", path=str(shared / "exports/netease_gbk_600519.csv")), tmp_path).table
    returns = table.set_index("date")["close"].pct_change()
    assert (returns["2014-06-25"], returns["2004-07-01"]) == pytest.approx((-0.017206, 0.035645), abs=1e-6)


@pytest.mark.parametrize("directory", ["universe", "papers"])
def test_no_real_series_is_stopped(shared, directory):
    paths = list((shared / directory).glob("*.csv"))
    assert paths
    for path in paths:
        table = pd.read_csv(path).rename(columns=str.lower)
        for columns in ([*OHLC, "volume"], ["close"]):
            load_table(table[["date", *columns]])
