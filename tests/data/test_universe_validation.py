"""The rules for a universe's bars and dates, and that none of them uses a later bar."""

import numpy as np
import pandas as pd
import pytest
from simulated_panel import simulate_panel

from foretick.data.panel import Panel
from foretick.data.prices import DataRequest
from foretick.data.universe import load_universe

TABLE = simulate_panel(9, 100)
DATES = pd.DatetimeIndex(TABLE["date"].unique())
PRICES = ["open", "high", "low", "close"]


def load(table, **options):
    return load_universe(DataRequest("file", **options), None, table)


def select_rows(table, start, stop=None, symbol="S0001"):
    return (table["symbol"] == symbol) & table["date"].isin(DATES[start:stop])


def scale_bars(table, factor, start, stop=None, *, columns=PRICES, volume_factor=1.0, symbol="S0001"):
    table, rows = table.copy(), select_rows(table, start, stop, symbol)
    table.loc[rows, columns] *= factor
    table.loc[rows, "volume"] *= volume_factor
    return table


def get_closes(table):
    return table[table["symbol"] == "S0001"].set_index("date")["close"]


def plant_crash(table, factor, row, symbol="S0001"):
    """A fall during the session, on heavy volume."""
    table = scale_bars(table, factor, row + 1, symbol=symbol)
    return scale_bars(table, factor, row, row + 1, columns=["low", "close"], volume_factor=20, symbol=symbol)


@pytest.mark.parametrize("ratio", [2, 3, 1.5, 10, 0.1])
def test_split_is_adjusted_forward_by_default(ratio):
    prices = load(scale_bars(TABLE, 1 / ratio, 60, volume_factor=ratio))
    np.testing.assert_allclose(prices.table[[*PRICES, "volume"]], TABLE[[*PRICES, "volume"]])
    assert "likely split at 1 bar of 1 symbol (S0001 on 2010-03-29)" in prices.cautions[1]


@pytest.mark.parametrize("options", [{"splits": "keep"}, {"adjust": False}, {"keep_until": "2010-04"}])
def test_split_is_kept_on_request(options):
    table = scale_bars(TABLE, 0.5, 60)
    np.testing.assert_array_equal(load(table, **options).table["close"], table["close"])


def test_adjusted_source_keeps_jump_but_not_unit_change():
    table = scale_bars(TABLE, 0.5, 30)
    mixed = scale_bars(table, 100, 50, 70)
    prices = load(mixed.assign(adj_close=mixed["close"]))
    np.testing.assert_allclose(prices.table["close"], table["close"])
    assert "Kept 1 bar of 1 symbol with a possible split" in " ".join(prices.cautions)


def test_fall_far_from_any_ratio_is_adjusted_only_on_request():
    table = scale_bars(TABLE, 0.29, 60)[["symbol", "date", "close"]]
    assert list(load(table).table["close"]) == list(table["close"])
    assert get_closes(load(table, splits="adjust").table).pct_change().min() > -0.2


@pytest.mark.parametrize("factor", [0.5, 0.3, 0.05])
def test_crash_before_delisting_reaches_label(factor):
    table = plant_crash(TABLE, factor, 60)
    labels = Panel.from_table(load(table[~select_rows(table, 61)]).table).compute_labels(1)
    closes = get_closes(TABLE)
    assert labels[58, 1] == pytest.approx(factor * closes.iloc[60] / closes.iloc[59] - 1)


@pytest.mark.parametrize("columns", [["close"], PRICES, [*PRICES, "volume"]])
@pytest.mark.parametrize("factor", [1 / 2, 1 / 3, 1 / 10])
def test_crash_at_the_open_by_a_split_ratio_reaches_label(factor, columns):
    table = scale_bars(TABLE, factor, 60, volume_factor=8)
    table = scale_bars(scale_bars(table, 1.1, 60, 61, columns=["high"]), 0.9, 60, 61, columns=["low"])
    labels = Panel.from_table(load(table[["symbol", "date", *columns]]).table).compute_labels(1)
    closes = get_closes(TABLE)
    assert labels[58, 1] == pytest.approx(factor * closes.iloc[60] / closes.iloc[59] - 1)


def test_split_in_closes_alone_is_adjusted_only_on_request():
    table = scale_bars(TABLE, 0.5, 60)[["symbol", "date", "close"]]
    assert "If the prices are unadjusted, set data.splits=adjust" in " ".join(load(table).cautions)
    np.testing.assert_allclose(load(table, splits="adjust").table["close"], TABLE["close"])


@pytest.mark.parametrize("factor", [0, -1, np.nan, 0.1, 3.7, 1000])
def test_bad_close_drops_only_its_bar(factor):
    table = load(scale_bars(TABLE, factor, 60, 61, columns=["close"])).table
    np.testing.assert_allclose(table["close"], TABLE["close"][~select_rows(TABLE, 60, 61)])


def test_bar_in_another_unit_is_rescaled_and_later_bars_are_not():
    np.testing.assert_allclose(load(scale_bars(TABLE, 100, 60, 62)).table["close"], TABLE["close"])


def test_extreme_close_is_dropped_until_another_confirms_it():
    table = TABLE[["symbol", "date", "close"]].rename(columns={"close": "adj_close"})
    table.loc[select_rows(table, 30, 33), "adj_close"] = 99999
    table.loc[select_rows(table, 60), "adj_close"] /= 300
    closes = get_closes(load(table).table)
    assert list(DATES.difference(closes.index)) == list(DATES[[30, 31, 32, 60]])
    assert closes.iloc[-1] == get_closes(TABLE).iloc[-1] / 300


def test_previous_close_adjusts_dividend_and_bonus_shares():
    table = TABLE.assign(pre_close=TABLE.groupby("symbol")["close"].shift())
    for factor, row in ((0.98, 30), (1 / 1.1, 60)):
        table = scale_bars(table, factor, row, columns=[*PRICES, "pre_close"])
    is_missing = select_rows(table, 80, 82)
    np.testing.assert_allclose(load(table[~is_missing]).table["close"], TABLE["close"][~is_missing])


def test_adjustment_factor_is_relative_to_first_bar():
    table = scale_bars(TABLE, 0.9, 60).assign(adj_factor=np.where(select_rows(TABLE, 60), 4 / 0.9, 4))
    np.testing.assert_allclose(load(table).table["close"], TABLE["close"])


def test_carried_closes_are_suspensions():
    table, rows = TABLE.copy(), select_rows(TABLE, 60, 70)
    table.loc[rows, [*PRICES, "volume"]] = [get_closes(TABLE).iloc[59]] * 4 + [0]
    assert [len(load(table, suspended=option).table) for option in ("drop", "keep")] == [890, 900]


def test_forward_filled_closes_end_after_delisting():
    wide = TABLE[~select_rows(TABLE, 60)].pivot(index="date", columns="symbol", values="close").ffill()
    assert get_closes(load(wide).table).index[-1] == DATES[63]


@pytest.mark.parametrize(("option", "factor"), [(None, np.nan), ("first", 1), ("last", 1.01)])
def test_conflicting_duplicates_are_dropped_unless_one_is_chosen(option, factor):
    table = pd.concat([TABLE, scale_bars(TABLE, 1.01, 60)[select_rows(TABLE, 60, 61)], TABLE.head(20)])
    expected = scale_bars(TABLE, factor, 60, 61)["close"].dropna()
    np.testing.assert_allclose(load(table, duplicates=option).table["close"], expected)


@pytest.mark.parametrize(("date", "symbol_count"), [("2010-03-06", 4), ("2010-03-10", 3), ("2090-03-10", 1)])
def test_stray_date_shifts_no_label(date, symbol_count):
    table = TABLE[TABLE["date"] != "2010-03-10"]
    stray_rows = TABLE[TABLE["date"] == "2010-03-09"].head(symbol_count).assign(date=pd.Timestamp(date), volume=7)
    prices = load(pd.concat([table, stray_rows]))
    assert prices.fingerprint == load(table).fingerprint
    assert f"S0000 on {date}" in prices.notes[-1]


def test_universe_that_shrinks_continues():
    table = load(TABLE[(TABLE["date"] < DATES[50]) | (TABLE["symbol"] < "S0002")]).table
    assert list(DATES.difference(table["date"].unique())) == list(DATES[50:60])


def build_defective_table(seed):
    """A universe with splits, crashes, bad prices, duplicates and stray dates on random rows."""
    generator = np.random.default_rng(seed)
    table = simulate_panel(9, 100, seed=seed, listings=0.3, delistings=0.3, suspensions=0.05)
    for _ in range(25):
        symbol, row = f"S{generator.integers(9):04d}", int(generator.integers(1, 99))
        factor = generator.choice([0.01, 0.1, 0.3, 0.5, 2 / 3, 1.9, 10, 37, 100])
        stop = [None, row + 1, row + 3][generator.integers(3)]
        columns = [PRICES, ["close"]][generator.integers(2)]
        table = scale_bars(table, factor, row, stop, columns=columns, symbol=symbol)
    table = plant_crash(table, 0.2, 50)
    table.loc[table.sample(8, random_state=seed).index, "close"] = [0, -1, np.nan, 9999] * 2
    extra_rows = table.sample(12, random_state=seed + 1).assign(close=50.0)
    extra_rows["date"] += pd.to_timedelta(generator.integers(3, size=12), "D")
    return pd.concat([table, extra_rows])


@pytest.mark.parametrize(
    ("seed", "columns", "options"),
    [
        (0, [*PRICES, "volume"], {}),
        (1, ["close"], {}),
        (2, ["close", "volume"], {"splits": "adjust"}),
        (3, [*PRICES, "volume"], {"adjust": False}),
        (4, [*PRICES, "volume"], {"interval": "weekly", "calendar": "24/5"}),
    ],
)
def test_earlier_end_and_truncated_source_give_prefix(seed, columns, options):
    source = build_defective_table(seed)[["symbol", "date", *columns]]
    table = load(source, **options).table.astype({"symbol": "str"})
    assert table["symbol"].nunique() == 9
    for index, end in enumerate(DATES[9::7]):
        prices = (
            load(source, end=f"{end:%F}", **options) if index % 2 else load(source[source["date"] <= end], **options)
        )
        expected = table[table["date"] <= end]
        pd.testing.assert_frame_equal(prices.table.astype({"symbol": "str"}), expected, check_exact=True)
