"""Checks that a backtest runs on its model: no look-ahead, and a saved state that restores the same forecasts."""

import numpy as np

from foretick.data.bars import Bars, Floats
from foretick.errors import FitError, LookAheadError
from foretick.evaluation.splits import Block
from foretick.models.base import Forecaster

_RELATIVE_TOLERANCE = 1e-4
"""A fraction of the baseline's error. Rounding error stays far below it, also in single precision."""


def audit_block(model: Forecaster, bars: Bars, block: Block, forecasts: Floats) -> None:
    """Raise LookAheadError if a row of `forecasts` changes when `bars` is truncated at its origin.

    It tests the first, middle and second-to-last origins of `block`. `bars` already ends at the last origin.
    """
    origin_count = len(block.origins)
    for index in sorted({0, origin_count // 2, origin_count - 2} - {-1, origin_count - 1}):
        origin = int(block.origins[index])
        truncated_forecast = model.forecast(bars[: origin + 1], np.array([origin]), block.horizon)[0]
        difference = float(np.max(np.abs(truncated_forecast - forecasts[index])))
        if not difference <= _compute_tolerance(bars):  # negated so that NaN fails
            raise LookAheadError(
                f"Look-ahead: {type(model).__name__}'s forecast from {bars.format_date_at(origin)} changes by "
                f"{difference:.4g} when the later bars are removed. A forecast may use only bars[: origin + 1]."
            )


def audit_restored_model(model: Forecaster, restored: Forecaster, bars: Bars) -> None:
    """Raise FitError unless `restored`, which will be served, forecasts the same as `model`, which was backtested."""
    expected, actual = (forecaster.forecast(bars, np.array([len(bars) - 1]), 2) for forecaster in (model, restored))
    if not np.allclose(expected, actual, rtol=0, atol=_compute_tolerance(bars)):
        raise FitError(
            f"{type(model).__name__} forecasts differently once it is saved and restored. state() must return "
            "everything that fit() estimated, and its dict keys must be strings."
        )


def _compute_tolerance(bars: Bars) -> float:
    """The absolute tolerance, in the units of `bars.y`."""
    recent = bars.y[-252:]
    return _RELATIVE_TOLERANCE * float(np.sqrt(np.mean((np.diff(recent) if bars.kind == "level" else recent) ** 2)))
