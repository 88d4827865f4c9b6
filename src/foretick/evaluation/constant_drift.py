"""Constant-drift forecasts: the baseline plus, at each step, a fixed amount or a fixed fraction of the price.

On a trending series a small drift of the trend's sign has a significantly lower loss than the baseline, without skill.
A `table` is one split of a forecast table, sorted by origin and step.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Records
from foretick.data.targets import LEVEL_FLOORS
from foretick.evaluation.metrics import get_forecast_directions, reshape_columns
from foretick.evaluation.objectives import Objective
from foretick.evaluation.significance import HypothesisTest, convert_to_one_sided, run_diebold_mariano_test

_MAX_CONSTANT_VARIATION = 0.02
"""A forecast is almost constant up to this variation, as `_decompose_forecast` defines it."""


@dataclass(frozen=True, eq=False)
class DriftReference:
    """The loss at each origin of the constant drift that a forecast must beat, and whether the forecast is one.

    That is the forecast's own mean drift, so that the test measures the value of its variation. Actuals correlate
    spuriously with any slow function of the price, so a forecast that is almost constant, or whose loss is not below
    that of every constant drift, gets a stricter reference: the drift with the lowest loss in hindsight.
    """

    losses: Floats
    is_constant: bool


def fit_drift_references(tables: Sequence[pd.DataFrame | Records], objective: Objective) -> list[DriftReference]:
    """For tables with equal actuals and baselines, which therefore have the same best drift in hindsight."""
    actual, _, baseline = _get_arrays(tables[0])
    hindsight_losses = _compute_hindsight_losses(actual, baseline, objective)
    return [_fit_reference(*_get_arrays(table), objective, hindsight_losses) for table in tables]


def compare_with_drift(
    actual: Floats, forecast: Floats, baseline: Floats, objective: Objective
) -> HypothesisTest | None:
    """One-sided Diebold-Mariano test against the `DriftReference`, or None. The arrays have shape (origins, steps)."""
    if not objective.has_drift:
        return None
    losses = objective.compute_losses(actual, forecast).mean(axis=1)
    drift = _fit_reference(
        actual, forecast, baseline, objective, _compute_hindsight_losses(actual, baseline, objective)
    )
    return compare_with_drift_losses(losses, drift.losses, actual.shape[1])


def compare_with_drift_losses(losses: Floats, drift_losses: Floats, horizon: int) -> HypothesisTest:
    return convert_to_one_sided(run_diebold_mariano_test(losses, drift_losses, horizon, conservative=True))


def describe_constant_forecast(table: pd.DataFrame | Records, objective: Objective) -> str | None:
    """A note if the forecast is almost a constant drift. None if it varies, is the baseline, or has one origin."""
    actual, forecast, baseline = _get_arrays(table)
    if not (objective.has_drift and _can_be_drift(actual, forecast, baseline)):
        return None
    drift, variation = _decompose_forecast(actual, forecast, baseline)
    if variation > _MAX_CONSTANT_VARIATION:
        return None
    return (
        f"The forecast is almost a constant drift: it differs from {objective.baseline_name} by "
        f"{drift[:, 0].mean():+.3g} at step 1, and varies around that by {variation:.1%} of the naive RMSE."
    )


def _get_arrays(table: pd.DataFrame | Records) -> tuple[Floats, Floats, Floats]:
    actual, forecast, baseline = reshape_columns(table, "actual", "forecast", "baseline")
    return actual, forecast, baseline


def _can_be_drift(actual: Floats, forecast: Floats, baseline: Floats) -> bool:
    return len(actual) > 1 and bool(get_forecast_directions(actual, forecast, baseline).any())


def _compute_hindsight_losses(actual: Floats, baseline: Floats, objective: Objective) -> Floats:
    return min(
        (
            objective.compute_losses(actual, baseline + fit_drift(actual - baseline, scale))
            for scale in _list_drift_scales(baseline)
            for fit_drift in (_fit_least_squares_drift, _fit_least_absolute_drift)
        ),
        key=np.sum,
    )


def _fit_reference(
    actual: Floats, forecast: Floats, baseline: Floats, objective: Objective, hindsight_losses: Floats
) -> DriftReference:
    own_drift, variation = _decompose_forecast(actual, forecast, baseline)
    is_constant = variation <= _MAX_CONSTANT_VARIATION
    is_strict = is_constant or objective.compute_losses(actual, forecast).sum() >= hindsight_losses.sum()
    losses = hindsight_losses if is_strict else objective.compute_losses(actual, baseline + own_drift)
    return DriftReference(losses.mean(axis=1), is_constant and _can_be_drift(actual, forecast, baseline))


def _decompose_forecast(actual: Floats, forecast: Floats, baseline: Floats) -> tuple[Floats, float]:
    """The constant drift that is closest to `forecast - baseline`, and the variation of the forecast around it.

    The variation is the largest standard deviation of a step, divided by the step and by the baseline's step 1 RMSE.
    """
    changes, baseline_rmse = forecast - baseline, np.sqrt(np.mean((actual - baseline)[:, 0] ** 2))
    drifts = (_fit_least_squares_drift(changes, scale) for scale in _list_drift_scales(baseline))
    drift = min(drifts, key=lambda candidate: np.sum((changes - candidate) ** 2))
    deviation = np.max(np.std(changes - drift, axis=0) / np.arange(1, changes.shape[1] + 1))
    return drift, float(deviation / baseline_rmse) if baseline_rmse else np.inf


def _list_drift_scales(baseline: Floats) -> list[Floats]:
    """Ones, for a fixed amount, and the price under each level target, since a table does not name its target."""
    return [np.ones_like(baseline), *(baseline - floor for floor in LEVEL_FLOORS.values() if baseline.min() > floor)]


def _fit_least_squares_drift(changes: Floats, scale: Floats) -> Floats:
    """The multiple of `scale`, with one coefficient per step, that has the lowest squared error for `changes`."""
    return np.asarray(scale * np.sum(changes * scale, axis=0) / np.sum(scale**2, axis=0))


def _fit_least_absolute_drift(changes: Floats, scale: Floats) -> Floats:
    """The same for absolute error, whose coefficient is a weighted median."""
    ratios, steps = changes / scale, np.arange(changes.shape[1])
    order = ratios.argsort(axis=0)
    cumulative_weights = scale[order, steps].cumsum(axis=0)
    median_ranks = (cumulative_weights >= cumulative_weights[-1] / 2).argmax(axis=0)
    return np.asarray(scale * ratios[order[median_ranks, steps], steps])
