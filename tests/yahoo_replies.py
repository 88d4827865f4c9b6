"""Responses in the format of Yahoo's chart API, and fixtures that mock the HTTP transport."""

import json
import socket
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

DAYS = pd.bdate_range("2021-02-01", "2021-03-10")
CLOSES = 100.0 + np.arange(len(DAYS))


def make_chart_reply(zone="America/New_York", days=DAYS, factor=0.5, closes=CLOSES):
    """A chart response for `days` in the time zone `zone`, whose adjusted close is `factor` times the close."""

    def to_unix_time(day, time):
        return int(pd.Timestamp(f"{day:%F} {time}", tz=zone).timestamp())

    close = list(closes[: len(days)])
    period = {
        "timezone": "X",
        "gmtoffset": 0,
        "start": to_unix_time(days[-1], "09:30"),
        "end": to_unix_time(days[-1], "16:00"),
    }
    meta = {"currency": "USD", "instrumentType": "EQUITY", "exchangeTimezoneName": zone, "validRanges": ["1d", "max"]}
    meta["currentTradingPeriod"] = dict.fromkeys(("pre", "regular", "post"), period)
    quote = dict.fromkeys(("open", "high", "low", "close"), close) | {"volume": [1000] * len(days)}
    indicators = {"quote": [quote], "adjclose": [{"adjclose": [price * factor for price in close]}]}
    result = {"meta": meta, "timestamp": [to_unix_time(day, "09:30") for day in days], "indicators": indicators}
    return {"chart": {"result": [result], "error": None}}


@pytest.fixture
def yahoo(monkeypatch, tmp_path):
    """Mock curl_cffi, yfinance's transport. `reply` is a body, (status, body) or an exception; `charts` logs URLs.

    `reply` may also be a function of the URL. `lookup_reply`, if set, is the body for yfinance's time zone lookup.
    """
    import yfinance
    from curl_cffi import requests as curl
    from yfinance.data import YfData

    server = SimpleNamespace(reply=make_chart_reply(), lookup_reply=None, charts=[])

    def send_request(session, method, url, **options):
        assert options["timeout"]
        if "/chart/" in url:
            server.charts.append(url)
        if isinstance(server.reply, Exception):
            raise server.reply
        reply = server.reply(url) if callable(server.reply) else server.reply
        status, body = reply if isinstance(reply, tuple) else (200, reply)
        if "/chart/" not in url:
            status, body = (200, "crumb") if "/quote" not in url else (200, {"quoteResponse": {"result": []}})
        elif server.lookup_reply and options["params"].get("range") == "1d":
            status, body = 200, server.lookup_reply
        response = curl.Response()
        response.url, response.status_code, response.ok = url, status, status < 400
        response.content = (body if isinstance(body, str) else json.dumps(body)).encode()
        return response

    monkeypatch.setattr(curl.Session, "request", send_request)
    yfinance.set_tz_cache_location(str(tmp_path / "yfinance"))
    monkeypatch.setattr("yfinance.cache._TzCacheManager._tz_cache", None)  # it would keep an earlier test's database
    YfData.cache_get.cache_clear()
    return server


@pytest.fixture
def offline(monkeypatch):
    """Fail the test on any unmocked network access, through Python's sockets or libcurl."""
    import curl_cffi

    def fail_on_network_access(*arguments, **options):
        pytest.fail("unmocked network access")

    monkeypatch.setattr(socket, "getaddrinfo", fail_on_network_access)
    monkeypatch.setattr(socket.socket, "connect", fail_on_network_access)
    monkeypatch.setattr(curl_cffi.Curl, "perform", fail_on_network_access)
    monkeypatch.setattr("foretick.data.sources.downloads.RETRY_DELAYS", (0, 0))
