import itertools
import math
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from model_factory import score_model
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.arima_process import arma_generate_sample
from statsmodels.tsa.statespace.tools import constrain_stationary_univariate

import foretick
from foretick.data.bars import Bars
from foretick.data.targets import Target
from foretick.errors import ConfigError, FitError
from foretick.models.arima import Arima
from foretick.models.arima.likelihood import evaluate_likelihood
from foretick.models.serialization import deserialize_state, serialize_state
from foretick.models.specs import build_model
from foretick.testing import check_forecaster, model_spec, simulated_prices

DEFAULT_SPEC = model_spec("arima")
ORDERS = list(itertools.product(range(5), range(5)))

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:statsmodels", "error::RuntimeWarning:foretick")


def make_arima(**settings) -> Arima:
    return build_model(DEFAULT_SPEC | settings)


def make_bars(values, kind="level"):
    y = np.array(values, dtype=float)
    return Bars(pd.bdate_range("2000-01-03", periods=len(y)).to_numpy("datetime64[s]"), y, kind, {"close": y})


def fit_arima(bars, **settings):
    model = make_arima(**settings)
    model.fit(bars)
    return model


def simulate_arima(ar=(), ma=(), size=1000, d=0, seed=0):
    noise = np.random.default_rng(seed).standard_normal
    y = arma_generate_sample([1, *-np.array(ar)], [1, *ma], size, distrvs=noise, burnin=200)
    for _ in range(d):
        y = y.cumsum()
    return make_bars(y)


def load_reference_series(shared, name):
    return make_bars(pd.read_csv(shared / "reference" / f"{name}.csv")["value"])


def make_random_case(seed):
    """A model fitted to a series of a random order and length, and statsmodels' filter at the same parameters."""
    rng = np.random.default_rng(seed)
    p, d, q = (int(value) for value in rng.integers([7, 3, 7]))
    ar, ma = (constrain_stationary_univariate(rng.normal(0, 0.7, lags)) if lags else np.zeros(0) for lags in (p, q))
    bars = simulate_arima(ar, -ma, int(rng.choice([25, 60, 400])), d, seed)
    mean, drift = (bool(flag) for flag in rng.integers(2, size=2))
    model = fit_arima(bars, p=p, d=d, q=q, mean=mean, drift=drift)
    estimate = model.estimate
    oracle = ARIMA(bars.y, order=(p, d, q), trend=[int("mean" in estimate.terms), int("drift" in estimate.terms)])
    # By default statsmodels approximates both the diffuse initial level and the filter's steady state.
    oracle.ssm.tolerance = 0
    if d:
        oracle.ssm.initialization.unset((0, d))
        oracle.ssm.initialization.set((0, d), "diffuse")
    return bars, model, oracle.filter([*estimate.beta, *estimate.ar, *estimate.ma, estimate.sigma2], cov_type="none")


@pytest.mark.parametrize(
    ("name", "order", "coefficients", "sigma2", "log_likelihood", "aic"),
    [
        ("lh", (1, 0, 0), [0.5739, 2.4133], 0.1975, -29.38, 64.76),
        ("lh", (3, 0, 0), [0.6448, -0.0634, -0.2198, 2.3931], 0.1787, -27.09, 64.18),
        ("lh", (1, 0, 1), [0.4522, 0.1982, 2.4101], 0.1923, -28.76, 65.52),
        ("WWWusage", (1, 1, 1), [0.6504, 0.5256], 9.793, -254.15, 514.3),
    ],
)
def test_estimates_match_published_r_results(shared, name, order, coefficients, sigma2, log_likelihood, aic):
    bars = load_reference_series(shared, name)
    findings = fit_arima(bars, **dict(zip("pdq", order, strict=True))).describe(bars)
    assert findings.tables["coefficients"]["estimate"].tolist() == pytest.approx(coefficients, abs=1e-3)
    assert findings.figures["sigma2"] == pytest.approx(sigma2, abs=1e-3)
    assert [findings.figures["log_likelihood"], findings.figures["aic"]] == pytest.approx(
        [log_likelihood, aic], abs=0.01
    )


def test_linear_trend_estimate_matches_published_r_result(shared):
    estimate = fit_arima(load_reference_series(shared, "LakeHuron"), p=2, d=0, q=0, drift=True).estimate
    mean, drift = estimate.beta
    mean_in_1920 = mean + drift * (1920 - 1874)
    assert [*estimate.ar, mean_in_1920, drift, estimate.sigma2] == pytest.approx(
        [1.0048, -0.2913, 579.0993, -0.0216, 0.4566], abs=1e-3
    )
    assert [estimate.log_likelihood, estimate.aic] == pytest.approx([-101.2, 212.4], abs=0.01)


def test_forecasts_and_standard_error_match_published_r_results(shared):
    bars = load_reference_series(shared, "lh")
    expected = [2.4602, 2.2708, 2.1986, 2.2607, 2.3470, 2.4145, 2.4389, 2.4315, 2.4102, 2.3917, 2.3827, 2.3827]
    assert fit_arima(bars, p=3, d=0, q=0).forecast(bars, np.array([47]), 12)[0] == pytest.approx(expected, abs=1e-3)
    table = fit_arima(bars, p=1, d=0, q=0).describe(bars).tables["coefficients"]
    assert table["std_error"][0] == pytest.approx(0.1161, abs=2e-4)


@pytest.mark.parametrize("seed", range(60))
def test_likelihood_forecasts_and_residuals_equal_statsmodels_at_the_same_parameters(seed):
    bars, model, oracle = make_random_case(seed)
    estimate, d = model.estimate, model.estimate.order.d
    assert estimate.log_likelihood == pytest.approx(oracle.llf_obs[d:].sum(), abs=1e-5)
    origins = np.array([*range(model.warmup - 1, 9), len(bars) // 2, len(bars) - 1])
    expected = [oracle.predict(origin + 1, origin + 9, dynamic=True) for origin in origins]
    np.testing.assert_allclose(model.forecast(bars, origins, 9), expected, rtol=1e-7, atol=1e-5)
    standardised = model.describe(bars).residuals["residuals"] / math.sqrt(estimate.sigma2)
    np.testing.assert_allclose(standardised, oracle.standardized_forecasts_error[0, d:], atol=1e-5)


@pytest.mark.parametrize(
    ("p", "q", "seasonal", "regressor_count", "size"),
    [
        (1, 1, (0, 0, 0), 0, 900),
        (3, 2, (0, 0, 0), 1, 30),
        (2, 6, (0, 0, 0), 2, 40),
        (0, 6, (0, 0, 0), 0, 9),
        (1, 1, (1, 1, 12), 1, 100),
        (3, 4, (2, 2, 2), 0, 60),
        (0, 0, (2, 0, 5), 2, 50),
        (2, 0, (0, 2, 4), 0, 20),
    ],
)
def test_analytic_gradient_matches_finite_differences(p, q, seasonal, regressor_count, size):
    rng, (seasonal_p, seasonal_q, period) = np.random.default_rng(size), seasonal
    point, data = rng.normal(size=p + q + seasonal_p + seasonal_q), rng.normal(size=(regressor_count + 1, size))
    layout = p, seasonal_p, q, period
    expected = [
        (evaluate_likelihood(point + delta, layout, data)[0] - evaluate_likelihood(point - delta, layout, data)[0])
        / 2e-6
        for delta in 1e-6 * np.eye(len(point))
    ]
    np.testing.assert_allclose(evaluate_likelihood(point, layout, data)[1], expected, atol=1e-6)


@pytest.mark.parametrize(("d", "trend"), [(0, "ct"), (1, "t"), (2, "n")])
def test_findings_match_statsmodels_fit(d, trend):
    bars = simulate_arima([0.6, -0.3], [0.4], size=200, d=d)
    findings = fit_arima(bars, p=2, d=d, q=1, drift=True).describe(bars)
    oracle = ARIMA(bars.y, order=(2, d, 1), trend=trend).fit(cov_type="approx")
    table = findings.tables["coefficients"].set_index("term").loc[[*["mean", "drift"][d:], "ar1", "ar2", "ma1"]]
    # The optimiser of statsmodels has a looser tolerance.
    assert findings.figures["log_likelihood"] > oracle.llf - 1e-4
    assert (np.abs(table["estimate"] - oracle.params[:-1]) < 0.02 * oracle.bse[:-1]).all()
    np.testing.assert_allclose(table["std_error"], oracle.bse[:-1], rtol=2e-3)
    np.testing.assert_allclose(table["p_value"], oracle.pvalues[:-1], atol=0.01)
    assert [findings.figures["aic"], findings.figures["bic"]] == pytest.approx([oracle.aic, oracle.bic], abs=0.01)
    assert findings.choices == {"order": f"(2,{d},1)"}


@pytest.mark.parametrize("d", range(3))
def test_every_order_in_search_space_fits_short_series_and_is_scale_invariant(d):
    bars = Target().make_bars(simulated_prices(66))
    rescaled, origins = replace(bars, y=bars.y / 1e6), np.arange(40, 66)
    for p, q in ORDERS:
        expected, actual = (
            fit_arima(series, p=p, d=d, q=q).forecast(series, origins, 30) for series in (bars, rescaled)
        )
        np.testing.assert_allclose(actual * 1e6, expected, rtol=1e-9)
        assert np.abs(expected[:, 0] / bars.y[origins] - 1).max() < 0.2


def test_warm_refit_reaches_cold_fit_likelihood():
    bars = simulate_arima([0.5, -0.3], [0.4, 0.2], size=900, d=1)
    model = fit_arima(bars[:600], p=2, q=2)
    for end in range(601, 901, 23):
        model.fit(bars[:end])
        assert model.estimate.log_likelihood == pytest.approx(
            fit_arima(bars[:end], p=2, q=2).estimate.log_likelihood, abs=1e-3
        )


def test_warm_refit_recovers_from_ma_root_on_unit_circle():
    model = fit_arima(simulate_arima(), p=0, d=1, q=1)
    assert model.estimate.ma[0] < -0.995
    model.fit(simulate_arima(ma=[-0.5], d=1))
    assert model.estimate.ma[0] == pytest.approx(-0.5, abs=0.06)


def test_memory_grows_as_ma_root_approaches_unit_circle():
    assert fit_arima(simulate_arima([0.5], d=1), p=3, q=0).memory == 4
    assert fit_arima(simulate_arima(), p=0, d=1, q=1).memory == 1999
    bars = simulate_arima(ma=[-0.95], d=1)
    model = fit_arima(bars, p=0, q=1)
    from_all_bars, from_memory, from_ten_bars = (
        model.forecast(history, np.array([len(history) - 1]), 1)
        for history in (bars, bars[-model.memory :], bars[-10:])
    )
    assert model.memory < 400
    assert abs(from_memory - from_all_bars) < 1e-3 < abs(from_ten_bars - from_all_bars)


def test_linear_trend_is_aligned_by_date_for_any_slice_of_bars():
    bars = make_bars(simulate_arima().y + 0.5 * np.arange(1000))
    model = make_arima(p=0, d=0, q=0, drift=True)
    model.restore(deserialize_state(serialize_state(fit_arima(bars[300:600], p=0, d=0, q=0, drift=True).state())))
    for start, end in [(0, 100), (0, 700), (300, 400), (450, 1000), (800, 900)]:
        forecast = model.forecast(bars[start:end], np.array([end - start - 1]), 1)
        assert forecast == pytest.approx(0.5 * end, abs=1)


@pytest.mark.parametrize(("target", "d"), [("close", 1), ("cumulative_return", 1), ("return", 0), ("log_return", 0)])
def test_default_d_is_one_for_levels_and_zero_for_returns(target, d):
    assert fit_arima(Target(target).make_bars(simulated_prices())).estimate.order.d == d


def test_defaults_have_skill_on_ar1_returns_and_none_on_random_walk():
    ar1, random_walk = (score_model(make_arima(), simulated_prices(1500, autocorrelation=value)) for value in (0.5, 0))
    assert ar1.metrics["relative_rmse"] == pytest.approx(math.sqrt(1 - 0.5**2), abs=0.05)
    assert random_walk.metrics["relative_rmse"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "settings", [{"p": 2, "d": 2, "q": 1}, {"d": 0, "drift": True}, {"p": "auto", "d": "auto", "q": "auto"}]
)
def test_non_default_settings_pass_conformance_suite(settings):
    check_forecaster(DEFAULT_SPEC | settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"p": -1}, "p=-1 must be from 0 to 60"),
        ({"d": 3}, "d=3 must be from 0 to 2"),
        ({"q": 1.5}, "q=1.5 must be a whole number or auto"),
        ({"selection": "bic"}, "no effect while p and q are fixed. Set p=auto"),
        ({"unit_root_test": "adf"}, "no effect while d is fixed. Set d=auto"),
    ],
)
def test_invalid_or_ineffective_argument_raises_config_error(settings, message):
    with pytest.raises(ConfigError, match=message):
        make_arima(**settings)


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        (np.sin(np.arange(10)), {"p": 4, "q": 4}, r"ARIMA\(4,1,4\) needs 12 bars to fit on, and has 10. Lower p"),
        (np.full(50, 3.3), {}, "constant or a straight line"),
        (np.full(50, 3.3), {"d": "auto"}, "constant or a straight line"),
        (np.arange(50) / 10, {"drift": True}, "constant or a straight line"),
    ],
)
def test_short_or_degenerate_series_raises_fit_error(values, settings, message):
    with pytest.raises(FitError, match=message):
        fit_arima(make_bars(values), **settings)


@pytest.mark.parametrize("values", [np.arange(200.0), 9 + np.sin(np.arange(200) / 3), np.arange(200) % 2])
def test_noiseless_series_is_extrapolated(values):
    bars = make_bars(values)
    for p, q in [(2, 0), (2, 2), (4, 4)]:
        model = fit_arima(bars[:190], p=p, q=q)
        assert model.forecast(bars, np.array([189]), 10)[0] == pytest.approx(values[190:], abs=0.02)
        assert np.isfinite(model.describe(bars[:190]).residuals["residuals"]).all()


def test_saved_model_forecasts_from_zip_without_cache_directory_or_statsmodels(tmp_path):
    package = Path(foretick.__file__).parent
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        for file in package.rglob("*.py"):
            archive.write(file, file.relative_to(package.parent))
    bars = simulate_arima([0.5], [0.3], size=100, d=1)
    model = fit_arima(bars, q=1)
    (tmp_path / "state").write_bytes(
        serialize_state({"model": model.state(), "spec": DEFAULT_SPEC | {"q": 1}, "y": bars.y, "dates": bars.dates})
    )
    script = """
import os, pathlib, sys, numpy
sys.path.insert(0, os.path.abspath("code.zip"))
os.environ["HOME"] = os.environ["XDG_CACHE_HOME"] = os.path.abspath("state")  # a file, so mkdir fails below it
from foretick.data.bars import Bars
from foretick.models import arima, serialization, specs
saved = serialization.deserialize_state(pathlib.Path("state").read_bytes())
model = specs.build_model(saved["spec"])
model.restore(saved["model"])
print(model.forecast(Bars(saved["dates"], saved["y"], "level", {}), numpy.array([99]), 1)[0, 0])
assert "code.zip" in arima.__file__ and "statsmodels" not in sys.modules
"""
    stdout = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout
    assert float(stdout) == pytest.approx(model.forecast(bars, np.array([99]), 1)[0, 0])


@pytest.mark.integration
def test_every_order_fits_real_prices_and_90_percent_reach_statsmodels_likelihood(shared):
    rng, is_reached = np.random.default_rng(0), []
    for file in sorted((shared / "universe").glob("*.csv")):
        bars = make_bars(pd.read_csv(file).rename(columns=str.lower)["close"].dropna()[-1000:])
        estimates = [fit_arima(bars, p=p, q=q).estimate for p, q in ORDERS]
        for estimate in rng.choice(estimates, 3, replace=False):
            oracle = ARIMA(np.diff(bars.y), order=estimate.order._replace(d=0), trend="n").fit(cov_type="none")
            is_reached.append(estimate.log_likelihood > oracle.llf - 0.05)
    assert np.mean(is_reached) >= 0.9


def test_bars_before_training_window_do_not_affect_forecasts():
    """Differenced twice, a random walk gets an MA root on the unit circle, whose filter has unbounded memory."""
    bars = Target().make_bars(simulated_prices(1500))
    model = fit_arima(bars[1400:1460], p=0, d=2, q=1)
    assert model.estimate.ma[0] == pytest.approx(-1, abs=0.01)
    origins = np.arange(1459, 1480)
    np.testing.assert_array_equal(model.forecast(bars, origins, 2), model.forecast(bars[1400:], origins - 1400, 2))
    assert model.forecast(bars, np.arange(1, 1480), 1).shape == (1479, 1)
