"""The base class of the grey models: the curve fitted at each origin, its residual correction, guard and accuracy."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from foretick.data.bars import Bars, Floats, Ints
from foretick.errors import FitError
from foretick.models.base import Findings, StatelessForecaster, format_model_name, validate_argument

_MAX_LOG_CHANGE = math.log(2)
"""The guard rejects a forecast that doubles or halves the price, however volatile the window is."""
_MAX_BATCH_ELEMENTS = 200_000


@dataclass(kw_only=True)
class GreyModel(StatelessForecaster):
    """A function of time, which is estimated again on the `window` that ends at each origin. `fit` only validates."""

    window: int = 30
    correction: int = 1
    guard: float | None = 4.0

    # A cumulative sum smooths a series only if the series is positive, which returns are not.
    kinds = frozenset({"level"})
    events: ClassVar[Mapping[str, str]] = {
        "grey_fallbacks": "The fitted curve was out of bounds, so these forecasts are the last close."
    }
    terms: ClassVar[tuple[str, ...]]
    """The names of the coefficients. The last is the constant."""

    def __post_init__(self) -> None:
        validate_argument(self, "window", self.window >= self.warmup, f"{self.warmup} or more")
        validate_argument(
            self, "correction", 0 <= self.correction < self.window, f"from 0 to below window={self.window}"
        )
        validate_argument(self, "guard", self.guard is None or self.guard > 0, "above 0, or null for no limit")

    @abstractmethod
    def estimate_coefficients(self, windows: Floats) -> Floats:
        """One row of coefficients, in the order of `terms`, for each row of `windows`."""

    @abstractmethod
    def solve_cumulative_sums(self, windows: Floats, coefficients: Floats, times: Floats) -> Floats:
        """The solution at `times` for each window's cumulative sum, minus its first value.

        Time 0 is the first bar. `times` include that of the last bar.
        """

    @property
    def argument_limits(self) -> dict[str, int]:
        return {"window": 10_000}

    @property
    def warmup(self) -> int:
        return len(self.terms) + 2

    @property
    def memory(self) -> int:
        return self.window

    def fit(self, past: Bars) -> None:
        if len(past) < self.warmup:
            raise FitError(
                f"{format_model_name(self)} needs {self.warmup} bars or more, and has {len(past)}. "
                "Use a longer history."
            )

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        return _apply_growth(bars, origins, self._forecast_growth(bars, origins, horizon))

    def tally(self, bars: Bars, origins: Ints, horizon: int) -> dict[str, int]:
        return {"grey_fallbacks": int(np.isnan(self._forecast_growth(bars, origins, horizon)).sum())}

    def describe(self, past: Bars) -> Findings:
        """Report the curve of the last window, and the guard's one-step fallback rate over all of `past`."""
        values = past.y[-self.window :] - past.floor
        window = values[None] / values[-1]
        fitted = np.append(window[0, 0], self._evaluate_curves(window, len(values) - 1, 0)) * values[-1]
        corrected = fitted.copy()
        if self.correction:
            mean_residuals = pd.Series(values - fitted)[1:].rolling(self.correction, min_periods=1).mean()
            corrected[2:] += mean_residuals.to_numpy()[:-1]
        origins = np.arange(self.warmup - 1, len(past))
        figures = dict(zip(self.terms, self.estimate_coefficients(values[None])[0].tolist(), strict=True))
        growth = self._forecast_growth(past, origins, 1)
        figures["fallback_share"] = float(np.isnan(growth).mean())
        table = {"date": past.dates[-self.window :], "actual": values, "fitted": fitted, "corrected": corrected}
        return Findings(
            figures=figures | compute_accuracy_statistics(values, corrected),
            tables={"window": pd.DataFrame(table)},
            residuals={"one_step": past.y[self.warmup :] - _apply_growth(past, origins, growth)[:-1, 0]},
        )

    def _forecast_growth(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        """Each forecast as a multiple of the price at its origin, or NaN where the guard rejects it."""
        prices, lengths = bars.y - bars.floor, np.minimum(origins + 1, self.window)
        growth = np.empty((len(origins), horizon))
        for length in np.unique(lengths):
            indices = np.flatnonzero(lengths == length)
            for batch in np.array_split(indices, 1 + len(indices) * (length + horizon) // _MAX_BATCH_ELEMENTS):
                windows = sliding_window_view(prices, length)[origins[batch] + 1 - length]
                growth[batch] = self._forecast_windows(windows / windows[:, -1:], horizon)
        return growth

    def _forecast_windows(self, windows: Floats, horizon: int) -> Floats:
        """The corrected forecasts from `windows` that are scaled to end at 1, or NaN where the guard rejects them."""
        fitted_count = min(self.correction, windows.shape[1] - 1)
        curves = self._evaluate_curves(windows, fitted_count, horizon)
        fitted, forecasts = curves[:, :fitted_count], curves[:, fitted_count:]
        with np.errstate(all="ignore"):
            if self.correction:
                forecasts = forecasts + (windows[:, -fitted_count:] - fitted).mean(axis=1, keepdims=True)
            log_change = np.abs(np.log(forecasts))
        is_valid = np.isfinite(log_change)
        if self.guard is not None:
            variance = np.mean(np.diff(np.log(windows)) ** 2, axis=1, keepdims=True) * np.arange(1, horizon + 1)
            is_valid &= log_change <= np.minimum(self.guard * np.sqrt(variance), _MAX_LOG_CHANGE) + 1e-12
        # Once a curve has left the bounds, its later steps are rejected even if it oscillates back within them.
        return np.where(np.logical_and.accumulate(is_valid, axis=1), forecasts, np.nan)

    def _evaluate_curves(self, windows: Floats, fitted_count: int, horizon: int) -> Floats:
        """The last `fitted_count` fitted values of each window, followed by its `horizon` uncorrected forecasts."""
        times = windows.shape[1] + np.arange(-fitted_count - 1, horizon, dtype=np.float64)
        with np.errstate(all="ignore"):
            return np.diff(self.solve_cumulative_sums(windows, self.estimate_coefficients(windows), times))


def _apply_growth(bars: Bars, origins: Ints, growth: Floats) -> Floats:
    """The forecasts, which are the value at the origin where `growth` is NaN."""
    return bars.y[origins, None] + (bars.y[origins, None] - bars.floor) * (np.nan_to_num(growth, nan=1.0) - 1)


def compute_background_values(windows: Floats) -> Floats:
    """The means of consecutive cumulative sums, z(k), from each window's second bar on."""
    return np.cumsum(windows, axis=1)[:, 1:] - windows[:, 1:] / 2


def fit_least_squares(response: Floats, *regressors: Floats) -> Floats:
    """One regression per row of `response`: the slopes, then the constant. Collinear `regressors` share their slope."""
    design = np.stack(regressors, axis=1)
    means = design.mean(axis=2, keepdims=True)
    design -= means
    norms = np.linalg.norm(design, axis=2, keepdims=True)
    norms[norms <= 1e-12 * np.abs(means)] = np.inf
    design /= norms
    inverse = np.linalg.pinv(design @ design.mT, rtol=1e-12, hermitian=True)
    slopes = (inverse @ (design @ response[:, :, None]) / norms)[:, :, 0]
    return np.column_stack([slopes, response.mean(axis=1) - np.sum(slopes * means[:, :, 0], axis=1)])


def integrate_exponential(rate: NDArray[np.inexact], times: Floats) -> NDArray[np.inexact]:
    """The integral of exp(rate * t) from 0 to each of `times`, which is the time itself where `rate` is zero."""
    return np.where(rate == 0, times, np.expm1(rate * times) / np.where(rate == 0, 1, rate))


def compute_accuracy_statistics(values: Floats, fitted: Floats) -> dict[str, float]:
    """The posterior-difference test and the grey relational degree (resolution 0.5). Empty where they are undefined."""
    errors = values - fitted
    absolute_errors = np.abs(errors)
    if not (np.ptp(values) and np.all(absolute_errors < 1e100)):
        return {}
    offset = absolute_errors.max() / 2
    return {
        "posterior_ratio": float(errors.std() / values.std()),
        "small_error_probability": float(np.mean(np.abs(errors - errors.mean()) < 0.6745 * values.std())),
        "relational_degree": (
            float(np.mean((absolute_errors.min() + offset) / (absolute_errors + offset))) if offset else 1.0
        ),
    }
