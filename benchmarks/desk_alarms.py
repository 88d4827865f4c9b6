"""Measure the false-alarm rate and the detection delay of `monitor` on a desk of 50 champions.

Run `python benchmarks/desk_alarms.py [DESK_COUNT]`. The champions are independent, which is the worst case for false
alarms. Their forecasts come from backtests, which equal daily `refit` and `forecast`, and `monitor`'s two tests run
after every bar.
"""

import argparse
import itertools

import numpy as np
from markdown_table import print_header, print_row

from foretick.data.targets import Target
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.metrics import VALUE_COLUMNS
from foretick.evaluation.objectives import get_objective
from foretick.evaluation.splits import Spans
from foretick.models.specs import build_model
from foretick.serving.monitoring import (
    LOSS_TOLERANCE,
    MIN_SCORED_ORIGINS,
    WINDOW_SIZES,
    run_coverage_alarm_test,
    run_loss_alarm_test,
    select_scorable_rows,
)
from foretick.testing import model_spec, prices_from

DESK_SIZE, YEAR_LENGTH, FAULT_START, LEVEL = 50, 252, 126, 0.9
CHAMPIONS = [("drift", "close", 1), ("drift", "close", 5), ("drift", "close", 20)]
CHAMPIONS += [("garch", "volatility", 1), ("garch", "volatility", 5)]
FIRST_SEED = 100_000
"""The correction for the number of champions was chosen on lower seeds."""
SPECS = {name: model_spec(name) for name in ("drift", "garch")}


def simulate_forecasts(name, target, horizon, seed, bar_count):
    """The `VALUE_COLUMNS` of live forecasts, with shape (origins, steps). Returns are GARCH with t(5) shocks."""
    returns, variance = np.random.default_rng(seed).standard_t(5, 1750 + bar_count) * np.sqrt(0.6), 1e-4
    for row in range(len(returns)):
        returns[row] *= np.sqrt(variance)
        variance = 2e-6 + 0.08 * returns[row] ** 2 + 0.9 * variance
    bars = Target(target).make_bars(prices_from(returns))
    spans = Spans(len(bars) - 504 - bar_count, 504, bar_count, horizon, YEAR_LENGTH)
    table = run_backtest(build_model(SPECS[name]), bars, spans, LEVEL).table
    table = select_scorable_rows(table[table["split"] == "test"], bars)
    return {column: table[column].to_numpy(copy=True).reshape(-1, horizon) for column in VALUE_COLUMNS}


def iterate_alarm_tests(values, target, first_day=MIN_SCORED_ORIGINS):
    """Yield the number of scored origins with each of that day's tests, except those that cannot be a first alarm."""
    objective = get_objective(Target(target).kind)
    misses = ((values["actual"] < values["lower"]) | (values["actual"] > values["upper"])).astype(float)
    actual, forecast, baseline = (values[column] for column in ("actual", "forecast", "baseline"))
    losses = (objective.compute_losses(actual, column).mean(axis=1) for column in (forecast, baseline))
    excess_sums = np.append(0, objective.compute_excess_losses(*losses, LOSS_TOLERANCE).cumsum())
    for day in range(first_day, len(misses) + 1):
        if any(excess_sums[day] > excess_sums[max(day - size, 0)] for size in WINDOW_SIZES):
            yield day, run_loss_alarm_test(actual[:day], forecast[:day], baseline[:day], objective)
        if day == first_day or misses[day - 1].any():
            yield day, run_coverage_alarm_test(misses[:day], LEVEL)


def find_first_alarms(values, target, first_day=MIN_SCORED_ORIGINS):
    """The number of scored origins at the first alarm, by the number of monitored champions."""
    first_alarms = {}
    for day, test in iterate_alarm_tests(values, target, first_day):
        first_alarms = {count: day for count in (1, DESK_SIZE) if test.is_alarm(count)} | first_alarms
        if DESK_SIZE in first_alarms:
            break
    return first_alarms


def add_noise(values, relative_rmse, seed):
    scale = np.sqrt((relative_rmse**2 - 1) * np.mean((values["actual"] - values["baseline"]) ** 2))
    values["forecast"][FAULT_START:] += scale * np.random.default_rng([seed, 1]).normal(size=(YEAR_LENGTH, 1))


def narrow_intervals(values, width_ratio, seed):
    for bound in ("lower", "upper"):
        values[bound][FAULT_START:] -= (1 - width_ratio) * (values[bound] - values["forecast"])[FAULT_START:]


FAULTS = {
    "1.2 times the baseline's RMSE": (add_noise, 1.2),
    "1.5 times the baseline's RMSE": (add_noise, 1.5),
    "Intervals at 60% of their width": (narrow_intervals, 0.6),
}


def measure_detection(seed_count):
    print_header("Fault", "Found alone", "Median delay alone", "Found among 50", "Median delay among 50")
    for label, (add_fault, size) in FAULTS.items():
        results, cells = [], []
        for seed in range(1_000_000, 1_000_000 + seed_count):
            values = simulate_forecasts(*CHAMPIONS[0], seed, FAULT_START + YEAR_LENGTH)
            add_fault(values, size, seed)
            results.append(find_first_alarms(values, "close", FAULT_START + 1))
        for champion_count in (1, DESK_SIZE):
            delays = np.array([result.get(champion_count, np.inf) - FAULT_START for result in results])
            cells += [f"{np.isfinite(delays).sum()} of {seed_count}", f"{np.median(delays):.0f} bars"]
        print_row(label, *cells)


def measure_false_alarms(desk_count):
    print_header("Healthy desks", "With an alarm, uncorrected", "With an alarm")
    seeds, alarm_counts = itertools.count(FIRST_SEED), dict.fromkeys((1, DESK_SIZE), 0)
    for desk_number in range(1, desk_count + 1):
        alarmed_counts = set()
        for name, target, horizon in CHAMPIONS * (DESK_SIZE // len(CHAMPIONS)):
            values = simulate_forecasts(name, target, horizon, next(seeds), YEAR_LENGTH)
            alarmed_counts.update(find_first_alarms(values, target))
        for champion_count in alarmed_counts:
            alarm_counts[champion_count] += 1
        if desk_number % 10 == 0 or desk_number == desk_count:
            print_row(desk_number, *alarm_counts.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("desk_count", type=int, nargs="?", default=100)
    desk_count = parser.parse_args().desk_count
    measure_detection(seed_count=40)
    measure_false_alarms(desk_count)
