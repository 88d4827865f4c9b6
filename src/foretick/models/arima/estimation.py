"""Fits one ARIMA order to one series, and computes forecasts, residuals and standard errors from the estimate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Ints
from foretick.errors import FitError
from foretick.models.arima.kalman import predict_from_states, run_kalman_filter
from foretick.models.arima.likelihood import PointLayout, evaluate_likelihood, expand_partials, maximise_likelihood
from foretick.models.arima.orders import NO_SEASON, ArimaOrder, SeasonalOrder, difference_series, format_orders
from foretick.models.base import Immutable
from foretick.models.coefficients import make_coefficient_table
from foretick.models.identification import compute_pacf
from foretick.record_schema import RecordSchema

_MIN_DEGREES_OF_FREEDOM = 3
_COMMON_FACTOR_PARTIAL, _COMMON_SEASONAL_FACTOR_PARTIAL = 0.7, 0.95
_WARM_START_ONLY_SIZE = 500
"""From this sample size on, a few new bars barely move the maximum, so a refit tries only the warm start."""
_SATURATION_THRESHOLD, _SATURATION_RESET = 5.0, 2.5
_COLLINEARITY_TOLERANCE = 1e-4
"""A regressor of unit scale is dropped if the earlier ones explain it to within this root mean square."""


@dataclass(frozen=True, eq=False)
class ArimaEstimate(Immutable):
    """`terms` names the trend coefficients in `beta`. `exog_beta` has the coefficient of each exogenous regressor.

    `arma` and `covariance` are as `evaluate_likelihood` returns them. `point` and `inverse_hessian` are the optimiser's
    final state, for a warm start. `sample_size` counts the values after differencing.
    """

    order: ArimaOrder
    terms: list[str]
    beta: Floats
    arma: Floats
    covariance: Floats
    sigma2: float
    log_likelihood: float
    sample_size: int
    point: Floats
    inverse_hessian: Floats
    seasonal_order: SeasonalOrder = NO_SEASON
    exog_beta: dict[str, float] = field(default_factory=dict)

    @property
    def ar(self) -> Floats:
        """The coefficient of each lag, with the seasonal factor multiplied in."""
        return self.arma[0, : self.order.p + self.seasonal_order.p * self.seasonal_order.period]

    @property
    def ma(self) -> Floats:
        """The coefficient of each lag, with the seasonal factor multiplied in."""
        return self.arma[1, : self.order.q + self.seasonal_order.q * self.seasonal_order.period]

    @property
    def difference_lag_count(self) -> int:
        """The number of bars that differencing consumes."""
        return self.order.d + self.seasonal_order.d * self.seasonal_order.period

    @property
    def parameter_count(self) -> int:
        return len(self.point) + len(self.beta) + len(self.exog_beta) + 1

    @property
    def aic(self) -> float:
        return 2 * self.parameter_count - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.sample_size) * self.parameter_count - 2 * self.log_likelihood

    def to_dict(self) -> dict[str, Any]:
        stored = _ESTIMATE_SCHEMA.dump_record(self) | {"order": list(self.order)}
        stored["seasonal_order"] = list(self.seasonal_order)
        # An estimate that uses neither has the keys of release 0.1.0.
        if self.seasonal_order == NO_SEASON:
            del stored["seasonal_order"]
        if not self.exog_beta:
            del stored["exog_beta"]
        return stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> ArimaEstimate:
        order, seasonal_order = ArimaOrder(*stored["order"]), SeasonalOrder(*stored.get("seasonal_order", ()))
        return _ESTIMATE_SCHEMA.load_record(stored | {"order": order, "seasonal_order": seasonal_order})

    def subtract_regression(self, y: Floats, exog: Mapping[str, Floats]) -> Floats:
        """The part of `y` that the ARIMA terms model: the input of `forecast_series` and `compute_residuals`."""
        for name, coefficient in self.exog_beta.items():
            y = y - coefficient * exog[name]
        return y

    def forecast_series(self, y: Floats, origins: Ints, horizon: int, time_offset: float = 0) -> Floats:
        """`time_offset` is the index of `y[0]` in the training series. Only an undifferenced drift uses it."""
        d, period = self.order.d, self.seasonal_order.period
        _, states, _ = self._filter_series(y[: origins[-1] + 1], time_offset)
        forecasts = predict_from_states(states[origins + 1 - self.difference_lag_count], self.ar, horizon)
        if self.terms:
            forecasts += self._compute_trend(time_offset + origins[:, None] + np.arange(1, horizon + 1))
        # Undo the differences one at a time, each from the values up to the origin.
        for difference_count in reversed(range(self.seasonal_order.d)):
            history = y[origins[:, None] + np.arange(1 - d - (difference_count + 1) * period, 1)]
            last_cycle = difference_series(history, d, self.seasonal_order._replace(d=difference_count))
            for step in range(horizon):
                forecasts[:, step] += last_cycle[:, step] if step < period else forecasts[:, step - period]
        for difference_count in reversed(range(d)):
            history = y[origins[:, None] + np.arange(-difference_count, 1)]
            forecasts = difference_series(history, difference_count, NO_SEASON) + forecasts.cumsum(axis=1)
        return forecasts

    def compute_residuals(self, y: Floats) -> Floats:
        """The one-step errors after differencing. As in R, early ones are scaled down to the innovation variance."""
        series, states, variances = self._filter_series(y)
        return (series - states[:-1, 0]) / np.sqrt(variances)

    def compute_memory(self) -> int:
        """The number of bars after which a longer history moves a prediction by under 1e-4 of its standard error.

        With an MA root on the unit circle that never happens. The result is then twice `sample_size`, so that the
        history reaches back to the first training bar.
        """
        _, _, variances = self._filter_series(np.zeros(2 * self.sample_size + self.difference_lag_count))
        return self.difference_lag_count + int(np.count_nonzero(variances > 1 + 1e-8))

    def _compute_trend(self, times: Floats) -> Floats:
        return np.moveaxis(_make_trend_terms(self.terms, self.order.d, self.seasonal_order, times), 0, -1) @ self.beta

    def _filter_series(self, y: Floats, time_offset: float = 0) -> tuple[Floats, Floats, Floats]:
        """The differenced, detrended series, and the `states` and `variances` of `run_kalman_filter` on it."""
        series = np.array(difference_series(y, self.order.d, self.seasonal_order))
        if self.terms:
            series -= self._compute_trend(time_offset + np.arange(len(series), dtype=np.float64))
        r = len(self.covariance)
        covariance, states, variances = np.zeros((r + 1, r + 1)), np.zeros((len(series) + 1, r + 1)), series.copy()
        covariance[:r, :r] = self.covariance
        run_kalman_filter(series, self.arma, covariance, states, variances)
        return series, states, variances


_ESTIMATE_SCHEMA = RecordSchema(
    ArimaEstimate,
    *("order", "terms", "beta", "arma", "covariance", "sigma2", "log_likelihood"),
    *("size:sample_size", "point", "curvature:inverse_hessian", "seasonal_order", "exog_beta"),
)


class ArimaEstimator:
    """Fits any p and q to `series`, which is `y` differenced, regressed by least squares and scaled to unit variance.

    One difference, regular or seasonal, removes a mean, and two remove a drift too, so neither is then estimated.
    `exog` has the exogenous regressors by name. They are aligned with `y`, and differenced like it.
    """

    def __init__(
        self,
        y: Floats,
        d: int,
        mean: bool,
        drift: bool,
        seasonal_order: SeasonalOrder = NO_SEASON,
        exog: Mapping[str, Floats] | None = None,
    ) -> None:
        self.y, self.d, self.mean, self.drift = y, d, mean, drift
        self.seasonal_order, self.exog = seasonal_order, exog or {}
        difference_count = d + seasonal_order.d
        self.terms = ["mean"] * (mean and difference_count == 0) + ["drift"] * (drift and difference_count <= 1)
        self._validate_length(0, 0)
        series = difference_series(y, d, seasonal_order)
        regressors = _make_trend_terms(self.terms, d, seasonal_order, np.arange(len(series), dtype=np.float64))
        self._exog_names, self._regressor_scales = list[str](), np.ones(len(self.terms))
        for name, values in self.exog.items():
            row = difference_series(values, d, seasonal_order)
            row_scale = math.sqrt(row @ row / len(row))
            if row_scale > 1e-9 * np.abs(values).max() and not _is_collinear(row / row_scale, regressors):
                regressors = np.vstack([regressors, row / row_scale])
                self._exog_names.append(name)
                self._regressor_scales = np.append(self._regressor_scales, row_scale)
        self._beta = np.linalg.solve(regressors @ regressors.T, regressors @ series) if len(regressors) else np.zeros(0)
        self.series = series - self._beta @ regressors if len(regressors) else series
        self._scale = math.sqrt(self.series @ self.series / len(series))
        if not self._scale > 1e-12 * np.abs(y).max():
            setting = f"d={d}" if seasonal_order == NO_SEASON else f"d={d} and seasonal_order={list(seasonal_order)}"
            raise FitError(
                f"With {setting} the series is a constant or a straight line, which leaves ARIMA nothing to fit. "
                "Check the data, or lengthen backtest.window."
            )
        self._data = np.concatenate([regressors, [self.series / self._scale]])
        # On a flat likelihood the last bit can change the optimum. Rounding makes the data the same in any unit.
        self._rounded_data = self._data.round(7)

    def truncate_series(self, bar_count: int) -> ArimaEstimator:
        """An estimator with the same settings, for the first `bar_count` bars."""
        exog = {name: values[:bar_count] for name, values in self.exog.items()}
        return ArimaEstimator(self.y[:bar_count], self.d, self.mean, self.drift, self.seasonal_order, exog)

    def count_required_bars(self, p: int, q: int) -> int:
        seasonal_p, seasonal_d, seasonal_q, period = self.seasonal_order
        lag_count = p + self.d + q + (seasonal_p + seasonal_d + seasonal_q) * period
        return lag_count + len(self.terms) + len(self.exog) + _MIN_DEGREES_OF_FREEDOM

    def fit_order(self, p: int, q: int, previous: ArimaEstimate | None = None) -> ArimaEstimate:
        """The maximum-likelihood estimate. `previous` is used as a warm start if it has the same orders."""
        self._validate_length(p, q)
        order, layout, sample_size = ArimaOrder(p, self.d, q), self._make_layout(p, q), self._data.shape[1]
        starts = []
        if previous is not None and (previous.order, previous.seasonal_order) == (order, self.seasonal_order):
            starts.append(_make_warm_start(previous))
        if not starts or sample_size < _WARM_START_ONLY_SIZE:
            starts += [(point, np.eye(len(point))) for point in self._make_cold_starts(p, q)]
        # The optimiser overwrites each start with its result.
        losses = [maximise_likelihood(*start, layout, self._rounded_data) for start in starts]
        point, inverse_hessian = starts[losses.index(min(losses))]
        loss, _, variance, arma, covariance, beta, _ = evaluate_likelihood(point, layout, self._data)
        if not math.isfinite(loss):
            raise FitError(
                f"The likelihood of ARIMA{format_orders(order, self.seasonal_order)} cannot be computed on these bars. "
                "Lower p or q."
            )
        beta = (self._beta + self._scale * beta[:, 0]) / self._regressor_scales
        return ArimaEstimate(
            order=order,
            terms=self.terms,
            beta=beta[: len(self.terms)],
            arma=arma,
            covariance=covariance,
            sigma2=self._scale**2 * variance,
            log_likelihood=-sample_size * (loss + math.log(self._scale) + (1 + math.log(2 * math.pi)) / 2),
            sample_size=sample_size,
            point=point,
            inverse_hessian=inverse_hessian,
            seasonal_order=self.seasonal_order,
            exog_beta=dict(zip(self._exog_names, beta[len(self.terms) :].tolist(), strict=True)),
        )

    def tabulate_coefficients(self, estimate: ArimaEstimate) -> pd.DataFrame:
        """The coefficients with z-tests.

        Standard errors come from the observed information, as in R. They are NaN where it gives no positive variance,
        as on the boundary of the stationary, invertible region.
        """
        p, _, q = estimate.order
        layout, orders = self._make_layout(p, q), [p, self.seasonal_order.p, q, self.seasonal_order.q]
        k, m, step = len(estimate.point), len(self._beta), 1e-5

        def convert_to_coefficients(point: Floats) -> Floats:
            coefficients, ends = np.zeros(k), np.cumsum(orders)
            for start, end, sign in zip(ends - orders, ends, (1.0, 1.0, -1.0, -1.0), strict=True):
                expand_partials(point[start:end], sign, coefficients[start:end])
            return coefficients

        def evaluate_point(point: Floats) -> Floats:
            """The gradient and the coefficients, whose central differences are the information and the Jacobian."""
            _, gradient, _, _, _, beta, _ = evaluate_likelihood(point, layout, self._data)
            coefficients = convert_to_coefficients(point)
            return np.concatenate([estimate.sample_size * gradient, coefficients, self._scale * beta[:, 0]])

        differences = [
            evaluate_point(estimate.point + delta) - evaluate_point(estimate.point - delta)
            for delta in step * np.eye(k)
        ]
        information, jacobian = np.hsplit(np.reshape(differences, (k, 2 * k + m)) / (2 * step), [k])
        variances = np.diag(jacobian.T @ np.linalg.pinv((information + information.T) / 2) @ jacobian).copy()
        *_, gram = evaluate_likelihood(estimate.point, layout, self._data)
        variances[k:] = (variances[k:] + estimate.sigma2 * np.diag(np.linalg.inv(gram))) / self._regressor_scales**2
        prefixes = dict(zip(("ar", "sar", "ma", "sma"), orders, strict=True))
        names = [f"{prefix}{lag + 1}" for prefix, order in prefixes.items() for lag in range(order)]
        names += self.terms + [f"feature.{name}" for name in estimate.exog_beta]
        values = np.array([*convert_to_coefficients(estimate.point), *estimate.beta, *estimate.exog_beta.values()])
        return make_coefficient_table(names, values, variances)

    def _make_layout(self, p: int, q: int) -> PointLayout:
        return p, self.seasonal_order.p, q, self.seasonal_order.period

    def _make_cold_starts(self, p: int, q: int) -> list[Floats]:
        """The Yule-Walker AR fit and, for a mixed order, white noise written as a common AR and MA factor of each sign.

        Returns are nearly white noise, so their likelihood has several maxima, each near such a common factor. A fixed
        seasonal pattern is near a positive common seasonal factor, so a mixed seasonal order also starts there.
        """
        seasonal_p, _, seasonal_q, _ = self.seasonal_order
        ar_count = p + seasonal_p
        starts = np.zeros((3 if p and q else 1, ar_count + q + seasonal_q))
        starts[0, :p] = compute_pacf(self._rounded_data[-1], p)
        if p and q:
            starts[1:, [0, ar_count]] = [[_COMMON_FACTOR_PARTIAL], [-_COMMON_FACTOR_PARTIAL]]
        if seasonal_p and seasonal_q:
            starts = np.vstack([starts, starts[0]])
            starts[-1, [p, ar_count + q]] = _COMMON_SEASONAL_FACTOR_PARTIAL
        return list(np.arctanh(starts))

    def _validate_length(self, p: int, q: int) -> None:
        if len(self.y) < (min_bars := self.count_required_bars(p, q)):
            settings = "p, d or q" if self.seasonal_order == NO_SEASON else "p, d, q or seasonal_order"
            raise FitError(
                f"ARIMA{format_orders(ArimaOrder(p, self.d, q), self.seasonal_order)} needs {min_bars} bars to fit on, "
                f"and has {len(self.y)}. Lower {settings}, or use a longer history."
            )


def _is_collinear(row: Floats, regressors: Floats) -> bool:
    residuals = row - np.linalg.lstsq(regressors.T, row)[0] @ regressors
    return bool(np.mean(residuals**2) < _COLLINEARITY_TOLERANCE**2)


def _make_warm_start(previous: ArimaEstimate) -> tuple[Floats, Floats]:
    """The gradient vanishes where tanh has saturated, so such a coordinate is reset to a smaller magnitude."""
    point, is_saturated = previous.point, np.abs(previous.point) > _SATURATION_THRESHOLD
    if is_saturated.any():
        return np.where(is_saturated, _SATURATION_RESET * np.sign(point), point), np.eye(len(point))
    return point.copy(), previous.inverse_hessian.copy()


def _make_trend_terms(terms: list[str], d: int, seasonal_order: SeasonalOrder, times: Floats) -> Floats:
    """Each of `terms` at zero-based `times`, after differencing. The trend starts at 1, as in R and statsmodels."""
    regressors = np.ones((len(terms), *times.shape))
    if d == 0 and "drift" in terms:
        regressors[-1] = seasonal_order.period if seasonal_order.d else times + 1
    return regressors
