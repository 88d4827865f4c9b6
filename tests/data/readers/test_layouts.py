"""Multi-symbol tables, directories, DataFrames, options and error messages."""

import io
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from foretick.data.prices import DataRequest
from foretick.data.readers import files
from foretick.data.sources.dispatch import expand_symbols, load, load_frame
from foretick.errors import ConfigError, DataError

LONG = "code,date,close\n000001,2021-03-15,1\n600519,2021-03-15,20\n000001,2021-03-16,1.1\n600519,2021-03-16,21\n"
WIDE = "Date,000001,600519\n2021-03-15,1,20\n2021-03-16,1.1,21\n"
TWO_LEVEL = "Price,Close,Close.1\nTicker,000001,600519\nDate,,\n" + WIDE.partition("\n")[2]


def load_all_symbols(path, *symbols):
    """For each symbol of `path`, its closes or its error message."""
    results = {}
    for request in expand_symbols(DataRequest("file", path=str(path)), symbols):
        try:
            prices = load(request, path / "cache")
            results[prices.symbol] = list(prices.table["close"])
        except DataError as error:
            results[request.symbol] = str(error)
    return results


@pytest.mark.parametrize("text", [LONG, WIDE, TWO_LEVEL])
def test_table_expands_to_all_or_selected_symbols(tmp_path, load_file, text):
    assert list(load_file(text, symbol="600519.SH").table["close"]) == [20, 21]
    assert load_all_symbols(tmp_path / "prices.csv") == {"000001": [1, 1.1], "600519": [20, 21]}
    selected = load_all_symbols(tmp_path / "prices.csv", "600519", "AAPL")
    assert selected["600519"] == [20, 21]
    assert "no symbol AAPL" in selected["AAPL"]
    with pytest.raises(DataError, match=r"data\.symbol: 000001, 600519"):
        load_file(text)


@pytest.mark.parametrize("text", [LONG, WIDE])
def test_frame_expands_to_all_symbols(text):
    frame = pd.read_csv(io.StringIO(text), dtype={"code": str})
    loaded = [load_frame(frame, request) for request in expand_symbols(DataRequest("frame"), [], frame)]
    assert {prices.symbol: list(prices.table["close"]) for prices in loaded} == {"000001": [1, 1.1], "600519": [20, 21]}
    with pytest.raises(ConfigError, match="holds one series"):
        expand_symbols(DataRequest("frame"), ["A", "B"], loaded[0].table)


@pytest.mark.parametrize("name", ["Index", "variable", ""])
def test_symbol_column_is_inferred_from_repeated_dates(tmp_path, name):
    (tmp_path / "long.csv").write_text(LONG.replace("code", name).replace("000001", "NYA").replace("600519", "IXIC"))
    assert load_all_symbols(tmp_path / "long.csv") == {"NYA": [1, 1.1], "IXIC": [20, 21]}


def test_requested_symbol_column_beside_named_close_requires_close_column(load_file):
    text = "Date,AAPL,LTP\n2021-03-15,120,44\n"
    with pytest.raises(DataError, match=r"AAPL.*data\.close_column"):
        load_file(text, symbol="AAPL")
    assert list(load_file(text, symbol="AAPL", close_column="AAPL").table["close"]) == [120]


@pytest.mark.parametrize(
    "invalid_rows", ["BAD,2021-03-15,-1", "BAD,2021-03-15,1x", "BAD,2021-03-15,1\nBAD,2021-02-31,1"]
)
def test_invalid_symbol_does_not_fail_other_symbols(tmp_path, invalid_rows):
    (tmp_path / "long.csv").write_text(f"{LONG}{invalid_rows}\n")
    results = load_all_symbols(tmp_path / "long.csv")
    assert "long.csv: " in results.pop("BAD")
    assert results == {"000001": [1, 1.1], "600519": [20, 21]}


def test_table_is_parsed_once_until_file_changes(tmp_path, monkeypatch):
    reads, read_cells = [], files.read_cells
    monkeypatch.setattr(files, "read_cells", lambda *arguments: reads.append(1) or read_cells(*arguments))
    (tmp_path / "long.csv").write_text(LONG)
    assert len(load_all_symbols(tmp_path / "long.csv")) == 2
    assert len(reads) == 1
    (tmp_path / "long.csv").write_text(LONG.replace(",21\n", ",21.5\n"))
    assert load_all_symbols(tmp_path / "long.csv")["600519"] == [20, 21.5]


def test_directory_has_one_symbol_per_file_and_isolates_failures(tmp_path):
    (tmp_path / "000001.SZ.csv").write_text("Date,Level\n2021-03-15,1\n")
    (tmp_path / "BRK-B.tsv").write_text("Date\tLevel\n2021-03-15\t2\n")
    for name in ("broken.xlsx", "~$open.xlsx", ".hidden.csv", "README.md"):
        (tmp_path / name).write_bytes(b"PK\x03\x04 cut short")
    results = load_all_symbols(tmp_path)
    assert "cannot be read" in results.pop("broken")
    assert results == {"000001.SZ": [1], "BRK-B": [2]}
    assert load_all_symbols(tmp_path, "BRK-B") == {"BRK-B": [2]}
    assert "no file for MSFT" in load_all_symbols(tmp_path, "MSFT")["MSFT"]


def test_symbol_matches_code_without_leading_zeros(load_file):
    prices = load_file(LONG.replace("000001", "1"), symbol="000001")
    assert (prices.symbol, list(prices.table["close"])) == ("000001", [1, 1.1])


def test_renamed_stock_is_merged_but_unrelated_symbols_are_not(load_file):
    table = pd.DataFrame({"date": pd.bdate_range("2021-01-01", periods=60), "symbol": ["OLD"] * 30 + ["NEW"] * 30})
    prices = load_file(table.assign(close=np.arange(100, 160)).to_csv(index=False))
    assert (prices.symbol, len(prices.table)) == ("NEW", 60)
    assert "renamed" in prices.notes[0]
    with pytest.raises(DataError, match="2 symbols"):
        load_file(table.assign(close=[100] * 30 + [300] * 30).to_csv(index=False))


def test_wide_table_accepts_tickers_that_resemble_column_names(tmp_path):
    (tmp_path / "wide.csv").write_text("Date,C,LOW,DAY,OPEN\n2021-03-15,1,2,3,4\n")
    assert load_all_symbols(tmp_path / "wide.csv") == {"C": [1], "LOW": [2], "DAY": [3], "OPEN": [4]}
    (tmp_path / "navistar.csv").write_text("Date,F,GM,NAV,PCAR\n2021-03-15,1,2,3,4\n")
    assert load_all_symbols(tmp_path / "navistar.csv") == {"F": [1], "GM": [2], "NAV": [3], "PCAR": [4]}
    (tmp_path / "fund.csv").write_text("DATE,NAV,AUM,YTD,CCY\n2021-03-15,1,2,3,USD\n")
    assert load_all_symbols(tmp_path / "fund.csv") == {"fund": [1]}


def test_options_override_inference(load_file):
    text = "when;who;bid;ask\n01|02|21;a;1.234;9\n01|03|21;a;1.235;9\n01|02|21;b;5;9\n"
    options = {"date_column": "when", "close_column": "3", "symbol_column": "WHO", "date_format": "%d|%m|%y"}
    table = load_file(text, symbol="a", decimal="comma", **options).table
    assert table.astype(str).to_numpy().tolist() == [["2021-02-01", "1234.0"], ["2021-03-01", "1235.0"]]
    assert list(load_file("日期,收盤價\n2021-03-15,7\n".encode("big5"), encoding="big5").table["close"]) == [7]


def test_features_are_unlagged_and_keep_requested_names(load_file):
    text = "Date,Close,Volume,News Score,Change %\n2021-03-15,1,5,0.5,2%\n2021-03-16,1.1,6,,-1.5%\n"
    table = load_file(text, features=("news_score", "Change %", "volume")).table
    assert list(table) == ["date", "close", "volume", "news_score", "Change %"]
    np.testing.assert_array_equal(table.iloc[:, 3:], [[0.5, 0.02], [np.nan, -0.015]])
    with pytest.raises(DataError, match=r"lists mood.*News Score"):
        load_file(text, features=("mood",))


def test_truncated_last_line_is_dropped(load_file):
    prices = load_file("Date,Close,Volume\n2021-03-15,123.5,10\n2021-03-16,12")
    assert list(prices.table["close"]) == [123.5]
    assert "cut short" in prices.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("Date,Close\n", "no rows"),
        ('{\n "Information": "The daily limit is reached."\n}', "JSON.*daily limit"),
        (b"\xd0\xcf\x11\xe0 old workbook", r"Save it as \.xlsx"),
        (b"PAR1 cut short", "cannot be read"),
        ("Name,Close\nx,1\n", r"data\.date_column"),
        ("Date,Open,High,Low,Mid\n2021-03-15,1,2,1,1\n", r"data\.close_column"),
        ("Date,High,Low,Final,Value\n2021-03-15,11,9,10,5000\n", r"data\.close_column"),
        ("Date,Volume\n2021-03-15,100\n", r"data\.close_column"),
        ("Date,Close,Close\n2021-03-15,1,2\n", r"data\.close_column"),
        ("Date,A,Date,B\n2021-03-15,1,2021-03-12,2\n", "side by side"),
        ("2021-03-15,1,2\n2021-03-16,1,2\n", r"no header.*data\.close_column"),
        ("Date,Close\n01/02/2021,1\n01/03/2021,1\n", r"01/02/2021.*data\.date_format"),
        ("Date,Close\n13/02/2021,1\n14/02/2021,1\n02/15/2021,1\n", "'02/15/2021' is not a date"),
        ("Date;Close\n2021-03-15;1.234\n", r"1\.234.*data\.decimal"),
        ('Date,Close\n2021-03-15,1.5\n2021-03-16,1.6\n2021-03-17,"1,7"\n', "close on 2021-03-17 is '1,7'"),
        ("Date,Open,Close\n2021-03-15,999.5,999.5\n2021-03-16,1,001.5,1,002.5\n", "more cells than the header"),
        ("Date,Close\n2021-03-15,12,5\n2021-03-16,12,7\n", "more cells than the header"),
    ],
)
def test_error_names_file_cause_and_fix(load_file, content, message):
    with pytest.raises(DataError, match=rf"prices\.csv: .*{message}"):
        load_file(content)


@pytest.mark.parametrize(
    "options",
    [
        {"start": "01/02/2020"},
        {"end": "2020-02-30"},
        {"start": "2021", "end": "2020"},
        {"interval": "1d"},
        {"adjust": "qfq"},
        {"adjust": 1},
        {"feature_lag": -1},
        {"symbol": 8},
        {"date_format": "dmy"},
        {"calendar": "MOON"},
    ],
)
def test_invalid_option_error_names_key(tmp_path, options):
    with pytest.raises(ConfigError, match=rf"data\.{next(iter(options))}="):
        load(DataRequest("sp500", **options), tmp_path)


def test_config_keys_match_request_fields():
    configs = [yaml.safe_load(file.read_bytes()) for file in (Path(__file__).parents[3] / "conf/data").glob("*.yaml")]
    assert {key for config in configs for key in config} | {"symbols"} == {field.name for field in fields(DataRequest)}


def test_built_in_indices_match_published_closes(tmp_path):
    prices = load(DataRequest("sp500", start="2008", end="20081231"), tmp_path)
    assert (len(prices.table), prices.calendar) == (253, "XNYS")
    assert prices.table["close"].iloc[-1] == pytest.approx(903.25)
    assert load(DataRequest("nasdaq", end="2000-03-10"), tmp_path).table["close"].iloc[-1] == pytest.approx(5048.62)


def test_frame_layouts_load_same_bars_without_mutation(tmp_path):
    bars = load(DataRequest("sp500", start="2018-12"), tmp_path).table
    indexed = bars.rename(columns=str.title).set_index("Date")
    levels = pd.concat({"^GSPC": indexed, "^IXIC": indexed * 2}, axis=1, names=["Ticker", "Price"])
    levels.swaplevel(axis=1).to_csv(tmp_path / "levels.csv")
    frames = [
        bars.iloc[::-1],
        bars.assign(date=bars["date"].dt.strftime("%Y-%m-%dT%H:%M:%S")),
        bars.assign(date=bars["date"].dt.date).convert_dtypes(),
        indexed.rename_axis(None).tz_localize("Asia/Shanghai"),
        indexed.to_period("D"),
        levels,
        levels.swaplevel(axis=1).reset_index(),
        levels.stack("Ticker"),
        pd.read_csv(tmp_path / "levels.csv"),
    ]
    for frame in frames:
        original = frame.copy()
        assert load_frame(frame, DataRequest("file", symbol="^GSPC")).table.equals(bars)
        pd.testing.assert_frame_equal(frame, original)


def test_canonical_frame_ignores_column_options_of_training_file():
    request = DataRequest("file", date_column="when", close_column="bid", date_format="%d|%m|%y", decimal="comma")
    table = load_frame(pd.DataFrame({"date": ["2021-03-15"], "close": [1.234]}), request).table
    assert table.astype(str).to_numpy().tolist() == [["2021-03-15", "1.234"]]


def test_frames_and_built_in_data_import_no_extra_library():
    script = """
import sys, pathlib, pandas
before = {name.partition(".")[0] for name in sys.modules}
from foretick.data.sources.dispatch import DataRequest, load_frame, load
load_frame(load(DataRequest("sp500"), pathlib.Path()).table.astype({"date": str}), DataRequest("file"))
added = {name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names
assert added == {"foretick"}, added
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "rows",
    [
        "Year,Month,Day,Close\n2021,3,31,10\n2021,4,1,11\n",
        "Close;Day;Month;Year\n10;31;Mar;2021\n11;01;Apr;2021\n",
        "Year,Month,Date,Close\n2021,3,2021-03-31,10\n2021,4,2021-04-01,11\n",
        "Date,Close\n21-Mar-31,10\n21-Apr-01,11\n",
        "Date,Close\n31-Mar-21,10\n01-Apr-21,11\n",
    ],
)
def test_split_date_columns_and_two_digit_years_are_parsed(load_file, rows):
    assert load_file(rows).table.astype(str).to_numpy().tolist() == [["2021-03-31", "10.0"], ["2021-04-01", "11.0"]]


def test_days_without_year_are_rejected_but_month_year_is_parsed(load_file):
    def load_formatted_dates(dates, date_format):
        return load_file(pd.DataFrame({"Date": dates.strftime(date_format), "Close": 10.0}).to_csv(index=False))

    with pytest.raises(DataError, match="Jan 04 seem to have no year"):
        load_formatted_dates(pd.bdate_range("2021-01-04", periods=60), "%b %d")
    months = pd.date_range("2015-01-01", periods=60, freq="MS")
    assert list(load_formatted_dates(months, "%b-%y").table["date"]) == list(months)


def test_asian_monthly_bars_in_utc_keep_their_month(load_file):
    months = pd.date_range("2020-01-01", periods=24, freq="MS")
    tokyo, last_seconds = months.tz_localize("Asia/Tokyo"), (months - pd.Timedelta(seconds=1)).tz_localize("UTC")
    for timestamps, expected in [(tokyo.tz_convert("UTC"), months), (last_seconds, months - pd.Timedelta(days=1))]:
        assert list(
            load_file(pd.DataFrame({"Date": timestamps, "Close": 10.0}).to_csv(index=False)).table["date"]
        ) == list(expected)


@pytest.mark.parametrize("frequency", ["h", "B", "ME"])
def test_year_and_month_columns_do_not_override_date_index(frequency):
    dates = pd.date_range("2021-01-31", periods=40, freq=frequency)
    frame = pd.DataFrame({"close": np.linspace(10, 12, 40), "year": dates.year, "month": dates.month}, dates)
    table = load_frame(frame, DataRequest("file", features=("month",))).table
    assert (list(table["date"]), list(table["month"])) == (list(dates), list(dates.month))
