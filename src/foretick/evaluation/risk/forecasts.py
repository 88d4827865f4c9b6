"""Forecasting VaR and ES by filtered historical simulation, from a model's conformal scores.

Each past return over the horizon is standardised by the location and scale that were forecast for it. The tail of those
that are observed at an origin is rescaled by that origin's forecast. Backtests and saved models call the same function.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from foretick.data.bars import Bars, Floats, Ints
from foretick.evaluation.intervals import ConformalScores
from foretick.evaluation.risk.tails import REFERENCE_DEGREES_OF_FREEDOM, compute_overlap_factor, compute_student_tail
from foretick.models.ewma import MIN_VOLATILITY

RISK_MEASURES = ("value_at_risk", "expected_shortfall")

_PRIOR_BREACH_COUNT = 5
"""The reference distribution has the weight of this many independent returns beyond the VaR."""
_WINDOW = 5000
_MAX_STANDARDISED_LOSS = 20.0
"""The volatility is near zero after a trading halt, so that one unbounded loss could dominate the ES for years."""
_MIN_SIMPLE_RETURN = -0.9999
"""A model may forecast a negative price, which has no log return."""


def forecast_risk(
    scores: ConformalScores, bars: Bars, origins: Ints, forecast: Floats, target: str, levels: Sequence[float]
) -> pd.DataFrame:
    """The columns `level` and `RISK_MEASURES`, as positive losses, with one row per origin and level in that order.

    `forecast` has shape (origins, steps), in the units of `target`. An origin uses only the `scores` observed by then.
    """
    horizon, tail_probabilities = forecast.shape[1], [1 - level for level in levels]
    past_location, past_scale, past_returns = _convert_to_log_returns(scores, target)
    standardised = np.maximum((past_returns - past_location) / past_scale, -_MAX_STANDARDISED_LOSS)
    counts, tails = [], list[float]()
    for sample in scores.iterate_observed(standardised, horizon, bars, origins, _WINDOW):
        counts.append(len(sample))
        for probability in tail_probabilities:
            tails += _estimate_tail(sample, probability)
    empirical = np.reshape(tails, (len(origins), len(levels), len(RISK_MEASURES)))
    breach_counts = np.outer(counts, tail_probabilities)[..., None] / compute_overlap_factor(horizon)
    weights = breach_counts / (breach_counts + _PRIOR_BREACH_COUNT)
    reference = np.reshape([*map(_compute_reference_tail, tail_probabilities)], empirical.shape[1:])
    losses = weights * empirical + (1 - weights) * reference
    location, scale, _ = _convert_to_log_returns(ConformalScores.from_forecasts(bars, origins, forecast), target)
    measures = np.maximum(scale[:, None, None] * losses - location[:, None, None], MIN_VOLATILITY)
    columns = dict(zip(RISK_MEASURES, measures.reshape(-1, len(RISK_MEASURES)).T, strict=True))
    return pd.DataFrame({"level": np.tile(levels, len(origins)), **columns})


def format_level(level: float) -> str:
    """A VaR level as part of a metric or column name: `97_5` for 0.975."""
    return f"{100 * level:.10g}".replace(".", "_")


def list_risk_columns(levels: Sequence[float]) -> list[str]:
    """The columns that a served forecast has after its own, such as `value_at_risk_97_5`."""
    return [f"{measure}_{format_level(level)}" for level in levels for measure in RISK_MEASURES]


def _convert_to_log_returns(scores: ConformalScores, target: str) -> tuple[Floats, Floats, Floats]:
    """At each origin, the forecast location and scale of the log return over the horizon, and its actual value."""
    volatility = scores.volatilities[:, None]
    if target == "volatility":
        step_volatilities = (1 + scores.offsets) * volatility
        scale = np.maximum(np.linalg.norm(step_volatilities, axis=1), MIN_VOLATILITY)
        return np.zeros_like(scale), scale, (scores.scores * step_volatilities).sum(axis=1)
    returns = np.array([scores.offsets, scores.offsets + scores.scores]) * volatility
    if target != "log_return":
        returns = np.log1p(np.maximum(returns, _MIN_SIMPLE_RETURN))
    location, actual = returns.sum(axis=-1) if target in ("return", "log_return") else returns[..., -1]
    return location, scores.volatilities * math.sqrt(scores.scores.shape[1]), actual


def _estimate_tail(sorted_returns: list[float], tail_probability: float) -> tuple[float, float]:
    """The conformal quantile of the losses, and the mean of those beyond it. With too few, both are the largest."""
    if not sorted_returns:
        return 0.0, 0.0
    rank = int((len(sorted_returns) + 1) * tail_probability + 1e-9) or 1
    tail = sorted_returns[: rank - 1 or 1]
    return -sorted_returns[rank - 1], -sum(tail) / len(tail)


def _compute_reference_tail(tail_probability: float) -> tuple[float, float]:
    """The VaR and ES of the reference distribution, scaled to unit variance."""
    tail = compute_student_tail(tail_probability, REFERENCE_DEGREES_OF_FREEDOM)
    scale = math.sqrt(1 - 2 / REFERENCE_DEGREES_OF_FREEDOM)
    return scale * tail.value_at_risk, scale * tail.expected_shortfall
