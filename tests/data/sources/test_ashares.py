"""The real AKShare, with its HTTP transport mocked by responses in Eastmoney's and Tencent's formats."""

import json
import threading
from http.client import RemoteDisconnected
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pandas as pd
import pytest
import requests
from yahoo_replies import DAYS

from foretick.data.prices import DataRequest
from foretick.data.sources import downloads
from foretick.data.sources.adjustment_factors import compute_adjustment_factors
from foretick.data.universe import load_universe
from foretick.errors import DataError

pytestmark = pytest.mark.usefixtures("offline")


def simulate_corporate_actions(count, events, seed=0):
    """Raw bars, Eastmoney's hfq bars and the true gross returns. An event is (cash, bonus shares, rights at 5)."""
    rng = np.random.default_rng(seed)
    raw, adjusted, gross_returns = [], [], []
    close, slope, offset = 30.0, 1.0, 0.0
    for row in range(count):
        cash, bonus, rights = events.get(row, (0, 0, 0))
        reference = (close - cash + 5 * rights) / (1 + bonus + rights)
        offset, slope = offset + slope * (cash - 5 * rights), slope * (1 + bonus + rights)
        opening, close = np.round(reference * np.exp(rng.normal(0, 0.02, 2)), 2)
        raw.append([opening, max(opening, close) + 0.1, min(opening, close) - 0.1, close])
        adjusted.append(np.round(slope * np.array(raw[-1]) + offset, 2))
        gross_returns.append(close / reference)
    return np.array(raw), np.array(adjusted), np.array(gross_returns[1:])


@pytest.mark.parametrize("seed", range(3))
def test_factors_recover_returns_through_dividends_bonus_shares_and_rights(seed):
    events = {50: (0.03, 0, 0), 100: (2, 0, 0), 200: (0.5, 0.37, 0), 203: (1, 0, 0), 400: (0, 0, 0.3), 599: (1, 1, 0)}
    raw, adjusted, gross_returns = simulate_corporate_actions(600, events, seed)
    close = raw[:, 3] * compute_adjustment_factors(raw, adjusted, 0.01)
    np.testing.assert_allclose(close[1:] / close[:-1], gross_returns, atol=3e-4)
    assert close[-1] == raw[-1, 3]


def test_factors_from_real_eastmoney_prices_match_exchange_returns(shared):
    names = ["开盘", "最高", "最低", "收盘"]
    tushare = pd.read_csv(shared / "exports" / "tushare_601318.csv", parse_dates=["trade_date"]).iloc[::-1]
    qfq = pd.read_csv(shared / "exports" / "akshare_utf8_601318.csv", index_col="日期", parse_dates=True)
    raw = tushare[["open", "high", "low", "close"]].to_numpy()
    close = raw[:, 3] * compute_adjustment_factors(raw, qfq.loc[tushare["trade_date"], names].to_numpy(), 0.01)
    np.testing.assert_allclose(close[1:] / close[:-1], (tushare["close"] / tushare["pre_close"])[1:], atol=5e-4)


RAW, HFQ, GROSS_RETURNS = simulate_corporate_actions(len(DAYS), {10: (2, 0, 0), 20: (1, 0.5, 0)})


def format_bar(row, bars, digits):
    """Date, open, close, high and low: the first fields of both providers."""
    return [f"{DAYS[row]:%F}", *(f"{price:.{digits}f}" for price in bars[row, [0, 3, 1, 2]])]


def make_eastmoney_body(server, query):
    if query["secid"] in server.unknown_ids:
        return '{"data": null}'
    bars = server.scale * {"0": RAW, "1": RAW - 29, "2": HFQ}[query["fqt"]]
    padding = ",0" * (2 if query["fields2"].endswith("f58") else 5)
    lines = [",".join(format_bar(row, bars, 3)) + f",900{padding}" for row in server.eastmoney_rows]
    return json.dumps({"data": {"klines": lines}})


def make_tencent_body(server, query):
    if "param" not in query:  # the lookup of the first date
        return "trend_qfq=" + json.dumps({"code": 0, "data": [[f"{DAYS[0]:%F}", "30"]] if server.tencent_rows else []})
    symbol, _, start, end, _, adjust = query["param"].split(",")
    volume = "90000.00" if symbol.startswith("sh68") else "900.00"
    rows = [row for row in server.tencent_rows if start <= f"{DAYS[row]:%F}" <= (end or "9")]
    # Tencent's hfq has another scale than Eastmoney's. An index has only unadjusted bars.
    key, bars = ("hfqday", server.tencent_hfq) if adjust == "hfq" else ("day", RAW)
    lines = [[*format_bar(row, bars, 2), volume, {}, "0.5", "270.00", ""] for row in rows]
    return f"{query['_var']}=" + json.dumps({"code": 0, "msg": "", "data": {symbol: {key: lines}}})


@pytest.fixture
def server(monkeypatch):
    """Mock the `requests` adapter. A `*_reply`, a body or a function that returns one, replaces the `*_rows`."""
    server = SimpleNamespace(requested_ids=[], unknown_ids=[], scale=1, eastmoney_reply=None, tencent_reply=None)
    server.eastmoney_rows = server.tencent_rows = range(len(DAYS))
    server.tencent_hfq = 2 * HFQ

    def send_request(adapter, request, **options):
        query = dict(parse_qsl(urlsplit(request.url).query))
        if "eastmoney.com" in request.url:
            server.requested_ids.append(query["secid"])
            reply, make_body = server.eastmoney_reply, make_eastmoney_body
        else:
            reply, make_body = server.tencent_reply, make_tencent_body
        body = reply() if callable(reply) else make_body(server, query) if reply is None else reply
        response = requests.Response()
        response.status_code, response._content = 200, body.encode()
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_request)
    return server


def assert_true_returns(prices):
    close = prices.table["close"].to_numpy()
    np.testing.assert_allclose(close[1:] / close[:-1], GROSS_RETURNS, atol=3e-4)


def test_akshare_default_adjustment_preserves_daily_returns(server, load_online):
    assert_true_returns(load_online("akshare", "601318"))
    unadjusted, hfq = load_online("akshare", "601318", adjust=False), load_online("akshare", "601318", adjust="hfq")
    np.testing.assert_allclose(unadjusted.table[["open", "high", "low", "close"]], RAW)
    np.testing.assert_allclose(hfq.table["close"], HFQ[:, 3])
    assert (unadjusted.adjustment, hfq.adjustment, hfq.calendar) == ("none", "hfq", "XSHG")
    assert "distorts" in hfq.notes[0]
    with pytest.raises(DataError, match=r"negative price.*data\.adjust=true"):
        load_online("akshare", "601318", adjust="qfq")


@pytest.mark.parametrize(
    ("symbol", "expected_id"),
    [
        ("000001", "0.000001"),
        ("sh000001", "1.000001"),
        ("000300.SS", "1.000300"),
        ("399006", "0.399006"),
        ("600519.SH", "1.600519"),
        ("510300", "1.510300"),
        ("159915", "0.159915"),
        ("689009", "1.689009"),
        ("600519.XSHG", "1.600519"),
        ("sh900901", "1.900901"),
        ("900901", "1.900901"),
        ("900901.SS", "1.900901"),
        ("200011", "0.200011"),
        ("sz201872", "0.201872"),
        ("920002", "0.920002"),
        ("430047.BJ", "0.430047"),
        ("899050", "0.899050"),
        ("sz980017", "0.980017"),
        ("980017", "0.980017"),
        ("980017.CNI", "0.980017"),
        ("970070", "0.970070"),
        ("480092", "0.480092"),
        ("399967.CSI", "0.399967"),
        ("931151", "2.931151"),
        ("csi931151", "2.931151"),
        ("sh931151", "2.931151"),
        ("930955.CSI", "2.930955"),
        ("950090", "2.950090"),
        ("h30269", "2.H30269"),
    ],
)
def test_akshare_routes_symbol_to_its_market(server, load_online, symbol, expected_id):
    prices = load_online("akshare", symbol, adjust=False)
    assert (prices.symbol, server.requested_ids, len(prices.table)) == (symbol, [expected_id], len(DAYS))


@pytest.mark.parametrize("symbol", ["1", "sz600519", "sz900901", "bj980017", "csi600519"])
def test_malformed_ticker_is_rejected_without_request(load_online, symbol):
    with pytest.raises(DataError, match="such as"):
        load_online("akshare", symbol)


def test_akshare_current_bar_is_dropped_until_close(server, load_online, clock):
    clock.now = pd.Timestamp("2021-03-10 06:00", tz="UTC")
    assert load_online("akshare", "601318").table["date"].iloc[-1] == DAYS[-2]
    clock.now += pd.Timedelta(hours=2)
    assert load_online("akshare", "601318", latest=True).table["date"].iloc[-1] == DAYS[-1]


def make_failing_reply(error):
    def raise_error():
        raise error

    return raise_error


DISCONNECTION = make_failing_reply(requests.ConnectionError(("Connection aborted.", RemoteDisconnected("closed"))))


@pytest.mark.parametrize("symbol", ["601318", "sh000300"])
@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ('{"data": null}', "does not know this ticker"),
        ('{"data": {"klines": []}}', "empty reply"),
        ("429 Too Many Requests", "rate limit"),
        (DISCONNECTION, "has an outage"),
        ("", "outage"),
        (make_failing_reply(requests.ConnectionError("Name or service not known")), "cannot be reached"),
        ("<html>Bad gateway</html>", "cannot be read"),
    ],
)
def test_eastmoney_failure_has_specific_message(server, load_online, symbol, reply, message):
    server.eastmoney_reply, server.tencent_reply = reply, DISCONNECTION
    with pytest.raises(DataError, match=f"{symbol}: Eastmoney .*{message}.* Tencent has an outage"):
        load_online("akshare", symbol)
    assert len(server.requested_ids) <= 3


def test_connection_timeout_is_retried(server, load_online):
    def fail_once():
        server.eastmoney_reply = None
        raise requests.ConnectTimeout

    server.eastmoney_reply = fail_once
    assert len(load_online("akshare", "sh000300").table) == len(DAYS)


def test_call_without_timeout_parameter_times_out(server, load_online, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT", 0.01)
    released, initial_threads = threading.Event(), set(threading.enumerate())
    server.eastmoney_reply = server.tencent_reply = lambda: released.wait() and "{}"
    try:
        with pytest.raises(DataError, match=r"Eastmoney .*timed out.* Tencent .*timed out"):
            load_online("akshare", "sh000300")
    finally:
        # A timed-out thread must end before the transport mock is removed.
        released.set()
        for thread in set(threading.enumerate()) - initial_threads:
            thread.join()


@pytest.mark.parametrize("symbol", ["sz980017", "970070", "480092", "931151", "H30269", "899050"])
def test_index_is_not_adjusted(server, load_online, symbol):
    prices = load_online("akshare", symbol)
    assert (prices.adjustment, list(prices.table["close"])) == ("none (an index)", list(RAW[:, 3]))


@pytest.mark.parametrize(("symbol", "ids"), [("sh000859", "1.000859 2.000859"), ("000905.CSI", "2.000905 1.000905")])
def test_index_is_found_under_shanghai_or_csi(server, load_online, symbol, ids):
    server.unknown_ids = ids.split()[:1]
    assert len(load_online("akshare", symbol).table) == len(DAYS)
    assert server.requested_ids == ids.split()


def test_shanghai_b_share_is_adjusted_at_three_decimals(server, load_online):
    server.scale = 0.1
    assert_true_returns(load_online("akshare", "sh900901"))


def test_bar_without_adjusted_price_before_ex_date_has_no_factor():
    raw, adjusted, _ = simulate_corporate_actions(40, {20: (0, 1, 0)})
    adjusted[[5, 19]] = np.nan
    assert list(np.flatnonzero(np.isnan(compute_adjustment_factors(raw, adjusted, 0.01)))) == [19]


@pytest.mark.parametrize("reply", [DISCONNECTION, "429 Too Many Requests", "<html>Bad gateway</html>"])
def test_tencent_replaces_failed_eastmoney_and_preserves_returns(server, load_online, capfd, reply):
    server.eastmoney_reply = reply
    prices = load_online("akshare", "601318")
    assert_true_returns(prices)
    assert prices.notes[0].startswith("All bars are from Tencent (since 2021-02-01) instead of Eastmoney, because")
    assert capfd.readouterr() == ("", "")
    server.tencent_reply = DISCONNECTION
    cached = load_online("akshare", "601318")
    assert cached.fingerprint == prices.fingerprint
    assert "from Tencent" in cached.notes[0]
    assert "failed" not in cached.notes[0]


@pytest.mark.parametrize(
    "symbol", ["600519", "000001", "002594", "688981", "689009", "510300", "900901", "920002", "sh000300", "sz980017"]
)
def test_tencent_bars_match_eastmoney_units(server, load_online, symbol):
    server.eastmoney_reply = DISCONNECTION
    table = load_online("akshare", symbol, adjust=False).table
    np.testing.assert_allclose(table[["open", "high", "low", "close"]], RAW)
    assert set(table["volume"]) == {900}


@pytest.mark.parametrize("symbol", ["601318", "sz980017"])
def test_tencent_failure_has_specific_message(server, load_online, symbol):
    server.eastmoney_reply, server.tencent_rows = DISCONNECTION, []
    with pytest.raises(DataError, match="Tencent does not know this ticker"):
        load_online("akshare", symbol)
    server.tencent_reply = "<html>Bad gateway</html>"
    with pytest.raises(DataError, match=r"Tencent .*cannot be read.*outage"):
        load_online("akshare", symbol)


def test_providers_are_never_joined(server, load_online, tmp_path):
    server.eastmoney_rows = range(len(DAYS) - 2)
    load_online("akshare", "601318", adjust="hfq")
    (eastmoney_file,) = (tmp_path / "cache" / "akshare").iterdir()
    eastmoney_content = eastmoney_file.read_bytes()
    server.eastmoney_reply, server.tencent_rows = DISCONNECTION, range(3, len(DAYS))
    for latest in (True, False):
        prices = load_online("akshare", "601318", adjust="hfq", latest=latest)
        np.testing.assert_allclose(prices.table["close"], 2 * HFQ[3:, 3])
    assert eastmoney_file.read_bytes() == eastmoney_content
    server.eastmoney_reply, server.eastmoney_rows = None, range(len(DAYS))
    for latest in (True, False):
        prices = load_online("akshare", "601318", adjust="hfq", latest=latest)
        np.testing.assert_allclose(prices.table["close"], HFQ[:, 3])
        assert "Tencent" not in " ".join(prices.notes)


@pytest.mark.parametrize("tencent_rows", [range(len(DAYS) - 2), range(len(DAYS) - 1), range(20, len(DAYS))])
def test_cache_is_preferred_to_tencent_history_that_is_truncated_or_not_newer(server, load_online, tencent_rows):
    server.eastmoney_rows = range(len(DAYS) - 1)
    first = load_online("akshare", "601318")
    server.eastmoney_reply, server.tencent_rows = DISCONNECTION, tencent_rows
    second = load_online("akshare", "601318", latest=True)
    assert second.fingerprint == first.fingerprint
    assert "Eastmoney has an outage" in second.notes[0]


def test_cached_bar_is_restored_across_new_ex_date(server, load_online):
    server.eastmoney_rows = range(18)
    load_online("akshare", "601318")
    server.eastmoney_rows = [row for row in range(len(DAYS)) if row not in (4, 17)]
    assert_true_returns(load_online("akshare", "601318", latest=True))


def test_cache_of_previous_release_is_read(server, load_online, tmp_path, clock):
    table = pd.DataFrame({"date": DAYS.as_unit("s"), "close": RAW[:, 3], "adj_close": RAW[:, 3] / 2})
    table.attrs = {"calendar": "XSHG", "fetched": clock.now.isoformat()}
    (tmp_path / "cache" / "akshare").mkdir(parents=True)
    table.to_parquet(tmp_path / "cache" / "akshare" / "sh601318-splits.parquet", index=False)
    assert list(load_online("akshare", "601318").table["close"]) == list(RAW[:, 3] / 2)
    assert not server.requested_ids


def test_recorded_eastmoney_response_loads(shared, server, load_online, clock):
    clock.now = pd.Timestamp("2025-01-01", tz="UTC")
    server.eastmoney_reply = (shared / "replies" / "eastmoney_kline_600036.json").read_text(encoding="utf-8")
    assert list(load_online("akshare", "600036", adjust=False).table["close"]) == [39.22, 39.40, 39.48]


def test_akshare_universe_preserves_returns(server, tmp_path):
    table = load_universe(DataRequest("akshare", symbols=("601318", "000001")), tmp_path).table
    close = table.pivot(index="date", columns="symbol", values="close")[["000001", "601318"]].to_numpy()
    np.testing.assert_allclose(close[1:] / close[:-1], np.outer(GROSS_RETURNS, [1, 1]), atol=3e-4)


def test_akshare_portfolio_with_symbol_feature_preserves_returns(server, load_online):
    table = load_online("akshare", None, weights="{000001:0.5,601318:0.5}", features=("600519",)).table
    np.testing.assert_allclose(table["close"].pct_change()[1:], GROSS_RETURNS - 1, atol=3e-4)
    np.testing.assert_allclose(table["600519.return"][1:], np.log(GROSS_RETURNS), atol=3e-4)
