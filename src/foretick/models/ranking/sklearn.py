"""Any scikit-learn regressor or Pipeline as a ranker."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from foretick.data.bars import Floats
from foretick.data.panel import Panel
from foretick.models.base import Findings, State, validate_argument
from foretick.models.estimator_files import deserialize_estimator, serialize_estimator
from foretick.models.estimators import (
    build_estimator,
    compute_importances,
    fit_estimator,
    iterate_estimators,
    list_requirements,
    predict_rows,
)
from foretick.models.ranking.cross_section import Ranks, scale_ranks
from foretick.models.ranking.feature_ranker import TabularRanker, select_members

_IMPORTANCE_DATE_COUNT = 20


@dataclass(kw_only=True)
class Sklearn(TabularRanker):
    """`estimator` is a class path and `params` its arguments, as `foretick.models.estimators` defines them.

    Inputs and labels are ranks of unit variance. Beyond `max_rows` rows it is fitted on a random sample, in date order.
    """

    estimator: str = "sklearn.linear_model.BayesianRidge"
    params: dict[str, Any] = field(default_factory=dict)
    max_rows: int | None = 500_000

    slow = True

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_argument(self, "max_rows", self.max_rows is None or self.max_rows >= 1, "null, or 1 or more")
        regressor = build_estimator(self.estimator, self.params)
        self._requirements = list_requirements(regressor)
        self._uses_column_names = any(hasattr(component, "transformers") for component in iterate_estimators(regressor))

    @property
    def requirements(self) -> frozenset[str]:
        return self._requirements

    def fit_rows(self, ranks: Ranks, labels: Ranks) -> State:
        if self.max_rows and len(ranks) > self.max_rows:
            sample = np.sort(np.random.default_rng(self.seed).choice(len(ranks), self.max_rows, replace=False))
            ranks, labels = ranks[sample], labels[sample]
        regressor = build_estimator(self.estimator, self.params, self.seed)
        is_converged = fit_estimator(regressor, self._make_rows(ranks), scale_ranks(labels))
        return {"estimator": regressor, "converged": is_converged, "rows": len(ranks)}

    def predict_rows(self, ranks: Ranks) -> Floats:
        return predict_rows(self.fitted_state["estimator"], self._make_rows(ranks))

    def state(self) -> State:
        serialized = serialize_estimator(self.fitted_state["estimator"])
        return super().state() | {"learned": self.fitted_state | {"estimator": serialized}}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.fitted_state = self.fitted_state | {"estimator": deserialize_estimator(self.fitted_state["estimator"])}

    def compute_importances(self, past: Panel) -> Floats:
        rows = np.flatnonzero(past.members.any(axis=1))[-_IMPORTANCE_DATE_COUNT:]
        ranks = self.rank_features(past, select_members(past, rows))
        return compute_importances(self.fitted_state["estimator"], self._make_rows(ranks), self.seed)

    def describe(self, past: Panel) -> Findings:
        findings = super().describe(past)
        findings.figures["training_rows"] = self.fitted_state["rows"]
        if not self.fitted_state["converged"]:
            findings.choices["solver"] = "stopped at its iteration limit. Raise it, or regularise more."
        if not findings.tables["feature_importances"]["importance"].any():
            findings.choices["scores"] = "constant, since no feature has an effect. Lower the estimator's penalty."
        return findings

    def _make_rows(self, ranks: Ranks) -> Floats | pd.DataFrame:
        """A DataFrame is slower to validate, so only a ColumnTransformer, which can select by name, gets one."""
        rows = scale_ranks(ranks)
        return pd.DataFrame(rows, columns=self.feature_names) if self._uses_column_names else rows
