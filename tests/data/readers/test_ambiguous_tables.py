"""Tables that could be misread: unknown column names, missing headers, other calendars, encodings and time zones."""

import json

import numpy as np
import pandas as pd
import pytest

from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import expand_symbols, load, load_frame
from foretick.errors import DataError

DAYS = pd.bdate_range("2023-02-01", periods=100)
LAYOUT_ADVICE = r"data\.close_column.*data\.layout=wide"


def simulate_closes(seed, first_close=50):
    return (first_close * np.exp(np.random.default_rng(seed).normal(0, 0.015, len(DAYS)).cumsum())).round(2)


CLOSE = simulate_closes(0)
NOISE = np.random.default_rng(1).uniform(0, 0.01, (3, len(DAYS)))
OPEN = (np.roll(CLOSE, 1) * (0.995 + NOISE[0])).round(2)
HIGH, LOW = (np.maximum(OPEN, CLOSE) * (1 + NOISE[1])).round(2), (np.minimum(OPEN, CLOSE) * (1 - NOISE[2])).round(2)
VOLUME = np.random.default_rng(2).integers(10**6, 9 * 10**6, len(DAYS))


def format_csv(names, *columns, dates=DAYS):
    """`names` is the header, whose first column holds `dates`."""
    return pd.DataFrame(dict(zip(names.split(","), (dates, *columns), strict=True))).to_csv(index=False)


def load_closes_by_symbol(frame, **options):
    loaded = (load_frame(frame, request) for request in expand_symbols(DataRequest("file", **options), [], frame))
    return {prices.symbol: list(prices.table["close"]) for prices in loaded}


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        ("Pvm,Päätös,Avaus,Ylin,Alin,Vaihto", (CLOSE, OPEN, HIGH, LOW, VOLUME)),
        ("PVM,LOPPU,AVAUS,YLIN,ALIN", (CLOSE, OPEN, HIGH, LOW)),
        ("PVM,LOPPU,YLIN,ALIN", (CLOSE, HIGH, LOW)),
        ("PVM,LOPPU,AVAUS", (CLOSE, OPEN)),
        ("PVM,LOPPU,VAIHTO", (CLOSE, VOLUME)),
        ("PVM,LOPPU,KOODI", (CLOSE, 600036)),
        ("Date,Loppu,Avaus", (CLOSE, OPEN)),
        ("Date,Loppu,Markkina-arvo", (CLOSE, CLOSE * 1e6)),
        ("Date,Loppu,Muutos", (CLOSE, CLOSE - OPEN)),
        ("Date,Loppu,Open", (CLOSE, OPEN)),
        ("DATE,BID,ASK", (CLOSE, CLOSE + 0.02)),
    ],
)
def test_fields_of_one_symbol_do_not_become_symbols(load_file, names, columns):
    with pytest.raises(DataError, match=LAYOUT_ADVICE):
        load_file(format_csv(names, *columns))
    assert list(load_file(None, close_column="2").table["close"]) == list(CLOSE)


@pytest.mark.parametrize(
    "names",
    ["AAPL ^GSPC BRK-B", "aapl msft", "Gold Oil", "贵州茅台 平安银行", "KO VOL", "KO PEP VOL ID", "KO Index", "KO VAR"],
)
def test_wide_table_loads_every_column(names):
    closes = {name: list(simulate_closes(seed, 20 + 30 * seed)) for seed, name in enumerate(names.split())}
    assert load_closes_by_symbol(pd.DataFrame(closes, DAYS)) == closes


def test_share_classes_are_symbols():
    closes = {"GOOG": list(CLOSE), "GOOGL": list(CLOSE * (1 + NOISE[0]))}
    assert load_closes_by_symbol(pd.DataFrame(closes, DAYS)) == closes


def test_volume_and_row_number_beside_one_ticker_are_not_symbols(load_file):
    prices = load_file(format_csv("DATE,ID,KO,VOL", range(100), CLOSE, VOLUME))
    assert (prices.symbol, list(prices.table["volume"])) == ("KO", list(VOLUME))


@pytest.mark.parametrize("names", ["KO NAV", "KO PEP NAV", "KO HIGH LOW"])
def test_wide_layout_settles_tickers_that_are_field_names(names):
    closes = {name: list(simulate_closes(seed)) for seed, name in enumerate(names.split())}
    with pytest.raises(DataError, match=LAYOUT_ADVICE):
        load_closes_by_symbol(pd.DataFrame(closes, DAYS))
    assert load_closes_by_symbol(pd.DataFrame(closes, DAYS), layout="wide") == closes


def test_wide_layout_does_not_apply_to_canonical_frame():
    frame = pd.DataFrame({"date": DAYS, "close": CLOSE, "volume": VOLUME})
    assert load_closes_by_symbol(frame, layout="wide", symbol="KO") == {"KO": list(CLOSE)}


@pytest.mark.parametrize("symbols", [("AAA", "BBB"), ("600036", "600519")])
@pytest.mark.parametrize("is_first", [np.arange(100) < 50, np.arange(100) % 2 == 0])
def test_two_stocks_under_unknown_column_are_not_joined(load_file, symbols, is_first):
    text = format_csv("Date,Emiten,Close", np.where(is_first, *symbols), np.where(is_first, CLOSE, CLOSE * 1.13))
    with pytest.raises(DataError, match=r"data\.symbol_column=Emiten"):
        load_file(text)
    assert list(load_file(None, symbol_column="Emiten", symbol=symbols[0]).table["close"]) == list(CLOSE[is_first])


def test_label_columns_of_one_stock_are_ignored(load_file):
    labels = (np.repeat(["train", "test"], 50), DAYS.day_name(), np.where(CLOSE > OPEN, "up", "down"))
    assert list(load_file(format_csv("Date,Span,Weekday,Trend,Close", *labels, CLOSE)).table["close"]) == list(CLOSE)


@pytest.mark.parametrize(
    "names", ["Trddt,Stkcd,Clsprc", "DlyCalDt,PERMNO,DlyPrc", "Tarih,Ticker,Şimdi", "일자,종목코드,현재가"]
)
def test_vendor_names_select_symbol_and_close(load_file, names):
    prices = load_file(format_csv(names, 600036, CLOSE))
    assert (prices.symbol, list(prices.table["close"])) == ("600036", list(CLOSE))


def test_crsp_minus_signs_mark_midpoints(load_file):
    assert list(load_file(format_csv("date,PRC", np.where(CLOSE > OPEN, CLOSE, -CLOSE))).table["close"]) == list(CLOSE)


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("データ日付,終値,始値", "cp932"),
        ("年月日,收盤價(元),開盤價(元)", "big5"),
        ("일자,종가,시가", "cp949"),
        ("Дата,Цена,Откр.", "cp1251"),
        ("Date,台積電,鴻海", "big5"),
    ],
)
def test_other_code_page_requires_encoding(load_file, names, encoding):
    with pytest.raises(DataError, match=r"garbled.*data\.encoding"):
        load_file(format_csv(names, CLOSE, simulate_closes(3, 90)).encode(encoding))
    assert list(load_file(None, encoding=encoding, symbol="台積電").table["close"]) == list(CLOSE)


@pytest.mark.parametrize("options", [{}, {"date_column": "3", "date_format": "%y%m%d", "close_column": "8"}])
def test_volume_that_resembles_date_does_not_move_header(load_file, options):
    volume = np.where(np.arange(100) == 60, 26031980, VOLUME)
    rows = zip(DAYS, OPEN, HIGH, LOW, CLOSE, volume, strict=True)
    prices = load_file("".join("X;D;{:%y%m%d};000000;{};{};{};{};{}\n".format(*row) for row in rows), **options)
    assert (prices.symbol, list(prices.table["date"]), list(prices.table["close"])) == ("X", list(DAYS), list(CLOSE))


def test_headerless_intraday_table_with_digit_times(load_file):
    times = pd.date_range("2023-02-13 10:00", periods=100, freq="h")
    rows = zip(times, OPEN, HIGH, LOW, CLOSE, VOLUME, strict=True)
    table = load_file("".join("X;60;{:%Y%m%d;%H%M%S};{};{};{};{};{}\n".format(*row) for row in rows)).table
    assert (list(table["date"]), list(table["close"])) == (list(times), list(CLOSE))


def test_first_row_is_not_header_if_dates_have_unknown_format(load_file):
    text = "".join(f"{day:%d:%m:%Y},{close:.0f}\n" for day, close in zip(DAYS, CLOSE, strict=True))
    assert len(load_file(text, date_format="%d:%m:%Y").table) == 100


def test_rows_outside_table_are_counted(load_file):
    header, first, *rows = format_csv("Date,Close", CLOSE).splitlines(keepends=True)
    assert "Dropped 1 row above the table" in load_file("".join([first, header, *rows])).notes[0]
    text = "Date,Symbol,Close\n2023-02-01,A,1\n2023-02-01,B,2\n2023-02-31,C,3\n"
    assert "Dropped 1 of the table's rows" in load_file(text, symbol="A").notes[0]


def test_second_header_must_repeat_first(load_file):
    first = format_csv("Date,Open,Close", OPEN[:50], CLOSE[:50], dates=DAYS[:50])
    assert len(load_file(first + format_csv("Date,Open,Close", OPEN[50:], CLOSE[50:], dates=DAYS[50:])).table) == 100
    with pytest.raises(DataError, match="header in row 51"):
        load_file(first + format_csv("Date,Close,Open", CLOSE[50:], OPEN[50:], dates=DAYS[50:]))


def test_stray_quotation_marks_do_not_hide_rows(load_file):
    with pytest.raises(DataError, match=r"2023-02-02.*quoted cell"):
        load_file('Date,Close,Note\n2023-02-01,1,"a\n2023-02-02,2,b\n2023-02-03,3,c"\n2023-02-06,4,d\n')


@pytest.mark.parametrize(
    ("first_day", "template", "names"),
    [
        ("2023-02-01", "{}/{:%m/%d}", "日期,收盤價"),
        ("2023-02-01", "{}年{:%m月%d日}", "Date,Close"),
        ("2023-02-01", "{}{:%m%d}", "Date,Close"),
        ("2010-12-01", "{}/{:%m/%d}", "日期,收盤價"),
    ],
)
def test_roc_years_are_converted(load_file, first_day, template, names):
    days = pd.bdate_range(first_day, periods=100)
    text = format_csv(names, CLOSE, dates=[template.format(day.year - 1911, day) for day in days])
    assert list(load_file(text).table["date"]) == list(days)


def test_two_digit_roc_year_requires_twse_header_or_date_format(load_file):
    days = pd.bdate_range("2010-02-01", periods=100)
    cells = days.strftime("99/%m/%d")
    assert list(load_file(format_csv("日期,成交股數,收盤價", VOLUME, CLOSE, dates=cells)).table["date"]) == list(days)
    with pytest.raises(DataError, match=r"data\.date_format=%Ey/%m/%d"):
        load_file(format_csv("日期,收盤價", CLOSE, dates=cells))
    assert list(load_file(None, date_format="%Ey/%m/%d").table["date"]) == list(days)
    assert load_file(format_csv("Date,Close", CLOSE, dates=cells)).table["date"].iloc[0].year == 1999


@pytest.mark.parametrize("start", ["2022-10-28", "2022-03-25"])
@pytest.mark.parametrize("zone_format", [None, "%z", " %Z", " Europe/Berlin", "%:z[Europe/Berlin]"])
@pytest.mark.parametrize("step", [1, -1])
def test_hourly_bars_stay_evenly_spaced_across_clock_change(start, zone_format, step):
    times = pd.date_range(start, periods=100, freq="h", tz="Europe/Berlin")
    cells = [f"{time.to_pydatetime():%Y-%m-%d %H:%M:%S{zone_format}}" for time in times] if zone_format else times
    table = load_frame(pd.DataFrame({"date": cells, "close": CLOSE})[::step], DataRequest("file")).table
    assert list(table["date"]) == list(pd.date_range(start, periods=100, freq="h"))
    assert list(table["close"]) == list(CLOSE)


@pytest.mark.parametrize("frequency", ["B", "bh"])
def test_clock_change_on_closed_market_keeps_local_time(load_file, frequency):
    times = pd.date_range("2022-11-01", periods=100, freq=frequency)
    for cells in (times.tz_localize("America/New_York"), times.strftime("%Y%m%d %H:%M:%S US/Eastern")):
        assert list(load_file(format_csv("Date,Close", CLOSE, dates=cells)).table["date"]) == list(times)


def test_mixed_offsets_are_converted_within_symbol_only(load_file):
    rows = ["09:00-05:00,A,10", "15:00Z,A,10.1", "11:00-05:00,A,10.2", "09:00+09:00,B,20", "10:00+09:00,B,20.1"]
    text = "Date,Symbol,Close\n" + "".join(f"2023-02-01T{row}\n" for row in rows)
    assert list(load_file(text, symbol="A").table["date"].dt.hour) == [9, 10, 11]
    assert list(load_file(text, symbol="B").table["date"].dt.hour) == [9, 10]


ENCODING_BY_FILE = {"nikkei_shift_jis.csv": "cp932", "tej_big5.csv": "big5", "krx_cp949.csv": "cp949"}


def test_reference_files_match_expected_dates_and_closes(shared, tmp_path):
    directory = shared.parent / "faults" / "files"
    if not directory.is_dir():
        pytest.skip(f"{directory} is absent")
    expected_by_file = json.loads((directory / "expected.json").read_bytes())
    del expected_by_file["one_close_100x.csv"]  # rejected by validation, not by the reader
    expected_by_file["hourly_autumn_clock_change.csv"]["last_date"] = "2022-11-02 01:00"  # in the first row's offset
    for name, file in expected_by_file.items():
        path = str(directory / name)
        if name in ENCODING_BY_FILE:
            with pytest.raises(DataError, match=r"data\.encoding"):
                load(DataRequest("file", path=path), tmp_path)
        requests = expand_symbols(DataRequest("file", path=path, encoding=ENCODING_BY_FILE.get(name)), [])
        assert [request.symbol for request in requests] == list(file.get("symbols", [None])), name
        for request in requests:
            expected, prices = file.get("symbols", {}).get(request.symbol, file), load(request, tmp_path)
            ends = prices.table.iloc[[0, -1]]
            assert (len(prices.table), prices.symbol) == (expected["rows"], expected.get("symbol", prices.symbol)), name
            assert list(ends["date"]) == [pd.Timestamp(expected[key]) for key in ("first_date", "last_date")], name
            assert list(ends["close"]) == [expected["first_close"], expected["last_close"]], name
