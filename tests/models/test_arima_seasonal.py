"""ARIMA's seasonal terms and regressors, with statsmodels' SARIMAX as the oracle."""

import math
from dataclasses import replace

import numpy as np
import pytest
from model_factory import make_model
from seasonal_series import make_bars, simulate_seasonal_prices
from simulated_signals import score_last_200_bars, simulate_prices_with_leading_feature
from statsmodels.tsa.arima_process import arma_generate_sample
from statsmodels.tsa.statespace.sarimax import SARIMAX

from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import load
from foretick.data.targets import Target
from foretick.errors import ConfigError, FitError
from foretick.evaluation.backtest import fit_model_copy
from foretick.models.arima import Arima
from foretick.models.serialization import deserialize_state, serialize_state
from foretick.models.specs import build_model, make_spec
from foretick.testing import check_forecaster, prices_from

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:statsmodels", "error::RuntimeWarning:foretick")


def fit_arima(bars, **settings):
    return fit_model_copy(Arima(**settings), bars)


def simulate_sarima(size, period, d=0, seasonal_d=0):
    """(1 - 0.5 B)(1 - 0.4 B^s) w = (1 + 0.3 B)(1 + 0.3 B^s) e, integrated."""
    padding, noise = [0] * (period - 1), np.random.default_rng(size).standard_normal
    ar, ma = np.convolve([1, -0.5], [1, *padding, -0.4]), np.convolve([1, 0.3], [1, *padding, 0.3])
    for factor in [[1, -1]] * d + [[1, *padding, -1]] * seasonal_d:
        ar = np.convolve(ar, factor)
    return arma_generate_sample(ar, ma, size, distrvs=noise)


def simulate_regression(size=300):
    """Returns that are 2 x1 - 0.005 x2 of the previous bar, plus seasonal ARMA noise."""
    x1, x2 = np.random.default_rng(1).uniform(-1, 1, (2, size)) * [[0.01], [4]] + [[0], [50]]
    y = 0.005 * simulate_sarima(size, 4) + np.pad((2 * x1 - 0.005 * (x2 - 50))[:-1], (1, 0))
    return y, {"x1": x1, "x2": x2}


def get_coefficients(model, bars):
    return model.describe(bars).tables["coefficients"].set_index("term")


def make_oracle(y, model, exog=None):
    """SARIMAX with the orders of `model`, and without its default approximations of the start and the steady state."""
    estimate = model.estimate
    trend = {"mean": np.ones(len(y)), "drift": np.arange(1.0, len(y) + 1)}
    columns = [*(trend[term] for term in estimate.terms), *([] if exog is None else exog)]
    settings = {"order": estimate.order, "seasonal_order": estimate.seasonal_order, "use_exact_diffuse": True}
    oracle = SARIMAX(y, np.transpose(columns) if columns else None, **settings)
    oracle.ssm.tolerance = 0
    return oracle


def list_oracle_terms(table):
    """The index of `table` in the order of SARIMAX's parameters."""
    prefixes = ("mean", "drift", "feature", "ar", "ma", "sar", "sma")
    return [term for prefix in prefixes for term in table.index if term.startswith(prefix)]


def filter_oracle(bars, model, exog=None):
    table = get_coefficients(model, bars)
    parameters = [*table["estimate"][list_oracle_terms(table)], model.estimate.sigma2]
    return make_oracle(bars.y, model, exog).filter(parameters, cov_type="none")


@pytest.mark.parametrize(
    ("order", "seasonal_order", "drift"),
    [
        ((0, 1, 1), [0, 1, 1, 12], False),
        ((1, 0, 1), [1, 0, 1, 4], True),
        ((2, 0, 0), [2, 1, 0, 5], True),
        ((1, 1, 2), [0, 0, 2, 3], True),
        ((0, 0, 0), [1, 0, 0, 7], False),
        ((1, 2, 0), [1, 1, 1, 4], False),
        ((1, 1, 0), [0, 2, 1, 2], False),
    ],
)
def test_likelihood_forecasts_and_residuals_equal_sarimax_at_the_same_parameters(order, seasonal_order, drift):
    bars = make_bars(simulate_sarima(120, seasonal_order[3], order[1], seasonal_order[1]))
    model = fit_arima(bars, **dict(zip("pdq", order, strict=True)), seasonal_order=seasonal_order, drift=drift)
    oracle, start = filter_oracle(bars, model), order[1] + seasonal_order[1] * seasonal_order[3]
    assert model.estimate.log_likelihood == pytest.approx(oracle.llf_obs[start:].sum(), abs=1e-5)
    origins = np.array([model.warmup - 1, model.warmup + 2, 60, 89])
    expected = [oracle.predict(origin + 1, origin + 30, dynamic=True) for origin in origins]
    np.testing.assert_allclose(model.forecast(bars, origins, 30), expected, rtol=1e-6, atol=1e-5)
    standardised = model.describe(bars).residuals["residuals"] / math.sqrt(model.estimate.sigma2)
    np.testing.assert_allclose(standardised, oracle.standardized_forecasts_error[0, start:], atol=1e-5)


def test_seasonal_regression_matches_sarimax_fit():
    y, features = simulate_regression()
    bars = make_bars(100 * y, "return", features)
    model = fit_arima(bars, p=1, q=1, seasonal_order=[1, 0, 1, 4], regressors=True)
    exog = [np.pad((values - values.mean())[:-1], (1, 0)) for values in features.values()]
    # Its optimiser stalls on the unequal scales of these regressors unless they are standardised.
    scales = np.array([1, *np.std(exog, axis=1), 1, 1, 1, 1])
    oracle = make_oracle(bars.y, model, exog / scales[1:3, None]).fit(disp=False, cov_type="approx")
    table = get_coefficients(model, bars)
    table = table.loc[list_oracle_terms(table)]
    assert table.index.tolist() == ["mean", "feature.x1", "feature.x2", "ar1", "ma1", "sar1", "sma1"]
    assert (np.abs(table["estimate"] * scales - oracle.params[:-1]) < 0.02 * oracle.bse[:-1]).all()
    np.testing.assert_allclose(table["std_error"] * scales, oracle.bse[:-1], rtol=0.01)
    assert [model.estimate.aic, model.estimate.bic] == pytest.approx([oracle.aic, oracle.bic], abs=0.01)
    assert model.describe(bars).choices == {"order": "(1,0,1)(1,0,1)[4]", "regressors": "x1, x2"}


@pytest.mark.parametrize(
    ("kind", "d", "seasonal_d"), [("return", 0, 0), ("return", 1, 0), ("level", 1, 0), ("level", 0, 1), ("level", 0, 0)]
)
def test_regression_forecast_equals_sarimax_with_features_that_decay_after_the_origin(kind, d, seasonal_d):
    y, features = simulate_regression()
    features["x2"] = np.convolve(features["x2"] - 50, np.ones(4), "same")  # an autocorrelation near 0.75
    bars = make_bars(100 * np.exp(y.cumsum()) if kind == "level" else y, kind, features)
    model, origin = fit_arima(bars, d=d, seasonal_order=[0, seasonal_d, 1, 4], regressors=True), 200
    exog = []
    for values in features.values():
        centred = values - values.mean()
        autocorrelation = centred[1:] @ centred[:-1] / (centred @ centred)
        observed = (centred * (bars.y if kind == "level" else 1))[: origin + 1]
        lagged = np.array([0, *observed, *observed[-1] * autocorrelation ** np.arange(1, len(y) - origin - 1)])
        exog.append(lagged.cumsum() if kind == "level" and d + seasonal_d else lagged)
    expected = filter_oracle(bars, model, exog).predict(origin + 1, origin + 9, dynamic=True)
    np.testing.assert_allclose(model.forecast(bars, np.array([origin]), 9)[0], expected, rtol=1e-7, atol=1e-8)


def test_features_after_the_origin_do_not_affect_any_step():
    y, features = simulate_regression()
    bars, origins = make_bars(100 * np.exp(y.cumsum()), "level", features), np.arange(240, 260)
    model = fit_arima(bars[:240], regressors=True)
    modified = replace(bars, features={name: np.r_[values[:251], values[:49]] for name, values in features.items()})
    is_equal = model.forecast(bars, origins, 5) == model.forecast(modified, origins, 5)
    assert is_equal[origins <= 250].all()
    assert not is_equal[origins > 250].any()


@pytest.mark.parametrize("missing", [np.nan, np.inf])
def test_missing_feature_value_is_treated_as_the_training_mean(missing):
    y, features = simulate_regression()
    features["x2"][[*range(30), 100, 249, 255]] = missing
    bars, origins = make_bars(y, "return", features), np.arange(249, 270)
    model = fit_arima(bars[:250], regressors=True)
    is_known = np.isfinite(features["x2"])
    filled = np.where(is_known, features["x2"], features["x2"][:250][is_known[:250]].mean())
    expected = model.forecast(replace(bars, features=features | {"x2": filled}), origins, 3)
    np.testing.assert_allclose(model.forecast(bars, origins, 3), expected, rtol=0, atol=1e-12, equal_nan=False)


def test_constant_empty_and_collinear_features_are_dropped():
    y, features = simulate_regression()
    redundant = {"sum": features["x1"] + features["x2"], "constant": np.ones(300), "empty": np.full(300, np.nan)}
    bars, origins = make_bars(y, "return", features | redundant), np.arange(250, 260)
    model, expected = (fit_arima(series, regressors=True) for series in (bars, replace(bars, features=features)))
    assert model.describe(bars).choices["regressors"] == "x1, x2"
    np.testing.assert_allclose(model.forecast(bars, origins, 3), expected.forecast(bars, origins, 3), atol=1e-12)


def test_coefficient_on_a_price_is_the_return_per_unit_of_the_feature():
    lead, noise = np.random.default_rng(0).normal(0, 0.01, (2, 2000))
    table = prices_from(0.002 + 0.5 * np.roll(lead, 1) + noise).assign(lead=lead)  # the price grows fiftyfold
    bars = Target("close", ("lead",), feature_lag=0).make_bars(table)
    coefficients = get_coefficients(fit_arima(bars, regressors=True), bars)
    assert coefficients["estimate"]["feature.lead"] == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("name", "overrides", "target", "expected"),
    [
        ("arima", ["model.regressors=true"], "close", 0.5**0.5),
        ("arima", ["model.regressors=true"], "return", 0.5**0.5),
        ("arima", ["model.regressors=true", "model.p=auto", "model.selection=cv"], "close", 0.5**0.5),
        ("arima_gm", ["hybrid.first.regressors=true"], "close", 0.5**0.5),
        ("arima", [], "close", 1),
    ],
)
def test_planted_lead_is_found_only_with_regressors(name, overrides, target, expected):
    model, table = make_model(name, *overrides), simulate_prices_with_leading_feature()
    metrics = score_last_200_bars(model, table, Target(target, ("hint",)))
    assert metrics["relative_rmse"] == pytest.approx(expected, abs=0.06)
    assert model.uses_features == bool(overrides)


@pytest.mark.parametrize(
    ("name", "overrides", "period", "target"),
    [
        ("arima", ["model.seasonal_order=[0,1,1,5]"], 5, "close"),
        ("arima", ["model.seasonal_order=[1,0,1,12]"], 12, "close"),
        ("arima", ["model.seasonal_order=[1,0,1,5]", "model.p=auto", "model.q=auto"], 5, "return"),
        ("arima_svr", ["hybrid.base.seasonal_order=[0,1,1,5]"], 5, "close"),
    ],
)
def test_planted_season_is_found(name, overrides, period, target):
    metrics = score_last_200_bars(make_model(name, *overrides), simulate_seasonal_prices(period=period), target)
    assert metrics["relative_rmse"] == pytest.approx(0.5**0.5, abs=0.07)


def test_restored_model_forecasts_the_same_from_memory_bars():
    y, features = simulate_regression()
    bars = make_bars(100 * np.exp(y.cumsum()), "level", features)
    settings = {"seasonal_order": [1, 1, 0, 4], "regressors": True}
    model, restored = fit_arima(bars[:250], **settings), Arima(**settings)
    restored.restore(deserialize_state(serialize_state(model.state())))
    assert restored.memory == 11  # (p + d) + (P + D) * s, and one bar for the regressors' lag
    expected = model.forecast(bars, np.array([299]), 6)
    np.testing.assert_allclose(restored.forecast(bars[-11:], np.array([10]), 6), expected, rtol=1e-9)


def test_warm_refit_reaches_cold_fit_likelihood():
    bars, settings = make_bars(simulate_sarima(700, 12, d=1)), {"q": 1, "seasonal_order": [1, 0, 1, 12]}
    warm, cold = fit_model_copy(fit_arima(bars[:600], **settings), bars), fit_arima(bars, **settings)
    assert warm.estimate.log_likelihood == pytest.approx(cold.estimate.log_likelihood, abs=1e-3)


def test_zero_seasonal_order_equals_no_season():
    bars = make_bars(simulate_sarima(100, 4))
    states = (serialize_state(fit_arima(bars, seasonal_order=order).state()) for order in (None, [0, 0, 0, 12]))
    assert len(set(states)) == 1


@pytest.mark.parametrize(
    "settings",
    [{"seasonal_order": [1, 1, 1, 5], "d": "auto"}, {"seasonal_order": [1, 0, 0, 12], "regressors": True}],
)
def test_settings_pass_conformance_suite(settings):
    check_forecaster(Arima(**settings))


@pytest.mark.parametrize(
    ("seasonal_order", "message"),
    [
        ([1, 0, 1], r"seasonal_order=\[1, 0, 1\] must be \[P,D,Q,s\]: four whole numbers"),
        ([-1, 0, 0, 5], "none negative"),
        ([1, 0, 0, 1], "a period s of 2 bars or more"),
        ([0, 3, 0, 4], "D from 0 to 2"),
        ([1, 0, 0, 252], "at most 120"),
        ([1.5, 0, 0, 4], r"null or a list, each item a whole number\."),
        (12, "seasonal_order=12 must be null or a list"),
    ],
)
def test_invalid_seasonal_order_raises_config_error(seasonal_order, message):
    with pytest.raises(ConfigError, match=message):
        build_model(make_spec(Arima) | {"seasonal_order": seasonal_order})


@pytest.mark.parametrize("d", [1, "auto"])
def test_history_shorter_than_the_seasonal_lags_raises_fit_error(d):
    with pytest.raises(FitError, match=r"\(0,1,1\)\[24\] needs 5\d bars to fit on, and has 22. Lower p, d, q or seas"):
        fit_arima(make_bars(simulate_sarima(22, 4)), d=d, seasonal_order=[0, 1, 1, 24])


def test_planted_lead_of_another_symbol_is_found(tmp_path):
    lead, noise = np.random.default_rng(0).normal(0, 0.01, (2, 700))
    for symbol, returns in {"LEAD": lead, "FOLLOW": np.roll(lead, 1) + noise}.items():
        prices_from(returns).to_csv(tmp_path / f"{symbol}.csv", index=False)
    request = DataRequest("file", symbol="FOLLOW", path=str(tmp_path), features=("LEAD",))
    table, target = load(request, tmp_path / "cache").table, Target("close", request.features, request.feature_lag)
    metrics = score_last_200_bars(Arima(regressors=True), table, target)
    assert metrics["relative_rmse"] == pytest.approx(0.5**0.5, abs=0.06)
