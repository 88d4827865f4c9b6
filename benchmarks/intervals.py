"""Compare the coverage and interval score of conformal intervals with those of constant-variance Gaussian intervals.

Run `python benchmarks/intervals.py DIRECTORY`, where DIRECTORY has one file of daily prices per symbol.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd

from foretick.data.bars import Bars
from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import expand_symbols, load
from foretick.data.targets import Target
from foretick.errors import ForetickError
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.objectives import get_objective
from foretick.evaluation.scoring import score_forecasts
from foretick.evaluation.splits import Spans, plan_spans
from foretick.models.specs import build_model
from foretick.testing import model_spec

LEVEL = 0.9
CALIBRATED_COVERAGE_RANGE = (0.88, 0.92)


def assign_gaussian_intervals(forecasts: pd.DataFrame, bars: Bars) -> pd.DataFrame:
    """Replace the bounds with Gaussian ones, from the standard deviation of all returns up to each origin."""
    origins = np.searchsorted(bars.dates, forecasts["origin"].to_numpy(dtype="datetime64[s]"))
    volatility = pd.Series(bars.compute_changes()).expanding().std().to_numpy()[origins]
    price_scale = bars.y[origins] if bars.kind == "level" else 1
    half_width = NormalDist().inv_cdf((1 + LEVEL) / 2) * volatility * price_scale
    center = 0 if bars.kind == "volatility" else forecasts["forecast"]
    return forecasts.assign(lower=center - half_width, upper=center + half_width)


def measure_rolling_coverage(bars: Bars, model_name: str, test_length: int) -> dict[str, float]:
    table = run_backtest(build_model(model_spec(model_name)), bars, plan_spans(bars, test=test_length), LEVEL).table
    test_rows, objective = table[table["split"] == "test"], get_objective(bars.kind)
    conformal = score_forecasts(test_rows, objective, LEVEL).metrics
    gaussian = score_forecasts(assign_gaussian_intervals(test_rows, bars), objective, LEVEL).metrics
    score_gain = 1 - conformal["interval_score"] / gaussian["interval_score"]
    return {"conformal": conformal["coverage"], "gaussian": gaussian["coverage"], "score_gain": score_gain}


def measure_fixed_origin_coverage(bars: Bars, model_name: str) -> list[pd.Series]:
    """Return one boolean per step for every 250-step path. Paths follow 1,000 bars and start 500 bars apart."""
    spans, paths = Spans(980, 20, 250, 1, 20, mode="fixed"), []
    for end in range(1250, len(bars), 500):
        rows = run_backtest(build_model(model_spec(model_name)), bars[end - 1250 : end], spans, LEVEL).table.tail(250)
        paths.append(rows["actual"].between(rows["lower"], rows["upper"]))
    return paths


def print_fixed_origin_summary(paths: list[pd.Series]) -> None:
    is_covered = np.array(paths)
    print(
        f"{len(paths)} paths: {is_covered.mean():.1%} coverage, {is_covered[:, -50:].mean():.1%} in the last 50 steps"
    )


def print_rolling_summary(results: pd.DataFrame) -> None:
    print(results.to_string(float_format="{:.1%}".format))
    for method in ("conformal", "gaussian"):
        is_calibrated = results[method].between(*CALIBRATED_COVERAGE_RANGE)
        count, fraction = is_calibrated.sum(), is_calibrated.mean()
        print(f"{method}: coverage is 88% to 92% on {count} of {len(results)} series ({fraction:.0%})")
    gains = results["score_gain"]
    print(f"The interval score improves by a median of {gains.median():.1%}, and on {(gains > 0).sum()} series.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--model", default="arima")
    parser.add_argument("--target", default="close", choices=["close", "return", "log_return", "volatility"])
    parser.add_argument("--test", type=int, default=1000, help="bars in the test span")
    parser.add_argument("--fixed", action="store_true", help="measure fixed-origin paths instead")
    arguments = parser.parse_args()
    results_by_symbol, paths = {}, []
    with tempfile.TemporaryDirectory() as cache_directory:
        for request in expand_symbols(DataRequest("file", path=arguments.directory), []):
            try:
                bars = Target(arguments.target).make_bars(load(request, Path(cache_directory)).table)
                if arguments.fixed:
                    paths += measure_fixed_origin_coverage(bars, arguments.model)
                else:
                    results_by_symbol[request.symbol] = measure_rolling_coverage(bars, arguments.model, arguments.test)
            except ForetickError as error:
                print(f"Skipped {request.symbol}: {error}")
    if arguments.fixed:
        print_fixed_origin_summary(paths)
    else:
        print_rolling_summary(pd.DataFrame.from_dict(results_by_symbol, orient="index"))


if __name__ == "__main__":
    main()
