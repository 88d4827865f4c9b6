"""The base class of the learners, which predict one step from a window of past bars and then recurse."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from foretick.data.bars import Bars, Floats, Ints
from foretick.data.indicators import FAMILIES, INDICATOR_MEMORY, Family, compute_indicators
from foretick.errors import FitError
from foretick.models.base import Findings, Forecaster, State, format_model_name, validate_argument
from foretick.models.features import SCALER_SCHEMA, VOLATILITY_SPANS, FeatureScaler, PredictFunction, make_windows

_MIN_TRAINING_WINDOWS = 10
_ORIGIN_BATCH_SIZE = 256


@dataclass(kw_only=True)
class RecursiveLearner(Forecaster):
    """A subclass implements `fit_windows` and `make_predict_function`.

    `fitted_state` is saved as it is, so a subclass that keeps a library's object there overrides `state` and `restore`.
    """

    lags: int = 5
    inputs: Literal["changes", "levels"] = "changes"
    indicators: bool | list[Family] = False
    window: int | None = None

    kinds = frozenset({"level", "return", "volatility"})
    slow = True
    reads_features = True
    drops_collinear_inputs: ClassVar[bool] = False
    """Whether to omit each rolling mean of a volatility that the lags determine. Clipping breaks that identity on a few
    bars, to which a weakly penalised linear model would fit large coefficients."""
    stores_last_date: ClassVar[bool] = False
    """Whether `fit` adds `last_date` to `fitted_state`, which `count_new_bars` needs."""
    events: ClassVar[Mapping[str, str]] = {
        "limited_steps": "These predictions were clipped to the scaler's bounds.",
        "origins_outside_training_range": (
            "With inputs=levels a learner cannot extrapolate beyond its training range. Use inputs=changes."
        ),
    }

    def __post_init__(self) -> None:
        validate_argument(self, "lags", self.lags >= 1, "1 or more")
        min_bars = self.warmup + _MIN_TRAINING_WINDOWS
        validate_argument(
            self, "window", self.window is None or self.window >= min_bars, f"null, or {min_bars} or more"
        )
        self.fitted_state: State = {}

    @abstractmethod
    def fit_windows(self, windows: Floats, targets: Floats) -> State:
        """Fit `windows`, of shape (windows, lags, columns), to the scaled `targets` that follow them.

        Returns the new `fitted_state`, whose keys are stored. During the call `self.fitted_state` is the result of
        `make_warm_start`, or empty in a first fit.
        """

    @abstractmethod
    def make_predict_function(self) -> PredictFunction:
        """Build the one-step predictor from `self.fitted_state`."""

    @property
    def argument_limits(self) -> dict[str, int]:
        return {"lags": 1_000}

    @property
    def families(self) -> list[Family]:
        """The indicator families that `indicators` selects."""
        return list(FAMILIES) if self.indicators is True else self.indicators or []

    @property
    def warmup(self) -> int:
        return self.lags + 1

    @property
    def memory(self) -> int:
        if self.families:
            return self.warmup + INDICATOR_MEMORY
        return self.warmup + (max(VOLATILITY_SPANS) if self.fitted_state and self.scaler.kind == "volatility" else 0)

    @property
    def requirements(self) -> frozenset[str]:
        return frozenset({"TA-Lib"} if self.families else ())

    def fit(self, past: Bars) -> None:
        if len(past) < (min_bars := self.warmup + _MIN_TRAINING_WINDOWS):
            raise FitError(
                f"{format_model_name(self)} needs {min_bars} bars with lags={self.lags}, and has {len(past)}. "
                "Lower lags, or train on more bars."
            )
        start = self._get_first_training_row(past)
        excluded_names = [
            f"size.{span}" for span in VOLATILITY_SPANS if self.drops_collinear_inputs and span <= self.lags
        ]
        scaler = FeatureScaler.from_bars(
            past, slice(start, None), self.inputs == "levels", self.families, excluded_names
        )
        if self.fitted_state:
            self.fitted_state = self.make_warm_start(past, scaler)
        self.scaler = scaler
        self.fitted_state = self.fit_windows(*self.make_training_set(past))
        if self.stores_last_date:
            self.fitted_state["last_date"] = str(past.dates[-1])
        self.volatility_factor = 1.0
        if past.kind == "volatility":
            # This factor minimises QLIKE on the training window.
            origins = np.arange(start + self.lags - 1, len(past) - 1)
            ratios = past.y[origins + 1] / self.forecast(past, origins, 1)[:, 0]
            self.volatility_factor = float(np.sqrt(np.mean(ratios**2))) or 1.0

    def make_warm_start(self, past: Bars, scaler: FeatureScaler) -> State:
        """What a refit on `past` keeps of `fitted_state`. `scaler` is the new one, and `self.scaler` the previous."""
        return self.fitted_state

    def count_new_bars(self, past: Bars) -> int:
        """The bars of `past` after the previous fit's last. 0 if it lacks that bar, as when that fit saw its future."""
        last_date = np.datetime64(self.fitted_state.get("last_date", "NaT"), "s")
        return int(np.count_nonzero(past.dates > last_date)) if last_date in past.dates else 0

    def make_training_set(self, past: Bars) -> tuple[Floats, Floats]:
        """The arguments of `fit_windows`, under the current `scaler`."""
        matrix = self.scaler.transform_bars(past, self._get_first_training_row(past))
        return make_windows(matrix[:-1], self.lags), matrix[self.lags :, 0]

    def compute_change_scale(self, windows: Floats, targets: Floats) -> float:
        """The standard deviation of a one-bar change, in the units of the scaled `targets`."""
        return float(min(np.std(targets), np.std(targets - windows[:, -1, 0]))) if self.inputs == "levels" else 1.0

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        predictions, _ = self._predict_scaled(bars, origins, horizon)
        return self.volatility_factor * self.scaler.unscale_predictions(predictions, bars, origins)

    def state(self) -> State:
        return {
            "scaler": SCALER_SCHEMA.dump_record(self.scaler),
            "learned": self.fitted_state,
            "factor": self.volatility_factor,
        }

    def restore(self, state: State) -> None:
        self.scaler = SCALER_SCHEMA.load_record(state["scaler"])
        self.fitted_state, self.volatility_factor = state["learned"], state["factor"]

    def tally(self, bars: Bars, origins: Ints, horizon: int) -> dict[str, int]:
        counts = {"limited_steps": self._predict_scaled(bars, origins, horizon)[1]}
        if self.scaler.uses_levels:
            scaled = self.scaler.transform_bars(bars)[origins, 0]
            counts["origins_outside_training_range"] = int(np.count_nonzero((scaled < 0) | (scaled > 1)))
        return {event: count for event, count in counts.items() if count}

    def describe(self, past: Bars) -> Findings:
        feature_names = self.scaler.feature_names
        choices = {"other_inputs": ", ".join(feature_names)} if feature_names else {}
        unavailable_families = [family for family in self.families if not compute_indicators(past, [family])]
        if unused := unavailable_families + [name for name in past.features if name not in feature_names]:
            choices["unused_inputs"] = f"{', '.join(unused)} (constant or missing in the training window)"
        if self.scaler.uses_levels and past.kind == "level":
            minimum, width = self.scaler.centre[0], self.scaler.scale[0]
            choices["training_range"] = (
                f"{minimum:.6g} to {minimum + width:.6g}. A forecast from outside this range is unreliable, and is "
                "counted as origins_outside_training_range; inputs=changes has no such limit."
            )
        return Findings(choices=choices)

    def _get_first_training_row(self, past: Bars) -> int:
        # The window's first bar has no change, and serves only as the base of the next bar's.
        return max(len(past) - (self.window or len(past)), 0) + 1

    def _predict_scaled(self, bars: Bars, origins: Ints, horizon: int) -> tuple[Floats, int]:
        """The scaled predictions and the number that were clipped. Origins are batched to bound memory use."""
        matrix = self.scaler.transform_bars(bars, origins[0] - self.lags + 1)
        windows, predict = make_windows(matrix, self.lags), self.make_predict_function()
        batches = np.split(origins - origins[0], range(_ORIGIN_BATCH_SIZE, len(origins), _ORIGIN_BATCH_SIZE))
        predictions, clipped_counts = zip(
            *(self.scaler.predict_recursively(predict, windows[batch], horizon) for batch in batches), strict=True
        )
        return np.concatenate(predictions), sum(clipped_counts)
