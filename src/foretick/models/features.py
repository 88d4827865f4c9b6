"""Converts bars to the scaled feature matrix that learners read, and their predictions back to the target's units."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from foretick.data.bars import Bars, Floats, Ints, Kind
from foretick.data.indicators import Family, compute_indicators
from foretick.errors import DataError
from foretick.models.ewma import MIN_VOLATILITY
from foretick.record_schema import RecordSchema

type PredictFunction = Callable[[Floats], Floats]
"""Maps windows of shape (windows, lags, columns) to the scaled target that follows each window."""

VOLATILITY_SPANS = (5, 22, 66)
"""The lengths, in bars, of the rolling means that are added as features of a volatility target."""
_CLIP_LIMIT = 5.0
"""The number of standard deviations at which inputs and predicted changes are clipped."""
_LEVEL_MARGIN = 0.25
"""How far a predicted level may exceed the training range, as a fraction of that range."""
_DAMPING_HALF_LIFE = 20
"""The steps in which a predicted change decays halfway to its training mean, once all its lags are predictions."""


@dataclass(frozen=True, eq=False)
class FeatureScaler:
    """Scales a matrix whose column 0 is the target and whose other columns are `feature_names`.

    With `uses_levels`, the target is min-max scaled. Every other column is standardised, with 0 for a missing value.
    `persistence` is each column's lag-1 autocorrelation, and `target_mean` is unscaled. All these statistics come from
    the training bars only.
    """

    kind: Kind
    uses_levels: bool
    families: list[Family]
    feature_names: list[str]
    centre: Floats
    scale: Floats
    persistence: Floats
    target_mean: float

    @classmethod
    def from_bars(
        cls,
        past: Bars,
        rows: slice,
        uses_levels: bool,
        families: Collection[Family],
        excluded_names: Collection[str] = (),
    ) -> FeatureScaler:
        """Compute the statistics on `rows` of `past`. A feature that is constant or missing there is dropped."""
        target = _compute_target(past, uses_levels)[rows]
        features = {
            name: values[rows]
            for name, values in _compute_features(past, families).items()
            if name not in excluded_names and np.fmax.reduce(values[rows]) > np.fmin.reduce(values[rows])
        }
        columns = np.array([target, *features.values()])
        centre, scale = np.nanmean(columns, axis=1), np.nanstd(columns, axis=1)
        deviations = np.nan_to_num(columns - centre[:, None])
        sum_of_squares = np.maximum(np.sum(deviations**2, axis=1), np.finfo(float).tiny)
        persistence = np.sum(deviations[:, 1:] * deviations[:, :-1], axis=1) / sum_of_squares
        target_mean = float(centre[0])
        if uses_levels:
            centre[0], scale[0] = target.min(), np.ptp(target)
        scale[scale == 0] = 1
        return cls(past.kind, uses_levels, list(families), list(features), centre, scale, persistence, target_mean)

    def transform_bars(self, bars: Bars, start: int = 0) -> Floats:
        """The scaled and clipped matrix, with one row per bar from index `start` on."""
        features = _compute_features(bars, self.families)
        if missing := [name for name in self.feature_names if name not in features]:
            raise DataError(
                f"The model was fitted with {', '.join(missing)}, which cannot be computed from these bars. "
                "Use bars with the columns that it was trained on."
            )
        columns = [_compute_target(bars, self.uses_levels), *(features[name] for name in self.feature_names)]
        matrix: Floats = np.column_stack([column[start:] for column in columns])
        matrix = np.nan_to_num((matrix - self.centre) / self.scale, copy=False)
        standardised = matrix[:, 1:] if self.uses_levels else matrix
        np.clip(standardised, -_CLIP_LIMIT, _CLIP_LIMIT, out=standardised)
        return matrix

    def predict_recursively(self, predict: PredictFunction, windows: Floats, horizon: int) -> tuple[Floats, int]:
        """Predict `horizon` steps from each window, feeding each prediction back as the next step's latest lag.

        Returns the scaled predictions, of shape (windows, horizon), and the number of them that were clipped.
        """
        window_count, lags, _ = windows.shape
        # No feature is known after the origin, so each decays to its training mean.
        future = windows[:, -1:] * self.persistence ** np.arange(1, horizon + 1)[:, None]
        path = np.concatenate([windows, future], axis=1)
        latest = windows[:, -1, 0]
        lower = np.minimum(latest, 0) - _LEVEL_MARGIN if self.uses_levels else -_CLIP_LIMIT
        upper = np.maximum(latest, 1) + _LEVEL_MARGIN if self.uses_levels else _CLIP_LIMIT
        is_cumulative = not self.uses_levels and self.kind != "volatility"
        total, clipped_count = np.zeros(window_count), 0
        for step in range(horizon):
            predicted = predict(path[:, step : step + lags])
            clipped = np.clip(predicted, lower, upper)
            if is_cumulative:
                max_total = _CLIP_LIMIT * np.sqrt(step + 1)
                clipped = np.clip(clipped, -max_total - total, max_total - total)
                total += clipped
            clipped_count += int(np.count_nonzero(clipped != predicted))
            path[:, lags + step, 0] = clipped
        predictions = path[:, lags:, 0]
        if is_cumulative:
            # The recursion's fixed point is not the mean, and the difference would accumulate into a spurious trend.
            predictions = predictions * 0.5 ** (np.maximum(np.arange(1, horizon + 1) - lags, 0) / _DAMPING_HALF_LIFE)
        return predictions, clipped_count

    def unscale_predictions(self, predictions: Floats, bars: Bars, origins: Ints) -> Floats:
        """Convert scaled `predictions` to the units of `bars.y`. A volatility is correct up to a constant factor."""
        values: Floats = self.centre[0] + self.scale[0] * predictions
        if self.kind == "volatility":
            values = np.maximum(np.maximum(values, self.target_mean / 3) ** 2, MIN_VOLATILITY)
        elif self.kind == "level" and self.uses_levels:
            min_level = np.minimum(bars.y[origins, None], self.centre[0])
            values = np.maximum(values, (min_level + bars.floor) / 2)
        elif self.kind == "level":
            values = bars.floor + (bars.y[origins, None] - bars.floor) * np.exp(np.cumsum(values, axis=1))
        return values


SCALER_SCHEMA = RecordSchema(
    FeatureScaler,
    *("kind", "levels:uses_levels", "families", "names:feature_names"),
    *("centre", "spread:scale", "persistence", "mean:target_mean"),
)


def make_windows(matrix: Floats, lags: int) -> Floats:
    """A view of shape (windows, lags, columns), in which window i holds rows i to i + lags - 1 of `matrix`."""
    return sliding_window_view(matrix, lags, axis=0).transpose(0, 2, 1)


def flatten_windows(windows: Floats) -> Floats:
    """One row per window, for tabular learners: the target's lags, oldest first, then each feature's latest value."""
    return np.concatenate([windows[:, :, 0], windows[:, -1, 1:]], axis=1)


def list_flattened_names(scaler: FeatureScaler, lags: int) -> list[str]:
    """The column names of `flatten_windows`."""
    return [f"lag_{lag}" for lag in range(lags, 0, -1)] + scaler.feature_names


def _compute_target(bars: Bars, uses_levels: bool) -> Floats:
    if bars.kind == "volatility":
        # The square root of an absolute return is nearly symmetric, and unlike its log is finite at a zero return.
        return np.sqrt(np.abs(bars.y))
    return bars.y if uses_levels else bars.compute_changes()


def _compute_features(bars: Bars, families: Collection[Family]) -> dict[str, Floats]:
    features = {**compute_indicators(bars, families), **bars.features}
    if bars.kind == "volatility":
        sizes = pd.Series(_compute_target(bars, uses_levels=False))
        features |= {f"size.{span}": sizes.rolling(span, min_periods=1).mean().to_numpy() for span in VOLATILITY_SPANS}
        features["size.signed"] = bars.y
    return {name: np.where(np.isfinite(values), values, np.nan) for name, values in features.items()}
