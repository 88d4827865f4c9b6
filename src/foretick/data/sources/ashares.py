"""Daily bars of China's shares, funds and indices from Eastmoney or Tencent, through AKShare.

AKShare's Sina functions are not used, because they pass the response to `eval`.
"""

import io
import re
import threading
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial

import numpy as np
import pandas as pd

from foretick.data.sources import downloads
from foretick.data.sources.adjustment_factors import compute_adjustment_factors
from foretick.data.sources.bar_recovery import flag_valid_bars
from foretick.data.sources.downloads import Download
from foretick.data.sources.listings import SYMBOL_HINT, Listing
from foretick.errors import DataError

_EASTMONEY, _TENCENT = "Eastmoney", "Tencent"
_COLUMN_ROLES = {"日期": "date", "开盘": "open", "最高": "high", "最低": "low", "收盘": "close", "成交量": "volume"}
_OHLC = ["open", "high", "low", "close"]
# STAR and ChiNext shares keep trading at the closing price until 15:30.
_FINAL_CLOSE_TIME = pd.Timedelta(hours=15, minutes=30)
_STDERR_LOCK = threading.Lock()


def list_providers(listing: Listing, adjust: bool | str) -> dict[str, Callable[[], Download]]:
    """The download function of each provider, in order of preference. AKShare has no Tencent market for csi."""
    providers = [_EASTMONEY] if listing.market == "csi" else [_EASTMONEY, _TENCENT]
    return {provider: partial(fetch_history, listing, adjust, provider) for provider in providers}


def fetch_history(listing: Listing, adjust: bool | str, provider: str) -> Download:
    """Download every finished daily bar of `listing` from `provider`, with the volume in lots of 100 shares.

    `adjust` is `data.adjust`: qfq or hfq returns the provider's adjusted prices, and True adds an `adj_close` that
    preserves returns to the unadjusted ones.
    """
    now = downloads.get_current_time().tz_convert("Asia/Shanghai").tz_localize(None)
    cutoff = now - _FINAL_CLOSE_TIME
    table = _request_bars(provider, listing, adjust if isinstance(adjust, str) and not listing.is_index else "", cutoff)
    finished = table[table["date"] <= cutoff].reset_index(drop=True)
    if not (is_valid := flag_valid_bars(finished)).any():
        raise downloads.make_empty_response_error(provider)
    if adjust is True and not listing.is_index:
        # hfq scales prices up, so it loses less precision to rounding than qfq.
        adjusted = _request_bars(provider, listing, "hfq", cutoff).drop_duplicates("date")
        adjusted = adjusted.set_index("date").reindex(finished["date"])[_OHLC].replace(0, np.nan)
        is_uncovered = adjusted["close"].isna().to_numpy()[is_valid]
        if is_uncovered.mean() > 0.01 or is_uncovered[-1]:
            raise DataError(
                f"{provider}'s adjusted bars do not cover its unadjusted bars. Try later, or use data.adjust=false."
            )
        factors = compute_adjustment_factors(finished[_OHLC].to_numpy(), adjusted.to_numpy(), listing.tick)
        finished["adj_close"] = finished["close"] * factors
    return Download(finished, "XSHG", (downloads.UNFINISHED_BAR_NOTE,) if len(finished) < len(table) else ())


def _request_bars(provider: str, listing: Listing, adjust: str, cutoff: pd.Timestamp) -> pd.DataFrame:
    """The bars in ascending order. Those dated up to `cutoff` are finished, and have unique dates."""
    table = (_request_eastmoney if provider == _EASTMONEY else _request_tencent)(listing, adjust)
    if table.empty:
        raise downloads.make_empty_response_error(provider)
    table = table.rename(columns=_COLUMN_ROLES)[list(_COLUMN_ROLES.values())]
    table["date"] = pd.to_datetime(table["date"], errors="coerce").astype("datetime64[s]")
    table = table.dropna(subset="date").astype(dict.fromkeys([*_OHLC, "volume"], "float64"))
    # Tencent's pages overlap, and can differ in their adjustment.
    table = table.drop_duplicates(["date", "close"]).sort_values("date")
    if len(conflicts := table["date"][table["date"].duplicated() & (table["date"] <= cutoff)]):
        raise DataError(f"{provider} sent two different closes for {conflicts.iloc[0]:%Y-%m-%d}. Try later.")
    return table


def _request_eastmoney(listing: Listing, adjust: str) -> pd.DataFrame:
    import akshare

    def query_index_endpoint(market: str) -> pd.DataFrame:
        return _call_akshare(_EASTMONEY, partial(akshare.stock_zh_index_daily_em, market + listing.code))

    if listing.is_index:
        # The code of a Shanghai or CSI index does not say under which of the two Eastmoney lists it.
        other_market = {"sh": "csi", "csi": "sh"}.get(listing.market)
        try:
            return query_index_endpoint(listing.market)
        except downloads.UnknownSymbolError:
            if not other_market:
                raise
            return query_index_endpoint(other_market)
    # `stock_zh_a_hist` routes only the codes 6xxxxx to Shanghai. Both functions query the same endpoint.
    if str(listing).startswith(("sh5", "sh9", "sz1")):
        call = partial(akshare.fund_etf_hist_em, listing.code, adjust=adjust)
    else:
        call = partial(akshare.stock_zh_a_hist, listing.code, adjust=adjust, timeout=downloads.TIMEOUT)
    if (table := _call_akshare(_EASTMONEY, call)).empty:
        # Only this function distinguishes an unknown code, for which it raises, from a code without bars.
        query_index_endpoint(listing.market)
    return table


def _request_tencent(listing: Listing, adjust: str) -> pd.DataFrame:
    import akshare

    symbol = str(listing)
    if listing.is_index:  # without `start_date`, AKShare limits some indices to about 320 bars
        call = partial(akshare.stock_zh_index_daily_tx, symbol, start_date="19901219")
    else:
        call = partial(akshare.stock_zh_a_hist_tx, symbol, adjust=adjust, timeout=downloads.TIMEOUT)
    with _STDERR_LOCK, redirect_stderr(io.StringIO()):  # AKShare has no option to hide its progress bar
        table = _call_akshare(_TENCENT, call, timeout_multiple=8)  # one request per year of history
    if listing.is_index:
        return table.rename(columns={"amount": "volume"})  # AKShare mislabels this column
    # Tencent counts shares on the STAR Market and lots elsewhere. AKShare multiplies by 100 except for these prefixes.
    akshare_scale = 1 if symbol.startswith(("sh688", "sz000")) else 100
    return table.assign(volume=table["volume"] / akshare_scale / (100 if symbol.startswith("sh68") else 1))


def _call_akshare(provider: str, call: Callable[[], pd.DataFrame], timeout_multiple: int = 2) -> pd.DataFrame:
    """Run `call` for up to `timeout_multiple` * TIMEOUT seconds, and translate its exceptions to `DataError`."""
    import requests
    from akshare.utils import demjson

    try:
        return downloads.call_with_timeout(call, timeout_multiple * downloads.TIMEOUT)
    except requests.JSONDecodeError as error:
        # AKShare does not check the HTTP status, so a rate limit appears as a body that is not JSON.
        if re.search(r"(?i)too many requests|forbidden|频繁", error.doc):
            raise downloads.make_rate_limit_error(provider) from None
        raise downloads.make_response_error(provider, error) from None
    except OSError as error:
        is_disconnected = "Connection aborted" in str(error) and not isinstance(error, requests.exceptions.ProxyError)
        raise (
            downloads.make_outage_error(provider, "it closed the connection without a response")
            if is_disconnected
            else downloads.make_network_error(provider, error)
        ) from None
    except (demjson.JSONException, LookupError, TypeError, ValueError, AttributeError) as error:
        # For an unknown code, AKShare fails on Eastmoney's `"data": null` or on Tencent's empty list of bars.
        is_empty_list = isinstance(error, IndexError) or "axis has 0 elements" in str(error)
        if isinstance(error, TypeError) if provider == _EASTMONEY else is_empty_list:
            raise downloads.make_unknown_symbol_error(provider, SYMBOL_HINT) from None
        raise downloads.make_response_error(provider, error) from None
