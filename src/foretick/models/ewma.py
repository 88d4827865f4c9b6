"""RiskMetrics volatility: the baseline of every volatility forecast, and the scale of every prediction interval."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foretick.data.bars import Bars, Floats, Ints
from foretick.models.base import StatelessForecaster, validate_argument

RISKMETRICS_DECAY = 0.94
MIN_VOLATILITY = 1e-8
"""Keeps ratios and logarithms finite after a run of equal prices."""


def compute_ewma_volatility(returns: Floats, decay: float = RISKMETRICS_DECAY) -> Floats:
    """Element t is the square root of the exponentially weighted mean of the squared `returns[: t + 1]`."""
    variance: Floats = pd.Series(returns**2).ewm(alpha=1 - decay).mean().to_numpy()
    return np.fmax(np.sqrt(variance), MIN_VOLATILITY)


def compute_decay_length(decay: float) -> int:
    """The number of bars after which a weight that is multiplied by `decay` at each bar has fallen to 1e-4."""
    return math.ceil(math.log(1e-4) / math.log(decay))


@dataclass(kw_only=True)
class Ewma(StatelessForecaster):
    """Forecasts the EWMA volatility at the origin for every step."""

    decay: float = RISKMETRICS_DECAY

    kinds = frozenset({"volatility"})

    def __post_init__(self) -> None:
        validate_argument(self, "decay", 0 < self.decay < 1, "strictly between 0 and 1")

    @property
    def memory(self) -> int:
        return compute_decay_length(self.decay)

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        return np.repeat(compute_ewma_volatility(bars.y, self.decay)[origins, None], horizon, axis=1)
