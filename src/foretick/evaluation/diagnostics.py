"""Descriptive statistics and hypothesis tests for a series or for residuals.

Each result has a `reading`: its interpretation, as a sentence for the user.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from foretick.data.bars import Floats
from foretick.errors import DataError
from foretick.models.identification import (
    SIGNIFICANCE_LEVEL,
    compute_acf,
    compute_pacf,
    compute_white_noise_band,
    run_unit_root_test,
)

MIN_SAMPLE_SIZE = 10
_MAX_TEST_LAGS = 10
_MAX_CORRELOGRAM_LAGS = 20


@dataclass(frozen=True)
class SeriesDescription:
    """`sd` divides by n - 1. `skewness` and `kurtosis` are unadjusted moment ratios: 0 and 3 for a normal series."""

    n: int
    mean: float
    sd: float
    min: float
    q1: float
    median: float
    q3: float
    max: float
    skewness: float
    kurtosis: float

    @property
    def reading(self) -> str:
        skew_direction = "right" if self.skewness > 0 else "left"
        symmetry = f"Skewed to the {skew_direction}" if abs(self.skewness) > 0.5 else "Roughly symmetric"
        tails = "heavier than" if self.kurtosis > 4 else "lighter than" if self.kurtosis < 2.5 else "like"
        return f"{symmetry}, with tails {tails} a normal distribution's."


@dataclass(frozen=True)
class DiagnosticTest:
    """The result of one hypothesis test. `reading` interprets it at the 5% significance level."""

    name: str
    statistic: float
    p_value: float
    lags: int | None
    reading: str


@dataclass(frozen=True, eq=False)
class Correlogram:
    """Element i of `acf` and `pacf` is for lag i + 1. For white noise, 95% of them lie in [-band, band]."""

    acf: Floats
    pacf: Floats
    band: float

    @property
    def reading(self) -> str:
        acf_count, pacf_count = (np.count_nonzero(np.abs(values) > self.band) for values in (self.acf, self.pacf))
        return (
            f"Of {len(self.acf)} lags, {acf_count} of the ACF and {pacf_count} of the PACF lie outside the white-noise "
            "band. Chance alone puts one in twenty there."
        )


def describe_series(series: Floats) -> SeriesDescription:
    _validate_series(series)
    minimum, q1, median, q3, maximum = np.quantile(series, [0, 0.25, 0.5, 0.75, 1]).tolist()
    skewness, kurtosis = _compute_shape_moments(series)
    return SeriesDescription(
        len(series),
        float(series.mean()),
        float(series.std(ddof=1)),
        minimum,
        q1,
        median,
        q3,
        maximum,
        skewness,
        kurtosis,
    )


def compute_correlogram(series: Floats) -> Correlogram:
    """It has 20 lags, or a quarter of the length of a short series."""
    _validate_series(series)
    lags = min(_MAX_CORRELOGRAM_LAGS, len(series) // 4)
    return Correlogram(compute_acf(series, lags), compute_pacf(series, lags), compute_white_noise_band(len(series)))


def compute_normal_quantiles(series: Floats) -> tuple[Floats, Floats]:
    """The points of a QQ plot: the standard normal quantiles, and the sorted standardized `series`."""
    return scipy.special.ndtri((np.arange(len(series)) + 0.5) / len(series)), np.sort(series - series.mean()) / (
        series.std() or 1
    )


def run_adf_test(series: Floats) -> DiagnosticTest:
    """The augmented Dickey-Fuller test with a constant, and with lags chosen by AIC."""
    _validate_series(series)
    return _interpret_test(
        "ADF",
        *run_unit_root_test(series, "adf"),
        if_rejected="Stationary: a unit root is rejected.",
        otherwise="A unit root cannot be rejected, so difference the series.",
    )


def run_kpss_test(series: Floats) -> DiagnosticTest:
    """The KPSS test of stationarity around a constant. Its lookup table limits the p-value to [0.01, 0.1]."""
    _validate_series(series)
    return _interpret_test(
        "KPSS",
        *run_unit_root_test(series, "kpss"),
        if_rejected="Not stationary, so difference the series.",
        otherwise="No evidence against stationarity.",
    )


def run_ljung_box_test(series: Floats) -> DiagnosticTest:
    """It has one degree of freedom for each lag, also for residuals, as in statsmodels' summary of a fit."""
    lags, size = _choose_test_lags(series), len(series)
    statistic = size * (size + 2) * float(np.sum(compute_acf(series, lags) ** 2 / (size - np.arange(1, lags + 1))))
    return _interpret_test(
        "Ljung-Box",
        statistic,
        scipy.special.chdtrc(lags, statistic),
        lags,
        if_rejected="Autocorrelated: past values say something about later ones. This is no test of stationarity.",
        otherwise="No evidence of autocorrelation: past values give a linear model nothing to use.",
    )


def run_arch_lm_test(series: Floats) -> DiagnosticTest:
    """Engle's test, on the demeaned series."""
    from statsmodels.stats.diagnostic import het_arch

    lags = _choose_test_lags(series)
    statistic, p_value = het_arch((series - series.mean()) / series.std(), nlags=lags, result_object=True)[:2]
    return _interpret_test(
        "ARCH-LM",
        statistic,
        p_value,
        lags,
        if_rejected="Volatility clusters, so a GARCH model has something to forecast.",
        otherwise="No evidence that volatility clusters.",
    )


def run_jarque_bera_test(series: Floats) -> DiagnosticTest:
    _validate_series(series)
    skewness, kurtosis = _compute_shape_moments(series)
    statistic = len(series) * (skewness**2 / 6 + (kurtosis - 3) ** 2 / 24)
    return _interpret_test(
        "Jarque-Bera",
        statistic,
        scipy.special.chdtrc(2, statistic),
        None,
        if_rejected="Not normal, so do not trust intervals that assume it.",
        otherwise="No evidence against a normal distribution.",
    )


def run_series_tests(series: Floats) -> list[DiagnosticTest]:
    tests = (run_adf_test, run_kpss_test, run_ljung_box_test, run_arch_lm_test, run_jarque_bera_test)
    return [run_test(series) for run_test in tests]


def compute_residual_metrics(residuals: Floats) -> dict[str, float]:
    """The Ljung-Box and Jarque-Bera statistics and p-values. Empty if `residuals` is too short or constant."""
    residuals = residuals[np.isfinite(residuals)]
    try:
        ljung_box, jarque_bera = run_ljung_box_test(residuals), run_jarque_bera_test(residuals)
    except DataError:
        return {}
    return {
        "ljung_box": ljung_box.statistic,
        "jarque_bera": jarque_bera.statistic,
        "ljung_box_p": ljung_box.p_value,
        "jarque_bera_p": jarque_bera.p_value,
    }


def _interpret_test(
    name: str, statistic: float, p_value: float, lags: int | None, *, if_rejected: str, otherwise: str
) -> DiagnosticTest:
    return DiagnosticTest(
        name, float(statistic), float(p_value), lags, if_rejected if p_value < SIGNIFICANCE_LEVEL else otherwise
    )


def _compute_shape_moments(series: Floats) -> tuple[float, float]:
    """The skewness and the kurtosis."""
    size, centered = len(series), series - series.mean()
    standardized = centered / np.sqrt(centered @ centered / size)
    squares = standardized**2
    return float(squares @ standardized) / size, float(squares @ squares) / size


def _choose_test_lags(series: Floats) -> int:
    """10, or a fifth of the length of a short series."""
    _validate_series(series)
    return min(_MAX_TEST_LAGS, len(series) // 5)


def _validate_series(series: Floats) -> None:
    if len(series) < MIN_SAMPLE_SIZE:
        raise DataError(f"The tests need {MIN_SAMPLE_SIZE} values or more; got {len(series)}. Use a longer history.")
    if not np.ptp(series) > 0:  # negated so that NaN fails
        raise DataError("The series is constant or contains NaN, so it cannot be tested. Check the close column.")
