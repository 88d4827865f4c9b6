import subprocess
import sys
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.stats.stattools import jarque_bera
from statsmodels.tsa import stattools
from statsmodels.tsa.stattools import kpss

from foretick.errors import DataError
from foretick.evaluation import diagnostics

NOISE = np.random.default_rng(1).normal(size=1000)
HEAVY_TAILED = np.random.default_rng(2).standard_t(5, size=300)
AUTOCORRELATED = np.convolve(NOISE, np.ones(3), "valid")
HETEROSKEDASTIC = NOISE * np.repeat([1, 4] * 5, 100)


def test_description_matches_pandas_and_scipy():
    result = diagnostics.describe_series(HEAVY_TAILED)
    expected = [
        *pd.Series(HEAVY_TAILED).describe(),
        stats.skew(HEAVY_TAILED),
        stats.kurtosis(HEAVY_TAILED, fisher=False),
    ]
    assert astuple(result) == pytest.approx(expected)
    assert diagnostics.describe_series(NOISE).reading == "Roughly symmetric, with tails like a normal distribution's."
    assert "right, with tails heavier" in diagnostics.describe_series(np.exp(NOISE)).reading


def test_description_matches_table_1_of_arima_svr_paper(shared):
    table = pd.read_csv(shared / "papers" / "EC.csv")
    result = diagnostics.describe_series(table["Close"][table["Date"] <= "2022-04-04"].to_numpy())
    published = [3410, 25.3802, 15.7001, 5.4, 12.605, 19.12, 38.7575, 67.48]
    assert astuple(result)[:8] == pytest.approx(published, abs=1e-3)


def test_correlogram_matches_statsmodels():
    result = diagnostics.compute_correlogram(AUTOCORRELATED)
    np.testing.assert_allclose(result.acf, stattools.acf(AUTOCORRELATED, nlags=20)[1:], atol=1e-12)
    np.testing.assert_allclose(result.pacf, stattools.pacf(AUTOCORRELATED, nlags=20, method="ywm")[1:], atol=1e-12)
    assert diagnostics.compute_correlogram(NOISE.cumsum()).reading.startswith("Of 20 lags, 20 of the ACF")


def test_acf_is_zero_for_constant_series_and_excess_lags():
    assert diagnostics.compute_acf(np.array([1.0, 2.0, 3.0]), 4).tolist() == [0, -0.5, 0, 0]
    assert diagnostics.compute_acf(np.full(30, 0.1), 2).tolist() == [0, 0]


@pytest.mark.parametrize(("series", "lags"), [(HEAVY_TAILED, 10), (NOISE, 10), (AUTOCORRELATED[:30], 6)])
def test_residual_metrics_match_statsmodels(series, lags):
    expected = [*acorr_ljungbox(series, lags=[lags]).iloc[0], *jarque_bera(series)[:2]]
    result = diagnostics.compute_residual_metrics(np.append(np.nan, series))
    assert [result[name] for name in ("ljung_box", "ljung_box_p", "jarque_bera", "jarque_bera_p")] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("residuals", [np.zeros(50), NOISE[:5], np.full(50, np.nan)])
def test_residual_metrics_are_empty_for_short_constant_or_nan_input(residuals):
    assert diagnostics.compute_residual_metrics(residuals) == {}


def test_residual_metrics_import_no_heavy_library():
    script = """
import sys, numpy
from foretick.evaluation.diagnostics import compute_residual_metrics
assert compute_residual_metrics(numpy.sin(numpy.arange(99)))
assert not {"statsmodels", "scipy.stats", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("run_test", "series", "reading"),
    [
        (diagnostics.run_adf_test, NOISE, "Stationary"),
        (diagnostics.run_adf_test, NOISE.cumsum(), "A unit root cannot be rejected"),
        (diagnostics.run_kpss_test, NOISE, "No evidence against stationarity"),
        (diagnostics.run_kpss_test, NOISE.cumsum(), "Not stationary"),
        (diagnostics.run_ljung_box_test, NOISE, "No evidence of autocorrelation"),
        (diagnostics.run_ljung_box_test, AUTOCORRELATED, "Autocorrelated"),
        (diagnostics.run_arch_lm_test, NOISE, "No evidence that volatility clusters"),
        (diagnostics.run_arch_lm_test, HETEROSKEDASTIC + 100, "Volatility clusters"),
        (diagnostics.run_jarque_bera_test, NOISE, "No evidence against a normal"),
        (diagnostics.run_jarque_bera_test, HEAVY_TAILED, "Not normal"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_diagnostic_detects_simulated_property_and_is_scale_invariant(run_test, series, reading):
    assert run_test(series).reading.startswith(reading)
    assert run_test(series / 1e9).statistic == pytest.approx(run_test(series).statistic)


def test_all_diagnostics_run_at_min_sample_size():
    results = diagnostics.run_series_tests(NOISE[: diagnostics.MIN_SAMPLE_SIZE])
    assert [result.name for result in results] == ["ADF", "KPSS", "Ljung-Box", "ARCH-LM", "Jarque-Bera"]
    assert all(0 <= result.p_value <= 1 for result in results)


@pytest.mark.parametrize(("series", "message"), [(NOISE[:9], "need 10 values"), (np.ones(50), "constant")])
def test_short_or_constant_series_raises_data_error(series, message):
    with pytest.raises(DataError, match=message):
        diagnostics.run_series_tests(series)


@pytest.mark.filterwarnings("ignore:The test statistic is outside")
@pytest.mark.parametrize("size", [10, 40, 512])
def test_kpss_test_equals_that_of_statsmodels(size):
    noise = np.random.default_rng(size).normal(size=size)
    for series in (noise, noise.cumsum(), np.diff(noise, prepend=0), noise + np.linspace(0, 0.4, size)):
        actual, expected = diagnostics.run_kpss_test(series), kpss(series, result_object=True)
        assert (actual.statistic, actual.p_value) == pytest.approx((expected.statistic, expected.pvalue))
        assert actual.lags == expected.lags
