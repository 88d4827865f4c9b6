"""Measure how often the pooled test of `compare` rejects a true null, and apply it to real volatility forecasts.

Run `python benchmarks/pooled_test.py [DIRECTORY]`, where DIRECTORY has one file of daily prices per symbol.
"""

import argparse
import contextlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_table import print_header, print_row
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal, stats

import foretick
from foretick.comparison.pooling import LossDifferences, pool_differences, run_pooled_test
from foretick.evaluation.metrics import compute_qlike_losses
from foretick.evaluation.significance import get_verdict

SIGNIFICANCE_LEVEL = 0.05
ORIGIN_COUNT = 252
SIGNAL_SD = 0.1
"""The standard deviation of the predictable part of a return, relative to that of the rest."""


@dataclass(frozen=True)
class Scenario:
    """`correlation` is that of any two symbols' returns, and also of their forecasts.

    With `has_mixed_calendars`, a third of the symbols trade every day, and a third have holidays and see the market's
    move one day late. With `has_mixed_spans`, the test spans differ in their start and have from 40 to 750 origins.
    """

    name: str
    symbol_count: int = 40
    correlation: float = 0.5
    horizon: int = 1
    has_mixed_calendars: bool = False
    has_mixed_spans: bool = False
    is_volatility: bool = False


SCENARIOS = (
    Scenario("Independent symbols", correlation=0),
    Scenario("Correlation 0.5"),
    Scenario("Correlation 0.9", correlation=0.9),
    Scenario("3 symbols", symbol_count=3),
    Scenario("Horizon 5", horizon=5),
    Scenario("Horizon 20", horizon=20),
    Scenario("Three calendars", has_mixed_calendars=True),
    Scenario("Spans of 40 to 750 origins", has_mixed_spans=True),
    Scenario("Calendars, spans and horizon 5", horizon=5, has_mixed_calendars=True, has_mixed_spans=True),
    Scenario("Volatility (QLIKE)", is_volatility=True),
)


def simulate_null(scenario: Scenario, rng: np.random.Generator) -> list[LossDifferences]:
    """Each symbol's loss differences between two forecasts that have the same expected loss.

    A price forecast is twice the true expected return, whose squared error is that of the naive forecast on average.
    The two volatility forecasts are the true volatility with independent errors of the same size.
    """
    day_count = 1500 if scenario.has_mixed_spans else 450
    days = np.datetime64("2020-01-01", "s") + np.arange(day_count) * np.timedelta64(1, "D")

    def correlate(draws: np.ndarray) -> np.ndarray:
        """Row 0 of `draws` is the market, and each other row a symbol."""
        market = np.tile(draws[0], (scenario.symbol_count, 1))
        if scenario.has_mixed_calendars:
            market[1::3] = np.roll(draws[0], 1)
        return np.sqrt(scenario.correlation) * market + np.sqrt(1 - scenario.correlation) * draws[1:]

    def draw_persistent(persistence: float) -> np.ndarray:
        shocks = rng.normal(size=(scenario.symbol_count + 1, day_count + 200))
        return correlate(signal.lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], shocks)[:, 200:])

    volatility = np.exp(0.3 * draw_persistent(0.97))
    shocks = correlate(rng.standard_t(5, (scenario.symbol_count + 1, day_count)) * np.sqrt(3 / 5))
    first_errors, second_errors = draw_persistent(0.8), draw_persistent(0.8)
    has_session = np.tile(np.is_busday(days.astype("datetime64[D]")), (scenario.symbol_count, 1))
    if scenario.has_mixed_calendars:
        has_session[1::3] &= rng.random(day_count) > 0.08
        has_session[2::3] = True
    series = []
    for index in range(scenario.symbol_count):
        length = int(rng.integers(40, 751)) if scenario.has_mixed_spans else ORIGIN_COUNT
        start = int(rng.integers(0, 200)) if scenario.has_mixed_spans else 0
        bars = np.flatnonzero(has_session[index])[start : start + length + scenario.horizon]
        origins, targets = bars[:length], sliding_window_view(bars[1:], scenario.horizon)
        returns = volatility[index][targets] * shocks[index][targets]
        if scenario.is_volatility:
            first, second = (
                compute_qlike_losses(returns, volatility[index][targets] * np.exp(0.15 * errors[index, origins, None]))
                for errors in (first_errors, second_errors)
            )
            differences = (first - second).mean(axis=1)
        else:
            expected = SIGNAL_SD * first_errors[index, origins, None]
            changes = returns.cumsum(axis=1) + expected
            differences = ((changes - 2 * expected) ** 2 - changes**2).mean(axis=1) / np.mean(changes**2)
        series.append(LossDifferences(str(index), days[origins], days[targets[:, -1]], differences))
    return series


def measure_rejection_rates(scenario: Scenario, replication_count: int) -> tuple[float, float, float]:
    """The pooled test's rates of any rejection and of `better`, and the rate of a t-test on the symbols' means."""
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(replication_count):
        series = simulate_null(scenario, rng)
        verdict = get_verdict(run_pooled_test(pool_differences(series)).test)
        naive_p_value = stats.ttest_1samp([item.values.mean() for item in series], 0).pvalue
        outcomes.append((verdict in ("better", "worse"), verdict == "better", naive_p_value < SIGNIFICANCE_LEVEL))
    rejection_rate, better_rate, naive_rate = np.mean(outcomes, axis=0)
    return rejection_rate, better_rate, naive_rate


def compare_har_with_ewma(directory: Path) -> pd.DataFrame:
    """symbols.csv for the default HAR model on every file of `directory`."""
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        foretick.train("target=volatility", "model=har", "engine.workers=1", data=directory)
        return foretick.compare().symbols


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--replications", type=int, default=1000)
    arguments = parser.parse_args()
    print_header("True null", "Pooled test rejects", "It says better", "A t-test on the symbols' means rejects")
    for scenario in SCENARIOS if arguments.replications else ():
        print_row(scenario.name, *(f"{rate:.1%}" for rate in measure_rejection_rates(scenario, arguments.replications)))
    if arguments.directory:
        print_header("Model", "Symbols", "Wins", "Better alone", "QLIKE less EWMA's", "Holm p", "Verdict")
        for row in compare_har_with_ewma(arguments.directory.resolve()).itertuples():
            result = f"{row.pooled_relative_loss:+.4f}", f"{row.pooled_dm_p_holm:.2g}", row.verdict
            print_row(row.label, row.symbols, row.wins, row.better, *result)


if __name__ == "__main__":
    main()
