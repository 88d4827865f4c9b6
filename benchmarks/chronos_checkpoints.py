"""Compare Chronos checkpoints on one random sample of validation origins, pooled over a directory of series.

Run `python benchmarks/chronos_checkpoints.py DIRECTORY CHECKPOINT [CHECKPOINT ...]`. Returns are divided by their EWMA
volatility. Each loss after the first row has the standard error of its difference from that row's.
"""

import argparse
import time

import numpy as np
from markdown_table import print_header, print_row
from models import load_series

from foretick.data.bars import Bars, Floats, Ints
from foretick.data.targets import Target
from foretick.evaluation.objectives import VOLATILITY, forecast_baseline
from foretick.evaluation.splits import plan_spans
from foretick.models.chronos import Chronos


def sample_origins(bars: Bars, count: int, seed: int) -> Ints:
    origins = np.concatenate([block.origins for block in plan_spans(bars).iterate_blocks("validation")])
    return np.sort(np.random.default_rng(seed).choice(origins, count, replace=False))


def compute_losses(model: Chronos, bars: Bars, origins: Ints) -> Floats:
    """A row for each origin: the squared error, the naive forecast's, and the QLIKE difference from EWMA."""
    actual, ewma = bars.y[origins + 1], forecast_baseline(bars, origins, 1)[:, 0]
    mean = model.forecast(Bars(bars.dates, bars.y, "return", bars.columns), origins, 1)[:, 0]
    volatility = model.forecast(bars, origins, 1)[:, 0]
    qlike_difference = VOLATILITY.compute_losses(actual, volatility) - VOLATILITY.compute_losses(actual, ewma)
    return np.column_stack([((actual - mean) / ewma) ** 2, (actual / ewma) ** 2, qlike_difference])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument("--origins", type=int, default=24, help="origins per series")
    arguments = parser.parse_args()
    series = [bars for _, bars in load_series(arguments.directory, [], Target("volatility"))]
    samples = [(bars, sample_origins(bars, arguments.origins, seed)) for seed, bars in enumerate(series)]
    print_header("Checkpoint", "Relative RMSE", "QLIKE difference", "CPU ms per origin")
    first_losses = None
    for checkpoint in arguments.checkpoints:
        model = Chronos(checkpoint=checkpoint)
        model.forecast(series[0], np.array([model.warmup]), 1)  # loads the weights
        start_time = time.process_time()
        losses = np.concatenate([compute_losses(model, bars, origins) for bars, origins in samples])
        milliseconds = 1000 * (time.process_time() - start_time) / (2 * len(losses))
        mse, naive_mse, qlike_difference = losses.mean(axis=0)
        cells = [f"{np.sqrt(mse / naive_mse):.3f}", f"{qlike_difference:.3f}"]
        if first_losses is None:
            first_losses = losses
        else:
            mse_error, _, qlike_error = np.std(losses - first_losses, axis=0) / np.sqrt(len(losses))
            cells = [f"{cells[0]} ± {mse_error / naive_mse / 2:.3f}", f"{cells[1]} ± {qlike_error:.3f}"]
        print_row(f"`{checkpoint}`", *cells, f"{milliseconds:.0f}")


if __name__ == "__main__":
    main()
