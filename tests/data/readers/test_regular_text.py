"""A file that Arrow reads gives the same result as it does through the grid of text."""

import pandas as pd
import pytest
from simulated_panel import simulate_panel

from foretick.data.bars import PRICE_COLUMNS
from foretick.data.readers import files
from foretick.errors import DataError

TABLE = simulate_panel(2, 400).replace({"S0000": "000001", "S0001": "NA"}).round(dict.fromkeys(PRICE_COLUMNS, 2))
TEXT = TABLE.to_csv(index=False)
LINES = TEXT.splitlines(keepends=True)


def replace_close(cell, row=701):
    cells = LINES[row].split(",")
    return "".join([*LINES[:row], ",".join([*cells[:5], cell, cells[6]]), *LINES[row + 1 :]])


REGULAR = {
    "plain": TEXT,
    "title, BOM and CRLF": f"Prices\n\n{TEXT}".replace("\n", "\r\n").encode("utf-8-sig"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "GBK": TEXT.replace("symbol,date", "代码,日期").encode("gbk"),
    "repeated header": TEXT + LINES[0],
    "missing close": replace_close("null"),
    "currency sign": replace_close("$" + LINES[701].split(",")[5]),
    "invalid close": replace_close("1..5"),
}
IRREGULAR = {
    "footer": TEXT + "Source: the exchange\n",
    "truncated last line": TEXT[:-20],
    "overlong row": replace_close("1,234.5"),
    "stray quotes": "".join([*LINES[:700], '"', *LINES[700:704], LINES[704].replace(",", '",', 1), *LINES[705:]]),
    "UTF-16": TEXT.encode("utf-16"),
}


@pytest.mark.parametrize("variant", REGULAR | IRREGULAR)
def test_arrow_and_text_grid_agree(load_file, monkeypatch, variant):
    def load_outcome(name):
        try:
            prices = load_file((REGULAR | IRREGULAR)[variant], name, symbol="000001")
        except DataError as error:
            return str(error).partition(".csv: ")[2]
        return prices.fingerprint, prices.notes, prices.symbol

    with monkeypatch.context() as patch:
        if variant in REGULAR:
            patch.delattr(files, "_parse_delimited_text")
        outcome = load_outcome("arrow.csv")
    monkeypatch.setattr(files, "_MIN_REGULAR_BYTES", 2**40)
    assert outcome == load_outcome("grid.csv")


def test_ticker_that_spells_missing_value_is_kept(load_file):
    expected = TABLE["close"][TABLE["symbol"] == "NA"].reset_index(drop=True)
    pd.testing.assert_series_equal(load_file(TEXT, symbol="NA").table["close"], expected)
