"""Files that are too large, or that are small but expand, are loaded or rejected before memory is allocated."""

import gzip
import json

import pandas as pd
import pytest
from openpyxl import Workbook

from foretick.data.readers import file_limits
from foretick.errors import DataError

ROWS = [(f"{day:%F}", 50 + index / 100) for index, day in enumerate(pd.bdate_range("2020-01-01", periods=300))]
CLOSES = [close for _, close in ROWS]


@pytest.mark.parametrize("address", ["XFD1048576", "XFD1", "A1048576"])
def test_stray_far_cell_is_ignored(load_file, tmp_path, address):
    workbook = Workbook()
    for row in [("Date", "Close"), *ROWS]:
        workbook.active.append(row)
    workbook.active[address] = "x"
    workbook.save(tmp_path / "prices.xlsx")
    assert list(load_file(None, "prices.xlsx").table["close"]) == CLOSES


@pytest.mark.parametrize("row_padding", ["", "," * 16382], ids=["header only", "every row"])
def test_trailing_empty_columns_are_ignored(load_file, row_padding):
    text = "Date,Close" + "," * 16382 + "\n" + "".join(f"{day},{close}{row_padding}\n" for day, close in ROWS)
    assert list(load_file(text).table["close"]) == CLOSES


@pytest.mark.parametrize(
    ("block", "count", "message"),
    [
        (b"x\n", 20_001_000, "rows than the limit of 20,000,000"),
        (b"x\r", 20_001_000, "rows than the limit of 20,000,000"),
        (b"x,", 20_001, "columns than the limit of 20,000"),
        (b"," * 999 + b"\n", 51_000, "cells than the limit of 50,000,000"),
    ],
    ids=["rows", "rows with CR", "columns", "cells"],
)
def test_file_over_limit_is_rejected(load_file, block, count, message):
    with pytest.raises(DataError, match=message):
        load_file(gzip.compress(block * count, compresslevel=1))


def test_cell_limit_counts_padding_of_short_rows(load_file):
    with pytest.raises(DataError, match="cells than the limit"):
        load_file("Date,Close\n2020-01-01,1" + "," * 15_000 + "x\n" + "2020-01-02,1\n" * 4000)


@pytest.mark.parametrize("name", ["prices.csv", "prices.csv.gz", "prices.zip", "prices.parquet", "prices.xlsx"])
def test_byte_limit_applies_after_decompression(load_file, tmp_path, monkeypatch, name):
    frame = pd.DataFrame(ROWS, columns=["Date", "Close"])
    write = {"parquet": frame.to_parquet, "xlsx": frame.to_excel}.get(name.rpartition(".")[2], frame.to_csv)
    write(tmp_path / name)
    monkeypatch.setattr(file_limits, "MAX_BYTES", 4000)
    with pytest.raises(DataError, match="uncompressed bytes than the limit"):
        load_file(None, name)


@pytest.mark.parametrize("template", ['{{"chart":{{"result":{}}}}}', "{}", 'callback({{"data":{}}});'])
def test_json_with_dates_and_numbers_is_rejected(load_file, template):
    with pytest.raises(DataError, match="JSON, not a table"):
        load_file(template.format(json.dumps([[1613088000 + 86400 * day, 1.5, 2.5] for day in range(50)])))
