import numpy as np
import pandas as pd
import pytest
from model_factory import make_model, score_model

from foretick.data.targets import Target
from foretick.errors import ConfigError, FitError
from foretick.models.har import compute_range_variance


def simulate_intraday_bars(size=2500, seed=0):
    """OHLC bars of a Brownian path with stochastic volatility of about 1% per bar, and that volatility."""
    rng = np.random.default_rng(seed)
    log_volatility = np.zeros(size)
    for row in range(1, size):
        log_volatility[row] = 0.97 * log_volatility[row - 1] + rng.normal(0, 0.1)
    volatility = 0.01 * np.exp(log_volatility)
    path = 100 * np.exp(np.cumsum(rng.normal(size=(size, 50)) * volatility[:, None] / 50**0.5)).reshape(size, 50)
    session = path[:, 9:]
    prices = {"open": session[:, 0], "high": session.max(axis=1), "low": session.min(axis=1), "close": session[:, -1]}
    return pd.DataFrame({"date": pd.bdate_range("2010-01-04", periods=size), **prices}), volatility


def fit_har(table, *overrides):
    bars, model = Target("volatility").make_bars(table), make_model("har", *overrides)
    model.fit(bars)
    return model, bars


def forecast_one_step(table):
    model, bars = fit_har(table)
    return model.forecast(bars, np.arange(len(bars) - 1), 1)[:, 0]


def compute_variance_after_close_100(**bar):
    table = pd.DataFrame(
        {"date": pd.bdate_range("2024-01-01", periods=2)} | {column: [100.0, price] for column, price in bar.items()}
    )
    return compute_range_variance(Target("volatility").make_bars(table))[0]


def test_range_variance_is_squared_gap_plus_garman_klass():
    expected = np.log(1.02) ** 2 + 0.5 * np.log(106 / 101) ** 2 - 0.386294 * np.log(105 / 102) ** 2
    assert compute_variance_after_close_100(open=102, high=106, low=101, close=105) == pytest.approx(expected)


@pytest.mark.parametrize("opening", [{"open": 100}, {"open": 105}, {"open": np.nan}, {"open": 0}, {}])
@pytest.mark.parametrize(("low", "start"), [(99, 100), (101, 101)])
def test_missing_or_copied_open_is_replaced_by_price_nearest_previous_close(opening, low, start):
    bar = {"high": 106, "low": low, "close": 105}
    expected = np.log(start / 100) ** 2 + 0.5 * np.log(106 / low) ** 2 - 0.386294 * np.log(105 / start) ** 2
    assert compute_variance_after_close_100(**opening, **bar) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("high", "low"), [(105, 105), (np.nan, 101), (106, 0), (0, 0), (101, 106)])
def test_range_variance_falls_back_to_squared_return(high, low):
    assert compute_variance_after_close_100(open=102, high=high, low=low, close=105) == pytest.approx(np.log(1.05) ** 2)


@pytest.mark.parametrize("loss", ["squared", "qlike"])
def test_slopes_match_statsmodels(loss):
    from statsmodels.api import GLM, OLS, add_constant, families

    model, bars = fit_har(
        simulate_intraday_bars()[0], f"model.loss={loss}", "model.shrinkage=0", "model.leverage=false"
    )
    variance = pd.Series(compute_range_variance(bars) + 0.003 * np.mean(bars.y**2))
    means = np.column_stack([variance.rolling(window, min_periods=1).mean() for window in (1, 5, 22)])
    table = model.describe(bars).tables["coefficients"].set_index("step")
    for step in (1, 8):
        design, response = add_constant(np.log(means))[:-step], variance[step:].to_numpy()
        gamma = families.Gamma(families.links.Log())
        oracle = OLS(np.log(response), design) if loss == "squared" else GLM(response, design, gamma)
        np.testing.assert_allclose(table.loc[step, ["bar", "week", "month"]], oracle.fit().params[1:], atol=1e-4)


@pytest.mark.parametrize("step", [1, 16])
def test_standardised_training_returns_have_unit_variance(step):
    model, bars = fit_har(simulate_intraday_bars()[0])
    volatility = model.forecast(bars, np.arange(len(bars) - step), step)[:, -1]
    assert np.mean((bars.y[step:] / volatility) ** 2) == pytest.approx(1)


def test_ranges_estimate_true_volatility_better_than_closes():
    table, volatility = simulate_intraday_bars()
    errors = [
        np.std(np.log(forecast_one_step(prices) / volatility[2:])) for prices in (table, table[["date", "close"]])
    ]
    assert errors[0] < 0.8 * errors[1] < 0.8 * 0.7 * np.std(np.log(volatility))


def test_beats_garch_out_of_sample_when_ranges_are_informative():
    table, spans = simulate_intraday_bars()[0], {"test": 1000, "refit_every": 250}
    har, garch = (score_model(make_model(name), table, "volatility", **spans).metrics for name in ("har", "garch"))
    assert har["qlike"] < garch["qlike"] - 0.02
    assert har["coverage"] == pytest.approx(0.9, abs=0.03)


def test_recovers_leverage_effect():
    returns = np.random.default_rng(0).normal(0, 0.01, 3000)
    for row in range(1, 3000):
        returns[row] *= 2 if returns[row - 1] < -0.01 else 1
    table = pd.DataFrame({"date": pd.bdate_range("2010-01-04", periods=3000), "close": np.exp(np.cumsum(returns))})
    volatility, previous_returns = forecast_one_step(table), returns[1:-1]
    assert volatility[previous_returns < -0.015].mean() > 1.4 * volatility[previous_returns > 0.015].mean()


def test_forecasts_are_robust_to_halt_missing_ranges_and_bad_tick():
    clean = simulate_intraday_bars()[0]
    table = clean.copy()
    table.loc[:400, ["open", "high", "low"]] = np.nan
    table.loc[600:640, ["open", "high", "low", "close"]] = clean["close"][599]
    table.loc[900, "low"] /= 100
    forecasts = forecast_one_step(table)
    assert forecasts.min() > 5e-4
    assert np.median(np.abs(np.log(forecasts / forecast_one_step(clean))[1000:])) < 0.1


def test_long_horizon_forecast_converges_to_training_variance():
    model, bars = fit_har(simulate_intraday_bars(66)[0])
    assert model.forecast(bars, np.array([64]), 500)[0, -1] == pytest.approx(np.sqrt(np.mean(bars.y**2)))


def test_invalid_input_raises_descriptive_error():
    table = simulate_intraday_bars(40)[0]
    with pytest.raises(FitError, match="needs 12 bars"):
        fit_har(table[:10])
    with pytest.raises(FitError, match="the close moves"):
        fit_har(table.assign(close=5.0))
    with pytest.raises(ConfigError, match="below month=22"):
        make_model("har", "model.week=30")
    with pytest.raises(ConfigError, match="target=volatility"):
        make_model("har").check_kind("return")
