"""Measure the rankers' accuracy and CPU time on a real panel, with default settings and yearly refits."""

import argparse
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from markdown_table import print_header, print_row

import foretick
from foretick.config.compose import list_group_options

SPANS = ("backtest.validation=2015-01-01", "backtest.test=2017-01-01", "data.end=2020-07-31")
METRICS = ("val_rank_ic", "test_rank_ic", "test_rank_icir", "test_baseline_rank_ic")


def main() -> None:
    hybrids = list_group_options("hybrid/rank")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prices", type=Path)
    parser.add_argument("members", type=Path)
    parser.add_argument("--models", nargs="+", default=list_group_options("model/rank") + hybrids)
    arguments = parser.parse_args()
    data = {
        "data": "file",
        "data.path": str(arguments.prices.resolve()),
        "data.members": str(arguments.members.resolve()),
    }
    print_header("Model", *METRICS, "CPU seconds")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for name in arguments.models:
            start_time = time.process_time()
            result = foretick.train("target=rank", {"hybrid" if name in hybrids else "model": name}, data, *SPANS)
            values = [f"{result.metrics[metric]:.4f}" for metric in METRICS]
            print_row(f"`{name}`", *values, f"{time.process_time() - start_time:.0f}")


if __name__ == "__main__":
    main()
