"""One set of bars in each vendor's export format, and real exports if the reference data is available."""

import gzip
import io
import json
import zipfile
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import expand_symbols, load
from foretick.errors import DataError

BARS = pd.DataFrame(
    {
        "date": pd.to_datetime(["2021-03-10", "2021-03-11", "2021-03-12", "2021-03-15", "2021-03-16"]).as_unit("s"),
        "open": [995.5, 1001.25, 1012.0, 1003.75, 998.1],
        "high": [1004.0, 1015.5, 1013.2, 1009.0, 1002.35],
        "low": [990.25, 999.0, 1000.5, 996.4, 987.0],
        "close": [1000.75, 1011.4, 1004.05, 997.2, 989.9],
        "volume": [1_250_000.0, 2_310_000.0, 980_000.0, 1_120_000.0, 3_050_000.0],
    }
)
OHLC = "{o},{h},{l},{c}"
# (header, row template). `render_export` defines the fields: d is the date; o, h, l, c are prices; O, H, L, C add
# thousands separators; Oe, He, Le, Ce use decimal commas.
EXPORT_FORMATS = {
    "yahoo": ("Date,Open,High,Low,Close,Adj Close,Volume", "{d:%Y-%m-%d}," + OHLC + ",{half},{v}"),
    "yahoo page": (
        "Date\tOpen\tHigh\tLow\tClose*\tAdj Close**\tVolume\nMar 12, 2021\t0.24 Dividend",
        "{d:%b %d, %Y}\t{O}\t{H}\t{L}\t{C}\t{half}\t{v:,}",
    ),
    "yfinance history": ("Date,Open,High,Low,Close,Volume,Dividends", "{d:%F} 00:00:00+08:00," + OHLC + ",{v},0.0"),
    "yfinance in UTC": ("Date,Open,High,Low,Close,Volume", "{previous_day:%F} 16:00:00+00:00," + OHLC + ",{v}"),
    "yfinance": ("Price,Close,High,Low,Open,Volume\nTicker,X,X,X,X,X\nDate,,,,,", "{d:%F},{c},{h},{l},{o},{v}"),
    "yfinance by ticker": ("Ticker,X,X,X,X,X\nPrice,Open,High,Low,Close,Volume\nDate,,,,,", "{d:%F}," + OHLC + ",{v}"),
    "yfinance reset": (",Date,Open,High,Low,Close,Volume\n,,X,X,X,X,X", "{i},{d:%F}," + OHLC + ",{v}"),
    "yfinance flattened": ("Date,Open_X,High_X,Low_X,Close_X,Volume_X", "{d:%F}," + OHLC + ",{v}"),
    "quantmod": ('"X.Open" "X.High" "X.Low" "X.Close" "X.Volume" "X.Adjusted"', '"{d:%F}" {o} {h} {l} {c} {v} {half}'),
    "akshare": (",日期,股票代码,开盘,收盘,最高,最低,成交量,成交额", "{i},{d:%F},000001,{o},{c},{h},{l},{v},9.9"),
    "tushare": ("ts_code,trade_date,open,high,low,close,pre_close,vol", "000001.SZ,{d:%Y%m%d}," + OHLC + ",1,{v}"),
    "baostock": ("date,code,open,high,low,close,preclose,volume,isST", "{d:%F},sh.600000," + OHLC + ",1,{v},0"),
    "netease": (
        "日期,股票代码,名称,收盘价,最高价,最低价,开盘价,前收盘,涨跌幅,成交量",
        "{d:%Y/%m/%d},'000001,平安银行,{c},{h},{l},{o},1,None,{v}",
    ),
    "nasdaq": ("Date, Close/Last, Volume, Open, High, Low", "{d:%m/%d/%Y}, ${c}, {v}, ${o}, ${h}, ${l}"),
    "wsj": ("Date, Open, High, Low, Close, Volume", "{d:%m/%d/%y}, {o}, {h}, {l}, {c}, {v}"),
    "marketwatch": ("Date,Open,High,Low,Close,Volume", '{d:%m/%d/%Y},"{O}","{H}","{L}","{C}","{v:,}"'),
    "investing": (
        '\ufeff"Date","Price","Open","High","Low","Vol.","Change %"',
        '"{d:%b %d, %Y}","{C}","{O}","{H}","{L}","{m}M","0.40%"',
    ),
    "investing es": (
        '"Fecha","Último","Apertura","Máximo","Mínimo","Vol.","% var."',
        '"{d:%d.%m.%Y}","{Ce}","{Oe}","{He}","{Le}","{me}M","-2,70%"',
    ),
    "investing pt": (
        '"Data","Último","Abertura","Máxima","Mínima","Vol.","Var%"',
        '"{d:%d} de março de {d:%Y}","{Ce}","{Oe}","{He}","{Le}","{me}M","1,19%"',
    ),
    "investing zh": (
        "日期,收盘,开盘,高,低,交易量,涨跌幅",
        '{d.year}年{d.month}月{d.day}日,"{C}","{O}","{H}","{L}",{wan}万,0.23%',
    ),
    "stooq": ("Data,Otwarcie,Najwyzszy,Najnizszy,Zamkniecie,Wolumen", "{d:%F}," + OHLC + ",{v}"),
    "stooq archive": (
        "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPENINT>",
        "X.US,D,{d:%Y%m%d},000000," + OHLC + ",{v},0",
    ),
    "nse": (
        '"Date \n","series \n","OPEN \n","HIGH \n","LOW \n","PREV. CLOSE \n","ltp \n","close \n","VOLUME ","VALUE "\n'
        '"12-Mar-2021","BL","900.00","900.00","900.00","1.00","900.00","900.00","5,00,000","1.00"',
        '"{d:%d-%b-%Y}","EQ","{O}","{H}","{L}","1.00","2.00","{C}","{lakh}","79,54,34,488.60"',
    ),
    "nse archive": (
        "Symbol,Series,Date,Prev Close,Open Price,High Price,Low Price,Last Price,Close Price,Total Traded Quantity",
        "X,EQ,{d:%d-%b-%y},1,{o},{h},{l},2,{c},{v}",
    ),
    "nse index": ("Date ,Open ,High ,Low ,Close ,Shares Traded ,Turnover (₹ Cr)", "{d:%d %b %Y}," + OHLC + ",{v},9.1"),
    "alpha vantage": (
        "timestamp,open,high,low,close,adjusted_close,volume,dividend_amount,split_coefficient",
        "{d:%F}," + OHLC + ",{half},{v},0.0000,1.0",
    ),
    "alpha vantage frame": ("date,1. open,2. high,3. low,4. close,5. volume", "{d:%F}," + OHLC + ",{v}"),
    "fred": ("observation_date,SP500\n2021-03-09,.", "{d:%F},{c}"),
    "metatrader 5": (
        "<DATE>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\t<SPREAD>",
        "{d:%Y.%m.%d}\t{o}\t{h}\t{l}\t{c}\t{v}\t0\t1",
    ),
    "metatrader 4": (None, "{d:%Y.%m.%d},00:00," + OHLC + ",{v}"),
    "binance": (None, "{s}000," + OHLC + ",{v},{s}999,69879986.39,38608,806.06,37462156.91,0"),
    "metatrader 5 history": (None, "{d:%Y.%m.%d} 00:00," + OHLC + ",{v},0"),
    "binance through pandas": (",0,1,2,3,4,5", "{i},{s}000," + OHLC + ",{v}"),
    "binance in microseconds": (None, "{s}000000," + OHLC + ",{v},{s}999999,69879986.39,38608,806.06,37462156.91,0"),
    "binance futures": ("open_time,open,high,low,close,volume,close_time,quote_volume", "{s}000," + OHLC + ",{v},1,2"),
    "cryptodatadownload": (
        "https://example.com\nunix,date,symbol,open,high,low,close,Volume BTC,Volume USDT",
        "{s},{d:%F} 12-AM,BTC/USDT," + OHLC + ",{v},5",
    ),
    "yfinance saved twice": (
        ",Price,Close,High,Low,Open,Volume\n0,Ticker,X,X,X,X,X\n1,Date,,,,,",
        "{i},{d:%F},{c},{h},{l},{o},{v}",
    ),
    "fred text": (
        "Title:  An index\nNotes:  Each row has the index value of one session.\n\nDATE  VALUE",
        "{d:%F}  {c}",
    ),
    "two languages": (
        "日期Date,指数代码Index Code,开盘Open,最高High,最低Low,收盘Close,涨跌Change,成交量Volume",
        "{d:%Y%m%d},000300," + OHLC + ",-1,{v}",
    ),
    "polygon": ("v,vw,o,c,h,l,t,n", "{v},1,{o},{c},{h},{l},{s}000,7"),
    "google sheets": ("Date,Open,High,Low,Close,Volume", "{d.month}/{d.day}/{d.year} 16:00:00," + OHLC + ",{v}"),
    "german excel": (
        "sep=;\nKurse, Stand 17.03.2021\n\nDatum;Eröffnung;Hoch;Tief;Schlusskurs;Volumen\n;EUR;EUR;EUR;EUR;Stück",
        "{d:%d.%m.%y};{Oe} €;{He} €;{Le} €;{Ce} €;{v}",
    ),
    "excel day numbers": ("Date,Open,High,Low,Close,Volume", "{serial}," + OHLC + ",{v}"),
    "titled": ("Exported,2021-03-17\nRows,5\n,,\nDATE,OPEN,HIGH,LOW,CLOSE,VOLUME\n", "{d:%F}," + OHLC + ",{v},\n"),
    "lines in one cell": ('"Date,""Open"",""High"",""Low"",""Close"""', '"{d:%F},""{O}"",""{H}"",""{L}"",""{C}"""'),
    "no header": (None, "{d:%F}," + OHLC + ",{half},{v}"),
    "no header, one price": (None, "{d:%d/%m/%Y};{Ce}"),
}
SWAP_SEPARATORS = str.maketrans(",.", ".,")


def render_export(export_format, newest_first=False):
    header, row_template = EXPORT_FORMATS[export_format]
    lines = []
    for index, (day, *prices, volume) in enumerate(BARS.itertuples(index=False)):
        cells = dict(zip("ohlc", prices, strict=True))
        cells |= {key.upper(): f"{price:,.2f}" for key, price in cells.items()}
        cells |= {f"{key}e": cells[key].translate(SWAP_SEPARATORS) for key in "OHLC"}
        digits = f"{volume:.0f}"
        lines.append(
            row_template.format(
                **cells,
                i=index,
                d=day,
                previous_day=day - pd.Timedelta(days=1),
                s=int(day.replace(tzinfo=UTC).timestamp()),
                serial=(day - datetime(1899, 12, 30)).days,
                half=cells["c"] / 2,
                v=int(volume),
                m=volume / 1e6,
                me=str(volume / 1e6).translate(SWAP_SEPARATORS),
                wan=int(volume / 1e4),
                lakh=f"{digits[:-5]},{digits[-5:-3]},{digits[-3:]}",
            )
        )
    return "\n".join(([header] if header else []) + (lines[::-1] if newest_first else lines)) + "\n"


@pytest.mark.parametrize("export_format", EXPORT_FORMATS)
def test_vendor_export_loads_without_options(load_file, export_format):
    column_count = {"fred": 2, "fred text": 2, "no header, one price": 2, "lines in one cell": 5}.get(export_format, 6)
    expected = BARS[["date", "close"]] if column_count == 2 else BARS.iloc[:, :column_count]
    for newest_first in (False, True):
        prices = load_file(render_export(export_format, newest_first), f"{newest_first}.csv", adjust=False)
        pd.testing.assert_frame_equal(prices.table, expected, check_exact=True)
        assert prices.interval == "daily"


@pytest.mark.parametrize(
    ("export_format", "symbol", "calendar"),
    [
        ("yfinance by ticker", "X", None),
        ("netease", "000001", None),
        ("tushare", "000001.SZ", "XSHG"),
        ("stooq archive", "X.US", "XNYS"),
        ("fred", "SP500", None),
        ("german excel", "prices", None),
    ],
)
def test_symbol_comes_from_content_or_file_stem(load_file, export_format, symbol, calendar):
    prices = load_file(render_export(export_format))
    assert (prices.symbol, prices.calendar) == (symbol, calendar)


@pytest.mark.parametrize("export_format", ["yahoo", "quantmod", "alpha vantage", "no header"])
def test_adjusted_close_scales_open_high_and_low(load_file, export_format):
    prices = load_file(render_export(export_format))
    np.testing.assert_allclose(prices.table.iloc[:, 1:5], BARS.iloc[:, 1:5] / 2)
    assert prices.table["volume"].equals(BARS["volume"])
    assert "adjusted" in prices.adjustment


@pytest.mark.parametrize(
    ("export_format", "encoding", "newline"),
    [
        ("netease", "gbk", "\r\n"),
        ("investing zh", "gb18030", "\n"),
        ("investing es", "cp1252", "\r\n"),
        ("german excel", "cp1252", "\r"),
        ("metatrader 4", "utf-16", "\r\n"),
        ("akshare", "utf-8-sig", "\n"),
    ],
)
def test_encoding_and_newline_do_not_affect_bars(load_file, export_format, encoding, newline):
    assert load_file(render_export(export_format).replace("\n", newline).encode(encoding), "行情 (1).csv").table.equals(
        BARS
    )


@pytest.mark.parametrize("sign", "€₹")
def test_utf8_is_detected_from_single_non_ascii_character(load_file, sign):
    assert list(load_file(f"Date,Close\n2020-01-01,100.5\n2020-01-02,{sign}101.5\n").table["close"]) == [100.5, 101.5]


def test_utc_dates_are_restored_despite_weekend_session(load_file):
    days = pd.bdate_range("2020-01-06", "2020-02-28").union(pd.DatetimeIndex(["2020-02-01"]))
    frame = pd.DataFrame({"Date": days.tz_localize("Asia/Kolkata").tz_convert("UTC"), "Close": 5.0})
    assert list(load_file(frame.to_csv(index=False)).table["date"]) == list(days)


def test_all_container_formats_load_same_bars(load_file, tmp_path):
    text = render_export("binance").encode()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("klines.csv", text)
    indexed = BARS.rename(columns=str.title).set_index("Date")
    indexed.tz_localize("Asia/Tokyo").to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "b.xlsx") as workbook:
        pd.DataFrame({"About": ["Prices are on the next sheet"]}).to_excel(workbook, sheet_name="Notes")
        indexed.to_excel(workbook, sheet_name="Prices", startrow=2, startcol=1)
    files = {"a.parquet": None, "b.xlsx": None, "c.csv.gz": gzip.compress(text), "d.zip": archive.getvalue()}
    for name, content in files.items():
        prices = load_file(content, name)
        assert prices.table.equals(BARS)
        assert prices.symbol == name[0]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("ticker_first", [False, True])
def test_saved_multi_ticker_download_expands_to_all_tickers(tmp_path, suffix, ticker_first):
    bars = BARS.rename(columns=str.title).set_index("Date")
    frame = pd.concat({"600519": bars * 2, "7203.T": bars}, axis=1, names=["Ticker", "Price"])
    frame = frame if ticker_first else frame.swaplevel(axis=1).sort_index(axis=1)
    path = tmp_path / f"two.{suffix}"
    getattr(frame, f"to_{suffix}".replace("xlsx", "excel"))(path)
    first, second = (load(request, tmp_path) for request in expand_symbols(DataRequest("file", path=str(path)), []))
    assert (first.symbol, second.symbol) == ("600519", "7203.T")
    assert second.table.equals(BARS)
    assert first.table["close"].equals(BARS["close"] * 2)


@pytest.mark.parametrize(
    "text",
    [
        "<DATE>\t<TIME>\t<CLOSE>\n2021.03.10\t09:30:00\t1.5\n2021.03.10\t13:30:00\t1.6\n",
        "<TICKER>,<PER>,<DATE>,<TIME>,<CLOSE>\nX,5,20210310,93000,1.5\nX,5,20210310,133000,1.6\n",
        "date,time,close\n2021-03-10,20210310093000000,1.5\n2021-03-10,20210310133000000,1.6\n",
        "2021.03.10,09:30,1.5,1.5,1.5,1.5,9\n2021.03.10,13:30,1.6,1.6,1.6,1.6,9\n",
        "20210310 093000;1.5;1.5;1.5;1.5;0\n20210310 133000;1.6;1.6;1.6;1.6;0\n",
        'Date,Time,Close\n"Mar 10, 2021",9:30 AM,1.5\n"Mar 10, 2021",1:30 PM,1.6\n',
        "Datetime,Close\n2021-03-10 09:30:00-05:00,1.5\n2021-03-10 13:30:00-05:00,1.6\n",
    ],
)
def test_intraday_bars_keep_exchange_local_time(load_file, text):
    prices = load_file(text)
    assert list(prices.table["date"].astype(str)) == ["2021-03-10 09:30:00", "2021-03-10 13:30:00"]
    assert (list(prices.table["close"]), prices.interval) == ([1.5, 1.6], "intraday")


def test_real_exports_match_expected_dates_and_closes(shared, tmp_path):
    for name, file in json.loads((shared / "exports" / "expected.json").read_bytes())["files"].items():
        for request in expand_symbols(DataRequest("file", path=str(shared / "exports" / name), adjust=False), []):
            expected = file["symbols"][request.symbol] if "symbols" in file else file
            if expected.get("note") == "negative closes":
                with pytest.raises(DataError, match="negative price"):
                    load(request, tmp_path)
                continue
            prices = load(request, tmp_path)
            dropped = [note for note in prices.notes if "suspended" in note or "repeated" in note]
            row_count = len(prices.table) + sum(int(note.split()[1].replace(",", "")) for note in dropped)
            first, last = prices.table.iloc[0], prices.table.iloc[-1]
            assert row_count == expected["rows"], name
            assert (first["date"], first["close"]) == (pd.Timestamp(expected["first_date"]), expected["first_close"])
            assert (last["date"], last["close"]) == (pd.Timestamp(expected["last_date"]), expected["last_close"])
