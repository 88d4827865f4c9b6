"""Zhang's (2003) hybrid: one model forecasts the series, and another forecasts the first model's residuals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from foretick.data.bars import Bars, Floats, Ints, Kind
from foretick.errors import FitError
from foretick.hybrids.base import Hybrid
from foretick.hybrids.fit_cache import fit_part
from foretick.models.base import Forecaster


@dataclass
class Residual(Hybrid):
    """`residual` forecasts the one-step errors of `base`. For a level, these are divided by the price at the origin."""

    base: Forecaster
    residual: Forecaster

    slow = True

    def check_kind(self, kind: Kind) -> None:
        super().check_kind(kind)
        self.check_slot("base", kind, "forecasts the target")
        self.check_slot("residual", "return", "forecasts the errors of hybrid.base, which are a return series")

    @property
    def warmup(self) -> int:
        return self.base.warmup + self.residual.warmup

    @property
    def memory(self) -> int:
        return self.base.memory + self.residual.memory

    def fit(self, past: Bars) -> None:
        fit_part(self.base, past)
        if len(past) <= self.base.warmup:
            raise FitError(f"hybrid.base requires more than warmup={self.base.warmup} bars; got {len(past)}.")
        fit_part(self.residual, self._compute_residuals(past))

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        bars = bars[: origins[-1] + 1]
        errors = self.residual.forecast(self._compute_residuals(bars), origins - self.base.warmup, horizon)
        if bars.kind == "level":
            # An error in one price change shifts all later prices.
            errors = np.cumsum(errors, axis=1) * (bars.y[origins, None] - bars.floor)
        return self.base.forecast(bars, origins, horizon) + errors

    def _compute_residuals(self, bars: Bars) -> Bars:
        """They start at row `base.warmup`, which excludes the start-up errors of a differenced model."""
        origins = np.arange(self.base.warmup - 1, len(bars) - 1)
        errors = bars.y[origins + 1] - self.base.forecast(bars, origins, 1)[:, 0]
        if bars.kind == "level":
            errors /= bars.y[origins] - bars.floor
        return replace(bars[self.base.warmup :], y=errors, kind="return", floor=0.0)

    def get_component_inputs(self, bars: Bars, first_origin: int) -> Mapping[str, Bars]:
        return {"base": bars, "residual": self._compute_residuals(bars)}
