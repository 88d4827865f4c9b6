"""Any scikit-learn regressor or Pipeline as a learner."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pandas as pd

from foretick.data.bars import Bars, Floats, Ints
from foretick.models.base import Findings, State
from foretick.models.estimator_files import deserialize_estimator, serialize_estimator
from foretick.models.estimators import (
    build_estimator,
    compute_importances,
    fit_estimator,
    iterate_estimators,
    list_requirements,
    make_importance_table,
    predict_rows,
)
from foretick.models.features import PredictFunction, flatten_windows, list_flattened_names
from foretick.models.learner import RecursiveLearner


@dataclass(kw_only=True)
class Sklearn(RecursiveLearner):
    """`estimator` is a class path and `params` its arguments, as `foretick.models.estimators` defines them."""

    estimator: str = "sklearn.linear_model.BayesianRidge"
    params: dict[str, Any] = field(default_factory=dict)

    drops_collinear_inputs = True
    events: ClassVar[Mapping[str, str]] = {
        **RecursiveLearner.events,
        "origins_from_unconverged_fits": "The solver stopped at its iteration limit. Raise it, or regularise more.",
        "origins_from_zero_coefficients": "Every coefficient is 0, so the forecast is a constant. Lower the penalty.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        regressor = build_estimator(self.estimator, self.params)
        self._requirements = list_requirements(regressor)
        self._uses_column_names = any(hasattr(component, "transformers") for component in iterate_estimators(regressor))

    @property
    def requirements(self) -> frozenset[str]:
        return super().requirements | self._requirements

    def fit_windows(self, windows: Floats, targets: Floats) -> State:
        regressor = build_estimator(self.estimator, self.params, self.seed)
        is_converged = fit_estimator(regressor, self._make_rows(windows), targets)
        return {"estimator": regressor, "converged": is_converged}

    def make_predict_function(self) -> PredictFunction:
        return lambda windows: predict_rows(self.fitted_state["estimator"], self._make_rows(windows))

    def state(self) -> State:
        serialized = serialize_estimator(self.fitted_state["estimator"])
        return super().state() | {"learned": self.fitted_state | {"estimator": serialized}}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.fitted_state = self.fitted_state | {"estimator": deserialize_estimator(self.fitted_state["estimator"])}

    def tally(self, bars: Bars, origins: Ints, horizon: int) -> dict[str, int]:
        coefficients = getattr(self.fitted_state["estimator"], "coef_", None)
        flags = {
            "origins_from_unconverged_fits": not self.fitted_state["converged"],
            "origins_from_zero_coefficients": coefficients is not None and not coefficients.any(),
        }
        return super().tally(bars, origins, horizon) | {event: len(origins) for event, flag in flags.items() if flag}

    def describe(self, past: Bars) -> Findings:
        findings, (windows, _) = super().describe(past), self.make_training_set(past)
        importances = compute_importances(self.fitted_state["estimator"], self._make_rows(windows), self.seed)
        findings.tables["importances"] = make_importance_table(
            list_flattened_names(self.scaler, self.lags), importances
        )
        return findings

    def _make_rows(self, windows: Floats) -> Floats | pd.DataFrame:
        """A DataFrame is slower to validate, so only a ColumnTransformer, which can select by name, gets one."""
        rows = flatten_windows(windows)
        if self._uses_column_names:
            return pd.DataFrame(rows, columns=list_flattened_names(self.scaler, self.lags))
        return rows
