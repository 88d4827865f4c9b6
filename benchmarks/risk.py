"""Measure the calibration of value-at-risk (VaR) and expected shortfall (ES), and the error rates of their backtests.

`python benchmarks/risk.py calibration DIRECTORY` takes one file of daily prices per symbol. With `--skip 1000` it ends
before the test spans, as when the method was chosen. `sizes` and `failures` use simulated returns.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from foretick.data.bars import Bars, Floats
from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import expand_symbols, load
from foretick.data.targets import Target
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.risk.assessment import RISK_TESTS, RiskReport, backtest_risk, get_risk_verdict, score_risk
from foretick.evaluation.risk.backtests import TrafficLight
from foretick.evaluation.risk.forecasts import format_level
from foretick.evaluation.scoring import partition_metrics
from foretick.evaluation.splits import Spans, plan_spans
from foretick.models.specs import build_model
from foretick.testing import model_spec, prices_from

LEVELS, HORIZONS, TEST_LENGTHS = (0.975, 0.99), (1, 10), (252, 1000)


def run_risk_backtest(model_name: str, target: str, bars: Bars, spans: Spans) -> RiskReport:
    return backtest_risk(run_backtest(build_model(model_spec(model_name)), bars, spans), bars, target, LEVELS)


def measure_calibration(directory: str, model_name: str, target: str, skipped_count: int) -> pd.DataFrame:
    """Breaches are pooled over the last 1,000 bars of every series."""
    with tempfile.TemporaryDirectory() as cache_directory:
        requests = expand_symbols(DataRequest("file", path=directory), [])
        series = [Target(target).make_bars(load(request, Path(cache_directory)).table) for request in requests]
    series, results = [bars[: len(bars) - skipped_count] for bars in series], []
    for horizon in HORIZONS:
        reports = [run_risk_backtest(model_name, target, bars, plan_spans(bars, horizon, 1000)) for bars in series]
        failure_count = sum(get_risk_verdict(report.metrics) == "failed" for report in reports)
        for level in LEVELS:
            rows = pd.concat(report.table for report in reports).query(f"split == 'test' and level == {level}")
            breaches = rows.query("actual < -value_at_risk")
            results.append(
                {
                    "horizon": horizon,
                    "level": level,
                    "breach %": 100 * len(breaches) / len(rows),
                    "loss / ES": -breaches["actual"].mean() / breaches["expected_shortfall"].mean(),
                    "failed runs": f"{failure_count} of {len(reports)}",
                }
            )
    return pd.DataFrame(results)


def draw_shocks(generator: np.random.Generator, distribution: str, size: int) -> Floats:
    """With unit variance."""
    return generator.normal(size=size) if distribution == "normal" else generator.standard_t(4, size) / np.sqrt(2)


def measure_sizes(sample_count: int, scale: float) -> pd.DataFrame:
    """The percentage of rejections, if returns are independent and their VaR and ES are `scale` times the true ones."""
    generator, results = np.random.default_rng(1), []
    for distribution in ("normal", "t(4)"):
        for horizon in HORIZONS:
            returns = np.convolve(draw_shocks(generator, distribution, 2_100_000), np.ones(horizon), "valid")
            quantiles = {level: np.quantile(returns, 1 - level) for level in LEVELS}
            shortfalls = {level: returns[returns < quantiles[level]].mean() for level in LEVELS}
            for length in TEST_LENGTHS:
                samples = []
                for actual in returns[: sample_count * length].reshape(-1, length):
                    metrics: dict[str, float] = {}
                    for level in LEVELS:
                        risk = {"value_at_risk": -quantiles[level], "expected_shortfall": -shortfalls[level]}
                        rows = pd.DataFrame({"actual": actual} | {name: scale * loss for name, loss in risk.items()})
                        scores = partition_metrics(score_risk(rows, 1 - level, horizon))[0]
                        metrics |= {f"test_risk_{format_level(level)}_{name}": value for name, value in scores.items()}
                    samples.append(metrics | {"failed": get_risk_verdict(metrics) == "failed"})
                table = pd.DataFrame(samples)
                for level in LEVELS:
                    prefix = f"test_risk_{format_level(level)}_"
                    rejections = {name: table[prefix + name] < 0.05 for name in RISK_TESTS}
                    rejections |= {light.name: table[prefix + "traffic_light"] == light for light in TrafficLight}
                    rejections["failed"] = table["failed"]
                    case = {"shocks": distribution, "horizon": horizon, "origins": length, "level": level}
                    results.append(case | {name: 100 * is_true.mean() for name, is_true in rejections.items()})
    return pd.DataFrame(results)


def simulate_garch_returns(generator: np.random.Generator, size: int) -> Floats:
    """GARCH(1,1) with alpha 0.08, beta 0.9, t(5) shocks and a long-run volatility of 1%."""
    variance, returns = 1.0, []
    for shock in generator.standard_t(5, size) * np.sqrt(3 / 5):
        returns.append(shock * np.sqrt(variance))
        variance = 0.02 + 0.08 * returns[-1] ** 2 + 0.9 * variance
    return np.asarray(0.01 * np.array(returns))


def measure_failures(sample_count: int, model_name: str, target: str) -> pd.DataFrame:
    """The percentage of whole runs on GARCH returns that fail. Unlike in `measure_sizes`, their tails are estimated."""
    results = []
    for horizon in HORIZONS:
        for length in TEST_LENGTHS:
            verdicts, spans = [], Spans(1000, 1008, length, horizon, 1008)
            for seed in range(sample_count):
                returns = simulate_garch_returns(np.random.default_rng(seed), spans.test_start + length + 1)
                bars = Target(target).make_bars(prices_from(returns))[: spans.test_start + length]
                verdicts.append(get_risk_verdict(run_risk_backtest(model_name, target, bars, spans).metrics))
            results.append(
                {"horizon": horizon, "bars": length, "failed": 100 * verdicts.count("failed") / len(verdicts)}
            )
    return pd.DataFrame(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["calibration", "sizes", "failures"])
    parser.add_argument("directory", nargs="?")
    parser.add_argument("--model", default="har")
    parser.add_argument("--target", default="volatility")
    parser.add_argument("--skip", type=int, default=0, help="bars to drop from the end of each series")
    parser.add_argument("--samples", type=int, default=2000, help="simulated series per case, at most 2000 for sizes")
    parser.add_argument("--scale", type=float, default=1, help="the VaR and ES as a multiple of the true ones")
    arguments = parser.parse_args()
    if arguments.measurement == "calibration":
        table = measure_calibration(arguments.directory, arguments.model, arguments.target, arguments.skip)
    elif arguments.measurement == "sizes":
        table = measure_sizes(arguments.samples, arguments.scale)
    else:
        table = measure_failures(arguments.samples, arguments.model, arguments.target)
    print(table.round(3).to_string(index=False))


if __name__ == "__main__":
    main()
