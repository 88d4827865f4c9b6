"""Ridge regression in closed form, with the penalty chosen by leave-one-out cross-validation."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foretick.data.bars import Bars, Floats
from foretick.models.base import Findings, State, validate_argument
from foretick.models.estimators import make_importance_table, normalize_importances
from foretick.models.features import PredictFunction, flatten_windows, list_flattened_names
from foretick.models.learner import RecursiveLearner

_AUTO_ALPHAS = np.logspace(0, 6, 13)
"""The candidates of `alpha=auto`, in variances of a one-bar change."""


@dataclass(kw_only=True)
class Ridge(RecursiveLearner):
    """Equal to scikit-learn's `Ridge`, or to `RidgeCV` with `alpha=auto`, whose import takes longer than a backtest."""

    alpha: float | Literal["auto"] = "auto"

    slow = False
    drops_collinear_inputs = True

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_argument(self, "alpha", self.alpha == "auto" or self.alpha > 0, "auto, or above 0")

    def fit_windows(self, windows: Floats, targets: Floats) -> State:
        rows = flatten_windows(windows)
        row_mean, target_mean = rows.mean(axis=0), targets.mean()
        left, singular_values, right = np.linalg.svd(rows - row_mean, full_matrices=False)
        if (alpha := self.alpha) == "auto":
            candidates = _AUTO_ALPHAS * (self.compute_change_scale(windows, targets) or 1) ** 2
            alpha = _select_alpha(candidates, left, singular_values, targets - target_mean)
        coefficients = (singular_values / (singular_values**2 + alpha) * ((targets - target_mean) @ left)) @ right
        return {
            "alpha": float(alpha),
            "coefficients": coefficients,
            "intercept": float(target_mean - row_mean @ coefficients),
            "importances": normalize_importances(np.abs(coefficients) * rows.std(axis=0)),
        }

    def make_predict_function(self) -> PredictFunction:
        coefficients, intercept = self.fitted_state["coefficients"], self.fitted_state["intercept"]
        return lambda windows: flatten_windows(windows) @ coefficients + intercept

    def describe(self, past: Bars) -> Findings:
        findings, state = super().describe(past), self.fitted_state
        findings.figures["alpha"] = state["alpha"]
        findings.tables["importances"] = make_importance_table(
            list_flattened_names(self.scaler, self.lags), state["importances"], coefficient=state["coefficients"]
        )
        return findings


def _select_alpha(candidates: Floats, left: Floats, singular_values: Floats, centred_targets: Floats) -> float:
    """A leave-one-out error is the residual over one minus the leverage. `left` holds the left singular vectors."""
    shrinkage = singular_values[:, None] ** 2 / (singular_values[:, None] ** 2 + candidates)
    residuals = centred_targets[:, None] - left @ (shrinkage * (centred_targets @ left)[:, None])
    leverages = left**2 @ shrinkage + 1 / len(left)
    return float(candidates[np.argmin(np.sum((residuals / (1 - leverages)) ** 2, axis=0))])
