"""Gradient-boosted trees, fitted by LightGBM and stored in its text format."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from foretick.data.bars import Bars, Floats, Ints
from foretick.models.base import Findings, State, validate_argument
from foretick.models.estimators import make_importance_table, normalize_importances
from foretick.models.features import PredictFunction, flatten_windows, list_flattened_names
from foretick.models.learner import RecursiveLearner
from foretick.models.lightgbm_import import import_lightgbm

_LIBRARY_ARGUMENTS = (
    *("learning_rate", "num_leaves", "min_child_samples", "subsample", "colsample_bytree", "reg_lambda", "max_bin"),
)
_FIXED_PARAMETERS = {
    "objective": "l2",
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(kw_only=True)
class Lightgbm(RecursiveLearner):
    """The arguments are those of `LGBMRegressor`, but `min_split_gain` is in variances of a one-bar change."""

    n_estimators: int = 100
    learning_rate: float = 0.1
    num_leaves: int = 4
    min_child_samples: int = 50
    min_split_gain: float = 5.0
    subsample: float = 1.0
    colsample_bytree: float = 1.0
    reg_lambda: float = 0.0
    max_bin: int = 31

    events: ClassVar[Mapping[str, str]] = {
        **RecursiveLearner.events,
        "origins_without_splits": (
            "No split reached min_split_gain with min_child_samples bars in each leaf, so the forecast is the training "
            "mean. That is expected where there is no signal."
        ),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, minimum in {"n_estimators": 1, "num_leaves": 2, "min_child_samples": 1, "max_bin": 2}.items():
            validate_argument(self, name, getattr(self, name) >= minimum, f"{minimum} or more")
        for name in ("min_split_gain", "reg_lambda"):
            validate_argument(self, name, getattr(self, name) >= 0, "0 or more")
        for name in ("learning_rate", "subsample", "colsample_bytree"):
            validate_argument(self, name, 0 < getattr(self, name) <= 1, "above 0 and at most 1")

    @property
    def argument_limits(self) -> dict[str, int]:
        limits = {"n_estimators": 10_000, "num_leaves": 4_096, "min_child_samples": 1_000_000, "max_bin": 4_096}
        return super().argument_limits | limits

    @property
    def requirements(self) -> frozenset[str]:
        return super().requirements | {"lightgbm"}

    def fit_windows(self, windows: Floats, targets: Floats) -> State:
        lightgbm = import_lightgbm()
        parameters = {name: getattr(self, name) for name in _LIBRARY_ARGUMENTS} | _FIXED_PARAMETERS
        parameters |= {
            "min_split_gain": self.min_split_gain * self.compute_change_scale(windows, targets) ** 2,
            "subsample_freq": 1,
            # Sorting every row to find the bin edges would take as long as the boosting.
            "subsample_for_bin": max(1000, 32 * self.max_bin),
            "seed": self.seed % 2**31,
        }
        booster = lightgbm.Booster(parameters, lightgbm.Dataset(flatten_windows(windows), targets, params=parameters))
        is_sampled = min(self.subsample, self.colsample_bytree) < 1
        for _ in range(self.n_estimators):
            # `update` is true if it found no split. `lightgbm.train` would repeat that same search to the end.
            if booster.update() and not is_sampled:
                break
        return {
            "booster": booster.model_to_string(),
            "trees": booster.num_trees(),
            "importances": normalize_importances(booster.feature_importance("gain")),
        }

    def make_predict_function(self) -> PredictFunction:
        booster = _load_booster(self.fitted_state["booster"])
        return lambda windows: np.asarray(booster.predict(flatten_windows(windows), num_threads=1))

    def tally(self, bars: Bars, origins: Ints, horizon: int) -> dict[str, int]:
        counts = {} if self.fitted_state["importances"].any() else {"origins_without_splits": len(origins)}
        return super().tally(bars, origins, horizon) | counts

    def describe(self, past: Bars) -> Findings:
        findings, names = super().describe(past), list_flattened_names(self.scaler, self.lags)
        findings.figures["trees"] = self.fitted_state["trees"]
        findings.tables["importances"] = make_importance_table(names, self.fitted_state["importances"])
        return findings


@functools.lru_cache(maxsize=4)
def _load_booster(model_text: str) -> Any:
    """Cached, because parsing a model takes longer than forecasting a block with it."""
    return import_lightgbm().Booster(model_str=model_text)
