"""The random walk with drift."""

import numpy as np

from foretick.data.bars import Bars, Floats, Ints
from foretick.models.base import Forecaster, State


class Drift(Forecaster):
    """Extrapolates a level at its mean change per bar in the training window, and forecasts a return as its mean."""

    slope: float

    def fit(self, past: Bars) -> None:
        self.slope = float(np.mean(np.diff(past.y) if past.kind == "level" else past.y))

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        if bars.kind == "level":
            return bars.y[origins, None] + self.slope * np.arange(1, horizon + 1)
        return np.full((len(origins), horizon), self.slope)

    def state(self) -> State:
        return {"slope": self.slope}

    def restore(self, state: State) -> None:
        self.slope = state["slope"]
