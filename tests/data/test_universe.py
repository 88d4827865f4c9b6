"""Loading a universe from each kind of source."""

import numpy as np
import pandas as pd
import pytest
from simulated_panel import simulate_panel
from yahoo_replies import CLOSES, DAYS

from foretick.data.panel import Panel
from foretick.data.prices import DataRequest
from foretick.data.readers import file_limits
from foretick.data.sources import dispatch
from foretick.data.sources.dispatch import load_frame
from foretick.data.sources.downloads import Download
from foretick.data.universe import SURVIVORSHIP_CAUTION, load_universe
from foretick.errors import ConfigError, DataError

TABLE = simulate_panel(8, 120, column_signal=0.1, listings=0.3, delistings=0.3, suspensions=0.03)
FRAMES = {symbol: rows.drop(columns="symbol") for symbol, rows in TABLE.groupby("symbol")}


def load(source, **options):
    if isinstance(source, pd.DataFrame | dict):
        return load_universe(DataRequest("file", **options), None, source)
    return load_universe(DataRequest("file", path=str(source), **options), None)


def assert_rows_equal(prices, expected):
    expected = expected.assign(member=True).reset_index(drop=True)
    pd.testing.assert_frame_equal(prices.table.astype({"symbol": "str"}), expected, check_like=True, rtol=1e-12)


def write_directory(directory):
    for symbol, frame in FRAMES.items():
        frame.to_csv(directory / f"{symbol}.csv", index=False)


@pytest.mark.parametrize("name", ["market.csv", "market.csv.gz", "market.parquet", "market.xlsx"])
def test_long_table_loads_in_any_row_order(tmp_path, name):
    shuffled = TABLE.sample(frac=1, random_state=0)
    write = {"parquet": shuffled.to_parquet, "xlsx": shuffled.to_excel}.get(name.rpartition(".")[2], shuffled.to_csv)
    write(tmp_path / name, index=False)
    prices = load(tmp_path / name, features=("alpha",))
    assert_rows_equal(prices, TABLE)
    assert list(prices.table) == ["date", "symbol", "open", "high", "low", "close", "volume", "alpha", "member"]
    assert list(prices.table["symbol"].cat.categories) == sorted(FRAMES)
    assert (prices.symbol, prices.interval, prices.notes) == ("market", "daily", (SURVIVORSHIP_CAUTION,))
    assert prices.cautions == prices.notes


@pytest.mark.parametrize(
    "frame",
    [
        TABLE,
        TABLE.set_index(["date", "symbol"]),
        TABLE.set_index(["symbol", "date"]).rename_axis(["instrument", "datetime"]),
        TABLE.pivot(index="date", columns="symbol"),
        TABLE.astype({"symbol": "category"}),
        FRAMES,
    ],
    ids=["long", "index", "Qlib's index", "two column levels", "categorical", "dict"],
)
def test_frame_layouts_have_one_fingerprint(frame):
    prices = load(frame, features=("alpha",))
    assert_rows_equal(prices, TABLE)
    assert prices.fingerprint == load(TABLE, features=("alpha",)).fingerprint


def test_wide_table_has_only_closes():
    assert_rows_equal(
        load(TABLE.pivot(index="date", columns="symbol", values="close")), TABLE[["symbol", "date", "close"]]
    )


def test_loaded_table_loads_unchanged():
    table = load(TABLE).table.assign(member=lambda table: table["symbol"] != "S0001")
    pd.testing.assert_frame_equal(load(table).table, table)


def test_directory_drops_and_counts_unreadable_file(tmp_path):
    write_directory(tmp_path)
    (tmp_path / "BAD.csv").write_text("<html>Not found</html>")
    prices = load(tmp_path, features=("alpha",))
    assert_rows_equal(prices, TABLE)
    assert prices.symbol == tmp_path.name
    assert prices.cautions[1].startswith("Dropped 1 symbol (BAD). BAD: it is a web page")


def test_malformed_row_costs_only_that_row(tmp_path):
    write_directory(tmp_path)
    frame = FRAMES["S0001"].astype("str")
    frame.iloc[-1, frame.columns.get_loc("close")], frame.iloc[-3, 0] = "12..5", "2010-13-45"
    frame.to_csv(tmp_path / "S0001.csv", index=False)
    prices = load(tmp_path, features=("alpha",))
    assert_rows_equal(prices, TABLE.drop(frame.index[[-1, -3]]))
    assert all(text in " ".join(prices.notes) for text in ("S0001: ", "'12..5'", "'2010-13-45'"))


def test_feature_is_empty_for_symbol_without_its_column():
    prices = load(FRAMES | {"S0002": FRAMES["S0002"].drop(columns="alpha")}, features=("alpha",))
    assert_rows_equal(prices, TABLE.assign(alpha=TABLE["alpha"].where(TABLE["symbol"] != "S0002")))
    assert "S0002: It has no column alpha" in prices.notes[-1]


def test_list_and_span_select_rows():
    prices = load(TABLE, symbols=("s0003", "S0001", "GONE"), start="2010-03", end="2010-04", features=("alpha",))
    assert_rows_equal(prices, TABLE[TABLE["symbol"].isin(["S0001", "S0003"]) & TABLE["date"].dt.month.isin([3, 4])])
    assert prices.cautions[1].startswith("Dropped 1 symbol (GONE)")


def test_name_depends_on_set_of_symbols():
    lists = [("S0001", "S0002"), ("S0002", "S0001"), ("S0001", "S0003")]
    first, reordered, other = (load(TABLE, symbols=symbols).symbol for symbols in lists)
    assert first == reordered != other


@pytest.mark.parametrize("interval", ["weekly", "monthly"])
def test_resampled_bars_match_one_symbol_on_common_dates(interval):
    table = load(TABLE, interval=interval, calendar="24/5", features=("alpha",)).table
    last_sessions = TABLE.groupby(TABLE["date"].dt.to_period(interval[0].upper()))["date"].max()
    assert list(table["date"].unique()) == list(last_sessions)[: None if interval == "weekly" else -1]
    for symbol, frame in FRAMES.items():
        expected = load_frame(frame, DataRequest("file", interval=interval, calendar="24/5", features=("alpha",))).table
        actual = table[table["symbol"] == symbol].head(len(expected))
        np.testing.assert_allclose(actual[expected.columns[1:]], expected.iloc[:, 1:])


def test_monthly_bar_that_ends_early_moves_to_month_end():
    table = simulate_panel(6, 500)
    table = table[(table["symbol"] != "S0001") | ~table["date"].between("2010-06-15", "2010-06-30")]
    monthly = table.groupby(["symbol", table["date"].dt.to_period("M").rename("month")]).tail(1)
    prices = load(monthly, end="2011-10")
    assert prices.interval == "monthly"
    assert prices.table.groupby("date").size().tolist() == [6] * 22


def test_intraday_bars_keep_their_times():
    table = simulate_panel(4, 60)
    times = pd.bdate_range("2021-03-01", periods=10, unit="s").repeat(6) + np.tile(np.arange(10, 16), 10).astype(
        "m8[h]"
    )
    table["date"] = times.repeat(4)
    assert_rows_equal(load(table), table)
    assert list(load(table, interval="daily").table["close"]) == list(table["close"][table["date"].dt.hour == 15])


def test_peeking_feature_gets_caution():
    table = TABLE.assign(alpha=TABLE.groupby("symbol")["close"].pct_change().groupby(TABLE["symbol"]).shift(-3))
    assert "alpha all but equals the return 3 bars later" in load(table, features=("alpha",)).cautions[1]


WIDE = TABLE.pivot(index="date", columns="symbol", values="close")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (FRAMES["S0001"], {}, "holds one series"),
        (TABLE, {"features": ("S0001",)}, "S0001, which is another series"),
        (WIDE, {"features": ("S0001",)}, "S0001, which is another series"),
        (FRAMES, {"features": ("S0001",)}, "S0001, which is another series"),
        (TABLE, {"features": ("beta",)}, "beta, which is not a column"),
        (FRAMES, {"features": ("beta",)}, "beta, which is a column of no symbol"),
        (TABLE.assign(alpha=TABLE["alpha"].head(300)), {"features": ("alpha",)}, "the feature alpha ends on"),
        ({"A": [1.0, 2.0]}, {}, "is a list. Pass a DataFrame"),
        (TABLE, {"weights": "{S0001:0.5,S0002:0.5}"}, "data.weights merges"),
        (TABLE, {"start": "2020"}, "none is between data.start=2020"),
        (TABLE, {"symbols": ("S0001", "GONE")}, "only S0001 has bars. Dropped 1 symbol, such as GONE"),
        (WIDE.pct_change(), {"layout": "wide"}, "returns, not prices"),
        (TABLE.assign(member="maybe"), {}, "column member has 'maybe'"),
    ],
)
def test_invalid_request_names_cause(source, options, message):
    with pytest.raises((ConfigError, DataError), match=message):
        load(source, **options)


def test_built_in_index_is_not_a_universe():
    with pytest.raises(ConfigError, match="data=sp500 is not a universe"):
        load_universe(DataRequest("sp500"), None)


@pytest.mark.parametrize(
    ("limit", "source", "message"),
    [
        ("MAX_ROWS", TABLE, "more rows than the limit of 500"),
        ("MAX_ROWS", FRAMES, "more rows than the limit of 500"),
        ("MAX_GRID_CELLS", TABLE, "120 dates times 8 symbols exceed the limit of 500"),
    ],
)
def test_oversized_universe_is_rejected(monkeypatch, limit, source, message):
    monkeypatch.setattr(file_limits, limit, 500)
    with pytest.raises(DataError, match=message):
        load(source)


def test_grid_larger_than_memory_is_rejected():
    with pytest.raises(DataError, match="this machine's memory"):
        file_limits.check_grid_size(5000, 5000, column_count=1_000_000)


@pytest.mark.usefixtures("offline")
class TestYahoo:
    def test_tickers_are_downloaded_once(self, yahoo, tmp_path):
        request = DataRequest("yahoo", symbols=("MSFT", "AAPL", "KO"))
        prices, request_count = load_universe(request, tmp_path), len(yahoo.charts)
        np.testing.assert_allclose(Panel.from_table(prices.table).columns["close"], np.outer(CLOSES, [0.5] * 3))
        assert (prices.symbol[:7], prices.calendar, prices.adjustment) == ("AAPL-3-", "XNYS", "splits and dividends")
        cached = load_universe(request, tmp_path)
        assert (cached.fingerprint, len(yahoo.charts)) == (prices.fingerprint, request_count)
        assert cached.notes[1].startswith("MSFT (and 2 other symbols): From the cache")

    def test_members_file_lists_tickers_and_delisted_one_is_dropped(self, yahoo, tmp_path):
        load_universe(DataRequest("yahoo", symbols=("AAPL", "KO")), tmp_path)
        yahoo.reply = (
            404,
            {"chart": {"result": None, "error": {"description": "No data found, symbol may be delisted"}}},
        )
        (tmp_path / "dow.csv").write_text("symbol,start,end\nAAPL,2021-03-01,\nKO,2000-01-03,\nGONE,2000-01-03,\n")
        prices = load_universe(DataRequest("yahoo", members=str(tmp_path / "dow.csv")), tmp_path)
        assert prices.symbol == "dow"
        assert prices.table.groupby("symbol")["member"].sum().to_dict() == {"AAPL": 8, "KO": len(DAYS)}
        assert "no prices for 1 member" in prices.cautions[0]
        assert "GONE: Yahoo does not know this ticker" in prices.cautions[1]

    def test_outage_stops_download(self, yahoo, tmp_path):
        yahoo.reply = ConnectionError()
        with pytest.raises(DataError, match=r"C: Yahoo cannot be reached.*0 of 5 tickers"):
            load_universe(DataRequest("yahoo", symbols=tuple("ABCDE")), tmp_path)

    def test_feature_is_rejected_before_download(self, tmp_path):
        with pytest.raises(ConfigError, match="lists SPY, but with target=rank"):
            load_universe(DataRequest("yahoo", symbols=("AAPL", "KO"), features=("SPY",)), tmp_path)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["cn_csi300", "us_sp500"])
def test_real_panel_keeps_every_bar_and_has_prefix(shared, name):
    path, members_path = shared / "panels" / f"{name}.parquet", shared / "panels" / f"{name}_members.csv"
    source, table = pd.read_parquet(path), load(path, members=str(members_path)).table
    assert len(table) == len(source)
    members = pd.read_csv(members_path, keep_default_na=False)
    expected = set(members.query("start <= '2016-06-01' <= end")["symbol"])
    day = table[table["date"] == "2016-06-01"]
    assert set(day["symbol"][day["member"]]) == expected & set(day["symbol"])
    prefix = load(path, members=str(members_path), end="2015-07-08").table
    pd.testing.assert_frame_equal(prefix, table[table["date"] <= "2015-07-08"], check_categorical=False)


def test_akshare_code_regains_leading_zeros(offline, monkeypatch, tmp_path):
    requested_symbols = []

    def fetch_download(request, cache_directory, latest):
        requested_symbols.append(request.symbol)
        return Download(FRAMES["S0001"].drop(columns="alpha"), "XSHG"), "splits and dividends"

    monkeypatch.setattr(dispatch, "fetch_download", fetch_download)
    load_universe(DataRequest("akshare", symbols=("1", "000001", "600519")), tmp_path)
    assert requested_symbols == ["000001", "600519"]
