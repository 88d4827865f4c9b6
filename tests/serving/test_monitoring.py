import numpy as np
import pandas as pd
import pytest
from model_factory import make_model
from scipy.stats import binom

from foretick.data.targets import Target
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.metrics import VALUE_COLUMNS
from foretick.evaluation.objectives import PRICE, VOLATILITY, get_objective
from foretick.evaluation.splits import Spans
from foretick.serving.monitoring import (
    MIN_SCORED_ORIGINS,
    fill_ledger_actuals,
    run_coverage_alarm_test,
    run_loss_alarm_test,
    select_scorable_rows,
)
from foretick.testing import prices_from, simulated_prices


def simulate_garch_returns(size, seed):
    """GARCH(1,1) with Student's t(5): its heavy tails and low-volatility periods inflate a standard test's size."""
    returns, variance = np.random.default_rng(seed).standard_t(5, size) * np.sqrt(0.6), 1e-4
    for row in range(size):
        returns[row] *= np.sqrt(variance)
        variance = 2e-6 + 0.08 * returns[row] ** 2 + 0.9 * variance
    return returns


def simulate_live_year(model, target, horizon, seed):
    """The `VALUE_COLUMNS` of 252 bars of forecasts, each with shape (origins, steps)."""
    bars = Target(target).make_bars(prices_from(simulate_garch_returns(2000, seed)))
    table = run_backtest(model, bars, Spans(len(bars) - 756, 504, 252, horizon, 252)).table
    table = select_scorable_rows(table[table["split"] == "test"], bars)
    return [table[name].to_numpy().reshape(-1, horizon) for name in VALUE_COLUMNS]


def detect_alarms(actual, forecast, baseline, lower, upper, objective=PRICE, champion_count=1):
    """Whether the loss test and the coverage test ever alarm when they are run after every bar."""
    misses = ((actual < lower) | (actual > upper)).astype(float)
    days = range(MIN_SCORED_ORIGINS, len(actual) + 1)
    loss_tests = (run_loss_alarm_test(actual[:day], forecast[:day], baseline[:day], objective) for day in days)
    coverage_tests = (run_coverage_alarm_test(misses[:day], 0.9) for day in days)
    return tuple(any(test.is_alarm(champion_count) for test in tests) for tests in (loss_tests, coverage_tests))


def estimate_false_alarm_rate(name, target, horizon, year_count):
    years = (simulate_live_year(make_model(name), target, horizon, seed) for seed in range(year_count))
    return np.mean([any(detect_alarms(*year, get_objective(Target(target).kind))) for year in years])


def test_false_alarm_rate_is_at_most_5_percent_per_year():
    assert estimate_false_alarm_rate("drift", "close", 1, year_count=20) <= 0.05


@pytest.mark.integration
@pytest.mark.parametrize("horizon", [1, 5, 20])
@pytest.mark.parametrize(("name", "target"), [("drift", "close"), ("garch", "volatility")])
def test_false_alarm_rate_holds_for_each_horizon_and_target(name, target, horizon):
    rate = estimate_false_alarm_rate(name, target, horizon, year_count=100)
    print(f"{name} at horizon {horizon}: {rate:.1%}")
    assert rate <= 0.05


@pytest.mark.integration
def test_only_the_broken_champion_of_a_desk_of_50_raises_an_alarm():
    """benchmarks/desk_alarms.py measures the rates over many desks."""
    years = [simulate_live_year(make_model("drift"), "close", 5, seed) for seed in range(50)]
    actual, forecast, baseline, *_ = years[7]
    forecast = forecast + np.std(actual - baseline, axis=0) * np.random.default_rng(0).normal(size=(len(actual), 1))
    years[7][1] = forecast
    assert [index for index, year in enumerate(years) if any(detect_alarms(*year, champion_count=50))] == [7]


@pytest.mark.parametrize(("horizon", "relative_rmse"), [(1, 1.3), (5, 1.3), (20, 2)])
def test_loss_above_baseline_raises_loss_alarm(horizon, relative_rmse):
    for seed in range(5):
        actual, _, baseline, *bounds = simulate_live_year(make_model("naive"), "close", horizon, seed)
        noise_scale = np.sqrt((relative_rmse**2 - 1) * np.mean((actual - baseline) ** 2, axis=0))
        noisy = baseline + noise_scale * np.random.default_rng(seed).normal(size=(len(actual), 1))
        assert detect_alarms(actual, noisy, baseline, *bounds) == (True, False)


@pytest.mark.parametrize("horizon", [1, 20])
def test_narrow_intervals_raise_coverage_alarm(horizon):
    for seed in range(5):
        actual, forecast, baseline, *bounds = simulate_live_year(make_model("naive"), "close", horizon, seed)
        narrow = [forecast + 0.6 * (bound - forecast) for bound in bounds]
        assert detect_alarms(actual, forecast, baseline, *narrow) == (False, True)


def test_underestimated_volatility_raises_loss_alarm():
    actual, forecast, *rest = simulate_live_year(make_model("ewma"), "volatility", 1, seed=0)
    assert detect_alarms(actual, forecast / 3, *rest, objective=VOLATILITY)[0]


def test_long_accurate_history_does_not_mask_recent_misses():
    misses = np.append(np.random.default_rng(0).random(2000) < 0.07, np.arange(60) % 5 < 2).astype(float)[:, None]
    assert misses.mean() < 0.1
    result = run_coverage_alarm_test(misses, 0.9)
    assert (result.is_alarm(), result.origin_count) == (True, 60)
    assert result.p_value == pytest.approx(binom.sf(23, 60, 0.12))


@pytest.mark.parametrize("target", ["close", "cumulative_return"])
def test_actuals_are_rescaled_to_prices_at_origin_date(target):
    table = simulated_prices(50)
    target = Target(target).set_base_bar(table)
    unadjusted = target.make_bars(table)
    dates = table["date"].to_numpy(dtype="datetime64[s]")
    ledger = pd.DataFrame(
        {"origin": dates[47], "date": dates[47], "step": [1, 2, 3], "baseline": unadjusted.y[47], "actual": np.nan}
    )
    split_adjusted = table.assign(close=table["close"] / 4).iloc[10:]
    filled = fill_ledger_actuals(ledger, target.make_bars(split_adjusted))
    np.testing.assert_allclose(filled["actual"], [*unadjusted.y[48:], np.nan])
    assert list(filled["date"][:2]) == list(dates[48:])
