"""`data.members`, and a table's own `member` column."""

import pandas as pd
import pytest
from simulated_panel import simulate_members, simulate_panel

from foretick.data.prices import DataRequest
from foretick.data.universe import load_universe
from foretick.errors import DataError

TABLE = simulate_panel(3, 20).replace({"S0000": "000001.SZ", "S0001": "600519.SH", "S0002": "BRK-B"})
TEXT = "symbol,start,end\n000001.SZ,2010-01-05,2010-01-06\n000001.SZ,2010-01-28,\n600519.SH,2009-12-31,2010-01-04\n"
EXPECTED = {"000001.SZ": [5, 6, 28, 29], "600519.SH": [4]}


@pytest.fixture
def load_members(tmp_path):
    def load_members(content, table=TABLE, name="members.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_universe(DataRequest("file", members=str(tmp_path / name), **options), None, table)

    return load_members


def list_member_days(prices):
    return {symbol: list(rows["date"].dt.day) for symbol, rows in prices.table.query("member").groupby("symbol")}


VARIANTS = {
    "plain": TEXT,
    "Excel's codes": TEXT.replace("000001.SZ", "1").replace("600519.SH", "600519"),
    "Qlib's layout": TEXT.split("\n", 1)[1].replace(",\n", ",2099-12-31\n").replace(",", "\t"),
    "other spellings": TEXT.replace("000001.SZ", "sz000001").replace(".SH", ".XSHG"),
    "other names": TEXT.replace("symbol,start,end", "Ticker,Date added,Date removed"),
    "Chinese": TEXT.replace("symbol,start,end", "证券代码,纳入日期,剔除日期").encode("gbk"),
    "open bounds in words": TEXT.replace(",\n", ",present\n").replace("2009-12-31", "NaT"),
    "sentinel end": TEXT.replace(",\n", ",99991231\n").replace("-", ""),
    "short row": "symbol,start,end\n600519,2009-12-31,2010-01-04\n1,2010-01-05,2010-01-06\n1,2010-01-28",
    "title and footer": f"Index members\n\n{TEXT},,\nSource: the exchange\n".replace("\n", "\r\n").encode("utf-8-sig"),
    "day first": "symbol;start;end\n1;05.01.2010;06.01.2010\n1;28.01.2010;\n600519;31.12.2009;04.01.2010\n",
    "end month": TEXT.replace(",\n", ",2010-01\n"),
    "overlap": TEXT + "000001.SZ,2010-01-06,2010-01-06\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_bounds_are_inclusive_and_symbol_can_reenter(load_members, variant):
    prices = load_members(VARIANTS[variant])
    assert (list_member_days(prices), len(prices.table), prices.notes) == (EXPECTED, len(TABLE), ())


@pytest.mark.parametrize("name", ["members.xlsx", "members.parquet"])
def test_binary_formats_match_join(load_members, tmp_path, name):
    table = simulate_panel(12, 40)
    members = simulate_members(table, turnover=0.8)
    (members.to_excel if name.endswith("xlsx") else members.to_parquet)(tmp_path / name, index=False)
    expected = table.merge(members).query("start <= date and not (date > end)")
    actual = load_members(None, table, name).table.query("member")
    assert actual[["date", "symbol"]].to_numpy().tolist() == expected[["date", "symbol"]].to_numpy().tolist()


def test_member_without_prices_is_counted_only_within_span(load_members):
    prices = load_members(TEXT + "BRK.B,2010-01-29,\nGONE,2005-01-03,2010-01-12\nOLD,2001-01-03,2002-01-03\n")
    assert list_member_days(prices) == EXPECTED | {"BRK-B": [29]}
    assert "no prices for 1 member of data.members between 2010-01-04 and 2010-01-29 (GONE)" in prices.cautions[0]


def test_date_format_settles_ambiguous_dates(load_members):
    text = "symbol,start,end\nBRK-B,05/01/2010,06/01/2010\n"
    with pytest.raises(DataError, match=r"data.members=.*ambiguous"):
        load_members(text)
    assert list_member_days(load_members(text, date_format="dayfirst")) == {"BRK-B": [5, 6]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "members.csv: it cannot be read .No such file"),
        ("", "members.csv: it has no"),
        ("symbol,start,end\n", "it has no rows"),
        ("symbol\nBRK-B\n", "Name the columns|Add the header"),
        ("symbol,start\nBRK-B,2010-01-05\n", "no column end"),
        (TEXT + "BRK-B,2010-01-05,soon\n", "the end of BRK-B is 'soon'"),
        (TEXT + "BRK-B,2010-02-30,\n", "the start of BRK-B is '2010-02-30'"),
        (TEXT + "BRK-B,2010-01-20,2010-01-05\n", "BRK-B starts on 2010-01-20, after its end"),
        (TEXT + ",2010-01-20,\n", "has no symbol"),
        ("symbol,start,end\nAAPL,2010-01-05,\n", "none of its symbols .* has AAPL"),
    ],
)
def test_invalid_file_names_cause(load_members, content, message):
    with pytest.raises(DataError, match=message):
        load_members(content)


def test_members_file_in_price_directory_is_not_a_symbol(tmp_path):
    for symbol, rows in TABLE.groupby("symbol"):
        rows.to_csv(tmp_path / f"{symbol}.csv", index=False)
    (tmp_path / "members.csv").write_text(TEXT)
    prices = load_universe(DataRequest("file", path=str(tmp_path), members=str(tmp_path / "members.csv")), None)
    assert (list_member_days(prices), prices.notes) == (EXPECTED, ())


@pytest.mark.parametrize("dtype", [bool, int])
def test_member_column_replaces_members_file(load_members, tmp_path, dtype):
    load_members(TEXT).table.astype({"member": dtype}).to_csv(tmp_path / "data.csv", index=False)
    prices = load_universe(DataRequest("file", path=str(tmp_path / "data.csv")), None)
    assert (list_member_days(prices), prices.notes) == (EXPECTED, ())
    assert list_member_days(load_members(TEXT, pd.read_csv(tmp_path / "data.csv").assign(member=True))) == EXPECTED
