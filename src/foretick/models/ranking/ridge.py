"""Ridge regression of the label's rank on the features' ranks."""

from dataclasses import dataclass

import numpy as np

from foretick.data.bars import Floats
from foretick.data.panel import Panel
from foretick.models.base import State, validate_argument
from foretick.models.ranking.cross_section import MAX_RANK, RANK_SCALE, Ranks
from foretick.models.ranking.feature_ranker import TabularRanker, split_rows

_EXACT_ROW_COUNT = 2**24 // MAX_RANK**2
"""A sum of this many products of ranks is exact in float32, so it does not depend on BLAS's order or threads."""


@dataclass(kw_only=True)
class Ridge(TabularRanker):
    """`alpha` is the penalty per training row, on features of unit variance."""

    alpha: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_argument(self, "alpha", self.alpha > 0, "above 0")

    def fit_rows(self, ranks: Ranks, labels: Ranks) -> State:
        return {"coefficients": fit_ridge(ranks, labels, self.alpha)}

    def predict_rows(self, ranks: Ranks) -> Floats:
        return predict_ridge(ranks, self.fitted_state["coefficients"])

    def compute_importances(self, past: Panel) -> Floats:
        coefficients: Floats = self.fitted_state["coefficients"]
        return np.abs(coefficients)


def fit_ridge(ranks: Ranks, labels: Ranks, alpha: float) -> Floats:
    """The coefficients. Ranks have a mean of zero on each date, so there is no intercept."""
    gram, covariances = np.zeros((ranks.shape[1],) * 2), np.zeros(ranks.shape[1])
    for batch, targets in zip(split_rows(ranks, _EXACT_ROW_COUNT), split_rows(labels, _EXACT_ROW_COUNT), strict=True):
        rows = batch.astype(np.float32)
        gram += rows.T @ rows
        covariances += targets.astype(np.float32) @ rows
    penalty = alpha * len(ranks) / RANK_SCALE**2 * np.eye(len(gram))
    return _solve(gram + penalty, covariances)


def predict_ridge(ranks: Ranks, coefficients: Floats) -> Floats:
    """In standard deviations of the label's rank. Unlike BLAS, `einsum` rounds equal rows alike in any batch."""
    return np.asarray(np.einsum("rf,f->r", ranks, coefficients * RANK_SCALE))


def _solve(matrix: Floats, vector: Floats) -> Floats:
    """Rounded to float32, which removes the last bits in which LAPACK's results vary with its thread count."""
    return np.linalg.solve(matrix, vector).astype(np.float32).astype(np.float64)
