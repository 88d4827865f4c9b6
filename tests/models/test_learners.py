"""The behaviour that every learner inherits from `RecursiveLearner`."""

from dataclasses import replace

import numpy as np
import pytest
from model_factory import make_model, score_model
from simulated_signals import score_last_200_bars, simulate_nonlinear_prices, simulate_prices_with_leading_feature

from foretick.data.targets import Target
from foretick.errors import ConfigError, DataError, FitError
from foretick.testing import check_forecaster, model_spec, prices_from, simulated_prices

NONLINEAR_LEARNERS = ["svr", "random_forest", "lstm", "lightgbm"]
LEARNERS = [*NONLINEAR_LEARNERS, "ridge", "sklearn"]
BARS = Target().make_bars(simulated_prices(400, autocorrelation=0.5))
LAST_ORIGIN = np.array([len(BARS) - 1])


def fit_learner(name, *overrides, bars=BARS):
    model = make_model(name, *overrides)
    model.fit(bars)
    return model


@pytest.mark.parametrize("name", NONLINEAR_LEARNERS)
def test_defaults_learn_nonlinear_signal(name):
    assert score_last_200_bars(make_model(name), simulate_nonlinear_prices())["relative_rmse"] < 0.92


@pytest.mark.parametrize("name", ["ridge", "lightgbm", "sklearn"])
def test_defaults_learn_autocorrelation_and_rank_first_lag_highest(name):
    table = simulated_prices(1500, autocorrelation=0.4)
    # The true model's relative RMSE is sqrt(1 - 0.4**2) = 0.917.
    assert score_last_200_bars(make_model(name), table)["relative_rmse"] < 0.96
    bars = Target().make_bars(table)
    importances = fit_learner(name, bars=bars).describe(bars).tables["importances"]
    assert (importances["input"][0], importances["importance"].sum()) == ("lag_1", pytest.approx(1))
    assert importances["importance"][0] > 0.6


@pytest.mark.parametrize("name", ["ridge", "lightgbm", "sklearn"])
def test_constant_series_is_forecast_as_constant(name):
    bars = replace(BARS, y=np.full(len(BARS), 50.0))
    np.testing.assert_allclose(fit_learner(name, bars=bars).forecast(bars, LAST_ORIGIN, 3), 50)


@pytest.mark.parametrize(
    "overrides", [("ridge", "model.alpha=0.01"), ("sklearn", "model.estimator=sklearn.linear_model.LinearRegression")]
)
def test_unpenalised_volatility_forecast_stays_high_in_crash_that_clips_lags(overrides):
    returns = np.random.default_rng(0).normal(0, 0.01, 1000)
    returns[300], returns[301], returns[-5:] = 0.06, 0.0, [0.2, -0.2, 0.2, -0.2, 0.2]
    bars = Target("volatility").make_bars(prices_from(returns * np.repeat([1, 3, 1, 1], 250)))
    model = fit_learner(*overrides, bars=bars[:900])
    assert "size.5" not in model.scaler.feature_names
    assert 0.01 < model.forecast(bars, np.array([len(bars) - 1]), 1).item() < 0.2


@pytest.mark.parametrize("name", LEARNERS)
def test_feature_with_missing_values_is_used(name):
    table = simulate_prices_with_leading_feature()
    table.loc[::10, "hint"] = np.nan
    assert score_last_200_bars(make_model(name), table, Target("return", ("hint",)))["relative_rmse"] < 0.88


def test_indicators_capture_mean_reversion_beyond_lags():
    log_price = np.random.default_rng(0).normal(0, 0.01, 1000)
    for row in range(1, 1000):
        log_price[row] += 0.5 * log_price[row - 1] + 0.5 * log_price[max(row - 20, 0) : row].mean()
    table = prices_from(np.diff(log_price))
    without_indicators, with_indicators = (
        score_last_200_bars(make_model("random_forest", "model.lags=1", f"model.indicators={indicators}"), table)[
            "relative_rmse"
        ]
        for indicators in ("false", "[sma]")
    )
    assert with_indicators < without_indicators - 0.04


@pytest.mark.parametrize("name", LEARNERS)
def test_volatility_forecast_tracks_regimes_at_correct_scale(name):
    true_volatility = np.tile(np.repeat([0.01, 0.03], 100), 4)
    bars = Target("volatility").make_bars(prices_from(true_volatility * np.random.default_rng(0).normal(size=800)))
    model, origins = fit_learner(name, bars=bars[:600]), np.arange(20, 798)
    forecasts = model.forecast(bars, origins, 1)[:, 0]
    assert np.mean((bars.y[21:600] / forecasts[:579]) ** 2) == pytest.approx(1, abs=0.05)
    assert np.median(forecasts[610:675]) == pytest.approx(0.01, rel=0.35)
    assert np.median(forecasts[710:]) == pytest.approx(0.03, rel=0.35)


def test_recursive_forecast_follows_autoregression_and_converges_to_mean():
    bars = Target("log_return").make_bars(simulated_prices(1500, autocorrelation=0.7))
    origin = np.argmax(np.abs(bars.y[20:]), keepdims=True) + 20
    steps = fit_learner("svr", "model.kernel=linear", bars=bars).forecast(bars, origin, 300)[0]
    np.testing.assert_allclose(steps[:4] / bars.y[origin], 0.7 ** np.arange(1, 5), atol=0.08)
    assert steps[-1] == pytest.approx(bars.y[1:].mean(), abs=1e-6)


def test_future_feature_values_decay_by_lag_1_autocorrelation():
    rng = np.random.default_rng(0)
    driver = rng.normal(size=1000)
    for row in range(1, 1000):
        driver[row] += 0.6 * driver[row - 1]
    bars = Target("log_return").make_bars(simulated_prices(1001))
    bars = replace(bars, y=0.01 * np.roll(driver, 1) + 0.2 * bars.y, features={"driver": driver})
    origin = np.argmax(driver[20:], keepdims=True) + 20
    steps = fit_learner("svr", "model.kernel=linear", bars=bars).forecast(bars, origin, 4)[0]
    np.testing.assert_allclose(steps / (0.01 * driver[origin]), 0.6 ** np.arange(4), atol=0.08)


def test_forecasts_respect_target_scale_and_floor():
    close = fit_learner("svr").forecast(BARS, LAST_ORIGIN, 5)
    cumulative = Target("cumulative_return").make_bars(simulated_prices(400, autocorrelation=0.5))
    growth = fit_learner("svr", bars=cumulative).forecast(cumulative, LAST_ORIGIN, 5)
    np.testing.assert_allclose((1 + growth) * BARS.y[0], close, rtol=1e-4)


def test_forest_on_levels_stays_in_training_range_and_reports_it():
    table = prices_from(np.random.default_rng(0).normal(0.004, 0.003, 500))
    bars, origins = Target().make_bars(table), np.arange(400, 499)
    model = fit_learner("random_forest", "model.inputs=levels", bars=bars[:300])
    assert model.forecast(bars, origins, 1).max() <= bars.y[:300].max()
    assert model.tally(bars, origins, 1) == {"origins_outside_training_range": 99}
    assert f"to {bars.y[:300].max():.6g}" in model.describe(bars[:300]).choices["training_range"]
    assert score_last_200_bars(make_model("random_forest"), table)["relative_rmse"] < 1


def test_bars_before_training_window_do_not_affect_forecasts():
    from_all_bars, from_window = (fit_learner("svr", "model.window=100", bars=bars) for bars in (BARS, BARS[-100:]))
    np.testing.assert_allclose(
        from_all_bars.forecast(BARS, LAST_ORIGIN, 3), from_window.forecast(BARS, LAST_ORIGIN, 3), rtol=1e-12
    )


def test_batched_forecasts_equal_single_origin_forecasts():
    model, origins = fit_learner("svr"), np.arange(5, 400)
    batched = model.forecast(BARS, origins, 3)
    for row in (0, 255, 256, 394):
        np.testing.assert_allclose(batched[row], model.forecast(BARS, origins[[row]], 3)[0], rtol=1e-12)


@pytest.mark.parametrize("override", ["model.indicators=true", "model.inputs=levels"])
def test_non_default_options_pass_conformance_suite(override):
    check_forecaster(model_spec("svr", override))


@pytest.mark.parametrize("name", [*LEARNERS, "arima_svr", "arima_lstm", "fusion"])
def test_backtest_runs_on_108_closes(name):
    table = simulated_prices(108)[["date", "close"]]
    assert score_model(make_model(name), table, horizon=3, refit_every=21).metrics["relative_rmse"] < 1.3


def test_missing_training_column_raises_data_error():
    with pytest.raises(DataError, match=r"fitted with ta\.atr_14, ta\.volume_20"):
        fit_learner("svr", "model.indicators=true").forecast(replace(BARS, columns={"close": BARS.y}), LAST_ORIGIN, 1)


def test_short_history_error_names_lags():
    with pytest.raises(FitError, match=r"needs 71 bars with lags=60, and has 66\. Lower lags"):
        fit_learner("lstm", "model.lags=60", bars=BARS[:66])


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("svr", "C=0"),
        ("svr", "window=8"),
        ("random_forest", "max_features=3"),
        ("lstm", "dropout=1"),
        ("ridge", "alpha=0"),
        ("lightgbm", "num_leaves=1"),
        ("lightgbm", "subsample=2"),
    ],
)
def test_out_of_range_argument_raises_config_error(name, setting):
    with pytest.raises(ConfigError, match=f"{setting} must be"):
        make_model(name, f"model.{setting}")


@pytest.mark.parametrize("name", LEARNERS)
def test_same_bar_high_and_low_give_no_skill_on_random_walk(name):
    scores = score_model(make_model(name, "model.indicators=true"), simulated_prices(900), test=250, refit_every=250)
    assert (scores.verdict != "better", scores.metrics["relative_rmse"] > 0.98) == (True, True)


@pytest.mark.parametrize("inputs", ["changes", "levels"])
def test_metrics_are_in_price_units_for_any_input_scaling(inputs):
    table = simulated_prices(400)[["date", "close"]]
    model = make_model("random_forest", f"model.inputs={inputs}", "model.n_estimators=10")
    dollars, cents = (score_model(model, table.assign(close=unit * table["close"])).metrics for unit in (1, 128))
    assert cents["mae"] == pytest.approx(128 * dollars["mae"])
    assert dollars["mae"] <= dollars["rmse"] <= np.sqrt(80) * dollars["mae"]
