"""The objective of each kind of target: its baseline, loss, metrics and error distribution."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import pandas as pd

from foretick.data.bars import Bars, Floats, Ints, Kind, Records
from foretick.evaluation.metrics import (
    PRICE_METRICS,
    VOLATILITY_METRICS,
    Metric,
    compute_qlike_losses,
    reshape_columns,
)
from foretick.evaluation.ranking.daily_scores import correlate_rows, rank_rows
from foretick.evaluation.ranking.metrics import RANK_METRICS
from foretick.models.base import Forecaster
from foretick.models.ewma import RISKMETRICS_DECAY, Ewma
from foretick.models.naive import Naive

_RETURN_KURTOSIS = 4.0


class Objective(ABC):
    """Code that depends on the kind of target calls its objective, and does not test the target's name."""

    baseline: ClassVar[Forecaster]
    """It needs no fit. The rank objective has none here, as its baseline is a `Ranker`."""
    baseline_name: ClassVar[str]
    metrics: ClassVar[tuple[Metric, ...]]
    loss_metric: ClassVar[str]
    """The name of the metric that reports the mean loss. It is the default `sweep.metric`."""
    relative_metric: ClassVar[str]
    """The name of the metric that compares the loss with the baseline's."""
    parity: ClassVar[float]
    """The relative loss of a forecast that is exactly as good as the baseline."""
    forecast_lower_bound: ClassVar[float] = -np.inf
    """The loss is defined only for forecasts above it."""
    has_drift: ClassVar[bool] = False
    """Whether a trend lets a constant drift beat the baseline, so that the verdict `better` needs the drift test."""
    has_weak_baseline: ClassVar[bool] = False
    """Whether untuned models beat the baseline, so that a sweep's conservative choice is the default config."""
    second_test_name: ClassVar[str] = "drift"
    """The test that `better` needs besides the one against the baseline, as in the metric `test_drift_p`."""
    is_skill: ClassVar[bool] = False
    """Whether `loss_metric` and `relative_metric` are negated losses, so that higher is better."""

    @abstractmethod
    def compute_losses(self, actual: Floats, forecast: Floats) -> Floats:
        """The loss of each forecast."""

    @abstractmethod
    def convert_to_metric(self, mean_loss: Floats) -> Floats:
        """A mean loss in the units of `loss_metric`."""

    @abstractmethod
    def compute_relative_loss(self, mean_loss: Floats, reference_loss: Floats) -> Floats:
        """Below `parity` where `mean_loss` is the lower. The result may be infinite or NaN."""

    def compute_residuals(self, actual: Floats, forecast: Floats) -> Floats:
        """The series that is white noise if the forecast is optimal."""
        return actual - forecast

    def get_location_and_scale(self, forecast: Floats, volatility: Floats) -> tuple[Floats, Floats]:
        """The parameters of the actual's predictive distribution. `volatility` is the EWMA's, in the target's units."""
        return forecast, volatility

    def compute_excess_losses(self, losses: Floats, baseline_losses: Floats, tolerance: float) -> Floats:
        """Positive where `losses` exceeds `baseline_losses` by more than `tolerance`, which has no unit."""
        return losses - baseline_losses - tolerance * (baseline_losses if self.is_ratio else 1)

    def compute_null_variance(self, forecast: Floats, baseline: Floats) -> Floats:
        """A lower bound for the variance of each loss difference, if `forecast` and `baseline` are equally accurate."""
        return np.zeros_like(forecast)

    @property
    def is_ratio(self) -> bool:
        """Whether the relative loss is a ratio of two losses. Otherwise it is their difference."""
        return self.parity == 1

    def get_metric(self, name: str) -> Metric:
        return next(metric for metric in self.metrics if metric.name == name)

    def compute_origin_losses(self, table: pd.DataFrame | Records, column: str = "forecast") -> Floats:
        """The mean loss over the steps of each origin of a forecast table. Every ranking and test uses these."""
        return np.asarray(self._compute_table_losses(table, column).mean(axis=1))

    def compute_step_metrics(self, table: pd.DataFrame) -> Floats:
        """`loss_metric` at each step of the horizon."""
        return self.convert_to_metric(self._compute_table_losses(table, "forecast").mean(axis=0))

    def _compute_table_losses(self, table: pd.DataFrame | Records, column: str) -> Floats:
        return self.compute_losses(*reshape_columns(table, "actual", column))


class PriceObjective(Objective):
    """Prices and returns: squared error, against the forecast of no change."""

    baseline, baseline_name = Naive(), "the naive forecast"
    metrics = PRICE_METRICS
    loss_metric, relative_metric, parity = "rmse", "relative_rmse", 1.0
    has_drift = True

    def compute_losses(self, actual: Floats, forecast: Floats) -> Floats:
        return (actual - forecast) ** 2

    def convert_to_metric(self, mean_loss: Floats) -> Floats:
        return np.sqrt(mean_loss)

    def compute_relative_loss(self, mean_loss: Floats, reference_loss: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.convert_to_metric(mean_loss / reference_loss)


class VolatilityObjective(Objective):
    """The standard deviation of the log return: QLIKE, against RiskMetrics' EWMA."""

    baseline, baseline_name = Ewma(decay=RISKMETRICS_DECAY), "the EWMA baseline"
    metrics = VOLATILITY_METRICS
    loss_metric, relative_metric, parity = "qlike", "qlike_difference", 0.0
    forecast_lower_bound = 0.0
    has_weak_baseline = True

    def compute_losses(self, actual: Floats, forecast: Floats) -> Floats:
        return compute_qlike_losses(actual, forecast)

    def convert_to_metric(self, mean_loss: Floats) -> Floats:
        return mean_loss

    def compute_relative_loss(self, mean_loss: Floats, reference_loss: Floats) -> Floats:
        return mean_loss - reference_loss

    def compute_residuals(self, actual: Floats, forecast: Floats) -> Floats:
        return actual / forecast

    def get_location_and_scale(self, forecast: Floats, volatility: Floats) -> tuple[Floats, Floats]:
        return np.zeros_like(forecast), forecast

    def compute_null_variance(self, forecast: Floats, baseline: Floats) -> Floats:
        # The higher of two volatility forecasts has a slightly larger loss on most bars and a much smaller one on a
        # few. The sample variance over a low-volatility period omits those few, and so is too low.
        return np.asarray((_RETURN_KURTOSIS - 1) * np.log((forecast / baseline) ** 2) ** 2)


class RankObjective(Objective):
    """The order of a universe's returns: the negated Rank IC of each origin, against that of 12-1 momentum."""

    baseline_name = "the momentum baseline"
    metrics = RANK_METRICS
    loss_metric, relative_metric, parity = "rank_ic", "rank_ic_difference", 0.0
    has_weak_baseline = is_skill = True
    second_test_name = "rank_ic"

    def compute_losses(self, actual: Floats, forecast: Floats) -> Floats:
        """The arrays have shape (origins, symbols), with NaN in the same cells. The result has one column."""
        return -correlate_rows(rank_rows(forecast), rank_rows(actual))[:, None]

    def convert_to_metric(self, mean_loss: Floats) -> Floats:
        return -mean_loss

    def compute_relative_loss(self, mean_loss: Floats, reference_loss: Floats) -> Floats:
        return mean_loss - reference_loss

    def _compute_table_losses(self, table: pd.DataFrame | Records, column: str) -> Floats:
        """`table` is from `compute_daily_scores`."""
        return -np.asarray(table["baseline_rank_ic" if column == "baseline" else "rank_ic"])[:, None]


PRICE, VOLATILITY, RANK = OBJECTIVES = PriceObjective(), VolatilityObjective(), RankObjective()


def get_objective(kind: Kind) -> Objective:
    return {"volatility": VOLATILITY, "rank": RANK}.get(kind, PRICE)


def forecast_baseline(bars: Bars, origins: Ints, horizon: int) -> Floats:
    return get_objective(bars.kind).baseline.forecast(bars, origins, horizon)


def get_actuals(bars: Bars, origins: Ints, horizon: int) -> Floats:
    """The `horizon` values that follow each origin, with NaN for those after the last bar."""
    padded = np.concatenate([bars.y, np.full(horizon, np.nan)])
    return padded.take(origins[:, None] + np.arange(1, horizon + 1))
