"""Every forecast metric: its formula, direction and display format.

To add one, write its function and list it in `PRICE_METRICS` or `VOLATILITY_METRICS`. Runs then log it, comparisons
show it, and `sweep.metric` accepts it if it has a `direction`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Records
from foretick.evaluation.risk.backtests import (
    Breaches,
    run_christoffersen_test,
    run_conditional_coverage_test,
    run_kupiec_test,
)
from foretick.evaluation.significance import FIXED_ORIGIN, NO_DIRECTION, HypothesisTest, Undefined

VALUE_COLUMNS = ("actual", "forecast", "baseline", "lower", "upper")
"""The columns of a forecast table that are in the target's units."""
_NO_INTERVAL = Undefined("too few errors were known to give an interval")


@dataclass(frozen=True, eq=False)
class ForecastArrays:
    """One split of a forecast table. Each array has shape (origins, steps); `level` is the nominal coverage."""

    actual: Floats
    forecast: Floats
    baseline: Floats
    lower: Floats
    upper: Floats
    level: float
    fixed_origin: bool

    @classmethod
    def from_table(cls, table: pd.DataFrame | Records, level: float, fixed_origin: bool = False) -> ForecastArrays:
        actual, forecast, baseline, lower, upper = reshape_columns(table, *VALUE_COLUMNS)
        return cls(actual, forecast, baseline, lower, upper, level, fixed_origin)


@dataclass(frozen=True)
class Metric:
    """`name` is stored, after a prefix such as `val_`."""

    name: str
    compute: Callable[[ForecastArrays], float | Undefined]
    label: str | None = None
    """Its column header in a comparison's accuracy table. None leaves it out of that table."""
    number_format: str = "#.5g"
    """A format spec, or `p_value`."""
    direction: Literal["minimize", "maximize"] | None = None
    """How a sweep optimizes it. None if `sweep.metric` may not name it."""
    monotonic_in_loss: bool = False
    """Whether it ranks trials as the objective's loss does, which pruning requires."""
    monitored: bool = False
    """Whether `monitor` reports it for live forecasts, which requires it to be independent of the price level."""


def reshape_by_origin(table: pd.DataFrame | Records, column: str) -> Floats:
    """A column of a forecast table that is sorted by origin and step, with shape (origins, steps)."""
    return reshape_columns(table, column)[0]


def reshape_columns(table: pd.DataFrame | Records, *columns: str) -> list[Floats]:
    """`reshape_by_origin` for each of `columns`."""
    step_count = int(np.asarray(table["step"])[-1])
    return [np.asarray(table[column], np.float64).reshape(-1, step_count) for column in columns]


def compute_qlike_losses(actual: Floats, volatility: Floats) -> Floats:
    """Patton's (2011) QLIKE, where `volatility` forecasts the standard deviation of `actual`."""
    return np.asarray(2 * np.log(volatility) + (actual / volatility) ** 2)


def get_forecast_directions(actual: Floats, forecast: Floats, baseline: Floats) -> Floats:
    """1 for up, -1 for down, and 0 where the forecast equals the baseline within rounding."""
    tolerance = 1e-9 * np.sqrt(np.mean((actual - baseline) ** 2))
    return np.where(np.abs(forecast - baseline) > tolerance, np.sign(forecast - baseline), 0.0)


def _compute_mae(data: ForecastArrays) -> float:
    return float(np.mean(np.abs(data.actual - data.forecast)))


def _compute_mse(data: ForecastArrays) -> float:
    return float(np.mean((data.actual - data.forecast) ** 2))


def _compute_rmse(data: ForecastArrays) -> float:
    return float(np.sqrt(_compute_mse(data)))


def _compute_mape(data: ForecastArrays) -> float | Undefined:
    """In per cent."""
    # An adjusted close is rounded, so an unchanged price can have a return of 1e-7.
    sizes = np.abs(data.actual)
    if (smallest := sizes.min()) <= 1e-4 * sizes.max() and smallest <= 1e-4 * np.median(sizes):  # a median is slow
        return Undefined("an actual is zero")
    return float(100 * np.mean(np.abs((data.actual - data.forecast) / data.actual)))


def _compute_r2(data: ForecastArrays) -> float | Undefined:
    if not np.ptp(data.actual):
        return Undefined("the actuals are all equal")
    return float(1 - _compute_mse(data) / np.var(data.actual))


def _compute_relative_rmse(data: ForecastArrays) -> float | Undefined:
    baseline_mse = np.mean((data.actual - data.baseline) ** 2)
    return (
        float(np.sqrt(_compute_mse(data) / baseline_mse)) if baseline_mse else Undefined("the baseline makes no error")
    )


def _compute_direction_accuracy(data: ForecastArrays) -> float | Undefined:
    """Ties in the forecast or in the actual move are excluded."""
    directions = get_forecast_directions(data.actual, data.forecast, data.baseline)
    agreement = directions * np.sign(data.actual - data.baseline)
    return float(np.mean(agreement[agreement != 0] > 0)) if agreement.any() else NO_DIRECTION.p_value_or_undefined


def _compute_qlike(data: ForecastArrays) -> float:
    return float(compute_qlike_losses(data.actual, data.forecast).mean())


def _compute_qlike_difference(data: ForecastArrays) -> float:
    return _compute_qlike(data) - float(compute_qlike_losses(data.actual, data.baseline).mean())


def _measure_intervals(data: ForecastArrays) -> tuple[Floats, Floats]:
    """The width of each interval that exists, and the distance by which its actual lies outside it."""
    has_interval = np.isfinite(data.lower) & np.isfinite(data.upper)
    excess = np.maximum(data.lower - data.actual, 0) + np.maximum(data.actual - data.upper, 0)
    return (data.upper - data.lower)[has_interval], excess[has_interval]


def _compute_coverage(data: ForecastArrays) -> float | Undefined:
    _, excess = _measure_intervals(data)
    return float(np.mean(excess == 0)) if len(excess) else _NO_INTERVAL


def _compute_interval_score(data: ForecastArrays) -> float | Undefined:
    """Gneiting and Raftery (2007)."""
    width, excess = _measure_intervals(data)
    return float(np.mean(width + 2 / (1 - data.level) * excess)) if len(excess) else _NO_INTERVAL


def _find_breaches(data: ForecastArrays) -> Breaches:
    """The value-at-risk is the interval's lower bound: at step 1, or at every step from a fixed origin."""
    actual, lower = (values.ravel() if data.fixed_origin else values[:, 0] for values in (data.actual, data.lower))
    return np.asarray(actual < lower)[~np.isnan(lower)]


def _compute_breach_rate(data: ForecastArrays) -> float | Undefined:
    breaches = _find_breaches(data)
    return float(breaches.mean()) if len(breaches) else Undefined("no forecast has a value-at-risk yet")


def _make_breach_metric(name: str, label: str, run_test: Callable[[Breaches, float], HypothesisTest]) -> Metric:
    """The p-value of `run_test(breaches, tail_probability)`."""

    def compute_p_value(data: ForecastArrays) -> float | Undefined:
        return (
            FIXED_ORIGIN if data.fixed_origin else run_test(_find_breaches(data), (1 - data.level) / 2)
        ).p_value_or_undefined

    return Metric(name, compute_p_value, label, "p_value")


_COVERAGE = Metric("coverage", _compute_coverage, "Coverage", ".1%", monitored=True)
_INTERVAL_SCORE = Metric("interval_score", _compute_interval_score, "Interval score")
PRICE_METRICS = (
    Metric("mae", _compute_mae, "MAE", direction="minimize"),
    Metric("mse", _compute_mse, "MSE", direction="minimize", monotonic_in_loss=True),
    Metric("rmse", _compute_rmse, "RMSE", direction="minimize", monotonic_in_loss=True),
    Metric("mape", _compute_mape, "MAPE %", ".3f", "minimize"),
    Metric("r2", _compute_r2, "R²", ".4f", "maximize", monotonic_in_loss=True),
    Metric("relative_rmse", _compute_relative_rmse, None, ".4f", "minimize", monotonic_in_loss=True, monitored=True),
    Metric("direction_accuracy", _compute_direction_accuracy, "Direction", ".1%", "maximize", monitored=True),
    _COVERAGE,
    replace(_INTERVAL_SCORE, direction="minimize"),
)
VOLATILITY_METRICS = (
    Metric("qlike", _compute_qlike, "QLIKE", ".4f", "minimize", monotonic_in_loss=True, monitored=True),
    Metric("qlike_difference", _compute_qlike_difference, None, "+.4f", monitored=True),
    _COVERAGE,
    _INTERVAL_SCORE,
    Metric("var_breach_rate", _compute_breach_rate, "VaR breaches", ".1%"),
    _make_breach_metric("kupiec_p", "Kupiec p", run_kupiec_test),
    _make_breach_metric("christoffersen_p", "Christoffersen p", lambda breaches, _: run_christoffersen_test(breaches)),
    _make_breach_metric("conditional_coverage_p", "Joint p", run_conditional_coverage_test),
)
