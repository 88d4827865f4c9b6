"""The no-change forecast, which is the baseline of every price and return forecast."""

import numpy as np

from foretick.data.bars import Bars, Floats, Ints
from foretick.models.base import StatelessForecaster


class Naive(StatelessForecaster):
    """Forecasts the last value of a level, and zero for a return."""

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        values = bars.y[origins] if bars.kind == "level" else np.zeros(len(origins))
        return np.repeat(values[:, None], horizon, axis=1)
