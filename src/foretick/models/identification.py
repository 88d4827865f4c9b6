"""Model identification before any fit: correlograms, unit-root tests and the seasonal period."""

from typing import Literal

import numpy as np

from foretick.data.bars import Floats

UnitRootTest = Literal["kpss", "adf"]

SIGNIFICANCE_LEVEL = 0.05
MAX_DIFFERENCES = 2
_KPSS_P_VALUES = {0.347: 0.1, 0.463: 0.05, 0.574: 0.025, 0.739: 0.01}
"""By critical value, from table 1 of the paper."""


def compute_acf(series: Floats, lags: int) -> Floats:
    """The sample autocorrelations at lags 1 to `lags`. They are zero from lag `len(series)` on, and for a constant."""
    if np.ptp(series) == 0:
        return np.zeros(lags)
    centred = series - series.mean()
    return np.array([centred[lag:] @ centred[:-lag] for lag in range(1, lags + 1)]) / float(centred @ centred)


def compute_pacf(series: Floats, lags: int) -> Floats:
    """The sample partial autocorrelations at lags 1 to `lags`, by the Durbin-Levinson recursion."""
    acf, partials, ar = compute_acf(series, lags), np.zeros(lags), np.zeros(0)
    for lag in range(lags):
        partials[lag] = (acf[lag] - ar[::-1] @ acf[:lag]) / (1 - ar @ acf[:lag])
        ar = np.append(ar - partials[lag] * ar[::-1], partials[lag])
    return partials


def compute_white_noise_band(sample_size: int) -> float:
    """The half-width of the 95% confidence band of the sample ACF and PACF of white noise."""
    return float(1.96 / np.sqrt(sample_size))


def select_period(series: Floats, max_period: int, min_period: int = 1) -> int:
    """The period at which one mean per phase fits the stationary `series` with the lowest BIC. 1 means no season.

    A period above `min_period` needs three full cycles.
    """
    size, centred = len(series), series - series.mean()
    indices, total = np.arange(size), float(centred @ centred)

    def compute_bic(period: int) -> float:
        phases = indices % period
        explained = np.sum(np.bincount(phases, centred) ** 2 / np.bincount(phases))
        return float(size * np.log(max(1 - explained / total, 1e-12)) + period * np.log(size))

    periods = range(min_period, min(max_period, size // 3) + 1)
    return min(periods, key=compute_bic) if periods and total > 0 else min_period


def run_unit_root_test(series: Floats, test: UnitRootTest) -> tuple[float, float, int]:
    """The statistic, p-value and lag count, with a constant and no trend.

    The null hypothesis of ADF is a unit root, and that of KPSS is stationarity.
    """
    standardized = (series - series.mean()) / series.std()
    if test == "kpss":
        return _run_kpss_test(standardized)
    from statsmodels.tsa.stattools import adfuller

    result = adfuller(standardized, _select_adf_lags(standardized), autolag=None, result_object=True)
    return float(result.statistic), float(result.pvalue), int(result.lags)


def _select_adf_lags(series: Floats) -> int:
    """The lag count that statsmodels selects by AIC. It fits each regression, but one QR decomposition has them all."""
    max_lags = min(int(np.ceil(12 * (len(series) / 100) ** 0.25)), len(series) // 2 - 2)
    differences = np.lib.stride_tricks.sliding_window_view(np.diff(series), max_lags + 1)
    size = len(differences)
    columns = np.column_stack([np.ones(size), series[max_lags:-1], differences[:, -2::-1], differences[:, -1]])
    squares = np.linalg.qr(columns, mode="r")[:, -1] ** 2
    residual_sums = np.cumsum(squares[::-1])[::-1][2:]
    with np.errstate(divide="ignore"):
        return int(np.argmin(size * np.log(residual_sums) + 2 * np.arange(len(residual_sums))))


def _run_kpss_test(standardized: Floats) -> tuple[float, float, int]:
    """Kwiatkowski, Phillips, Schmidt and Shin (1992), with the lag count of Hobijn, Franses and Ooms (2004).

    It equals the test of statsmodels, whose import takes longer than a whole backtest with d=auto.
    """
    size = len(standardized)
    acf = compute_acf(standardized, int(size ** (2 / 9)))
    ratio = 2 * acf @ np.arange(1, len(acf) + 1) / (1 + 2 * acf.sum())
    lags = int(min(1.1447 * (ratio**2) ** (1 / 3) * size ** (1 / 3), size - 1))
    long_run_variance = 1 + 2 * compute_acf(standardized, lags) @ (1 - np.arange(1, lags + 1) / (lags + 1))
    statistic = float(np.sum(standardized.cumsum() ** 2) / size**2 / long_run_variance)
    return statistic, float(np.interp(statistic, list(_KPSS_P_VALUES), list(_KPSS_P_VALUES.values()))), lags


def count_required_differences(series: Floats, test: UnitRootTest) -> int:
    """The minimum d, at most `MAX_DIFFERENCES`, at which `test` finds the differenced `series` stationary at 5%."""
    for d in range(MAX_DIFFERENCES):
        differenced = np.diff(series, d)
        # ADF indicates stationarity by rejecting its null hypothesis, and KPSS by not rejecting its own.
        if np.ptp(differenced) == 0 or (run_unit_root_test(differenced, test)[1] < SIGNIFICANCE_LEVEL) == (
            test == "adf"
        ):
            return d
    return MAX_DIFFERENCES
