import numpy as np
import pandas as pd

from foretick.reporting.table_formats import format_csv


def test_csv_equals_that_of_pandas_at_every_magnitude():
    exponents = np.r_[-320, -300, np.arange(-20, 25).repeat(20), 300]
    values = np.random.default_rng(0).normal(size=len(exponents)) * 10.0**exponents
    values = np.r_[values, values.round(2), 10.0**exponents, 0, -0.0, np.nan, np.inf, -np.inf]
    table = pd.DataFrame({"value": values, 1: values, "text": 'a,"b"', "date": pd.Timestamp("2024-01-02"), "count": 1})
    for rows in (table, table[:0], table[["value", "value"]], table[["value"]].set_axis([0] * len(table))):
        assert format_csv(rows) == rows.to_csv(index=False, lineterminator="\n").encode()


def test_csv_equals_that_of_pandas_for_every_column_type():
    times = pd.to_datetime(["2024-01-02 09:30", "2024-01-03 00:00", None])
    columns = {
        'a,"b"': ["line\nbreak", "carriage\rreturn 中", None],
        "mixed": pd.Series([[1, 2], 0.1, pd.NaT], dtype=object),
        "optional": pd.Series([1, None, 0.5], dtype=object),
        "flag": [True, False, True],
        "nullable": pd.array([1, None, 3], dtype="Int64"),
        "single": np.array([0.1, np.nan, 1e-7], dtype="float32"),
        "category": pd.Categorical(["a", None, "b,c"]),
        "time": times,
        "date": times.normalize(),
        "zoned": times.tz_localize("Asia/Shanghai"),
        "duration": times - times[0],
    }
    for table in (pd.DataFrame(columns), pd.DataFrame()):
        assert format_csv(table) == table.to_csv(index=False, lineterminator="\n").encode()


def test_csv_escapes_formulas_without_changing_the_table():
    table = pd.DataFrame({"=name": ["=1", None], "mixed": ["@a", -1], "number": [-0.5, np.nan]})
    original = table.copy()
    assert format_csv(table) == b"'=name,mixed,number\n'=1,'@a,-0.5\n,-1,\n"
    pd.testing.assert_frame_equal(table, original)
