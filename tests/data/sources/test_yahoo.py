"""The real yfinance and the download cache, with the HTTP transport mocked by responses in Yahoo's format."""

import json

import numpy as np
import pandas as pd
import pytest
from yahoo_replies import CLOSES, DAYS, make_chart_reply

from foretick.errors import DataError

pytestmark = pytest.mark.usefixtures("offline")


def make_empty_chart_reply():
    reply = make_chart_reply()
    del reply["chart"]["result"][0]["timestamp"]
    reply["chart"]["result"][0]["indicators"] = {"quote": [{}]}
    return reply


def test_yahoo_span_is_inclusive_and_adjustment_scales_open(yahoo, load_online):
    prices = load_online("yahoo", "^GSPC", start="2021-02-02", end="2021-02-04")
    assert list(prices.table["date"].dt.day) == [2, 3, 4]
    assert list(prices.table["close"]) == list(prices.table["open"]) == [50.5, 51, 51.5]
    assert (prices.symbol, prices.adjustment, prices.calendar) == ("^GSPC", "splits and dividends", "XNYS")
    unadjusted = load_online("yahoo", "^GSPC", adjust=False)
    assert (list(unadjusted.table["close"]), unadjusted.adjustment) == (list(CLOSES), "splits")


def test_yahoo_dates_are_exchange_local(yahoo, load_online):
    yahoo.reply = make_chart_reply("Australia/Sydney")
    prices = load_online("yahoo", "BHP.AX")
    assert (list(prices.table["date"]), prices.calendar) == (list(DAYS), "XASX")


@pytest.mark.parametrize(("time", "last_date"), [("15:00", "2021-03-09"), ("17:00", "2021-03-10")])
def test_yahoo_current_bar_is_dropped_until_close(yahoo, load_online, clock, time, last_date):
    clock.now = pd.Timestamp(f"2021-03-10 {time}", tz="America/New_York").tz_convert("UTC")
    assert load_online("yahoo", "AAPL").table["date"].iloc[-1] == pd.Timestamp(last_date)
    assert list(load_online("yahoo", "AAPL", interval="monthly").table["date"]) == [pd.Timestamp("2021-02-26")]


NOT_FOUND = {"chart": {"result": None, "error": {"description": "No data found, symbol may be delisted"}}}
SERVER_ERROR = {"chart": {"result": None, "error": {"code": "Internal Server Error", "description": "HTTP 500"}}}
YAHOO_FAILURES = {
    "does not know this ticker": (404, NOT_FOUND),
    "empty reply": make_empty_chart_reply(),
    "rate limit": (429, "Too Many Requests"),
    "cannot be reached": ConnectionError(),
    "cannot be read": "<html>Will be right back</html>",
    "has an outage": (500, SERVER_ERROR),
}


@pytest.mark.parametrize("message", YAHOO_FAILURES)
def test_yahoo_failure_has_specific_message_and_no_side_effects(yahoo, load_online, tmp_path, capfd, caplog, message):
    yahoo.reply = YAHOO_FAILURES[message]
    with pytest.raises(DataError, match=f"AAPL: Yahoo .*{message}"):
        load_online("yahoo", "AAPL")
    assert len(yahoo.charts) <= 6  # three attempts, in each of which yfinance repeats a failed request
    assert not (tmp_path / "cache").exists()
    assert (capfd.readouterr(), caplog.text) == (("", ""), "")


def test_repeated_load_uses_cache_and_reports_age(yahoo, load_online, clock):
    first = load_online("yahoo", "EURUSD=X")
    yahoo.charts.clear()
    clock.now += pd.Timedelta(hours=3)
    second = load_online("yahoo", "EURUSD=X")
    assert (second.fingerprint, second.calendar) == (first.fingerprint, first.calendar)
    assert "3 hours ago" in second.notes[0]
    clock.now += pd.Timedelta(days=30)
    assert "30 days ago" in load_online("yahoo", "EURUSD=X", end="2021-02").notes[0]
    assert not yahoo.charts


@pytest.mark.parametrize(
    "reply", [*YAHOO_FAILURES.values(), make_chart_reply(days=DAYS[-2:]), make_chart_reply(days=DAYS[:-1])]
)
def test_failed_download_falls_back_to_unchanged_cache(yahoo, load_online, tmp_path, reply):
    first = load_online("yahoo", "AAPL")
    (file,) = (tmp_path / "cache" / "yahoo").iterdir()
    cache_content, yahoo.reply = file.read_bytes(), reply
    second = load_online("yahoo", "AAPL", latest=True)
    assert (second.fingerprint, file.read_bytes()) == (first.fingerprint, cache_content)
    assert "a new download failed" in second.notes[0]


def test_restatement_replaces_history_and_is_reported(yahoo, load_online, clock):
    yahoo.reply = make_chart_reply(days=DAYS[:-2])
    load_online("yahoo", "AAPL")
    yahoo.reply = make_chart_reply(days=DAYS[:-1], factor=0.500005)
    assert load_online("yahoo", "AAPL", latest=True).notes == ()
    yahoo.reply = make_chart_reply(factor=0.49)
    clock.now += pd.Timedelta(days=1)
    prices = load_online("yahoo", "AAPL")
    np.testing.assert_allclose(prices.table["close"], 0.49 * CLOSES)
    assert "restated 27 closes" in prices.notes[0]


def test_adjusted_close_noise_keeps_fingerprint(yahoo, load_online):
    first = load_online("yahoo", "AAPL")
    yahoo.reply = make_chart_reply(factor=0.500005)
    assert load_online("yahoo", "AAPL", latest=True).fingerprint == first.fingerprint


def test_corrupt_cache_is_replaced(yahoo, load_online, tmp_path):
    first = load_online("yahoo", "AAPL")
    (tmp_path / "cache" / "yahoo" / "AAPL.parquet").write_bytes(b"PAR1")
    assert load_online("yahoo", "AAPL").fingerprint == first.fingerprint


def test_recorded_yahoo_responses_load_adjusted_closes(shared, yahoo, load_online, clock):
    clock.now = pd.Timestamp("2026-01-01", tz="UTC")
    for name, calendar in {"AAPL": "XNYS", "GS2C.DE": "XETR", "NVDA_split": "XNYS", "BTC-USD": None}.items():
        yahoo.reply = json.loads((shared / "replies" / f"yahoo_chart_{name}.json").read_bytes())
        prices = load_online("yahoo", name)
        assert list(prices.table["close"]) == yahoo.reply["chart"]["result"][0]["indicators"]["adjclose"][0]["adjclose"]
        assert prices.calendar == calendar


def test_malformed_ticker_is_rejected_without_request(load_online):
    with pytest.raises(DataError, match="such as"):
        load_online("yahoo", "../AAPL")


@pytest.mark.parametrize("does_lookup_succeed", [False, True])
@pytest.mark.parametrize(
    "reply",
    [
        (500, SERVER_ERROR),
        (500, {"finance": {"result": None, "error": {"code": "Internal Server Error"}}}),
        (502, "<html>Bad Gateway</html>"),
        (503, ""),
        (404, "<html>Will be right back</html>"),
        (200, SERVER_ERROR),
    ],
)
def test_server_error_is_reported_as_outage_and_retry_succeeds(yahoo, load_online, reply, does_lookup_succeed):
    if does_lookup_succeed:
        yahoo.lookup_reply = yahoo.reply
    yahoo.reply = reply
    with pytest.raises(DataError, match="outage"):
        load_online("yahoo", "AAPL")
    yahoo.reply = make_chart_reply()
    np.testing.assert_array_equal(load_online("yahoo", "AAPL").table["close"], CLOSES / 2)


@pytest.mark.parametrize("message", YAHOO_FAILURES)
def test_failure_is_not_memoised(yahoo, load_online, message):
    yahoo.reply = YAHOO_FAILURES[message]
    with pytest.raises(DataError):
        load_online("yahoo", "AAPL")
    yahoo.reply = make_chart_reply()
    assert len(load_online("yahoo", "AAPL").table) == len(DAYS)


FIELDS = ("open", "high", "low", "close", "adjclose", "volume")
CACHED_COUNT = len(DAYS) - 2


def make_restated_reply(event=None, ex_row=0):
    """Yahoo's history after a 2% `dividend` or a 2:1 `split` on the bar `ex_row`, and its columns as lists."""
    reply = make_chart_reply(factor=1)
    result = reply["chart"]["result"][0]
    quote = result["indicators"]["quote"][0]
    columns = {name: list(quote.get(name, quote["close"])) for name in FIELDS}
    scales = {"dividend": {"adjclose": 0.98}, "split": dict.fromkeys(FIELDS, 0.5) | {"volume": 2}}.get(event, {})
    for name, scale in scales.items():
        columns[name][:ex_row] = [value * scale for value in columns[name][:ex_row]]
    if event:
        time = result["timestamp"][ex_row]
        details = {"amount": 2} if event == "dividend" else {"numerator": 2, "denominator": 1, "splitRatio": "2:1"}
        result["events"] = {f"{event}s": {str(time): {"date": time} | details}}
    result["indicators"] = {"quote": [columns], "adjclose": [{"adjclose": columns["adjclose"]}]}
    return reply, columns | {"timestamp": result["timestamp"]}


def damage_bar(columns, row, damage):
    for name in {"omitted": columns, "null": FIELDS, "zero": FIELDS}.get(damage, [damage]):
        columns[name][row : row + 1] = {"omitted": [], "zero": [0]}.get(damage, [None])


@pytest.fixture
def cached_prices(yahoo, load_online):
    yahoo.reply = make_chart_reply(days=DAYS[:CACHED_COUNT], factor=1)
    return load_online("yahoo", "AAPL")


@pytest.mark.parametrize("damage", ["null", "zero", "omitted", "close", "adjclose", "open", "volume"])
def test_damaged_last_bar_does_not_replace_cached_bar(yahoo, load_online, damage):
    yahoo.reply, columns = make_restated_reply()
    first = load_online("yahoo", "AAPL")
    damage_bar(columns, len(DAYS) - 1, damage)
    assert load_online("yahoo", "AAPL", latest=True).fingerprint == first.fingerprint
    assert load_online("yahoo", "AAPL").fingerprint == first.fingerprint


@pytest.mark.parametrize("damage", ["null", "omitted", "high"])
@pytest.mark.parametrize("row", [0, 9, 10, CACHED_COUNT - 1])
@pytest.mark.parametrize(
    ("event", "ex_row"),
    [(None, 0), ("dividend", 10), ("dividend", CACHED_COUNT - 1), ("dividend", CACHED_COUNT), ("split", CACHED_COUNT)],
)
def test_cached_bar_is_restored_with_new_adjustment(yahoo, load_online, cached_prices, event, ex_row, row, damage):
    yahoo.reply, columns = make_restated_reply(event, ex_row)
    expected = np.transpose([columns["adjclose"]] * 4 + [columns["volume"]])
    damage_bar(columns, row, damage)
    prices = load_online("yahoo", "AAPL", latest=True)
    assert list(prices.table["date"]) == list(DAYS)
    np.testing.assert_allclose(prices.table[["open", "high", "low", "close", "volume"]], expected, rtol=1e-12)
    assert f"Restored from the cache 1 row that the reply lacks in whole or in part ({DAYS[row]:%F})." in prices.notes
    assert load_online("yahoo", "AAPL").fingerprint == prices.fingerprint


def test_corrected_close_does_not_rescale_adjacent_restored_bar(yahoo, load_online, cached_prices):
    yahoo.reply, columns = make_restated_reply()
    columns["close"][CACHED_COUNT - 2] = columns["adjclose"][CACHED_COUNT - 2] = 123.5
    damage_bar(columns, CACHED_COUNT - 1, "null")
    close = load_online("yahoo", "AAPL", latest=True).table["close"]
    assert list(close[CACHED_COUNT - 2 : CACHED_COUNT]) == [123.5, CLOSES[CACHED_COUNT - 1]]


def test_cache_is_kept_if_adjustment_of_missing_bar_is_undetermined(yahoo, load_online, cached_prices):
    yahoo.reply, columns = make_restated_reply("dividend", 10)
    del yahoo.reply["chart"]["result"][0]["events"]
    damage_bar(columns, 10, "null")
    prices = load_online("yahoo", "AAPL", latest=True)
    assert prices.fingerprint == cached_prices.fingerprint
    assert "lacks bars that the cache has" in prices.notes[0]


def test_cache_with_null_last_bar_expires_despite_covering_span(yahoo, load_online, clock):
    clock.now += pd.Timedelta(days=2)
    yahoo.reply, columns = make_restated_reply()
    damage_bar(columns, len(DAYS) - 1, "null")
    assert len(load_online("yahoo", "AAPL", end="2021-03-10").table) == len(DAYS) - 1
    yahoo.reply = make_chart_reply(factor=1)
    clock.now += pd.Timedelta(days=1)
    assert len(load_online("yahoo", "AAPL", end="2021-03-10").table) == len(DAYS)


def test_null_bars_in_recorded_response_are_restored_across_split(shared, yahoo, load_online, clock):
    clock.now = pd.Timestamp("2026-01-01", tz="UTC")
    content = (shared / "replies" / "yahoo_chart_NVDA_split.json").read_bytes()
    yahoo.reply = json.loads(content)
    first = load_online("yahoo", "NVDA")
    indicators = yahoo.reply["chart"]["result"][0]["indicators"]
    for values in (indicators["quote"][0] | indicators["adjclose"][0]).values():
        values[1:-1:3] = [None] * len(values[1:-1:3])
    assert load_online("yahoo", "NVDA", latest=True).fingerprint == first.fingerprint
