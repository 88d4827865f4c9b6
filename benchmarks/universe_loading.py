"""Measure the time and memory of loading a universe, and how its loader treats splits and real moves.

Run `python benchmarks/universe_loading.py speed PATH...` on tables or directories, or
`python benchmarks/universe_loading.py splits PANEL...` on long tables of adjusted daily prices.
`python benchmarks/universe_loading.py simulate PATH` writes 5,000 symbols of 2,500 bars as Parquet or CSV.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
from markdown_table import print_header, print_row

from foretick.data.bars import PRICE_COLUMNS
from foretick.data.prices import DataRequest
from foretick.data.universe import load_universe

RATIOS = {"2:1": 2, "3:2": 3 / 2, "13:10": 1.3, "10:1": 10, "1:10": 1 / 10}
LAST_DATE = "2016-12-31"
COLUMN_SETS = {"OHLC and volume": PRICE_COLUMNS, "Close only": ("close",)}


def write_simulated_panel(path: Path) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from simulated_panel import simulate_panel

    table = simulate_panel(5000, 2500)
    if path.suffix == ".parquet":
        table.to_parquet(path)
    else:
        table = table.astype({"date": "date32[pyarrow]"}).round(dict.fromkeys(PRICE_COLUMNS, 4))
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table), path)


def measure_load(path: Path) -> tuple[str, str, str]:
    start = time.process_time()
    row_count = len(load_universe(DataRequest("file", path=str(path)), None).table)
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{row_count:,}", f"{time.process_time() - start:.1f} s", f"{peak_bytes / 1e9:.1f} GB"


def print_load_times(paths: list[Path]) -> None:
    print_header("Source", "Rows", "CPU time", "Peak memory")
    for path in paths:
        with ProcessPoolExecutor(1) as executor:  # a new process, for its own peak memory
            print_row(path.name, *executor.submit(measure_load, path).result())


def flag_changed_returns(source: pd.DataFrame, reference: pd.DataFrame) -> pd.Series:
    """For each row of `reference`, whether loading `source` changes its return by over 1%. Both have the same rows."""
    table = load_universe(DataRequest("file"), None, source).table.astype({"symbol": "str"})
    loaded_close = reference[["symbol", "date"]].merge(table, how="left")["close"]
    errors = np.log(loaded_close / reference["close"]).groupby(reference["symbol"]).diff()
    return (errors.abs() > 0.01) | loaded_close.isna()


def print_split_rates(paths: list[Path]) -> None:
    print_header("Panel", "Columns", "Returns changed", *RATIOS)
    for path in paths:
        panel = pd.read_parquet(path).astype({"date": "datetime64[s]"} | dict.fromkeys(PRICE_COLUMNS, "float64"))
        panel = panel[panel["date"] <= LAST_DATE].sort_values(["symbol", "date"], ignore_index=True)
        groups = panel.groupby("symbol")
        positions = groups.cumcount()
        split_positions = np.random.default_rng(0).integers(1, groups.size())[groups.ngroup()]
        for label, columns in COLUMN_SETS.items():
            source = panel[["symbol", "date", *columns]]
            cells = [flag_changed_returns(source, panel).sum()]
            for ratio in RATIOS.values():
                factors = np.where(positions < split_positions, 1, 1 / ratio)
                planted = {name: source[name] * factors ** (-1 if name == "volume" else 1) for name in columns}
                is_wrong = flag_changed_returns(source.assign(**planted), panel)
                cells.append(f"{1 - is_wrong[positions == split_positions].mean():.0%}")
            print_row(f"{path.stem}, {groups.ngroups} symbols, {len(panel):,} bars", label, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=("speed", "splits", "simulate"))
    parser.add_argument("paths", type=Path, nargs="+")
    arguments = parser.parse_args()
    if arguments.command == "simulate":
        write_simulated_panel(arguments.paths[0])
    else:
        (print_load_times if arguments.command == "speed" else print_split_rates)(arguments.paths)


if __name__ == "__main__":
    main()
