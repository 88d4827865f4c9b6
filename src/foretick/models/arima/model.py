"""The ARIMA forecaster, which validates its arguments and adapts the estimator to the `Forecaster` interface."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foretick.data.bars import Bars, Dates, Floats, Ints
from foretick.errors import ConfigError
from foretick.models.arima.estimation import ArimaEstimate, ArimaEstimator
from foretick.models.arima.order_selection import SelectionMethod, select_order
from foretick.models.arima.orders import NO_SEASON, SeasonalOrder, difference_series, format_orders
from foretick.models.arima.regressors import FeatureRegressors
from foretick.models.base import Findings, Forecaster, State, validate_argument
from foretick.models.filter_start import forecast_from_fit_start
from foretick.models.identification import MAX_DIFFERENCES, UnitRootTest, count_required_differences

_MAX_LAGS = 60
_MAX_SEASONAL_LAGS = 120
"""The maximum of P, D and Q times s. A fit's time grows with the cube of the longest AR or MA lag."""


@dataclass(kw_only=True)
class Arima(Forecaster):
    """ARIMA(p, d, q)(P, D, Q) around a mean, a drift and regressors. conf/model/arima.yaml explains the arguments."""

    p: int | Literal["auto"] = 1
    d: int | Literal["auto"] | None = None
    q: int | Literal["auto"] = 0
    mean: bool = True
    drift: bool = False
    selection: SelectionMethod | None = None
    max_order: int = 4
    unit_root_test: UnitRootTest | None = None
    seasonal_order: list[int] | None = None
    regressors: bool = False

    feature_argument = "regressors"

    def __post_init__(self) -> None:
        for name, maximum in {"p": _MAX_LAGS, "d": MAX_DIFFERENCES, "q": _MAX_LAGS, "max_order": _MAX_LAGS}.items():
            if isinstance(value := getattr(self, name), int):
                validate_argument(self, name, 0 <= value <= maximum, f"from 0 to {maximum}")
        if self.selection and "auto" not in (self.p, self.q):
            raise ConfigError(
                f"arima: selection={self.selection} has no effect while p and q are fixed. Set p=auto and q=auto too."
            )
        if self.unit_root_test and self.d != "auto":
            raise ConfigError(
                f"arima: unit_root_test={self.unit_root_test} has no effect while d is fixed. Set d=auto too."
            )
        self._seasonal_order = self._parse_seasonal_order()
        self._estimate: ArimaEstimate | None = None
        self._regressors: FeatureRegressors | None = None

    @property
    def argument_limits(self) -> dict[str, int]:
        is_exhaustive = self.selection in ("aic", "bic", "cv")  # these fit every pair of orders
        return {"p": _MAX_LAGS, "q": _MAX_LAGS, "max_order": 20 if is_exhaustive else _MAX_LAGS}

    @property
    def estimate(self) -> ArimaEstimate:
        """The result of the last fit: its order, coefficients, likelihood and information criteria."""
        if self._estimate is None:
            raise RuntimeError("The model has not been fitted.")
        return self._estimate

    @property
    def warmup(self) -> int:
        return max(self.estimate.difference_lag_count, 1)

    @property
    def memory(self) -> int:
        return max(self.estimate.compute_memory(), self.warmup) + bool(self.estimate.exog_beta)

    @property
    def requirements(self) -> frozenset[str]:
        return frozenset({"numba"})

    def idle_settings(self) -> dict[str, str]:
        idle = {} if "auto" in (self.p, self.q) else {"max_order": f"p={self.p} and q={self.q}"}
        if isinstance(self.d, int) and self.d + self._seasonal_order.d >= 2:
            idle["drift"] = "d=2" if self.d == 2 else f"d={self.d} and seasonal_order={self.seasonal_order}"
        return idle

    def fit(self, past: Bars) -> None:
        d = self._select_d(past)
        is_differenced = d + self._seasonal_order.d > 0
        self._regressors = FeatureRegressors.from_bars(past, is_differenced) if self.regressors else None
        estimator = self._make_estimator(past, d)
        if self.p == "auto" or self.q == "auto":
            p_values, q_values = (range(self.max_order + 1) if lags == "auto" else [lags] for lags in (self.p, self.q))
            self._estimate = select_order(estimator, self.selection or "bic_stepwise", p_values, q_values)
        else:
            self._estimate = estimator.fit_order(self.p, self.q, self._estimate)
        # The filter starts at the first date. An undifferenced drift is a time trend, which needs all the dates.
        self._dates = past.dates[: len(past) if self.drift and not is_differenced else 1].copy()

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        return forecast_from_fit_start(self._forecast_bars, bars, origins, horizon, self._dates[0], self.warmup)

    def state(self) -> State:
        regressors = {"regressors": self._regressors.to_dict()} if self._regressors else {}
        return {"estimate": self.estimate.to_dict(), "dates": self._dates} | regressors

    def restore(self, state: State) -> None:
        self._estimate, self._dates = ArimaEstimate.from_dict(state["estimate"]), state["dates"]
        self._regressors = FeatureRegressors.from_dict(state["regressors"]) if "regressors" in state else None

    def describe(self, past: Bars) -> Findings:
        estimate = self.estimate
        estimator = self._make_estimator(past, estimate.order.d)
        choices = {"order": format_orders(estimate.order, estimate.seasonal_order)}
        if self.regressors:
            choices["regressors"] = ", ".join(estimate.exog_beta) or "none"
        return Findings(
            choices=choices,
            figures={
                "log_likelihood": estimate.log_likelihood,
                "aic": estimate.aic,
                "bic": estimate.bic,
                "sigma2": estimate.sigma2,
            },
            tables={"coefficients": estimator.tabulate_coefficients(estimate)},
            residuals={"residuals": estimate.compute_residuals(estimate.subtract_regression(past.y, estimator.exog))},
        )

    def _parse_seasonal_order(self) -> SeasonalOrder:
        if self.seasonal_order is None:
            return NO_SEASON
        is_valid = len(self.seasonal_order) == 4 and min(self.seasonal_order) >= 0
        expected = "[P,D,Q,s]: four whole numbers, none negative, such as [0,1,1,12]"
        validate_argument(self, "seasonal_order", is_valid, expected)
        p, d, q, period = self.seasonal_order
        if not (p or d or q):
            return NO_SEASON
        for is_valid, condition in (
            (period >= 2, "a period s of 2 bars or more"),
            (d <= MAX_DIFFERENCES, f"D from 0 to {MAX_DIFFERENCES}"),
            (max(p, d, q) * period <= _MAX_SEASONAL_LAGS, f"P*s, D*s and Q*s at most {_MAX_SEASONAL_LAGS}"),
        ):
            validate_argument(self, "seasonal_order", is_valid, f"[P,D,Q,s] with {condition}")
        return SeasonalOrder(p, d, q, period)

    def _make_estimator(self, past: Bars, d: int) -> ArimaEstimator:
        exog = self._regressors.make_exog(past) if self._regressors else None
        return ArimaEstimator(past.y, d, self.mean, self.drift, self._seasonal_order, exog)

    def _select_d(self, past: Bars) -> int:
        if self.d == "auto":
            series = difference_series(past.y, 0, self._seasonal_order)
            # The estimator reports a history that is too short for the seasonal order.
            return count_required_differences(series, self.unit_root_test or "kpss") if len(series) > 2 else 0
        return (1 if past.kind == "level" else 0) if self.d is None else self.d

    def _forecast_bars(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        time_offset = _compute_time_offset(bars.dates, self._dates) if len(self._dates) > 1 else 0
        estimate = self.estimate
        if self._regressors is None:
            return estimate.forecast_series(bars.y, origins, horizon, time_offset)
        adjusted = estimate.subtract_regression(bars.y, self._regressors.make_exog(bars))
        regression = self._regressors.forecast_regression(bars, origins, horizon, estimate.exog_beta)
        return estimate.forecast_series(adjusted, origins, horizon, time_offset) + regression


def _compute_time_offset(dates: Dates, training_dates: Dates) -> float:
    """The index of `dates[0]` in `training_dates`, extrapolated at their mean spacing if the two do not overlap."""
    earlier, later, sign = (training_dates, dates, 1) if dates[0] >= training_dates[0] else (dates, training_dates, -1)
    if later[0] <= earlier[-1]:
        return sign * float(np.searchsorted(earlier, later[0]))
    gap = (later[0] - earlier[-1]) / (training_dates[-1] - training_dates[0]) * (len(training_dates) - 1)
    return sign * (len(earlier) - 1 + float(gap))
