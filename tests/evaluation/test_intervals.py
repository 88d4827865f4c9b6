import numpy as np
import pandas as pd
import pytest
from model_factory import make_model

from foretick.data.targets import Target
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.intervals import ConformalScores
from foretick.evaluation.splits import plan_spans
from foretick.testing import prices_from, simulated_prices


def make_forecast_table(model, table, target, level=0.9, **spans):
    bars = Target(target).make_bars(table)
    return run_backtest(make_model(model), bars, plan_spans(bars, **spans), level).table


def is_covered(rows):
    return rows["actual"].between(rows["lower"], rows["upper"])


@pytest.mark.parametrize("level", [0.8, 0.95])
@pytest.mark.parametrize(
    ("model", "target"),
    [("drift", "close"), ("naive", "return"), ("naive", "cumulative_return"), ("ewma", "volatility")],
)
def test_coverage_matches_level_at_each_step_and_in_each_volatility_regime(model, target, level):
    is_high_volatility = np.arange(5000) // 500 % 2 == 1
    table = prices_from(np.random.default_rng(0).standard_t(4, 5000) * np.where(is_high_volatility, 0.015, 0.005))
    rows = make_forecast_table(model, table, target, level, horizon=3, test=4000, validation=500, refit_every=2000)
    rows = rows[rows["split"] == "test"]
    assert is_covered(rows).groupby(rows["step"]).mean().to_numpy() == pytest.approx(level, abs=0.02)
    assert is_covered(rows).groupby(
        rows["date"].isin(table["date"][is_high_volatility])
    ).mean().to_numpy() == pytest.approx(level, abs=0.04)


def test_interval_requires_19_observed_errors():
    rows = make_forecast_table("naive", simulated_prices(), "close", horizon=5)
    assert rows["lower"].isna().groupby(rows["step"]).sum().tolist() == [19, 20, 21, 22, 23]


def test_bounds_are_order_statistics_of_scores():
    bars = Target("volatility").make_bars(simulated_prices(41))
    scores = ConformalScores.from_forecasts(bars, np.arange(39), np.full((39, 1), 0.01))
    lower, upper = scores.compute_intervals(bars, np.array([39]), np.array([[0.02]]), 0.9)
    assert (lower[0, 0], upper[0, 0]) == pytest.approx(2 * np.sort(bars.y[1:])[[1, -2]])


def test_shock_breaches_value_at_risk_and_widens_it_from_next_bar():
    returns = np.random.default_rng(0).normal(0, 0.01, 500)
    unshocked = make_forecast_table("ewma", prices_from(returns), "volatility").set_index("date")
    returns[450] = -0.2
    table = prices_from(returns)
    shocked, (shock_date, next_date) = (
        make_forecast_table("ewma", table, "volatility").set_index("date"),
        table["date"][450:452],
    )
    assert shocked["actual"][shock_date] < shocked["lower"][shock_date] == unshocked["lower"][shock_date]
    assert shocked["lower"][next_date] < 3 * unshocked["lower"][next_date]


@pytest.mark.integration
def test_fixed_origin_intervals_grow_as_sqrt_of_step_and_cover_late_steps():
    spans = {"test": 250, "validation": 20, "mode": "fixed"}
    paths = [
        make_forecast_table("naive", simulated_prices(1250, seed), "close", **spans).tail(250) for seed in range(100)
    ]
    widths = np.array([rows["upper"] - rows["lower"] for rows in paths])
    assert (np.diff(widths) > -1e-9).all()
    assert np.median(widths[:, -1] / widths[:, 0]) == pytest.approx(np.sqrt(250), rel=0.15)
    assert np.mean([is_covered(rows).tail(50) for rows in paths]) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("target", ["close", "return"])
def test_intervals_cover_price_that_rarely_changes(target):
    close = 0.08 * np.exp(np.cumsum(np.random.default_rng(0).normal(0, 0.012, 1300)))
    table = simulated_prices(1300)[["date"]].assign(close=close.round(2))
    forecasts = make_forecast_table("drift", table, target, horizon=5)
    assert is_covered(forecasts[forecasts["split"] == "test"]).mean() >= 0.88


@pytest.mark.parametrize("final_bias", [0.6, 1.6])
def test_volatility_bounds_cover_when_the_forecast_bias_drifts(final_bias):
    returns = np.random.default_rng(0).normal(0, 0.01, 3001)
    table = pd.DataFrame({"date": pd.bdate_range("2000", periods=3001), "close": 100 * np.exp(returns.cumsum())})
    bars, origins = Target("volatility").make_bars(table), np.arange(2999)
    forecast = 0.01 * np.linspace(1, final_bias, 2999)[:, None]
    scores = ConformalScores.from_forecasts(bars, origins, forecast)

    def compute_recent_coverage(**options):
        lower, upper = scores.compute_intervals(bars, origins, forecast, 0.9, **options)
        return np.mean(((lower[:, 0] <= bars.y[1:]) & (bars.y[1:] <= upper[:, 0]))[-1000:])

    assert compute_recent_coverage() == pytest.approx(0.9, abs=0.015)
    assert abs(compute_recent_coverage(adapt_volatility=False) - 0.9) > 0.03
