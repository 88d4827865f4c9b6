"""Compare models with the baseline over a directory of series, under the default backtest.

Run `python benchmarks/models.py DIRECTORY MODEL [MODEL ...]`, where DIRECTORY has one file of daily prices per symbol.
A MODEL is a name from conf/model with any overrides, as in `har` or `"ridge model.lags=5"`. Each row has the median
relative RMSE or, with `--target volatility`, the median QLIKE difference from the EWMA baseline.

Choose defaults with `--split validation`, which never reads the test span.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_table import print_header, print_row
from threadpoolctl import threadpool_limits

from foretick.data.bars import Bars
from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import expand_symbols, load
from foretick.data.targets import Target
from foretick.errors import ForetickError
from foretick.evaluation.backtest import walk_forward
from foretick.evaluation.objectives import forecast_baseline, get_actuals, get_objective
from foretick.evaluation.splits import Split, plan_spans
from foretick.models.specs import Spec, build_model
from foretick.testing import model_spec


def load_series(directory: str, symbols: list[str], target: Target) -> Iterator[tuple[str, Bars]]:
    with tempfile.TemporaryDirectory() as cache_directory:
        for request in expand_symbols(DataRequest("file", path=directory), symbols):
            try:
                yield request.symbol, target.make_bars(load(request, Path(cache_directory)).table)
            except ForetickError as error:
                print(f"Skipped {request.symbol}: {error}", file=sys.stderr)


def measure_relative_loss(spec: Spec, bars: Bars, split: Split, horizon: int) -> float:
    """Only `split` is forecast, so a model that warm-starts can differ slightly from `train` on the test span."""
    objective, blocks = get_objective(bars.kind), list(plan_spans(bars, horizon).iterate_blocks(split))
    origins = np.concatenate([block.origins for block in blocks])
    forecasts = np.concatenate([result.forecasts for result in walk_forward(build_model(spec), bars, blocks)])
    actuals, baseline = get_actuals(bars, origins, horizon), forecast_baseline(bars, origins, horizon)
    loss, baseline_loss = (objective.compute_losses(actuals, values).mean() for values in (forecasts, baseline))
    return float(objective.compute_relative_loss(loss, baseline_loss))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--target", default="close", choices=["close", "return", "log_return", "volatility"])
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--horizon", type=int, default=1)
    parser.add_argument("--symbols", nargs="+", default=[], help="all the symbols by default")
    parser.add_argument("--output", type=Path, help="a CSV file for the result of each model and series")
    arguments = parser.parse_args()
    target, specs = Target(arguments.target), {model: model_spec(*model.split()) for model in arguments.models}
    series, objective = dict(load_series(arguments.directory, arguments.symbols, target)), get_objective(target.kind)
    median_header = f"Median {arguments.split} `{objective.relative_metric}`"
    print_header("Model", "Series", median_header, "Worst", "Below the baseline", "CPU seconds per series")
    results = {}
    for model, spec in specs.items():
        start_time, losses = time.process_time(), {}
        for symbol, bars in series.items():
            try:
                with threadpool_limits(1):
                    losses[symbol] = measure_relative_loss(spec, bars, arguments.split, arguments.horizon)
            except ForetickError as error:
                print(f"{model} failed on {symbol}: {error}", file=sys.stderr)
        seconds = (time.process_time() - start_time) / len(series)
        results[model] = values = pd.Series(losses, dtype=float)
        statistics = f"{values.median():.4f}", f"{values.max():.4f}", (values < objective.parity).sum()
        print_row(f"`{model}`", len(values), *statistics, f"{seconds:.2f}")
    if arguments.output:
        pd.DataFrame(results).to_csv(arguments.output, index_label="symbol")


if __name__ == "__main__":
    main()
