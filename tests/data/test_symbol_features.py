"""The join of another symbol's returns. The look-ahead audit cannot see a wrong one, so it is tested here."""

from functools import cache

import exchange_calendars
import numpy as np
import pandas as pd
import pytest
from long_table import concatenate_frames

from foretick.data.prices import DataRequest
from foretick.data.sources import downloads
from foretick.data.sources.dispatch import expand_symbols, load, load_frame
from foretick.data.targets import Target
from foretick.errors import ConfigError, DataError

START, END = "2021-01-04", "2022-06-30"
# One world price, which every market samples at its own close. A leak then shows as a later sample.
INSTANTS = pd.date_range(START, "2022-07-02", freq="30min", tz="UTC")
WORLD = pd.Series(100 * np.exp(np.cumsum(np.random.default_rng(0).normal(0, 0.001, len(INSTANTS)))), INSTANTS)


@cache
def get_close_instants(market):
    return exchange_calendars.get_calendar(market, start=START, end=END).closes


def sample_closes(market):
    instants = get_close_instants(market)
    return pd.Series(WORLD.asof(pd.Index(instants)).to_numpy(), instants.index.rename("date"), name="close")


def compute_expected_returns(target_market, feature_market, dates):
    """By pandas' as-of lookup on the calendars' own closing instants."""
    known_closes = WORLD[get_close_instants(feature_market)].asof(pd.Index(get_close_instants(target_market)[dates]))
    return np.log(known_closes).diff().to_numpy()


def load_pair(target, feature, names=("A", "B"), **options):
    request = DataRequest("frame", symbol=names[0], features=(names[1],), **options)
    return load_frame(concatenate_frames(dict(zip(names, (target, feature), strict=True))), request)


def get_returns(prices):
    return prices.table.set_index("date").iloc[:, -1]


def is_same_day_return(prices, feature):
    """For each date of both series that follows a common one, whether the joined return is that day's own."""
    own_returns = np.log(feature).diff()
    joined = get_returns(prices)
    return pd.Series(np.isclose(joined, own_returns.reindex(joined.index)), joined.index)


@pytest.mark.parametrize(
    ("target", "feature"),
    [("XNYS", "XSHG"), ("XSHG", "XNYS"), ("XNYS", "XNYS"), ("XNYS", "24/7"), ("24/7", "XNYS")],
)
@pytest.mark.parametrize("interval", [None, "weekly", "monthly"])
def test_markets_inferred_from_holidays_join_as_known_at_close(target, feature, interval):
    prices = load_pair(sample_closes(target), sample_closes(feature), interval=interval)
    assert prices.calendars == f"{{A:{target},B:{feature}}}"
    expected = compute_expected_returns(target, feature, prices.table["date"])
    np.testing.assert_allclose(get_returns(prices), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("feature_hour", "options", "is_reported"),
    [
        (21, {}, True),
        (7, {}, False),
        (3, {}, False),
        (21, {"feature_lag": 2}, False),
        (21, {"calendars": "{A:XSHG,B:XNYS}"}, False),
    ],
)
def test_later_close_that_the_dates_do_not_reveal_is_reported(feature_hour, options, is_reported):
    days = pd.bdate_range(START, END, name="date")
    target, feature = (
        pd.Series(WORLD[(days + pd.Timedelta(hours=hour)).tz_localize("UTC")].to_numpy(), days, name="close")
        for hour in (7, feature_hour)
    )
    cautions = load_pair(target, feature, **options).cautions
    assert any("That is a leak if B closes later" in caution for caution in cautions) == is_reported


@pytest.mark.parametrize(
    "format_feature",
    [
        lambda closes: closes.rename("B"),
        lambda closes: closes.tz_localize("Asia/Shanghai").to_frame("Close"),
        lambda closes: pd.DataFrame({"Date": closes.index.strftime("%Y%m%d"), "Close": 1, "Adj Close": closes.values}),
    ],
)
def test_frames_of_a_mapping_may_differ_in_format(format_feature):
    frames = {"A": sample_closes("XNYS").reset_index(), "B": format_feature(sample_closes("XSHG"))}
    prices = load_frame(frames, DataRequest("frame", symbol="A", features=("B",)))
    expected = compute_expected_returns("XNYS", "XSHG", prices.table["date"])
    np.testing.assert_allclose(get_returns(prices), expected, atol=1e-12)
    assert [request.symbol for request in expand_symbols(DataRequest("frame"), [], frames)] == ["A", "B"]
    np.testing.assert_allclose(load_frame(frames, DataRequest("frame", "B")).table["close"], sample_closes("XSHG"))


def test_mapping_keeps_intraday_utc_offsets():
    hourly = WORLD["2021-02-01":"2021-03-01"].iloc[::2].rename_axis("date")
    frames = {"A": hourly.tz_convert("Asia/Tokyo"), "B": hourly.tz_convert("America/New_York")}
    prices = load_frame(frames, DataRequest("frame", symbol="A", features=("B",)))
    np.testing.assert_allclose(get_returns(prices), np.log(hourly).diff(), atol=1e-12)


def test_holidays_lose_no_return_and_repeat_none():
    feature = sample_closes("XSHG")
    returns = get_returns(load_pair(sample_closes("XNYS"), feature))
    assert returns.sum() == pytest.approx(np.log(feature.iloc[-1] / feature.iloc[0]))
    assert (returns["2021-10-01":"2021-10-07"] == 0).all()  # National Day
    assert returns["2021-07-06"] == pytest.approx(np.log(feature["2021-07-06"] / feature["2021-07-02"]))


@pytest.mark.integration
def test_daylight_saving_changes_which_market_closes_first():
    """Tokyo closed at 06:00 UTC. Sydney closes then in its winter, and an hour earlier in its summer."""
    feature = sample_closes("XTKS")
    is_same_day = is_same_day_return(load_pair(sample_closes("XASX"), feature, ("BHP.AX", "7203.T")), feature)
    assert is_same_day["2021-06-01":"2021-06-11"].all()
    assert not is_same_day["2021-11-01":"2022-03-25"].any()


def test_early_close_does_not_see_market_that_stays_open():
    feature = sample_closes("XTSE")
    returns = get_returns(load_pair(sample_closes("XNYS"), feature, ("KO", "RY.TO")))
    assert returns["2021-11-24"] == pytest.approx(np.log(feature["2021-11-24"] / feature["2021-11-23"]))
    assert returns["2021-11-26"] == pytest.approx(np.log(feature["2021-11-25"] / feature["2021-11-24"]))


@pytest.mark.integration
@pytest.mark.parametrize("alignment", ["inner", "forward fill", "left"])
def test_table_aligned_across_markets_gives_no_same_day_leak(alignment):
    feature = sample_closes("XNYS")
    table = pd.concat({"AAA": sample_closes("XSHG"), "BBB": feature}, axis=1, sort=True)
    if alignment == "left":
        table = table.assign(BBB=table["BBB"].ffill())
    table = table.ffill() if alignment == "forward fill" else table.dropna()
    prices = load_frame(table, DataRequest("frame", symbol="AAA", features=("BBB",)))
    assert not is_same_day_return(prices, feature).any()


def test_unknown_markets_are_delayed_until_data_calendars_names_them():
    closes = sample_closes("XNYS").drop(pd.to_datetime(["2022-02-01", "2022-03-01", "2022-04-01"]))
    delayed = load_pair(closes, closes)
    np.testing.assert_allclose(get_returns(delayed), np.log(closes).diff().shift())
    assert "data.calendars={A:XNYS,B:XNYS}" in delayed.notes[-1]
    assert is_same_day_return(load_pair(closes, closes, calendars="{A:XNYS,B:XNYS}"), closes)[1:].all()
    assert is_same_day_return(
        load_frame(concatenate_frames({"A": closes}), DataRequest("frame", "A", features=("A",))), closes
    )[1:].all()
    with pytest.raises(ConfigError, match=r"data\.calendars\.B=NYC is unknown"):
        load_pair(closes, closes, calendars="{B:NYC}")


@pytest.mark.parametrize(
    ("names", "is_same_day"),
    [(("A", "B"), True), (("SP500", "CSI300"), True), (("CSI300", "SP500"), False), (("SP500", "^VIX"), False),
     (("600519.SS", "B"), False), (("EURUSD=X", "SP500"), False)],
)  # fmt: skip
def test_series_without_holidays_are_joined_by_name(names, is_same_day):
    days = pd.bdate_range(START, END)
    closes = pd.Series(WORLD.to_numpy()[: len(days)], days)
    assert is_same_day_return(load_pair(closes, closes, names), closes)[1:].mean() == is_same_day


def test_monthly_bar_dated_by_its_start_is_known_only_at_its_end():
    months = sample_closes("XNYS").resample("MS").last()
    options = {"calendars": "{A:XNYS,B:XNYS}"}
    mid_month = sample_closes("XNYS").groupby(lambda day: day.replace(day=1)).nth(9)
    assert is_same_day_return(load_pair(months, months, **options), months)[1:].all()
    np.testing.assert_allclose(get_returns(load_pair(mid_month, months, **options)), np.log(months).diff().shift())
    later_market = load_pair(months, months, calendars="{A:XSHG,B:XNYS}")
    np.testing.assert_allclose(get_returns(later_market)[6:], np.log(months).diff().shift()[6:])


def test_feature_with_longer_bars_is_rejected():
    with pytest.raises(DataError, match="B, whose bars are weekly, but the series' are daily"):
        load_pair(sample_closes("XNYS"), sample_closes("XNYS").resample("W-FRI").last())


def sample_intraday_closes(zone, first_time, last_time, minutes=30):
    """Each bar is dated by its start, and closes `minutes` later."""
    closes = WORLD.shift(-minutes // 30)["2021-03-01":"2021-04-09"].tz_convert(zone).between_time(first_time, last_time)
    return (
        closes[(closes.index.day_of_week < 5) & (closes.index.minute % minutes == 0)]
        .rename("close")
        .rename_axis("date")
    )


@pytest.mark.parametrize("notation", ["offsets", "local", "utc"])
def test_intraday_bars_join_by_instant_across_time_zones(tmp_path, notation):
    """New York's daylight saving starts two weeks before London's, within these bars."""
    target = sample_intraday_closes("Europe/London", "08:00", "16:00")
    feature = sample_intraday_closes("America/New_York", "09:30", "15:30")
    names = ("A", "B") if notation == "offsets" else ("BP.L", "KO.US")
    for name, closes in zip(names, (target, feature), strict=True):
        naive_closes = closes.tz_convert(None) if notation == "utc" else closes.tz_localize(None)
        (closes if notation == "offsets" else naive_closes).to_csv(tmp_path / f"{name}.csv")
    prices = load(DataRequest("file", names[0], str(tmp_path), features=names[1:]), tmp_path)
    np.testing.assert_allclose(get_returns(prices), np.log(feature.asof(target.index)).diff(), atol=1e-12)


def test_intraday_bars_without_common_timestamps_keep_their_offsets(tmp_path):
    target = sample_intraday_closes("Europe/London", "08:00", "16:00")[lambda closes: closes.index.minute == 0]
    feature = sample_intraday_closes("America/New_York", "09:30", "15:30")[lambda closes: closes.index.minute == 30]
    target.to_csv(tmp_path / "A.csv")
    feature.to_csv(tmp_path / "B.csv")
    prices = load(DataRequest("file", "A", str(tmp_path), features=("B",)), tmp_path)
    np.testing.assert_allclose(get_returns(prices), np.log(feature.asof(target.index)).diff(), atol=1e-12)


def test_intraday_bars_on_unknown_clocks_give_no_leak():
    target = sample_intraday_closes("Europe/London", "08:00", "16:00")
    feature = sample_intraday_closes("America/New_York", "09:30", "15:30")
    known_closes = feature.iloc[0] * np.exp(get_returns(load_pair(target, feature)).cumsum().to_numpy())
    rows = np.flatnonzero(np.isfinite(known_closes))
    feature_rows = np.abs(feature.to_numpy() - known_closes[rows, None]).argmin(axis=1)
    assert len(rows) > 400 and (feature.index[feature_rows] < target.index[rows]).all()


def test_longer_intraday_bar_is_not_used_before_it_ends():
    target, feature = (sample_intraday_closes("UTC", "10:00", "15:30", minutes) for minutes in (30, 60))
    returns = get_returns(load_pair(target, feature))
    assert (returns[returns.index.minute == 0].dropna() == 0).all()
    np.testing.assert_allclose(returns[returns.index.minute == 30][1:], np.log(feature).diff()[1:])


def test_appending_bars_changes_no_earlier_return():
    target, feature = sample_closes("XSHG"), sample_closes("XNYS")
    full = get_returns(load_pair(target, feature))
    for origin, last_known in (("2022-05-31", "2022-05-27"), ("2022-06-06", "2022-06-03")):
        live = load_pair(target[:origin], feature[:last_known], calendars="{A:XSHG,B:XNYS}")
        pd.testing.assert_series_equal(get_returns(live), full[:origin])
        assert not live.cautions


def test_stale_feature_is_reported_and_then_rejected():
    closes = sample_closes("XNYS")
    prices = load_pair(closes, closes[:-2])
    assert prices.stale_symbols == ("B",) and list(get_returns(prices)[-2:]) == [0, 0]
    assert "B is stale: it ends on 2022-06-28, and lacks 2 bars" in prices.cautions[0]
    with pytest.raises(DataError, match=r"B ends on 2022-06-14.*data\.end=2022-06-14"):
        load_pair(closes, closes[:-11])


def test_unfinished_bar_of_feature_is_not_used(monkeypatch):
    """At 17:00 UTC Shanghai has closed, and New York is open."""
    monkeypatch.setattr(downloads, "get_current_time", lambda: pd.Timestamp(f"{END} 17:00", tz="UTC"))
    feature = sample_closes("XNYS")
    prices = load_pair(sample_closes("XSHG"), feature)
    assert get_returns(prices)[END] == pytest.approx(np.log(feature.iloc[-2] / feature.iloc[-3]))
    assert not prices.stale_symbols and f"B: Dropped the last day, which is unfinished on {END}." in prices.notes[0]


@pytest.mark.parametrize(("feature_lag", "delay"), [(0, 0), (1, 0), (3, 2)])
def test_symbol_is_delayed_one_bar_less_than_column(feature_lag, delay):
    closes = sample_closes("XNYS")
    table = load_pair(closes, closes).table.assign(news=np.arange(len(closes), dtype=float))
    features = Target("close", ("B", "news"), feature_lag).make_bars(table).features
    np.testing.assert_allclose(features["B"], np.log(closes).diff().shift(delay))
    np.testing.assert_array_equal(features["news"], table["news"].shift(feature_lag))


@pytest.fixture(scope="module")
def wide_table():
    closes = sample_closes("XNYS")
    noise = np.exp(np.cumsum(np.random.default_rng(1).normal(0, 0.01, (len(closes), 2)), axis=0))
    return pd.DataFrame({"KO": closes, "PEP": 50 * noise[:, 0], "LOW": 80 * noise[:, 1]})


@pytest.mark.parametrize("layout", ["directory", "wide", "long", "grouped"])
def test_every_layout_gives_same_feature(tmp_path, wide_table, layout):
    path = tmp_path if layout == "directory" else tmp_path / "prices.csv"
    if layout == "directory":
        for symbol, closes in wide_table.items():
            pd.DataFrame({"Close": closes, "Low": 0.99 * closes}).to_csv(tmp_path / f"{symbol}.csv")
    elif layout == "long":
        concatenate_frames(dict(wide_table.items())).to_csv(path)
    else:
        (wide_table if layout == "wide" else pd.concat({"Close": wide_table}, axis=1)).to_csv(path)
    for request in expand_symbols(DataRequest("file", path=str(path), features=("LOW",)), ["KO", "LOW"]):
        table = load(request, tmp_path).table
        np.testing.assert_allclose(table["close"], wide_table[request.symbol])
        np.testing.assert_allclose(table["LOW.return"], np.log(wide_table["LOW"]).diff(), atol=1e-12)


def test_wide_table_keeps_columns_that_are_not_symbols(wide_table):
    table = wide_table[["KO", "PEP"]].assign(rate=wide_table["LOW"], SENT=np.resize([-1.0, 1.0], len(wide_table)))
    (request,) = expand_symbols(DataRequest("frame", features=("PEP", "rate", "SENT")), [], table)
    assert list(load_frame(table, request).table) == ["date", "close", "rate", "SENT", "PEP.return"]
    assert "rate is read as a column. If it is a symbol, set data.layout=wide" in load_frame(table, request).notes[0]
    assert "PEP.return" in load_frame(table.rename(columns=str.lower), request).table
    # A model that was saved without `calendars` used PEP's column itself.
    assert list(load_frame(table, request, is_resolved=True).table) == ["date", "close", "PEP", "rate", "SENT"]


def test_every_symbol_of_wide_table_can_be_feature(wide_table):
    table = wide_table[["KO", "PEP"]]
    requests = expand_symbols(DataRequest("frame", features=("KO", "PEP")), [], table)
    assert [request.symbol for request in requests] == ["KO", "PEP"]
    assert list(load_frame(table, requests[1]).table) == ["date", "close", "KO.return", "PEP.return"]


def test_unknown_feature_error_lists_columns_and_symbols(wide_table):
    table = concatenate_frames(dict(wide_table.items())).assign(news=1.0)
    with pytest.raises(DataError, match=r"lists PPE, which is not a column.*news.*The symbols are: KO, PEP, LOW"):
        load_frame(table, DataRequest("frame", "KO", features=("PPE",)))


@pytest.mark.integration
def test_real_markets_are_identified_without_leak(shared, tmp_path):
    """A US return predicts the next day in China, so it must arrive with that day, not before it."""
    request = DataRequest("file", "600028.SS", str(shared / "universe"), start="2015", end="2018", features=("JPM",))
    prices = load(request, tmp_path)
    assert prices.calendars == "{600028.SS:XSHG,JPM:XNYS}"
    returns = np.log(prices.table["close"]).diff()
    assert returns.corr(prices.table["JPM.return"]) > 0.1 > returns.shift(-1).corr(prices.table["JPM.return"])
