import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from model_factory import make_model
from seasonal_series import make_bars, simulate_seasonal_prices, simulate_seasonal_returns
from simulated_signals import score_last_200_bars
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

from foretick.data.targets import Target
from foretick.errors import ConfigError, FitError
from foretick.evaluation.backtest import fit_model_copy
from foretick.models.ets import Ets
from foretick.models.identification import select_period
from foretick.models.serialization import deserialize_state, serialize_state
from foretick.testing import check_forecaster, simulated_prices

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:foretick")

SEASONAL_BARS = Target().make_bars(simulate_seasonal_prices(900))


def fit_ets(bars, **settings):
    return fit_model_copy(Ets(**settings), bars)


def forecast_last_bar(model, bars, horizon=7):
    return model.forecast(bars, np.array([len(bars) - 1]), horizon)[0]


def simulate_holt_winters(size=120):
    """ETS(A,A,A) with a period of 4, alpha=0.5, beta=0.05 and gamma=0.2."""
    level, trend, seasons, values = 100.0, 0.5, [6.0, -2.0, 3.0, -7.0], []
    for error in np.random.default_rng(0).normal(size=size):
        values.append(level + trend + seasons[0] + error)
        level, trend = level + trend + 0.5 * error, trend + 0.05 * error
        seasons = [*seasons[1:], seasons[0] + 0.2 * error]
    return make_bars(values)


def make_oracle(y, form, **settings):
    trend, season = (None if name == "none" else name for name in (form.trend, form.season))
    return ETSModel(pd.Series(y), form.error, trend, form.damped, season, form.period, **settings)


@pytest.mark.parametrize(
    ("error", "trend", "damped", "season"),
    [
        ("add", "none", False, "none"),
        ("mul", "add", False, "none"),
        ("add", "add", True, "add"),
        ("mul", "none", False, "mul"),
        ("add", "add", False, "mul"),
        ("mul", "mul", True, "add"),
    ],
)
def test_forecasts_equal_statsmodels_at_the_same_parameters_and_fit_reaches_its_likelihood(
    error, trend, damped, season
):
    bars = simulate_holt_winters()
    model = fit_ets(bars[:100], error=error, trend=trend, damped=damped, season=season, period=4)
    estimate, origins = model.estimate, np.array([5, 50, 99, 100, 119])
    initial_state = dict(zip(("initial_level", "initial_trend"), estimate.point[4:6], strict=True))
    initial_state |= {"initial_seasonal": estimate.point[6:], "initialization_method": "known"}
    oracles = [
        make_oracle(bars.y[: origin + 1], estimate.form, **initial_state).smooth(
            list(estimate.smoothing_parameters.values())
        )
        for origin in origins
    ]
    np.testing.assert_allclose(model.forecast(bars, origins, 11), [oracle.forecast(11) for oracle in oracles])
    findings = model.describe(bars[:100])
    np.testing.assert_allclose(findings.residuals["residuals"], oracles[2].resid, atol=1e-9)
    assert findings.figures["log_likelihood"] == pytest.approx(oracles[2].llf)
    oracle_fit = make_oracle(bars.y[:100], estimate.form).fit(disp=False)
    assert estimate.log_likelihood > oracle_fit.llf - 0.02
    if season == "none":  # statsmodels counts one more seasonal state than is free
        assert estimate.aicc + 2 * estimate.log_likelihood == pytest.approx(oracle_fit.aicc + 2 * oracle_fit.llf)


@pytest.mark.parametrize(("trend", "damped"), [("none", False), ("add", False), ("add", True), ("mul", False)])
def test_additive_season_reaches_statsmodels_likelihood_on_a_price_that_grew_a_thousandfold(trend, damped):
    bars = make_bars(np.exp(np.random.default_rng(1).normal(0.03, 0.1, 260).cumsum()))
    estimate = fit_ets(bars, error="mul", trend=trend, damped=damped, season="add", period=12).estimate
    assert estimate.log_likelihood > make_oracle(bars.y, estimate.form).fit(disp=False).llf - 0.2


@pytest.mark.integration
def test_defaults_recover_the_form_and_parameters_of_a_simulated_process():
    bars = simulate_holt_winters(600)
    findings = fit_ets(bars).describe(bars)
    assert findings.choices["form"] in ("(A,A,A)[4]", "(A,Ad,A)[4]")
    assert [findings.figures[name] for name in ("alpha", "beta", "gamma", "sigma2")] == pytest.approx(
        [0.5, 0.05, 0.2, 1], rel=0.3
    )


@pytest.mark.parametrize(
    ("target", "autocorrelation", "expected"),
    [("close", 0.5, math.sqrt(0.75)), ("return", 0.5, math.sqrt(8 / 9)), ("close", 0, 1), ("return", 0, 1)],
)
def test_defaults_have_skill_on_ar1_returns_and_none_on_random_walk(target, autocorrelation, expected):
    """A damped trend is the AR(1) model of changes. On returns, the optimum is that of simple smoothing (Cox 1961)."""
    metrics = score_last_200_bars(Ets(), simulated_prices(1000, autocorrelation=autocorrelation), target)
    assert metrics["relative_rmse"] == pytest.approx(expected, abs=0.05 if autocorrelation else 0.01)


@pytest.mark.parametrize(("target", "period"), [("close", 5), ("return", 12)])
def test_defaults_find_planted_season(target, period):
    metrics = score_last_200_bars(Ets(), simulate_seasonal_prices(period=period), target)
    assert metrics["relative_rmse"] == pytest.approx(math.sqrt(0.5), abs=0.07)


def test_select_period_finds_the_shortest_cycle_and_none_in_noise():
    for period in (2, 5, 12, 52):
        cycle, noise = simulate_seasonal_returns(700, period)
        assert [select_period(series, 60) for series in (cycle + noise, cycle, noise)] == [period, period, 1]


@pytest.fixture(scope="module")
def seasonal_model():
    """Fitted on bars 203 to 599, and restored. gamma is near zero, so the filter cannot relearn a wrong phase."""
    settings = {"error": "mul", "trend": "none", "season": "mul"}
    model = Ets(**settings)
    model.restore(deserialize_state(serialize_state(fit_ets(SEASONAL_BARS[203:600], **settings).state())))
    assert model.estimate.smoothing_parameters["gamma"] < 0.01
    return model


@pytest.mark.parametrize("start", [0, 201, 204, 417, 599, 600, 601, 602, 603, 604])
def test_seasonal_phase_does_not_depend_on_the_first_bar(seasonal_model, start):
    expected = forecast_last_bar(seasonal_model, SEASONAL_BARS[203:])
    actual = forecast_last_bar(seasonal_model, SEASONAL_BARS[start:])
    np.testing.assert_allclose(actual, expected, rtol=1e-12 if start < 600 else 1e-4)


def test_seasonal_phase_before_the_training_window_uses_only_earlier_bars(seasonal_model):
    origins, (cycle, _) = np.arange(50, 250), simulate_seasonal_returns(900, 5)
    forecasts = seasonal_model.forecast(SEASONAL_BARS, origins, 1)[:, 0]
    np.testing.assert_allclose(np.log(forecasts / SEASONAL_BARS.y[origins]), cycle[origins + 1], atol=0.004)
    assert forecasts[10] == forecast_last_bar(seasonal_model, SEASONAL_BARS[:61])[0]


@pytest.mark.parametrize("rows", [np.r_[203:300, 301:700], np.r_[203:301, 300:700]], ids=["lost", "gained"])
def test_seasonal_phase_survives_a_revised_row_in_the_training_span(seasonal_model, rows):
    revised = replace(SEASONAL_BARS, dates=SEASONAL_BARS.dates[rows], y=SEASONAL_BARS.y[rows])
    expected = forecast_last_bar(seasonal_model, SEASONAL_BARS[:700])
    np.testing.assert_allclose(forecast_last_bar(seasonal_model, revised), expected, rtol=2e-4)


@pytest.mark.parametrize("start", [203, 216], ids=["expanding", "rolling"])
def test_warm_refit_reaches_cold_fit_likelihood(seasonal_model, start):
    bars = SEASONAL_BARS[start:613]
    warm, cold = fit_model_copy(seasonal_model, bars), fit_ets(bars, error="mul", trend="none", season="mul")
    assert warm.state()["bars_since_selection"] == 13
    assert warm.estimate.log_likelihood == pytest.approx(cold.estimate.log_likelihood, abs=0.02)


def test_form_is_selected_again_when_a_tenth_of_the_bars_is_new_or_the_series_differs():
    noise = np.random.default_rng(1).normal(size=330)
    bars = make_bars(noise + 10 * np.r_[np.zeros(300), np.tile([1, -1], 15)], "return")
    model = fit_ets(bars[:300], period=2)
    assert model.estimate.form.season == fit_model_copy(model, bars).estimate.form.season == "none"
    assert fit_model_copy(model, bars[30:]).estimate.form.season == "add"
    assert fit_model_copy(model, replace(bars, y=2 * bars.y)).estimate.form.season == "add"


def test_forecasts_do_not_depend_on_the_unit():
    bars = Target().make_bars(simulated_prices(autocorrelation=0.5))
    rescaled = replace(bars, y=bars.y / 1e6)
    expected, actual = (forecast_last_bar(fit_ets(series), series) for series in (bars, rescaled))
    np.testing.assert_allclose(actual * 1e6, expected, rtol=1e-5)


@pytest.mark.parametrize("values", [np.arange(1.0, 61), 9 + np.arange(60) % 3, np.arange(60) % 2 - np.arange(60)])
@pytest.mark.integration
def test_noiseless_series_is_extrapolated(values):
    bars = make_bars(values)[:50]
    assert forecast_last_bar(fit_ets(bars), bars, 10) == pytest.approx(values[50:], abs=0.01)


@pytest.mark.integration
def test_seasonal_form_passes_conformance_suite():
    check_forecaster(Ets(error="add", trend="none", season="add", period=5))


def test_stored_keys_are_stable(seasonal_model):
    state = seasonal_model.state()
    assert set(state) == {"estimate", "dates", "y", "bars_since_selection"}
    assert set(state["estimate"]) == {"form", "point", "log_likelihood", "sample_size"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.period=1", "period=1 must be auto, or from 2 to 120 bars"),
        ("model.trend=linear", "trend='linear' must be one of auto, none, add, mul"),
        ("model.error=mul", "error=mul needs a positive series, not returns. Set error=add or auto"),
    ],
)
def test_invalid_argument_raises_config_error(override, message):
    with pytest.raises(ConfigError, match=message):
        make_model("ets", override).check_kind("return")


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        (np.full(50, 3.3), {}, "The series is constant"),
        (2 + np.sin(np.arange(20)), {"season": "add", "period": 12}, r"\[12\] needs 24 bars to fit on, and has 20"),
        (np.sin(np.arange(50)), {"season": "mul"}, "mul needs a positive series"),
    ],
)
def test_short_or_degenerate_series_raises_fit_error(values, settings, message):
    with pytest.raises(FitError, match=message):
        fit_ets(make_bars(values), **settings)
