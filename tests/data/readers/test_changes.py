"""A table's own previous-close, change and percent-change columns."""

import numpy as np
import pandas as pd
import pytest

from foretick.data.prices import DataRequest
from foretick.data.readers.files import read_cells
from foretick.data.readers.price_table import parse_table

# A 2:1 split precedes the fourth bar.
CLOSE, PREVIOUS_CLOSE = np.array([40, 42, 39.9, 20.349, 21, 20.79]), np.array([40, 40, 42, 19.95, 20.349, 21])
CHANGE, FRACTION = CLOSE - PREVIOUS_CLOSE, CLOSE / PREVIOUS_CLOSE - 1
EXPECTED = {"previous_close": PREVIOUS_CLOSE, "change": CHANGE, "change_percent": FRACTION}


def extract_values(tmp_path, name, cells):
    frame = pd.DataFrame({"date": pd.bdate_range("2021-03-01", periods=6), "close": CLOSE, name: cells})
    frame.iloc[::-1].to_csv(path := tmp_path / "prices.csv", index=False)
    request = DataRequest("file")
    bars = parse_table(read_cells(path, None, None), request).extract_bars("", request)
    return {role: values[::-1] for role, values in bars.values.items() if role != "close"}


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        *((name, PREVIOUS_CLOSE, "previous_close") for name in ("前收盘", "pre_close", "preclose", "PREV. CLOSE")),
        *((name, CHANGE, "change") for name in ("涨跌额", "Change", "漲跌價差", "대비")),
        *((name, 100 * FRACTION, "change_percent") for name in ("涨跌幅", "pct_chg", "Change (%)", "등락률")),
        *((name, FRACTION, "change_percent") for name in ("RETX", "DlyRetx", "pct_change", "Change")),
        *((name, [f"{value:.6%}" for value in FRACTION], "change_percent") for name in ("Change %", "% var.")),
        ("ret", np.log1p(FRACTION), "change_percent"),
    ],
)
def test_change_column_is_converted_to_standard_unit(tmp_path, name, cells, role):
    values = extract_values(tmp_path, name, cells)
    assert list(values) == [role]
    np.testing.assert_allclose(values[role], EXPECTED[role], atol=1e-8)


def test_invalid_change_cell_is_missing(tmp_path):
    values = extract_values(tmp_path, "change", ["X0.00", *CHANGE[1:]])
    np.testing.assert_allclose(values["change"], [np.nan, *CHANGE[1:]])


def test_change_column_that_does_not_match_closes_is_ignored(tmp_path):
    assert extract_values(tmp_path, "pct_change", np.roll(FRACTION, -1)) == {}
