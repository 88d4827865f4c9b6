"""Measure how often planted splits are detected and exactly adjusted, and how often a real move is taken for one.

Run `python benchmarks/split_detection.py DIRECTORY [PANEL ...]`. DIRECTORY has one file of split-adjusted daily prices
per symbol. Each PANEL is a table of many symbols, used only for false alarms.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_table import print_header, print_row

from foretick.data.bars import PRICE_COLUMNS
from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import expand_symbols, load
from foretick.data.stock_splits import StockSplit, find_splits
from foretick.data.validation import RawBars

RATIOS = (2, 3, 3 / 2, 10, 1 / 10, 5 / 4, 4 / 3)
COLUMN_SETS = {"OHLC and volume": PRICE_COLUMNS, "OHLC": PRICE_COLUMNS[:4], "Close only": ("close",)}


def load_tables(path: Path) -> list[pd.DataFrame]:
    requests = expand_symbols(DataRequest("file", path=str(path), adjust=False, splits="keep"), [])
    return [load(request, Path()).table for request in requests]


def make_bars(table: pd.DataFrame, columns: tuple[str, ...]) -> RawBars:
    values = {name: table[name].to_numpy() for name in columns if name in table}
    return RawBars(table["date"].to_numpy(dtype="datetime64[s]"), values)


def detect_planted_split(bars: RawBars, split: StockSplit, is_last_bar: bool) -> tuple[bool, bool]:
    """Whether `split` is found on its date, and whether its ratio is exact."""
    factors = np.where(np.arange(len(bars.dates)) < split.index, split.ratio, 1)
    values = {name: array / factors if name == "volume" else array * factors for name, array in bars.values.items()}
    planted = RawBars(bars.dates, values)[np.arange(split.index + 1 if is_last_bar else len(factors))]
    found = find_splits(planted, "daily")
    return any(other.index == split.index for other in found), split in found


def print_detection_rates(tables: list[pd.DataFrame], seed: int, date_count: int) -> None:
    print_header("Columns", "Position", *(StockSplit(0, ratio).format_ratio() for ratio in RATIOS))
    for label, columns in COLUMN_SETS.items():
        series = [make_bars(table, columns) for table in tables]
        for is_last_bar in (False, True):
            generator, cells = np.random.default_rng(seed), []
            for ratio in RATIOS:
                outcomes = [
                    detect_planted_split(bars, StockSplit(index, ratio), is_last_bar)
                    for bars in series
                    for index in generator.integers(1, len(bars.dates), date_count).tolist()
                ]
                cells.append("{:.1f} ({:.1f})".format(*100 * np.mean(outcomes, axis=0)))
            print_row(label, "Last bar" if is_last_bar else "Any bar", *cells)


def count_stopped_series(tables: list[pd.DataFrame], columns: tuple[str, ...]) -> int:
    return sum(bool(find_splits(make_bars(table, columns), "daily")) for table in tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--dates", type=int, default=50, help="planted dates per series and ratio")
    arguments = parser.parse_args()
    tables_by_name = {path.name: load_tables(path) for path in arguments.paths}
    print_detection_rates(tables_by_name[arguments.paths[0].name], arguments.seed, arguments.dates)
    print_header("Data", "Series", *COLUMN_SETS)
    for name, tables in tables_by_name.items():
        print_row(name, len(tables), *(count_stopped_series(tables, columns) for columns in COLUMN_SETS.values()))


if __name__ == "__main__":
    main()
