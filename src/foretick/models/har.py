"""Corsi's heterogeneous autoregression (HAR), on the log of a variance that is estimated from each bar's range."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from foretick.data.bars import Bars, Floats, Ints
from foretick.errors import FitError
from foretick.models.base import Findings, Forecaster, State, validate_argument

_MIN_TRAINING_ORIGINS = 11
_REGRESSION_STEPS = 2 ** np.arange(8)
"""Each of these forecast steps has a separate regression, if there are at least eight times as many origins."""
_VARIANCE_OFFSET = 0.003
"""A multiple of the training variance, added to each bar's variance so that the log is finite at a constant price."""
_MAX_VARIANCE_RATIO = 30.0
"""A bar's range variance is capped at its squared return plus this many training variances, and in the fit at this
multiple of its prediction. That bounds the influence of one erroneous high or low on the forecasts and on the fit."""


def compute_range_variance(bars: Bars) -> Floats:
    """The squared opening gap plus the Garman-Klass variance, or the squared return where a bar has no valid range."""
    missing = np.full(len(bars), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        # These are log prices relative to the bar's close.
        opening, high, low = (
            np.log(bars.columns.get(name, missing) / bars.columns["close"]) for name in ("open", "high", "low")
        )
        has_range = np.isfinite(high - low) & (high > low)
        high, low, previous = np.maximum(high, 0), np.minimum(low, 0), -bars.y
        # Sources without opens copy a close into them. The open is then the price in the range that is nearest to the
        # previous close; otherwise the bar's return would count twice, as a gap and in the range.
        opening = np.clip(np.where(np.isfinite(opening) & (np.abs(opening) > 1e-9), opening, previous), low, high)
        variance = (opening - previous) ** 2 + (high - low) ** 2 / 2 - (2 * math.log(2) - 1) * opening**2
    return np.where(has_range, variance, bars.y**2)


@dataclass(kw_only=True)
class Har(Forecaster):
    """The log variance of a later bar is linear in the logs of the last bar's, week's and month's mean variance."""

    week: int = 5
    month: int = 22
    leverage: bool = True
    loss: Literal["qlike", "squared"] = "qlike"
    shrinkage: float = 30.0

    kinds = frozenset({"volatility"})

    def __post_init__(self) -> None:
        validate_argument(self, "week", 1 < self.week < self.month, f"above 1 and below month={self.month}")
        validate_argument(self, "shrinkage", self.shrinkage >= 0, "0 or more")

    @property
    def argument_limits(self) -> dict[str, int]:
        return {"month": 100_000}

    @property
    def memory(self) -> int:
        return self.month + self.week

    def fit(self, past: Bars) -> None:
        # A week of zero returns is a trading halt. The jump that ends it is not representative of other bars.
        active_origins = np.flatnonzero(_compute_trailing_mean(past.y**2, self.week)[:-1])
        if len(active_origins) < _MIN_TRAINING_ORIGINS:
            raise FitError(
                f"har needs {_MIN_TRAINING_ORIGINS + 1} bars in which the close moves, and the {len(past)} training "
                "bars have fewer. Use a longer history, or check the data."
            )
        self._variance = float(np.mean(past.y**2))
        regressors = self._compute_regressors(past)
        # The regressors are rows, since products with such a matrix are about twice as fast.
        design, log_variance = np.array(list(regressors.values())), regressors["bar"]
        steps = _REGRESSION_STEPS[len(active_origins) >= 8 * _REGRESSION_STEPS]
        step_coefficients = []
        for step in steps:
            origins = active_origins[active_origins + step < len(past)]
            beta, predictions = self._fit_regression(design.take(origins, axis=1), log_variance[origins + step])
            # Using ranges and logs biases the scale. This factor minimises QLIKE on the squared returns.
            factor = np.mean(past.y[origins + step] ** 2 / np.exp(predictions)) / self._variance
            beta[0] += math.log(max(factor, _VARIANCE_OFFSET))
            step_coefficients.append(beta)
        # Far beyond the last regression the forecast is the training variance, for which all coefficients are zero.
        self._steps = np.append(steps, 8 * steps[-1])
        self._coefficients = np.vstack([*step_coefficients, np.zeros(len(regressors))])

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        start = max(0, origins[0] + 1 - self.memory)
        regressors = self._compute_regressors(bars[start : origins[-1] + 1])
        design: Floats = np.column_stack(list(regressors.values()))[origins - start]
        # Coefficients between two regressions are interpolated in the log of the step.
        log_steps, fitted_log_steps = np.log(np.arange(1, horizon + 1)), np.log(self._steps)
        coefficients = np.array([np.interp(log_steps, fitted_log_steps, term) for term in self._coefficients.T])
        return np.sqrt(self._variance * np.exp(design @ coefficients))

    def state(self) -> State:
        return {"variance": self._variance, "steps": self._steps, "coefficients": self._coefficients}

    def restore(self, state: State) -> None:
        self._variance, self._steps, self._coefficients = state["variance"], state["steps"], state["coefficients"]

    def describe(self, past: Bars) -> Findings:
        coefficients = pd.DataFrame(self._coefficients[:-1], columns=list(self._compute_regressors(past)))
        coefficients.insert(0, "step", self._steps[:-1])
        volatility = self.forecast(past, np.arange(len(past) - 1), 1)[:, 0]
        return Findings(
            figures={"range_share": float(np.mean(compute_range_variance(past) != past.y**2))},
            tables={"coefficients": coefficients},
            residuals={"standardised": past.y[1:] / volatility},
        )

    def _compute_regressors(self, bars: Bars) -> dict[str, Floats]:
        """The regressors that are known at each bar's close. Variances are relative to the training variance."""
        capped_variance = np.minimum(compute_range_variance(bars), bars.y**2 + _MAX_VARIANCE_RATIO * self._variance)
        relative_variance = capped_variance / self._variance + _VARIANCE_OFFSET
        monthly_variance = _compute_trailing_mean(relative_variance, self.month)
        regressors = {
            "constant": np.ones(len(bars)),
            "bar": np.log(relative_variance),
            "week": np.log(_compute_trailing_mean(relative_variance, self.week)),
            "month": np.log(monthly_variance),
        }
        if self.leverage:
            shocks = bars.y / np.sqrt(monthly_variance * self._variance)
            regressors |= {
                "bar_fall": np.fmax(-shocks, 0),
                "week_fall": np.fmax(-_compute_trailing_mean(shocks, self.week), 0),
            }
        return regressors

    def _fit_regression(self, design: Floats, log_variance: Floats) -> tuple[Floats, Floats]:
        """The coefficients and predictions of a ridge regression. With loss=qlike, Newton's method continues it."""
        penalty = np.diag([0.0] + [self.shrinkage] * (len(design) - 1))
        beta = np.linalg.lstsq(design @ design.T + penalty, design @ log_variance)[0].astype(np.float64)
        predictions = beta @ design
        for _ in range(50 if self.loss == "qlike" else 0):
            ratio = np.minimum(np.exp(log_variance - predictions), _MAX_VARIANCE_RATIO)
            gradient = design @ (ratio - 1) - penalty @ beta
            newton_step = np.linalg.lstsq((design * ratio) @ design.T + penalty, gradient)[0]
            changes = newton_step @ design
            max_change = np.abs(changes).max()
            beta += newton_step / max(max_change, 1)
            predictions += changes / max(max_change, 1)
            if max_change < 1e-4:
                break
        return beta, predictions


def _compute_trailing_mean(values: Floats, window: int) -> Floats:
    """The mean of the last `window` values at each index, or of all values so far where there are fewer."""
    counts = np.minimum(np.arange(1, len(values) + 1), window)
    return np.convolve(values, np.ones(window))[: len(values)] / counts
