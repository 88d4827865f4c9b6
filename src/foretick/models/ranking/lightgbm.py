"""Gradient-boosted trees that start from a ridge regression, fitted by LightGBM and stored in its text format."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foretick.data.bars import Floats, Ints
from foretick.data.panel import Panel
from foretick.models.base import Findings, State, validate_argument
from foretick.models.estimators import normalize_importances
from foretick.models.lightgbm_import import import_lightgbm
from foretick.models.ranking.cross_section import Ranks, scale_ranks
from foretick.models.ranking.feature_ranker import TabularRanker
from foretick.models.ranking.ridge import fit_ridge, predict_ridge

_LIBRARY_ARGUMENTS = (
    *("learning_rate", "num_leaves", "min_child_samples", "subsample", "colsample_bytree", "reg_lambda", "max_bin"),
)
_FIXED_PARAMETERS = {
    "objective": "l2",
    "subsample_freq": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
    # Ranks are dense and uniform, so bundling finds nothing and a small sample places the bins.
    "enable_bundle": False,
    "bin_construct_sample_cnt": 20_000,
}


@dataclass(kw_only=True)
class Lightgbm(TabularRanker):
    """The score is `ridge_weight` times that of a `Ridge` on every feature, plus trees fitted to the remainder.

    The trees' inputs are the ridge score, the user's features, and the `tree_features` library features with the
    largest ridge coefficients. With `ridge_weight=0` and `tree_features=None` it is plain LightGBM. The arguments from
    `n_estimators` to `max_bin` are those of `LGBMRegressor`.
    """

    n_estimators: int = 60
    learning_rate: float = 0.05
    num_leaves: int = 16
    min_child_samples: int = 1000
    subsample: float = 1.0
    colsample_bytree: float = 0.4
    reg_lambda: float = 0.0
    max_bin: int = 31
    ridge_weight: float = 0.7
    ridge_alpha: float = 0.2
    tree_features: int | None = 24
    threads: int = 1

    slow = True

    def __post_init__(self) -> None:
        super().__post_init__()
        minimums = {"n_estimators": 1, "num_leaves": 2, "min_child_samples": 1, "max_bin": 2, "threads": 1}
        for name, minimum in (minimums | {"reg_lambda": 0}).items():
            validate_argument(self, name, getattr(self, name) >= minimum, f"{minimum} or more")
        for name in ("learning_rate", "subsample", "colsample_bytree"):
            validate_argument(self, name, 0 < getattr(self, name) <= 1, "above 0 and at most 1")
        validate_argument(self, "ridge_weight", 0 <= self.ridge_weight <= 1, "from 0 to 1")
        validate_argument(self, "ridge_alpha", self.ridge_alpha > 0, "above 0")
        is_valid = self.tree_features is None or self.tree_features >= 1
        validate_argument(self, "tree_features", is_valid, "null, or 1 or more")

    @property
    def argument_limits(self) -> dict[str, int]:
        limits = {"n_estimators": 10_000, "num_leaves": 4_096, "min_child_samples": 1_000_000, "max_bin": 4_096}
        return limits | {"threads": 256}

    @property
    def requirements(self) -> frozenset[str]:
        return frozenset({"lightgbm"})

    def idle_settings(self) -> dict[str, str]:
        return {} if self.ridge_weight or self.tree_features else {"ridge_alpha": "ridge_weight=0, tree_features=null"}

    def fit_rows(self, ranks: Ranks, labels: Ranks) -> State:
        lightgbm = import_lightgbm()
        coefficients, targets = fit_ridge(ranks, labels, self.ridge_alpha), scale_ranks(labels)
        columns = self._select_tree_columns(coefficients)
        start_scores = self.ridge_weight * predict_ridge(ranks, coefficients)
        parameters = {name: getattr(self, name) for name in _LIBRARY_ARGUMENTS} | _FIXED_PARAMETERS
        parameters |= {"seed": self.seed % 2**31, "num_threads": self.threads}
        dataset = lightgbm.Dataset(
            self._make_tree_inputs(ranks, columns, start_scores), targets, init_score=start_scores
        )
        booster = lightgbm.train(parameters, dataset, self.n_estimators)
        # A split's gain is the decrease in squared error before shrinkage.
        gains = booster.feature_importance("gain") * self.learning_rate * (2 - self.learning_rate)
        ridge_gain = max(np.sum(start_scores * (2 * targets - start_scores)), 0) + gains[len(columns) :].sum()
        importances = ridge_gain * normalize_importances(np.abs(coefficients))
        importances[columns] += gains[: len(columns)]
        return {
            "coefficients": coefficients,
            "columns": columns,
            "booster": booster.model_to_string(),
            "splits": int(booster.feature_importance("split").sum()),
            "importances": importances,
        }

    def predict_rows(self, ranks: Ranks) -> Floats:
        lightgbm = import_lightgbm()
        start_scores = self.ridge_weight * predict_ridge(ranks, self.fitted_state["coefficients"])
        inputs = self._make_tree_inputs(ranks, self.fitted_state["columns"], start_scores)
        booster = lightgbm.Booster(model_str=self.fitted_state["booster"])
        return start_scores + np.asarray(booster.predict(inputs, num_threads=self.threads))

    def compute_importances(self, past: Panel) -> Floats:
        """The decrease in the training error. That of the ridge score is divided in proportion to its coefficients."""
        return np.asarray(self.fitted_state["importances"])

    def describe(self, past: Panel) -> Findings:
        findings = super().describe(past)
        findings.figures["splits"] = self.fitted_state["splits"]
        if not self.fitted_state["splits"]:
            findings.choices["trees"] = f"none (too few rows for min_child_samples={self.min_child_samples})"
        return findings

    def _select_tree_columns(self, coefficients: Floats) -> Ints:
        is_library = np.array(
            [self.is_library_group(group) for group, names in self.names_by_group.items() for _ in names]
        )
        order = np.argsort(-np.abs(coefficients), kind="stable")
        return np.sort(np.append(order[is_library[order]][: self.tree_features], np.flatnonzero(~is_library)))

    def _make_tree_inputs(self, ranks: Ranks, columns: Ints, start_scores: Floats) -> NDArray[np.float32]:
        score_columns = [start_scores[:, None]] if self.ridge_weight else []
        return np.hstack([ranks.take(columns, axis=1), *score_columns], dtype=np.float32)
