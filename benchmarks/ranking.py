"""Benchmark `target=rank`: beside Qlib on the same panel and refits, and on growing simulated panels."""

import argparse
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from command_measurement import FORETICK_COMMAND, measure_command
from markdown_table import print_header, print_row

from foretick.data.panel import LABEL_DELAY, Panel
from foretick.evaluation.run_spec import RunSpec

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
sys.path.append(str(BENCHMARK_DIRECTORY.parent / "tests"))
from simulated_panel import simulate_panel  # noqa: E402

TARGET_SPEEDUP = 5
EARLY_STOPPING_DATES = 252


def measure_train(overrides, directory):
    """Time a default ranking run in a new workspace, and return the measurement and the run's metrics."""
    command = [*FORETICK_COMMAND, "train", "target=rank", "data=file", *overrides, "output_dir=out"]
    measurement = measure_command(command, directory)
    return measurement, json.loads(Path(directory, "out", "summary.json").read_text())["metrics"]


def write_qlib_data(panel, directory):
    """Write Qlib's binary format. The panel has no VWAP, so the mean of the high, low and close replaces it."""
    dates, columns = np.datetime_as_string(panel.dates, "D"), dict(panel.columns)
    columns["vwap"] = (columns["high"] + columns["low"] + columns["close"]) / 3
    memberships = []
    for index, symbol in enumerate(f"S{index}" for index in range(len(panel.symbols))):
        rows = np.flatnonzero(np.isfinite(columns["close"][:, index]))
        (symbol_directory := directory / "features" / symbol.lower()).mkdir(parents=True)
        for name, values in columns.items():
            content = np.append(rows[0], values[rows[0] : rows[-1] + 1, index]).astype("<f4")
            content.tofile(symbol_directory / f"{name}.day.bin")
        edges = np.flatnonzero(np.diff(panel.members[rows, index], prepend=False, append=False))
        memberships += [
            f"{symbol}\t{dates[rows[start]]}\t{dates[rows[stop - 1]]}" for start, stop in edges.reshape(-1, 2)
        ]
    for name, lines in {"calendars/day.txt": dates, "instruments/members.txt": memberships}.items():
        (directory / name).parent.mkdir()
        (directory / name).write_text("\n".join(lines))


def list_qlib_blocks(panel, spans):
    """foretick's refits as Qlib's segments. Its early stopping uses the last year of labels known at the origin."""
    blocks, purge = [], spans.horizon + LABEL_DELAY
    for split in ("validation", "test"):
        for block in replace(spans, horizon=1).iterate_blocks(split):
            first, last = block.origins[[0, -1]]
            valid_start = first - purge - EARLY_STOPPING_DATES + 1
            rows = {"train": (0, valid_start - purge), "valid": (valid_start, first - purge), "test": (first, last)}
            segments = {name: list(map(panel.format_date_at, bounds)) for name, bounds in rows.items()}
            blocks.append({"split": split, "segments": segments})
    return blocks


def compare_with_qlib(overrides, qlib_python):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if not overrides:
            simulate_panel(300, 2571, signal=0.05, suspensions=0.01).to_parquet(directory / "panel.parquet")
            overrides = [f"data.path={directory / 'panel.parquet'}"]
        (directory / "warm-up").mkdir()
        measure_train(overrides, directory / "warm-up")  # fills the Numba, bytecode and Matplotlib caches
        own, metrics = measure_train(overrides, directory)
        panel = Panel.from_table(pd.read_parquet(directory / "out" / "data.parquet"))
        spans = RunSpec.from_dict(json.loads((directory / "out" / "recipe.json").read_text())).spans
        (peer_directory := directory / "qlib").mkdir()
        write_qlib_data(panel, peer_directory)
        (peer_directory / "blocks.json").write_text(json.dumps(blocks := list_qlib_blocks(panel, spans)))
        command = [qlib_python, BENCHMARK_DIRECTORY / "qlib_ranking.py", peer_directory, "blocks.json"]
        peer = measure_command(command, peer_directory, {"MLFLOW_ALLOW_FILE_STORE": "true"})
    speedup, peer_rank_ic = peer.seconds / own.seconds, json.loads(peer.stdout.splitlines()[-1])["quality"]
    print_header("Workload", "foretick", "Qlib", "Speedup", "Target", "Peak MB, foretick / Qlib", "Test Rank IC")
    print_row(
        f"Rank {len(panel.symbols)} symbols on {len(panel):,} dates, {len(blocks)} fits",
        f"{own.seconds:.3g} s",
        f"{peer.seconds:.3g} s",
        f"{speedup:.1f}x",
        f"{TARGET_SPEEDUP}x" + (", missed" if speedup < TARGET_SPEEDUP else ""),
        f"{own.total_megabytes:.0f} / {peer.total_megabytes:.0f}",
        f"{metrics['test_rank_ic']:.4f} / {peer_rank_ic:.4f}",
    )


def measure_scaling(overrides):
    print_header("Symbols of 2,500 bars", "Seconds", "Seconds per million rows", "Peak MB")
    for symbol_count in (500, 1500, 5000):
        with tempfile.TemporaryDirectory() as directory:
            simulate_panel(symbol_count, 2500, signal=0.05).to_parquet(Path(directory, "panel.parquet"))
            result, _ = measure_train(["data.path=panel.parquet", *overrides], directory)
        rate = result.seconds / (symbol_count * 2500 / 1e6)
        print_row(f"{symbol_count:,}", f"{result.seconds:.0f}", f"{rate:.1f}", f"{result.total_megabytes:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["qlib", "scale"])
    parser.add_argument(
        "overrides", nargs="*", help="settings of `foretick train`, with absolute paths (default: a simulated panel)"
    )
    parser.add_argument("--qlib", type=Path, default=".venv-qlib/bin/python", help="the interpreter that has qlib.txt")
    arguments = parser.parse_intermixed_args()
    if arguments.case == "qlib":
        compare_with_qlib(arguments.overrides, arguments.qlib.absolute())
    else:
        measure_scaling(arguments.overrides)


if __name__ == "__main__":
    main()
