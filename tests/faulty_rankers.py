"""Rankers with one defect each, which the conformance suite must detect."""

import numpy as np
import pandas as pd

from foretick.models.ranking.factor import Factor
from foretick.models.ranking.ridge import Ridge


class OneFeatureRidge(Ridge):
    """A ridge on the test panel's extra column and on `compute_feature`."""

    def __init_subclass__(cls):
        cls.feature_functions = {"own": lambda panel: {"feature": cls.compute_feature(panel)}}


class NextCloseFeature(OneFeatureRidge):
    def compute_feature(panel):
        return pd.DataFrame(panel.columns["close"]).pct_change().shift(-1)


class FullSampleScaling(OneFeatureRidge):
    def compute_feature(panel):
        close = pd.DataFrame(panel.columns["close"])
        return close / close.mean()


class NextMembershipFeature(OneFeatureRidge):
    def compute_feature(panel):
        return np.concatenate([panel.members[1:], panel.members[-1:]])


class SurvivalFeature(OneFeatureRidge):
    def compute_feature(panel):
        return np.broadcast_to(np.isfinite(panel.columns["close"][-1]), panel.members.shape)


class UndeclaredMemory(OneFeatureRidge):
    def compute_feature(panel):
        return pd.DataFrame(panel.columns["close"]).pct_change(300)


class UnpurgedLabels(Ridge):
    """Derives its labels from the whole panel, so the last ones end after the origin."""

    def rank_labels(self, past, horizon):
        labels = past.derive_array("labels", lambda panel: panel.compute_labels(horizon))
        cells = past.members & np.isfinite(labels)
        return cells, np.sign(labels[cells]).astype(np.int8)


class IncompleteState(Factor):
    sign = 1

    def fit(self, past, horizon):
        self.sign = -1

    def score(self, panel, origins):
        return self.sign * super().score(panel, origins)


class UnseededFit(Ridge):
    def fit_rows(self, ranks, labels):
        return super().fit_rows(ranks, np.random.default_rng().permutation(labels))


class ColumnIndexScore(Factor):
    def score(self, panel, origins):
        return super().score(panel, origins) + np.arange(len(panel.symbols))


class MutatingFit(Factor):
    def fit(self, past, horizon):
        past.columns["close"][0] = 1
