"""Converts `bars.features` to exogenous regressors that use only values known at the origin."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foretick.data.bars import Bars, Floats, Ints
from foretick.models.features import SCALER_SCHEMA, FeatureScaler


@dataclass(frozen=True)
class FeatureRegressors:
    """A feature's deviation from its training mean at bar t explains the series at bar t + 1.

    For a level, the deviation is multiplied by the price at t, so that its coefficient is a return. With
    `is_cumulative` it explains the change of the series, so the regressor is its running sum. That requires a
    differenced model, in which the start of the sum cancels.
    """

    scaler: FeatureScaler
    is_cumulative: bool

    @classmethod
    def from_bars(cls, past: Bars, is_differenced: bool) -> FeatureRegressors:
        scaler = FeatureScaler.from_bars(past, slice(None), uses_levels=False, families=[])
        return cls(scaler, is_differenced and past.kind == "level")

    def to_dict(self) -> dict[str, Any]:
        return {"scaler": SCALER_SCHEMA.dump_record(self.scaler), "is_cumulative": self.is_cumulative}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> FeatureRegressors:
        return cls(SCALER_SCHEMA.load_record(stored["scaler"]), stored["is_cumulative"])

    def make_exog(self, bars: Bars) -> dict[str, Floats]:
        """The regressors by name, aligned with `bars.y`. Row t uses only the bars before t."""
        lagged = np.pad(self._compute_deviations(bars)[:-1], ((1, 0), (0, 0)))
        exog = lagged.cumsum(axis=0) if self.is_cumulative else lagged
        return dict(zip(self.scaler.feature_names, exog.T, strict=True))

    def forecast_regression(self, bars: Bars, origins: Ints, horizon: int, coefficients: dict[str, float]) -> Floats:
        """The regression's part of each forecast, of shape (origins, horizon).

        Step 1 uses the deviations at the origin. Later ones are unknown, so each decays by its lag-1 autocorrelation.
        """
        beta = np.array([coefficients.get(name, 0.0) for name in self.scaler.feature_names])
        effects = self._compute_deviations(bars) * beta
        forecasts: Floats = effects[origins] @ self.scaler.persistence[1:, None] ** np.arange(horizon)
        if self.is_cumulative:
            earlier_effects = np.pad(effects.sum(axis=1).cumsum(), (1, 0))
            forecasts = earlier_effects[origins, None] + forecasts.cumsum(axis=1)
        return forecasts

    def _compute_deviations(self, bars: Bars) -> Floats:
        """One column per feature, in its own unit. The scaler clips outliers, and gives 0 for a missing value."""
        deviations = self.scaler.transform_bars(bars)[:, 1:] * self.scaler.scale[1:]
        return deviations * (bars.y[:, None] - bars.floor) if bars.kind == "level" else deviations
