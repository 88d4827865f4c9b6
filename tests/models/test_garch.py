from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from arch import arch_model
from model_factory import make_model
from scipy.optimize import minimize

from foretick.data.bars import Bars
from foretick.data.targets import Target
from foretick.errors import ConfigError, FitError
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.splits import Spans
from foretick.models.garch import estimation
from foretick.testing import check_forecaster, model_spec, simulated_prices

ARCH_PROCESSES = {"garch": ("GARCH", 0), "gjr": ("GARCH", 1), "egarch": ("EGARCH", 1)}


def make_return_bars(returns):
    return Bars(np.arange(len(returns)).astype("datetime64[D]"), np.asarray(returns), "volatility", {})


def simulate_gjr(size=1500, alphas=(0.05,), gamma=0.1, beta=0.85, seed=0):
    """Returns of about 1% per bar, whose variance follows GJR."""
    shocks = np.random.default_rng(seed).standard_t(8, size) * np.sqrt(6 / 8)
    returns, variance = np.zeros(size), 1.0
    for row in range(len(alphas), size):
        lags = returns[row - len(alphas) : row][::-1]
        variance = 0.05 + np.dot(alphas, lags**2) + gamma * min(lags[0], 0) ** 2 + beta * variance
        returns[row] = np.sqrt(variance) * shocks[row]
    return make_return_bars(returns / 100)


def fit_garch(bars, **settings):
    model = make_model("garch", *(f"model.{key}={value}" for key, value in settings.items()))
    model.fit(bars)
    return model


def make_arch_model(returns, variant="garch", p=1, q=1, distribution="normal"):
    process, asymmetry = ARCH_PROCESSES[variant]
    return arch_model(returns, vol=process, p=p, o=p * asymmetry, q=q, dist=distribution, rescale=False)


@pytest.mark.parametrize("unit", [1, 0.01])
def test_estimates_match_dem_gbp_benchmark_at_any_scale(shared, unit):
    bars = make_return_bars(unit * pd.read_csv(shared / "reference" / "dem2gbp.csv")["ret_pct"].to_numpy())
    findings = fit_garch(bars).describe(bars)
    estimates = findings.tables["coefficients"]["estimate"] / [unit, unit**2, 1, 1]
    np.testing.assert_allclose(estimates, [-0.00619041, 0.0107613, 0.153134, 0.805974], atol=1e-4)
    assert findings.figures["log_likelihood"] + len(bars) * np.log(unit) == pytest.approx(-1106.608, abs=0.01)


@pytest.mark.parametrize("distribution", ["normal", "t"])
@pytest.mark.parametrize("variant", ARCH_PROCESSES)
def test_coefficient_table_matches_arch_in_return_units(variant, distribution):
    bars = make_return_bars(300 * simulate_gjr().y)
    findings = fit_garch(bars, variant=variant, distribution=distribution).describe(bars)
    expected = make_arch_model(bars.y, variant, distribution=distribution).fit(disp="off", backcast=bars.y.var())
    table = findings.tables["coefficients"]
    assert list(table["term"]) == list(expected.params.index)
    np.testing.assert_allclose(table["estimate"], expected.params, rtol=2e-3, atol=2e-4)
    # EGARCH's likelihood is not smooth in mu, so a numerical Hessian depends on its step size.
    smooth_terms = slice(1 if variant == "egarch" else 0, None)
    np.testing.assert_allclose(table["std_error"][smooth_terms], expected.std_err[smooth_terms], rtol=0.02)
    np.testing.assert_allclose(table["p_value"][smooth_terms], expected.pvalues[smooth_terms], atol=5e-3)
    np.testing.assert_allclose(findings.residuals["standardised"], expected.std_resid, atol=2e-3)
    assert findings.figures["aic"] == pytest.approx(expected.aic, abs=0.01)


@pytest.mark.parametrize(("variant", "p", "q"), [("garch", 1, 1), ("garch", 3, 0), ("gjr", 2, 1), ("gjr", 1, 3)])
def test_multi_step_forecasts_match_arch_analytic_forecasts(variant, p, q):
    bars = simulate_gjr(alphas=(0.04, 0.08), beta=0.75)
    model = fit_garch(bars[:1400], variant=variant, p=p, q=q)
    parameters = model.describe(bars[:1400]).tables["coefficients"]["estimate"]
    expected = make_arch_model(bars.y, variant, p, q).fix(parameters).forecast(horizon=30, start=1399).variance
    np.testing.assert_allclose(model.forecast(bars, np.arange(1399, 1500), 30) ** 2, expected, rtol=1e-8)


@pytest.mark.parametrize(("p", "q", "distribution"), [(1, 1, "t"), (2, 2, "normal")])
def test_egarch_forecasts_match_arch_simulation(p, q, distribution):
    bars = simulate_gjr()
    model = fit_garch(bars, variant="egarch", p=p, q=q, distribution=distribution)
    findings = model.describe(bars)
    rng = np.random.default_rng(0)
    expected = (
        make_arch_model(bars.y, "egarch", p, q, distribution)
        .fix(findings.tables["coefficients"]["estimate"])
        .forecast(
            horizon=40,
            method="simulation",
            simulations=40_000,
            rng=lambda size: rng.choice(findings.residuals["standardised"], size),
        )
    )
    np.testing.assert_allclose(model.forecast(bars, np.array([1499]), 40) ** 2, expected.variance, rtol=0.012)


@pytest.mark.parametrize("variant", ARCH_PROCESSES)
def test_forecasts_scale_with_returns(variant):
    bars, origins = simulate_gjr(600), np.arange(500, 600)
    rescaled = replace(bars, y=bars.y / 1e4)
    expected, actual = (fit_garch(series, variant=variant).forecast(series, origins, 5) for series in (bars, rescaled))
    np.testing.assert_allclose(actual * 1e4, expected, rtol=1e-4)


def test_warm_refits_match_cold_arch_fits():
    bars = simulate_gjr(1030)
    table = run_backtest(make_model("garch"), bars, Spans(1000, 30, 0, horizon=1, refit_every=1)).table
    fits = (
        make_arch_model(y).fit(disp="off", backcast=y.var()) for y in (100 * bars.y[:end] for end in range(1000, 1030))
    )
    expected = [np.sqrt(fit.forecast().variance.iloc[-1, 0]) / 100 for fit in fits]
    np.testing.assert_allclose(table["forecast"], expected, rtol=1e-3)


@pytest.mark.parametrize("variant", ARCH_PROCESSES)
def test_variance_equals_that_of_the_arch_process_bit_for_bit(variant):
    residuals, process = 100 * simulate_gjr(200).y, estimation.make_variance_process(variant, 2, 1)
    parameters, bounds = process.starting_values(residuals), process.variance_bounds(residuals)
    expected = process.compute_variance(parameters, residuals, np.empty(200), process.backcast_transform(1.0), bounds)
    actual = estimation.compute_variance(process, np.append(0.0, parameters), residuals, bounds)
    np.testing.assert_array_equal(actual, expected)


def test_estimate_equals_that_from_scipy_finite_differences_bit_for_bit(monkeypatch):
    """Runs of release 0.1.0 were fitted without `jac`, and must replay."""
    bars = simulate_gjr(200)
    actual = fit_garch(bars, q=2, distribution="t").state()["estimates"][0]["parameters"]
    monkeypatch.setattr(estimation, "minimize", lambda *arguments, jac, **options: minimize(*arguments, **options))
    np.testing.assert_array_equal(actual, fit_garch(bars, q=2, distribution="t").state()["estimates"][0]["parameters"])


def test_refit_recovers_from_fit_without_arch_effect():
    homoscedastic, clustered = np.tile([0.004, -0.004, 0.012, -0.012], 50), simulate_gjr()
    model = fit_garch(make_return_bars(homoscedastic))
    model.fit(clustered)
    assert model.describe(clustered).figures == pytest.approx(
        fit_garch(clustered).describe(clustered).figures, abs=1e-2
    )


def test_auto_order_recovers_second_arch_lag():
    bars = simulate_gjr(3000, alphas=(0.1, 0.5), gamma=0, beta=0)
    model = fit_garch(bars, p="auto", q="auto", max_order=2, distribution="t")
    findings = model.describe(bars)
    assert model.order == (2, 0)
    assert findings.choices["order"] == "(2, 0)"
    assert len(findings.tables["orders"]) == 6


@pytest.mark.parametrize("variant", ARCH_PROCESSES)
def test_crash_leaves_earlier_forecasts_unchanged_and_raises_next(variant):
    bars, origins = simulate_gjr(400), np.arange(60)
    model = fit_garch(bars, variant=variant)
    crashed = replace(bars, y=np.where(np.arange(400) == 40, -0.2, bars.y))
    before, after = (model.forecast(series, origins, 3) for series in (bars, crashed))
    np.testing.assert_array_equal(after[:40], before[:40])
    assert after[40, 0] > 2 * before[40, 0]


@pytest.mark.parametrize("variant", ARCH_PROCESSES)
def test_largest_order_fits_short_history_with_bounded_forecasts(variant):
    bars = Target("volatility").make_bars(simulated_prices(108))
    model = fit_garch(bars[:65], variant=variant, p=3, q=3, distribution="t")
    forecasts = model.forecast(bars, np.arange(64, 107), 500)
    assert 1e-3 < forecasts.min() <= forecasts.max() < 0.1
    assert len(model.describe(bars[:65]).residuals["standardised"]) == 65


def test_egarch_with_student_t_passes_conformance_suite():
    check_forecaster(model_spec("garch", "model.variant=egarch", "model.distribution=t"))


def test_invalid_input_raises_descriptive_error():
    with pytest.raises(FitError, match="all equal"):
        fit_garch(make_return_bars(np.zeros(300)))
    with pytest.raises(FitError, match="needs 28 bars"):
        fit_garch(simulate_gjr(20), p=6, q=6)
    with pytest.raises(ConfigError, match="p=0 must be 1 or more"):
        make_model("garch", "model.p=0")
    with pytest.raises(ConfigError, match="target=volatility"):
        make_model("garch").check_kind("level")


def test_bars_before_training_window_do_not_affect_forecasts():
    bars = Target("volatility").make_bars(simulated_prices(1500))
    model, origins = make_model("garch"), np.arange(1459, 1480)
    model.fit(bars[1400:1460])
    np.testing.assert_array_equal(model.forecast(bars, origins, 2), model.forecast(bars[1400:], origins - 1400, 2))
